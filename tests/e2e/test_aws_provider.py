"""The built-in rules on the real aws provider, against moto."""

import io
import threading

import boto3
import keylatch
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from rig import TOOLS, WRAPPER, Rig, until
from stacks import APPLY
from werkzeug.serving import make_server

PROVIDER = """
provider "aws" {
  region                      = "us-east-1"
  access_key                  = "dummy"
  secret_key                  = "dummy"
  skip_credentials_validation = true
  skip_requesting_account_id  = true
  skip_metadata_api_check     = true
  endpoints { ec2 = "URL" }
}
"""
RULE = """
resource "aws_security_group_rule" "web" {
  security_group_id = "GROUP"
  type              = "ingress"
  protocol          = "tcp"
  from_port         = PORT
  to_port           = PORT
  cidr_blocks       = ["198.51.100.0/24"]
}
"""


class Ec2:
    """moto, which holds back each write of a rule until the test lets them all go."""

    def __init__(self):
        self.moto = DomainDispatcherApplication(create_backend_app)
        self.writes = []
        self.go = threading.Event()
        self.server = make_server("127.0.0.1", 0, self, threaded=True)
        self.url = f"http://127.0.0.1:{self.server.port}"

    def __call__(self, environ, start_response):
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        environ["wsgi.input"] = io.BytesIO(body)
        if b"Action=AuthorizeSecurityGroupIngress" in body:
            self.writes.append(body)
            self.go.wait()
        return self.moto(environ, start_response)


@pytest.fixture
def ec2():
    ec2 = Ec2()
    threading.Thread(target=ec2.server.serve_forever).start()
    yield ec2
    ec2.go.set()
    ec2.server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("locking", ["on", "off"])
def test_two_stacks_take_turns_on_one_security_group(tmp_path, ec2, locking):
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    client = boto3.client("ec2", "us-east-1", endpoint_url=ec2.url, **keys)
    group = client.create_security_group(GroupName=locking, Description="web")["GroupId"]
    rig = Rig(tmp_path, TOOLS / "aws-provider/plugins")
    locks = keylatch.Locks.in_directory(tmp_path / "locks")
    settings = {"KEYLATCH_DIR": tmp_path / "locks", "KEYLATCH_LOCKING": locking}
    applies = []
    for name, port in ("http", "80"), ("https", "443"):
        (tmp_path / name).mkdir()
        text = PROVIDER.replace("URL", ec2.url) + RULE.replace("GROUP", group).replace("PORT", port)
        (tmp_path / name / "main.tf").write_text(text)
        rig.run(tmp_path / name, "terraform", "init", TF_PLUGIN_CACHE_DIR=None)
        applies.append(rig.start(tmp_path / name, WRAPPER, *APPLY, **settings))

    def is_one_waiting():
        return any(entry.key == group and entry.waiters for entry in locks.snapshot())

    until(lambda: len(ec2.writes) + is_one_waiting() == 2)
    assert len(ec2.writes) == (1 if locking == "on" else 2)
    ec2.go.set()
    for apply in applies:
        rig.finish(apply)
    [found] = client.describe_security_groups(GroupIds=[group])["SecurityGroups"]
    assert sorted(rule["FromPort"] for rule in found["IpPermissions"]) == [80, 443]
