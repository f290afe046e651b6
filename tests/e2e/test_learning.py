"""With no rule, the proxy learns the key from a conflict. The provider is a framework one."""

import json
import os
import re
import signal

import pytest
from rig import NODE_MODULES, ROOT, TOOLS, WRAPPER, until
from stacks import APPLY, REQUIRED, Stack, child, children, key_of, read_until

BUSY = 409, "another operation is in progress"
LEARNED = 'learned from a conflict that restapi_object must take turns by "path"'
TWO_PARENTS = children(3, "p", "a") + children(3, "q", "b")


def collide(api, rig, process):
    """Keeps the first write open until another has run into it. Returns the output."""
    before = api.conflicts
    until(lambda: api.conflicts > before or process.poll() is not None)
    api.may_finish.set()
    output = rig.finish(process)
    api.may_finish.clear()
    return output


def test_create_update_replace_and_delete_are_cured(stack, api, rig):
    made = stack(TWO_PARENTS, None)
    api.may_finish.clear()
    output = collide(api, rig, made.start(KEYLATCH_REPORT=rig.home / "report.json"))
    assert api.writes == len(api.children) == len(made.addresses()) == 6
    assert "learned from a conflict" in output and "resent" in output and BUSY[1] in output
    report = json.loads((rig.home / "report.json").read_text())
    assert report["learned"] and BUSY[1] in report["resent"][0]["first_error"]

    made.write(TWO_PARENTS.replace("{ id =", "{ size = 2, id ="))
    collide(api, rig, made.start())
    assert api.writes == 12 and all(b"size" in body for body in api.children.values())

    replace = [f"-replace={address}" for address in made.addresses()]
    collide(api, rig, made.start(*APPLY, *replace))
    assert api.writes == 24 and len(api.children) == len(made.addresses()) == 6

    collide(api, rig, made.start("destroy", "-auto-approve"))
    assert api.writes == 30 and api.children == {} and made.addresses() == []


def test_the_printed_rule_spares_the_next_apply_its_conflicts(rig, api):
    made = Stack(rig, api, children(), None)
    api.may_finish.clear()
    output = collide(api, rig, made.start())
    assert LEARNED in output
    made.set_rules([json.loads(re.search(r"keylatch.json: (\{.*)", output)[1])])
    api.may_finish.set()
    api.conflicts = 0
    made.run("destroy", "-auto-approve")
    assert (api.conflicts, api.children) == (0, {})


def test_a_learned_key_is_held_in_the_usual_place(rig, api):
    made = Stack(rig, api, children(), None)
    api.may_finish.clear()
    with made.locks.lock(key_of("p")):
        apply = made.start()
        read_until(apply, LEARNED)
        api.may_finish.set()
        made.until_waiting(key_of("p"), apply)
        assert api.writes == 1
    rig.finish(apply)
    assert api.writes == 3


def test_a_conflict_from_outside_is_waited_out(rig, api):
    api.refusals["p"] = BUSY
    apply = Stack(rig, api, child(), None).start()
    read_until(apply, "something outside this command")
    del api.refusals["p"]
    rig.finish(apply)
    assert api.writes == 1


def test_resending_ends_after_resend_for(rig, api):
    api.refusals["p"] = BUSY
    assert BUSY[1] in Stack(rig, api, child(), {"resend_for": 0.3}).run(ok=False)
    assert api.refused > 1


def test_ctrl_c_ends_a_back_off_with_the_providers_own_error(stack, rig, api):
    api.refusals["p"] = BUSY
    apply = stack(child(), {"resend_for": 10_000}).start()
    read_until(apply, "something outside this command")
    os.killpg(apply.pid, signal.SIGINT)
    errors = " ".join(rig.finish(apply, ok=False).split()).partition("Error:")[2]
    assert BUSY[1] in errors


def test_a_resend_that_fails_in_another_way_shows_both_errors(rig, api):
    api.refusals["p"] = BUSY
    apply = Stack(rig, api, child(), None).start()
    read_until(apply, "something outside this command")
    api.refusals["p"] = 409, "it already exists"
    errors = " ".join(rig.finish(apply, ok=False).split()).partition("Error:")[2]
    assert "already exists" in errors and BUSY[1] in errors


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        (None, "a child of that name already exists"),
        (None, "E42"),
        ({"learn": False}, BUSY[1]),
        ({"signs": {"look_alike": ["in progress"]}}, BUSY[1]),
    ],
)
def test_other_errors_are_passed_on_at_once(rig, api, settings, error):
    api.refusals["p"] = 409, error
    assert error in Stack(rig, api, child(), settings).run(ok=False)
    assert api.refused == 1


def test_the_users_own_sign_counts(rig, api):
    api.refusals["p"] = 400, "E42"
    apply = Stack(rig, api, child(), {"signs": {"conflict": ["E42"]}}).start()
    read_until(apply, "something outside this command")
    del api.refusals["p"]
    rig.finish(apply)


def test_throttled_changes_and_reads_get_fewer_slots_and_are_sent_again(rig, api):
    made = Stack(rig, api, children(12, "p${count.index}"), None, KEYLATCH_LOG="debug")
    for command in APPLY, ("plan", "-detailed-exitcode"):
        api.is_throttling = True
        process = made.start(*command)
        read_until(process, "is throttled, and has Some(1) slots")
        api.is_throttling = False
        assert "learned" not in rig.finish(process)
    assert api.writes == len(made.addresses()) == 12


def test_under_terragrunt(rig, api):
    provider = f'provider "restapi" {{ uri = "{api.url}" }}\n'
    (rig.home / "main.tf").write_text(REQUIRED + provider + children())
    (rig.home / "terragrunt.hcl").touch()
    api.may_finish.clear()
    terragrunt = TOOLS / "terragrunt/bin/terragrunt"
    apply = rig.start(rig.home, terragrunt, "apply", "-auto-approve", TG_TF_PATH=WRAPPER)
    assert LEARNED in collide(api, rig, apply)
    assert len(api.children) == 3


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("language", "app"), [("python", "python {}/app.py"), ("typescript", "node {}/app.js")]
)
def test_the_cdktf_examples_need_no_rule(rig, api, language, app):
    settings = {
        "app": app.format(ROOT / "examples/cdktf-loop"),
        "language": language,
        "projectId": "loop",
        "sendCrashReports": "false",
    }
    (rig.home / "cdktf.json").write_text(json.dumps(settings))
    env = {"TERRAFORM_BINARY_NAME": "keylatch-terraform", "API_URL": api.url, "CI": "1"}
    deploy = NODE_MODULES / ".bin/cdktf", "deploy", "--auto-approve"
    api.may_finish.clear()
    output = collide(api, rig, rig.start(rig.home, *deploy, WITHOUT_RULE="1", **env))
    assert api.writes == 20 and "learned from a conflict" in output
