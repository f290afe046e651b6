"""Raised parallelism holds keys only around work, and never outruns the state."""

import json
import os
import signal

import pytest
from rig import until
from stacks import APPLY, RULES, Stack, child, children, key_of


@pytest.fixture
def stack(rig, api):
    return lambda *args: Stack(rig, api, *args)


def on_parents(count, more=""):
    return child(parent="p${count.index}", more=f"count = {count}\n{more}")


def held(made):
    return [entry.key for entry in made.locks.snapshot() if entry.holders]


def test_only_running_changes_hold_keys_and_waiting_ones_have_no_slot(stack, api):
    made = stack(children(6, "blocked", "a") + on_parents(12))
    api.may_finish.clear()
    with made.locks.lock(key_of("blocked")):
        apply = made.start(*APPLY, "-parallelism=2")
        until(lambda: len(api.busy) == 2)
        assert len(held(made)) == 3
        api.may_finish.set()
        until(lambda: api.writes == 12)
    made.rig.finish(apply)
    assert (api.conflicts, api.writes, api.most_parents_at_once) == (0, 18, 2)


def test_it_is_raised_only_where_changes_wait_and_the_limit_can_be_kept(stack, rig):
    shows = rig.home / "shows"
    shows.write_text('#!/bin/sh\necho "arguments: $*."\n')
    shows.chmod(0o755)
    provisioned = child(more='provisioner "local-exec" { command = "true" }')
    remote_state = child() + 'data "terraform_remote_state" "x" { backend = "local" }'
    for body, settings, is_raised in [
        (child(more="# no provisioner here"), RULES, True),
        (child(), None, False),
        (child(), [{"type": "restapi_obj", "key": []}], False),
        (child(more="# aws_security_group_rule"), None, False),
        (child(), {"rules": RULES, "raise_parallelism": False}, False),
        (remote_state, RULES, False),
        (provisioned, RULES, False),
        (provisioned, {"raise_parallelism": True}, True),
    ]:
        output = stack(body, settings).run(KEYLATCH_TERRAFORM=shows)
        assert ("-parallelism=100." in output) == is_raised, (body, settings)
    output = stack(child()).run(*APPLY, "-parallelism", "3", KEYLATCH_TERRAFORM=shows)
    assert "-parallelism 3 -parallelism=30." in output


@pytest.mark.parametrize(
    "variable", ["plan", "-- plan", "-parallelism=0x2 plan", "-lock-timeout 1s -parallelism=2"]
)
def test_terraforms_variables_still_work(stack, api, variable):
    made = stack(children())
    made.run("plan", "-out=plan")
    made.run("apply", *([] if "plan" in variable else ["plan"]), TF_CLI_ARGS_apply=variable)
    assert (api.conflicts, api.writes) == (0, 3)


def test_each_key_keeps_its_own_limit(stack, api):
    made = stack(on_parents(6), [{"type": "restapi_object", "key": [], "limit": 4}, *RULES])
    api.may_finish.clear()
    # A script has one of the type's four places, and a parent.
    with made.locks.lock("restapi_object", limit=4):
        with made.locks.lock(key_of("p0")):
            apply = made.start()
            until(lambda: len(api.busy) == 3)
            assert "p0" not in api.busy
        api.may_finish.set()
        made.rig.finish(apply)
    assert (api.writes, api.most_parents_at_once) == (6, 3)


def test_a_change_never_holds_one_key_while_it_waits_for_another(stack, api):
    made = stack(child(), [{"type": "restapi_object", "key": [], "limit": 2}, *RULES])
    with made.locks.lock("restapi_object"):
        apply = made.start()
        made.until_waiting("restapi_object", apply)
        made.locks.acquire(key_of("p")).release()
    made.rig.finish(apply)


def test_an_empty_value_is_no_key(stack, api):
    made = stack(
        on_parents(3, 'query_string = ""'), [{"type": "restapi_object", "key": "query_string"}]
    )
    api.may_finish.clear()
    apply = made.start()
    until(lambda: len(api.busy) == 3)
    api.may_finish.set()
    assert "locked" not in made.rig.finish(apply)


def test_a_kill_leaves_no_more_unrecorded_than_there_are_slots(stack, api):
    large = on_parents(150).replace("jsonencode({", f'jsonencode({{ policy = "{"x" * 4000}",')
    made = stack(large)
    api.write_seconds = 0
    apply = made.start(*APPLY, "-json")
    os.set_blocking(apply.stdout.fileno(), False)
    until(lambda: apply.stdout.buffer.read() is False or api.writes >= 100)

    def recorded():
        """Stops every process, at a moment when the state is whole."""
        os.killpg(apply.pid, signal.SIGSTOP)
        try:
            return json.loads((made.path / "terraform.tfstate").read_text())["resources"]
        except ValueError:
            os.killpg(apply.pid, signal.SIGCONT)
            return apply.stdout.buffer.read() and None

    [resource] = until(recorded)
    unrecorded = len(api.children) - len(resource["instances"])
    os.killpg(apply.pid, signal.SIGKILL)
    os.set_blocking(apply.stdout.fileno(), True)
    apply.communicate()
    assert unrecorded <= 10
