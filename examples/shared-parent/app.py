"""Four parents with five children each. The API refuses two writes at once on one parent.

Settings: API_URL, from server.py; CHILDREN; GENERATION, which updates every child when it changes;
and SERIALIZE=no, to see it fail. RESTAPI_SOURCE is for a mirror.
"""

import json
import os

from cdktf import App, TerraformResource, TerraformStack
from keylatch.cdktf import serialize

app = App()
stack = TerraformStack(app, "children")
source = os.environ.get("RESTAPI_SOURCE", "Mastercard/restapi")
stack.add_override("terraform.required_providers.restapi.source", source)
stack.add_override("provider.restapi.uri", os.environ["API_URL"])

for parent in range(4):
    for name in os.environ.get("CHILDREN", "a b c d e").split():
        child = TerraformResource(
            stack, f"{name}{parent}", terraform_resource_type="restapi_object"
        )
        child.add_override("path", f"/parents/{parent}/children")
        child.add_override("data", json.dumps({"id": name, "v": os.environ.get("GENERATION", "1")}))
        child.add_override("object_id", name)

if os.environ.get("SERIALIZE") != "no":
    serialize(stack, rules=[{"type": "restapi_object", "key": "path"}])
app.synth()
