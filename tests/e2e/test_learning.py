"""With no rule, a change is sent again only with proof, and collisions are found by experiment."""

import json
import os
import re
import signal
import threading

import pytest
from rig import KEYLATCH, NODE_MODULES, ROOT, until
from service import BUSY, PROOF
from stacks import APPLY, Stack, child, children, collide, hashed_key_of, read_until

LEARNED = 'learned that restapi_object must take turns by "path"'
TWO_PARENTS = children(3, "p", "a") + children(3, "q", "b")
BARE = 409, ""


@pytest.fixture
def proven(rig, service):
    """Makes a stack with no rule, whose refusals are proof."""
    return lambda body, config=None, **env: Stack(rig, service, body, config, settings=PROOF, **env)


def refuse_until_told(service, error):
    service.on_write = lambda write: error
    return lambda: setattr(service, "on_write", service.take_turn)


@pytest.mark.parametrize("refusal", [BARE, BUSY])
def test_create_update_replace_and_delete_are_cured(proven, service, rig, refusal):
    service.refusal = refusal
    made = proven(TWO_PARENTS, KEYLATCH_REPORT=rig.home / "report.json")
    output = collide(made, 4)
    assert len(service.objects) == len(made.addresses()) == 6
    assert "resent 4 calls for restapi_object, in 8 sendings in all, and 4 then worked" in output
    report = json.loads((rig.home / "report.json").read_text())
    assert (report["changes"], report["sendings"]) == (6, 10) and len(service.writes) == 10
    assert report["learned"] == [{"type": "restapi_object", "key": "path", "sensitive": True}]

    made.write(TWO_PARENTS.replace("{ id =", "{ size = 2, id ="))
    collide(made, 4)
    assert all(b"size" in body for body in service.objects.values())

    collide(made, 4, *APPLY, *(f"-replace={address}" for address in made.addresses()))
    assert len(service.objects) == len(made.addresses()) == 6

    service.refusal = 500, ""
    collide(made, 4, "destroy", "-auto-approve")
    assert service.objects == {} and made.addresses() == []


def test_the_printed_rule_gives_the_key_that_was_learned(proven, service):
    made = proven(TWO_PARENTS)
    with made.locks.lock(hashed_key_of("p")):
        service.answer_none()
        apply = made.start()
        until(lambda: len(service.collisions) == 4)
        service.answer_all()
        made.until_waiting(hashed_key_of("p"), apply)
        assert "/parents" not in made.rig.run(made.path, KEYLATCH, "status")
    output = made.rig.finish(apply)
    assert LEARNED in output

    made.set_rules([json.loads(re.search(r"add this rule to keylatch.json: (.*)", output)[1])])
    with made.locks.lock(hashed_key_of("p")):
        destroy = made.start("destroy", "-auto-approve")
        made.until_waiting(hashed_key_of("p"), destroy)
    made.rig.finish(destroy)
    assert len(service.collisions) == 4 and service.objects == {}


def test_a_create_whose_read_fails_is_not_sent_again(rig, service):
    service.on_read = lambda path: BUSY
    output = Stack(rig, service, child(), None).run(ok=False)
    assert len(service.writes) == 1
    assert "passed on 1 failure of restapi_object: nothing proves" in output


def test_a_500_is_no_refusal_whatever_the_user_vouches_for(proven, service):
    service.refusal = 500, "E1042"
    collide(proven(TWO_PARENTS, {"signs": {"refused": ["."]}}), 4, ok=False)
    assert len(service.writes) == 6


def test_the_user_can_vouch_for_an_error(rig, service):
    service.refusal = 400, "E1042"
    collide(Stack(rig, service, TWO_PARENTS, {"signs": {"refused": ["E1042"]}}), 4)
    assert len(service.objects) == 6


def test_an_error_that_an_experiment_does_not_cure_gets_no_second_one(proven, service):
    def on_write(write):
        if write.parent == "bad":
            service.collisions.append(write)
            until(lambda: len(service.writes) >= 5)
            return 400, "invalid value"
        return service.take_turn(write)

    service.on_write = on_write
    output = collide(proven(child("good") + children(4, "bad")), 4, ok=False)
    assert len(service.writes) == 1 + 4 + 1 and output.count("invalid value") >= 4
    assert "add this rule" not in output


def test_a_delete_is_not_sent_again_after_a_rename(proven, service):
    made = proven(child("old", name="same"))
    made.run()
    made.write(child("new", name="same"))

    def on_write(write):
        if write.method == "DELETE":
            until(lambda: service.sendings_of("same") == 3)
            return BUSY
        return service.commit(write)

    service.on_write = on_write
    assert "could hit an object that this apply has written" in made.run(ok=False)
    assert service.sendings_of("same") == 3 and len(service.objects) == 1


def test_a_conflict_from_outside_is_waited_out(proven, service):
    let_through = refuse_until_told(service, BUSY)
    made = proven(child())
    apply = made.start()
    read_until(apply, "something outside this command")
    let_through()
    made.rig.finish(apply)
    assert len(service.objects) == 1


def test_all_failures_share_one_budget(proven, service):
    refuse_until_told(service, BUSY)
    output = proven(children(40, "p${count.index}"), {"resend_for": 1}).run(ok=False)
    assert "the time that resend_for allows was used up" in output
    assert sum(service.sendings_of(f"c{number}") == 1 for number in range(40)) >= 10


def test_words_alone_get_three_tries(proven, service):
    refuse_until_told(service, (400, BUSY[1]))
    proven(child()).run(ok=False)
    assert len(service.writes) == 3


def test_ctrl_c_ends_a_pause_with_the_providers_own_error(proven, service, terraform):
    refuse_until_told(service, BUSY)
    made = proven(child(), {"resend_for": 10_000}, KEYLATCH_TERRAFORM=terraform)
    apply = made.start()
    read_until(apply, "something outside this command")
    os.killpg(apply.pid, signal.SIGINT)
    errors = " ".join(made.rig.finish(apply, ok=False).split()).partition("Error:")[2]
    assert BUSY[1] in errors


def test_a_resend_that_fails_in_another_way_shows_both_errors(proven, service):
    service.on_write = lambda write: BUSY if len(service.writes) == 1 else (409, "it is taken")
    errors = proven(child()).run(ok=False).partition("Error:")[2]
    assert "it is taken" in errors and BUSY[1] in errors and len(service.writes) == 2


@pytest.mark.parametrize(
    ("config", "error"),
    [
        (None, "a child of that name already exists"),
        ({"learn": False}, BUSY[1]),
        ({"signs": {"look_alike": ["in progress"]}}, BUSY[1]),
    ],
)
def test_other_errors_are_passed_on_at_once_and_in_silence(proven, service, config, error):
    refuse_until_told(service, (409, error))
    output = proven(child(), config).run(ok=False)
    assert error in output and output.count("keylatch:") == 1
    assert len(service.writes) == 1


@pytest.mark.parametrize("error", [BUSY, BARE, (400, "ThrottlingException")])
def test_a_guess_does_not_block_what_a_running_change_waits_for(proven, service, error):
    has_record = threading.Event()

    def on_write(write):
        if write.name == "record":
            has_record.set()
        elif write.parent.startswith("validation"):
            has_record.wait()
        elif write.name == "zone":
            until(lambda: service.sendings_of("refused"))
        elif service.sendings_of("refused") == 1:
            until(lambda: len(service.writes) == 4)
            return error
        return service.commit(write)

    service.on_write = on_write
    record = child("record", "r", "record", "depends_on = [restapi_object.zone]")
    others = child("zone", "z", "zone") + child("refused", "x", "refused")
    try:
        proven(children(2, "validation${count.index}") + record + others).run()
    finally:
        has_record.set()
    assert len(service.objects) == 5


def test_a_throttled_read_is_sent_again(proven, service):
    made = proven(children(12, "p${count.index}"))
    made.run()
    service.reads.clear()
    service.on_read = lambda path: (400, "Throttling") if service.reads.count(path) == 1 else None
    assert "asked for fewer requests" in made.run("plan", "-detailed-exitcode")
    assert len(service.reads) == 24


def test_a_secret_reaches_no_key_message_or_file(proven, service, rig):
    secret = "dummy-password"
    body = 'variable "password" { sensitive = true }\n' + children(
        4, "p${count.index % 2}", more="query_string = null\nread_path = null"
    ).replace("{ id =", "{ password = var.password, id =")
    service.refusal = 409, f"another operation is in progress for {secret}"
    made = proven(body, TF_VAR_password=secret, KEYLATCH_REPORT=rig.home / "report.json")
    output = collide(made, 2)
    files = [rig.home / "report.json", *made.path.glob(".terraform/keylatch-*")]
    assert len(files) == 2 and "resent 2 calls" in output
    for text in output, *(file.read_text() for file in files):
        assert "dummy" not in text


@pytest.mark.timeout(400)
def test_the_cdktf_example_needs_no_rule(rig, service):
    settings = {
        "app": f"node {ROOT}/examples/cdktf-loop/app.js",
        "language": "typescript",
        "projectId": "loop",
        "sendCrashReports": "false",
    }
    (rig.home / "cdktf.json").write_text(json.dumps(settings))
    env = {"TERRAFORM_BINARY_NAME": "keylatch-terraform", "API_URL": service.url, "CI": "1"}
    deploy = NODE_MODULES / ".bin/cdktf", "deploy", "--auto-approve"
    # A 500 is no proof, so this takes two deploys. The record must outlast the second synth.
    service.refusal = 500, ""
    service.may_finish.clear()
    first = rig.start(rig.home, *deploy, WITHOUT_RULE="1", **env)
    until(lambda: len(service.writes) == 20 or first.poll() is not None)
    service.may_finish.set()
    assert "apply again" in rig.finish(first, ok=False)
    assert "will take turns" in rig.run(rig.home, *deploy, WITHOUT_RULE="1", **env)
    assert (len(service.objects), len(service.collisions)) == (20, 16)
