// One stack, whose apply makes the file `applying` in $FLAGS and then waits there for `go`.

const { App, TerraformResource, TerraformStack } = require("cdktf");

const app = new App();
const command = `cd "${process.env.FLAGS}"; touch applying; until [ -e go ]; do sleep 0.02; done`;
const stack = new TerraformStack(app, "stack");
stack.addOverride("terraform.required_providers.null", {
  source: "hashicorp/null",
  version: "~> 3",
});
new TerraformResource(stack, "x", {
  terraformResourceType: "null_resource",
  provisioners: [{ type: "local-exec", command }],
});
app.synth();
