import { App, TerraformResource, TerraformStack } from "cdktf";
import { Locks } from "keylatch";
import { serializeResources } from "keylatch/cdktf";

export function build(app: App): TerraformStack {
  const stack = new TerraformStack(app, "main");
  const make = (id: string): TerraformResource =>
    Locks.named("ids").runSync(
      id,
      () => new TerraformResource(stack, id, { terraformResourceType: "null_resource" }),
    );
  serializeResources(["a", "b"].map(make), { key: "both" });
  return stack;
}

if (require.main === module) {
  const app = new App();
  build(app);
  app.synth();
}
