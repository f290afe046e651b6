"""`keylatch rules` and `keylatch explain`, on files and plans of our own making."""

import json
import subprocess

import pytest
from rig import KEYLATCH

CHANGE = {"actions": ["create"], "after": {"parent": "P"}}
KID = {"address": "kid.a", "mode": "managed", "type": "kid", "change": CHANGE}
PLAN = json.dumps({"planned_values": {}, "resource_changes": [KID]})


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
    assert b'"as":"p/{1}"' in keylatch("rules").stdout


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
