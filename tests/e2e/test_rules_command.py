"""`keylatch rules` and `keylatch explain`, on files and plans of our own making."""

import json
import subprocess

import pytest
from rig import KEYLATCH

CHANGE = {"actions": ["create"], "after": {"parent": "P"}}
KID = {"address": "kid.a", "mode": "managed", "type": "kid", "change": CHANGE}
PLAN = json.dumps({"planned_values": {}, "resource_changes": [KID]})
FOR_A_TYPE = """\
TYPE                   KEY                              NOTES
aws_lambda_permission  lambda-function/{function_name}

Permissions that are added together can be lost. See https://github.com/hashicorp/\
terraform-provider-aws/blob/main/internal/service/lambda/permission.go
"""
FOR_A_PATTERN = """\
TYPE                        KEY                                         NOTES
google_container_cluster    gke-cluster/{project}/{location}/{cluster}  from project, location, name
google_container_node_pool  gke-cluster/{project}/{location}/{cluster}  1000 at a time
"""


@pytest.fixture
def keylatch(tmp_path):
    """Runs the command in a stack below a shared file."""
    rules = [
        {"type": "kid", "key": "parent", "as": "p/{1}", "ignore_case": True},
        {"type": "of_another_stack", "key": "parent"},
        {"type": "azurerm_*", "enabled": False},
    ]
    (tmp_path / "keylatch.json").write_text(json.dumps({"root": True, "rules": rules}))
    (tmp_path / "stack").mkdir()
    return lambda *args, given=b"": subprocess.run(
        [KEYLATCH, *args], cwd=tmp_path / "stack", input=given, capture_output=True
    )


def test_rules_lists_what_is_in_force_and_its_origin(keylatch, tmp_path):
    listed = {rule["type"]: rule for rule in json.loads(keylatch("rules", "--json").stdout)}
    assert listed["kid"]["file"] == str(tmp_path / "keylatch.json")
    assert listed["aws_security_group_rule"]["id"] == "aws/security-group/aws_security_group_rule"
    assert "azurerm_subnet" not in listed


def printed(done):
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def test_rules_prints_your_rules_and_a_row_for_each_provider(keylatch, tmp_path):
    rows = [row.split() for row in keylatch("rules").stdout.decode().splitlines()]
    assert rows[1] == ["kid", "p/{parent}", "in", f'"{tmp_path}/keylatch.json"']
    assert ["github_*", "1", "built", "in"] in rows
    assert len(rows) < 20
    everything = keylatch("rules", "*").stdout
    assert b"aws_lambda_permission" in everything and b"{1}" not in everything


def test_rules_takes_a_type_or_a_pattern(keylatch):
    assert printed(keylatch("rules", "aws_lambda_permission")) == (0, FOR_A_TYPE, "")
    assert printed(keylatch("rules", "google_container_*")) == (0, FOR_A_PATTERN, "")
    no_rule = 'keylatch: no rule covers "azurerm_subnet"\n'
    assert printed(keylatch("rules", "azurerm_subnet")) == (1, "", no_rule)
    assert printed(keylatch("rules", "azurerm_subnet", "--json")) == (1, "[]\n", no_rule)


def test_strict_fails_on_an_idle_rule_only_if_it_is_the_stacks_own(keylatch, tmp_path):
    done = keylatch("explain", "--strict", "-", given=PLAN.encode())
    assert (done.returncode, done.stdout) == (0, b'"p/p", 1 at a time\n  kid.a\n')
    (tmp_path / "stack/keylatch.json").write_text('[{"type": "kdi", "key": "parent"}]')
    assert keylatch("explain", "--strict", "-", given=PLAN.encode()).returncode == 1


@pytest.mark.parametrize(
    ("given", "cause"), [(PLAN.encode("utf-16"), b"UTF-16"), (b"PK\3\4\x9c\xff", b"binary")]
)
def test_explain_names_what_it_was_given(keylatch, given, cause):
    done = keylatch("explain", "-", given=given)
    assert done.returncode == 2 and cause in done.stderr


def synthesize(project, **key_of_stack):
    """Leaves stacks that carry a rule, as they are after `init`."""
    (project / "cdktf.json").write_text("{}")
    for name, key in key_of_stack.items():
        carried = {"version": 1, "rules": json.dumps([{"type": "member", "key": key}])}
        folder = project / "cdktf.out/stacks" / name
        (folder / ".terraform").mkdir(parents=True)
        (folder / "cdk.tf.json").write_text(json.dumps({"//": {"keylatch": carried}}))


def test_a_cdktf_project_lists_the_rules_that_its_stacks_carry(keylatch, tmp_path):
    synthesize(tmp_path / "stack", web="group", api="group", db="network")
    rows = [
        "TYPE    KEY        NOTES",
        "member  {group}    in the stack",
        "member  {network}  in the stack",
    ]
    assert printed(keylatch("rules", "member")) == (0, "\n".join(rows) + "\n", "")


def test_a_cdktf_project_explains_a_plan_if_its_stacks_agree(keylatch, tmp_path):
    change = {"actions": ["create"], "after": {"group": "g", "network": "n"}}
    member = {"address": "member.a", "mode": "managed", "type": "member", "change": change}
    plan = json.dumps({"planned_values": {}, "resource_changes": [member]}).encode()
    synthesize(tmp_path / "stack", web="group", api="group")
    assert printed(keylatch("explain", "-", given=plan))[:2] == (
        0,
        '"g", 1 at a time\n  member.a\n',
    )
    synthesize(tmp_path / "stack", db="network")
    code, shown, error = printed(keylatch("explain", "-", given=plan))
    assert (code, shown) == (2, "") and "the stacks here have different rules" in error
