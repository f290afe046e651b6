"""As much of HCP Terraform's API as a `cloud` block needs, on loopback, for one workspace."""

import base64
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CLOUD = """terraform {
  cloud {
    hostname     = "hcp.test"
    organization = "team"
    workspaces { name = "only" }
  }
}
"""


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, reply = self.route(self.path.split("?")[0], body)
        self.send_response(status)
        self.send_header("TFP-API-Version", "2.6")
        self.end_headers()
        self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    do_GET = do_POST = do_PUT = do_PATCH = answer

    def route(self, path, body):
        hcp = self.server
        version = {"hosted-state-download-url": f"{hcp.url}/state", "resources-processed": True}
        if path.endswith("/ping"):
            return 204, b""
        if path.endswith("/entitlement-set"):
            return 200, document("entitlement-sets", {"operations": True})
        if path == "/state":
            return 200, hcp.state
        if path.endswith("/state-versions"):
            state = json.loads(body)["data"]["attributes"].get("state")
            if state is None:
                # This makes the client send the state in the request itself.
                missing = "param is missing or the value is empty: state"
                return 422, {"errors": [{"status": "422", "title": "invalid", "detail": missing}]}
            hcp.state = base64.b64decode(state)
            return 201, document("state-versions", version)
        if path.endswith("/current-state-version") and hcp.state:
            return 200, document("state-versions", version)
        if path.endswith(("/workspaces/only", "/actions/lock", "/actions/unlock")):
            workspace = {
                "name": "only",
                "execution-mode": hcp.execution_mode,
                "operations": hcp.execution_mode == "remote",
                "terraform-version": "latest",
                "permissions": {"can-queue-run": True, "can-queue-apply": True, "can-update": True},
            }
            return 200, document("workspaces", workspace)
        hcp.other_paths.append(path)
        return 404, {}

    def log_message(self, *_):
        pass


def document(kind, attributes):
    return {"data": {"type": kind, "id": "id-1", "attributes": attributes}}


@contextlib.contextmanager
def serving_hcp(rig, execution_mode):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hcp:
        hcp.url = f"http://127.0.0.1:{hcp.server_port}"
        hcp.execution_mode, hcp.state, hcp.other_paths = execution_mode, None, []
        # Naming the service spares Terraform from looking the host up.
        with rig.config.open("a") as config:
            config.write(f'host "hcp.test" {{ services = {{ "tfe.v2" = "{hcp.url}/api/v2/" }} }}\n')
            config.write('credentials "hcp.test" { token = "dummy" }\n')
        threading.Thread(target=hcp.serve_forever).start()
        try:
            yield hcp
        finally:
            hcp.shutdown()
