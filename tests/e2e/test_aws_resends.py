"""On the real aws provider, only a refusal of a create's own first request is proof."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from rig import TOOLS, WRAPPER, Rig
from stacks import APPLY

STACK = """
provider "aws" {
  region                      = "us-east-1"
  access_key                  = "dummy"
  secret_key                  = "dummy"
  max_retries                 = 1
  skip_credentials_validation = true
  skip_requesting_account_id  = true
  skip_metadata_api_check     = true
  endpoints { savingsplans = "URL" }
}
resource "aws_savingsplans_savings_plan" "one" {
  savings_plan_offering_id = "offering"
  commitment               = "10"
}
"""
PLAN = {"savingsPlanId": "p", "savingsPlanArn": "arn", "state": "active", "commitment": "10"}


class SavingsPlans(BaseHTTPRequestHandler):
    """Throttles the first request of one kind."""

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        requests = self.server.requests
        requests.append(self.path[1:])
        status, body = 200, {"savingsPlanId": "p", "savingsPlans": [PLAN]}
        if requests[-1] == self.server.throttled and requests.count(requests[-1]) == 1:
            status, body = 429, {"__type": "ThrottlingException", "message": "Rate exceeded"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.mark.timeout(300)
@pytest.mark.parametrize("throttled", ["CreateSavingsPlan", "DescribeSavingsPlans"])
def test_one_resource_buys_one_savings_plan(tmp_path, throttled):
    rig = Rig(tmp_path, TOOLS / "aws-provider/plugins")
    with ThreadingHTTPServer(("127.0.0.1", 0), SavingsPlans) as server:
        server.requests, server.throttled = [], throttled
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        (tmp_path / "main.tf").write_text(STACK.replace("URL", url))
        rig.run(tmp_path, "terraform", "init", TF_PLUGIN_CACHE_DIR=None)
        was_refused = throttled == "CreateSavingsPlan"
        output = rig.run(tmp_path, WRAPPER, *APPLY, ok=was_refused)
        server.shutdown()
    assert server.requests.count("CreateSavingsPlan") == 1 + was_refused
    assert ("resent 1 call" if was_refused else "nothing proves") in output
