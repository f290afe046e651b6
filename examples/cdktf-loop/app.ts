// Four parents with five children each, from a loop that only Terraform can expand.
//
// Deploy it with TERRAFORM_BINARY_NAME=keylatch-terraform. API_URL comes from
// ../shared-parent/server.py, and RESTAPI_SOURCE is for a mirror.

import { App, TerraformResource, TerraformStack } from "cdktf";
import { serialize } from "keylatch/cdktf";

const app = new App();
const stack = new TerraformStack(app, "children");
const source = process.env.RESTAPI_SOURCE ?? "Mastercard/restapi";
stack.addOverride("terraform.required_providers.restapi", { source, version: "~> 3.0" });
stack.addOverride("provider.restapi.uri", process.env.API_URL);

const child = new TerraformResource(stack, "child", {
  terraformResourceType: "restapi_object",
  count: 20,
});
child.addOverride("path", `/parents/\${count.index % 4}/children`);
child.addOverride("object_id", `\${count.index}`);
child.addOverride("data", JSON.stringify({ id: `\${count.index}` }));

// Without the rule, the first deploy fails on the collisions, and the second sends those in turn.
if (!process.env.WITHOUT_RULE) {
  serialize(app, { rules: [{ type: "restapi_object", key: "path" }], at: "apply" });
}
app.synth();
