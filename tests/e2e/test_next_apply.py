"""What has to be made a second time takes turns, whatever the provider has said."""

import json
import os
import signal
import threading

import pytest
from rig import TOOLS, WRAPPER, until
from stacks import APPLY, REQUIRED, Stack, children, collide, hashed_key_of, session_of

TWO_PARENTS = children(4, "p", "a") + children(4, "q", "b")
WILL_TAKE_TURNS = "changes that may have collided last time will take turns"


@pytest.fixture
def collided(rig, service):
    """Makes a stack whose first apply has made one child on each parent."""

    def make(**env):
        service.refusal = 500, ""
        made = Stack(rig, service, TWO_PARENTS, None, **env)
        made.first_output = collide(made, 6, ok=False)
        assert len(service.writes) == 8
        return made

    return make


def record_of(made):
    [file] = made.path.glob(".terraform/keylatch-*.json")
    return file


def finish_in_turn(made, *args):
    """Shows that one parent's changes wait for its key, and that the other's go on meanwhile."""
    service, collisions = made.api, len(made.api.collisions)
    with made.locks.lock(hashed_key_of("p")):
        apply = made.start(*args)
        made.until_waiting(hashed_key_of("p"), apply)
        until(lambda: sum("/q/" in path for path in list(service.objects)) == 4)
        assert len(service.objects) == 5
    output = made.rig.finish(apply)
    assert (len(service.objects), len(service.collisions)) == (8, collisions)
    return output


@pytest.mark.every_version
def test_the_second_apply_sends_the_failures_in_turn(collided, terraform):
    made = collided(KEYLATCH_TERRAFORM=terraform)
    said = [line for line in made.first_output.splitlines() if line.startswith("keylatch:")]
    assert said[1:] == [
        "keylatch: passed on 6 failures of restapi_object: nothing proves that a second sending "
        "would be harmless",
        "keylatch: 6 changes failed while a sibling was at work. If that was the cause, apply "
        "again: the next apply here sends such changes in turn",
        "keylatch: a job that starts afresh needs a rule in keylatch.json. This one is a guess: "
        '{"type":"restapi_object","key":"path","sensitive":true}',
    ]
    assert "parents" not in record_of(made).read_text().replace('"parents":', "")
    assert WILL_TAKE_TURNS in finish_in_turn(made)
    assert WILL_TAKE_TURNS not in made.run()


def test_with_a_saved_plan(collided):
    made = collided()
    made.run("plan", "-out=plan")
    finish_in_turn(made, "apply", "plan")


def test_each_workspace_has_its_own_record(collided):
    made = collided()
    made.run("workspace", "new", "other")
    assert WILL_TAKE_TURNS not in made.run(*APPLY, "-refresh-only")
    assert WILL_TAKE_TURNS in made.run(*APPLY, "-refresh-only", TF_WORKSPACE="default")


def test_a_record_that_is_damaged_or_of_another_version_is_ignored(collided):
    made = collided()
    file = record_of(made)
    text = file.read_text()
    for bad in "", text[:-9], "\0\xff[", json.dumps(json.loads(text) | {"version": 2}):
        file.write_text(bad)
        assert WILL_TAKE_TURNS not in made.run(*APPLY, "-refresh-only")


@pytest.mark.parametrize("has_saved_plan", [False, True])
def test_entries_that_were_lost_in_silence_are_made_again_in_turn(lists, service, has_saved_plan):
    all_have_read = threading.Barrier(8)

    def overwrite_the_list(write):
        all_have_read.wait()
        if write.name in ("0", "1"):
            service.commit(write)

    service.on_write = overwrite_the_list
    made = lists(4)
    made.run()
    service.on_write = service.take_turn
    if has_saved_plan:
        made.run("plan", "-out=plan")
        assert WILL_TAKE_TURNS in finish_in_turn(made, "apply", "plan")
    else:
        assert "the refresh did not find 6 objects" in finish_in_turn(made)


def test_after_a_crash(rig, service):
    service.on_write = lambda write: service.may_finish.wait() and (500, "")
    service.may_finish.clear()
    made = Stack(rig, service, TWO_PARENTS, None)
    apply = made.start()
    until(lambda: len(service.writes) == 8)
    for pid, command in session_of(apply).items():
        if "terraform-provider-" in command:
            os.kill(pid, signal.SIGKILL)
    assert "8 changes failed while a sibling was at work" in rig.finish(apply, ok=False)

    service.on_write = service.take_turn
    service.may_finish.set()
    assert WILL_TAKE_TURNS in made.run()
    assert (len(service.objects), service.collisions) == (8, [])


def test_a_quota_makes_no_suspect(rig, service):
    service.refusal = 403, "QuotaExceeded"
    made = Stack(rig, service, TWO_PARENTS, None)
    assert "apply again" not in collide(made, 6, ok=False)
    assert WILL_TAKE_TURNS not in made.run(*APPLY, "-refresh-only")


def test_under_terragrunt(rig, service):
    (rig.home / "module").mkdir()
    provider = f'provider "restapi" {{ uri = "{service.url}" }}\n'
    (rig.home / "module/main.tf").write_text(REQUIRED + provider + TWO_PARENTS)
    (rig.home / "unit").mkdir()
    (rig.home / "unit/terragrunt.hcl").write_text('terraform { source = "../module" }')
    command = rig.home / "unit", TOOLS / "terragrunt/bin/terragrunt", "apply", "-auto-approve"
    service.refusal = 500, ""
    service.may_finish.clear()
    first = rig.start(*command, TG_TF_PATH=WRAPPER)
    until(lambda: len(service.collisions) == 6 or first.poll() is not None)
    service.may_finish.set()
    rig.finish(first, ok=False)
    assert WILL_TAKE_TURNS in rig.run(*command, TG_TF_PATH=WRAPPER)
    assert (len(service.objects), len(service.collisions)) == (8, 6)
