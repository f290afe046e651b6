"""Four parents with five children each, from a loop that only Terraform can expand.

Deploy it with TERRAFORM_BINARY_NAME=keylatch-terraform. API_URL comes from
../shared-parent/server.py, and RESTAPI_SOURCE is for a mirror.
"""

import json
import os

from cdktf import App, TerraformResource, TerraformStack
from keylatch.cdktf import serialize

app = App()
stack = TerraformStack(app, "children")
source = os.environ.get("RESTAPI_SOURCE", "Mastercard/restapi")
stack.add_override("terraform.required_providers.restapi", {"source": source, "version": "~> 3.0"})
stack.add_override("provider.restapi.uri", os.environ["API_URL"])

child = TerraformResource(stack, "child", terraform_resource_type="restapi_object", count=20)
child.add_override("path", "/parents/${count.index % 4}/children")
child.add_override("object_id", "${count.index}")
child.add_override("data", json.dumps({"id": "${count.index}"}))

# Without the rule, the first deploy fails on the collisions, and the second sends those in turn.
if not os.environ.get("WITHOUT_RULE"):
    serialize(app, rules=[{"type": "restapi_object", "key": "path"}], at="apply")
app.synth()
