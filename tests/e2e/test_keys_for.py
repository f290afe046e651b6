"""`keys_for` and `keysFor` name the keys that an apply in the same folder holds."""

import json
import sys
from types import MappingProxyType

import keylatch
import pytest
from rig import NODE_MODULES
from stacks import Stack, child, key_of

PYTHON = """import json, sys, keylatch
print(json.dumps(keylatch.keys_for(sys.argv[1], json.loads(sys.argv[2]))))"""
NODE = f"""const {{ keysFor }} = require("{NODE_MODULES}/keylatch");
console.log(JSON.stringify(keysFor(process.argv[1], JSON.parse(process.argv[2]))))"""
PROGRAMS = {"python": (sys.executable, "-c", PYTHON), "node": ("node", "-e", NODE)}


@pytest.fixture(params=PROGRAMS)
def keys_for(request, rig):
    """The keys, or with `ok=False` what the program printed."""

    def ask(folder, resource_type, attributes, ok=True):
        program = PROGRAMS[request.param]
        output = rig.run(folder, *program, resource_type, json.dumps(attributes), ok=ok)
        return json.loads(output) if ok else output

    return ask


def test_an_apply_waits_for_exactly_these_keys(rig, api, keys_for):
    carried = json.dumps([{"type": "restapi_object", "key": ["path", "object_id"]}])
    stack = Stack(rig, api, child(), [{"type": "restapi_*", "key": "path", "sensitive": True}])
    comment = {"//": {"keylatch": {"version": 1, "rules": carried}}}
    (stack.path / "cdk.tf.json").write_text(json.dumps(comment))

    keys = keys_for(stack.path, "restapi_object", {"path": key_of("p"), "object_id": "a"})
    assert len(keys) == 2
    with stack.locks.lock(keys):
        apply = stack.start()
        stack.until_waiting(keys[0], apply)
        assert [entry.key for entry in stack.locks.snapshot() if entry.waiters] == keys
        assert api.writes == 0
    rig.finish(apply)


def test_a_built_in_rule_needs_no_file(rig, keys_for):
    arn = "arn:aws:lambda:us-east-1:123456789012:function:hook"
    found = keys_for(rig.home, "aws_lambda_permission", {"function_name": arn})
    assert found == ["lambda-function/hook"]


def test_it_never_gives_no_keys(rig, keys_for):
    assert 'no rule covers "aws_vpc"' in keys_for(rig.home, "aws_vpc", {}, ok=False)
    lacking = keys_for(rig.home, "aws_lambda_permission", {"name": "hook"}, ok=False)
    assert "lack function_name" in lacking
    (rig.home / "keylatch.json").write_text("[{}]")
    broken = keys_for(rig.home, "aws_lambda_permission", {"function_name": "hook"}, ok=False)
    assert "keylatch.json: rule 1" in broken


@pytest.fixture
def with_a_rule(rig, monkeypatch):
    rules = [{"type": "kid", "key": "parent"}]
    (rig.home / "keylatch.json").write_text(json.dumps({"root": True, "rules": rules}))
    monkeypatch.chdir(rig.home)


@pytest.mark.usefixtures("with_a_rule")
def test_the_values_of_python():
    for value, keys in (7.0, ["7"]), (True, ["true"]), ({"b", "a"}, ["a", "b"]), (("a",), ["a"]):
        assert keylatch.keys_for("kid", MappingProxyType({"parent": value})) == keys
    for arguments in (1, {}), ("kid", ["parent"]), ("kid", {"parent": b"a"}):
        with pytest.raises(TypeError):
            keylatch.keys_for(*arguments)
    for value in None, float("nan"), "\ud800":
        with pytest.raises(ValueError):
            keylatch.keys_for("kid", {"parent": value})


@pytest.mark.usefixtures("with_a_rule")
def test_the_values_of_javascript(rig):
    program = f"""const {{ keysFor }} = require("{NODE_MODULES}/keylatch");
    const assert = require("node:assert/strict");
    assert.deepEqual(keysFor("kid", new Map([["parent", new Set([7n, true])]])), ["7", "true"]);
    assert.throws(() => keysFor(1, {{}}), TypeError);
    assert.throws(() => keysFor("kid", ["parent"]), TypeError);
    assert.throws(() => keysFor("kid", {{ parent: NaN }}), RangeError);
    assert.throws(() => keysFor("kid", {{ parent: undefined }}), /lack parent/);"""
    rig.run(rig.home, "node", "-e", program)


def test_a_cdktf_project_has_the_rules_that_its_stacks_carry(rig, keys_for):
    (rig.home / "cdktf.json").write_text("{}")
    for name, rules in ("web", [{"type": "kid", "key": "parent"}]), ("other", []):
        comment = {"//": {"keylatch": {"version": 1, "rules": json.dumps(rules)}}}
        (rig.home / "cdktf.out/stacks" / name).mkdir(parents=True)
        (rig.home / "cdktf.out/stacks" / name / "cdk.tf.json").write_text(json.dumps(comment))
    assert keys_for(rig.home, "kid", {"parent": "p"}) == ["p"]
