"""The proxy never leaves a change unlocked in silence, and the user can see what it will do."""

import json

import pytest
from rig import COMMANDS, KEYLATCH, NODE_MODULES, ROOT, WRAPPER, until
from stacks import APPLY, RULES, Stack, child, children, key_of


@pytest.fixture
def stack(rig, api):
    return lambda *args: Stack(rig, api, *args)


def test_bad_rules_stop_the_command_before_any_change(stack, api):
    made = stack(child())
    for text, why in [
        ("", "empty"),
        ("[\n# why\n]", "comment"),
        ('[{"type": "a", "key": "b", "limit": "2"}]', "quotes"),
    ]:
        (made.path / "keylatch.json").write_text(text)
        output = made.run(ok=False)
        assert "keylatch.json" in output and why in output
    assert "missing.json" in made.run(ok=False, KEYLATCH_CONFIG="missing.json")
    assert api.writes == 0
    made.run("validate")


def test_match_and_sensitive_and_status(stack, api, rig):
    rules = [
        {"type": "restapi_*", "key": "path", "match": "^/parents/([^/]*)"},
        {"type": "restapi_object", "key": "object_id", "sensitive": True},
        {"type": "restapi_object", "key": [], "where": {"path": "elsewhere"}},
    ]
    made = stack(child(name="secret"), rules)
    api.may_finish.clear()
    apply = made.start()
    until(lambda: api.busy)
    status = rig.run(rig.home, KEYLATCH, "status")
    assert [entry.key[:11] for entry in made.locks.snapshot()] == ["p", "sha256:2bb8"]
    assert f"restapi_object in {made.path}" in status and "secret" not in status
    api.may_finish.set()
    rig.finish(apply)


@pytest.mark.parametrize(
    ("command", "is_proxied"),
    [("apply", True), ("destroy", True), ("plan", True), ("init", False), ("output", False)],
)
def test_only_commands_that_call_providers_are_proxied(stack, rig, command, is_proxied):
    shows = rig.home / "shows"
    shows.write_text("#!/bin/sh\nenv\n")
    shows.chmod(0o755)
    output = stack(child(), None).run(command, KEYLATCH_TERRAFORM=shows)
    assert ("TF_REATTACH" in output) == is_proxied


def test_explain(stack, rig):
    later = 'resource "null_resource" "p" {}' + child("later", "${null_resource.p.id}")
    made = stack(children(2) + later, [*RULES, {"type": "restapi_objcet", "key": "path"}])
    made.run("plan", "-out=plan")
    (made.path / "plan.json").write_text(rig.run(made.path, "terraform", "show", "-json", "plan"))
    assert rig.run(made.path, KEYLATCH, "explain", "plan.json").splitlines() == [
        f'"{key_of("p")}", 1 at a time',
        "  restapi_object.c[0]",
        "  restapi_object.c[1]",
        "a key that is known only at apply",
        "  restapi_object.later",
        'keylatch: warning: the rule for "restapi_objcet" matches no resource; check the type',
    ]
    rig.run(made.path, KEYLATCH, "explain", "plan.json", "--strict", ok=False)
    assert "terraform show -json" in rig.run(made.path, KEYLATCH, "explain", "plan", ok=False)


def test_the_npm_package_locks_an_apply(stack, api, rig):
    rig.run(stack(children()).path, COMMANDS["npm"]["keylatch-terraform"], *APPLY)
    assert (api.conflicts, api.writes) == (0, 3)


def test_the_hcl_example(rig, api, module_loop):
    rig.run(module_loop, WRAPPER, *APPLY, TF_VAR_api_url=api.url)
    assert api.writes == len(api.children) == 20


@pytest.fixture
def module_loop(rig):
    folder = rig.copy_example("module-loop")
    rig.run(folder, WRAPPER, "init")
    return folder


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("language", "app"), [("python", "python {}/app.py"), ("typescript", "node {}/app.js")]
)
def test_the_cdktf_examples_deploy(rig, api, language, app):
    settings = {
        "app": app.format(ROOT / "examples/cdktf-loop"),
        "language": language,
        "projectId": "loop",
        "sendCrashReports": "false",
    }
    (rig.home / "cdktf.json").write_text(json.dumps(settings))
    env = {"TERRAFORM_BINARY_NAME": "keylatch-terraform", "API_URL": api.url, "CI": "1"}
    output = rig.run(rig.home, NODE_MODULES / ".bin/cdktf", "deploy", "--auto-approve", **env)
    assert (api.conflicts, api.writes) == (0, 20) and "WARNING" not in output
    text = (rig.home / "cdktf.out/stacks/children/cdk.tf.json").read_text()
    assert "depends_on" not in text and "terraform_data" not in text
    env["TERRAFORM_BINARY_NAME"] = None
    forgotten = rig.run(
        rig.home, NODE_MODULES / ".bin/cdktf", "destroy", "--auto-approve", ok=False, **env
    )
    assert "Invalid value for variable" in forgotten and "TERRAFORM_BINARY_NAME" in forgotten
    assert len(api.children) == 20
