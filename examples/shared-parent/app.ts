// Four parents with five children each. The API refuses two writes at once on one parent.
//
// Settings: API_URL, from server.py; CHILDREN; GENERATION, which updates every child when it
// changes; and SERIALIZE=no, to see it fail. RESTAPI_SOURCE is for a mirror.

import { App, TerraformResource, TerraformStack } from "cdktf";
import { serialize } from "keylatch/cdktf";

const { API_URL, CHILDREN = "a b c d e", GENERATION = "1", SERIALIZE } = process.env;

const app = new App();
const stack = new TerraformStack(app, "children");
const source = process.env.RESTAPI_SOURCE ?? "Mastercard/restapi";
stack.addOverride("terraform.required_providers.restapi.source", source);
stack.addOverride("provider.restapi.uri", API_URL);

for (const parent of [0, 1, 2, 3]) {
  for (const name of CHILDREN.split(" ")) {
    const child = new TerraformResource(stack, name + parent, {
      terraformResourceType: "restapi_object",
    });
    child.addOverride("path", `/parents/${parent}/children`);
    child.addOverride("data", JSON.stringify({ id: name, v: GENERATION }));
    child.addOverride("object_id", name);
  }
}

if (SERIALIZE !== "no") serialize(stack, { rules: [{ type: "restapi_object", key: "path" }] });
app.synth();
