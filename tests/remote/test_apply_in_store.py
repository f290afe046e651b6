"""What an apply pays a store, and what it does when the store turns against it."""

import pytest
from front import Handler, error
from relay import Relay
from rig import KEYLATCH, until
from service import Service
from stacks import APPLY, Stack, child, children, key_of


@pytest.fixture
def service():
    with Service() as service:
        yield service


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_a_slow_store_costs_a_change_one_hold(store, runner, service):
    stack = Stack(runner("a"), service, children(8, "p${count.index}"))
    with Relay(store.server.port, delay=0.3) as relay:
        output = stack.run(*APPLY, "-parallelism=2", KEYLATCH_LOG="debug", **store.env(relay.port))
    assert (output.count("Hold("), output.count("Release(")) == (8, 0)


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_revoked_credentials_end_the_apply_after_its_replacement(store, front, runner, service):
    later = child("later", "q", "later", "depends_on = [restapi_object.c]")
    stack = Stack(runner("a"), service, child() + later)
    stack.run(**store.env(front.port))
    stack.write(child() + later.replace("{ id =", "{ size = 2, id ="))

    service.may_finish.clear()
    apply = stack.start(*APPLY, "-replace=restapi_object.c", **store.env(front.port))
    until(lambda: service.busy)
    front.answer = lambda request: error(403, "InvalidAccessKeyId")
    service.may_finish.set()
    output = " ".join(stack.rig.finish(apply, ok=False).split())
    front.answer = Handler.forward
    assert apply.returncode == 1 and "keys can no longer be held" in output
    assert [write.method for write in service.writes[2:]] == ["DELETE", "POST"]
    assert len(service.objects) == len(stack.addresses()) == 2


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_a_loss_that_only_the_release_finds_ends_the_apply_with_76(store, runner, service):
    stack = Stack(runner("a"), service, child())
    service.may_finish.clear()
    apply = stack.start(KEYLATCH_TTL=3600, **store.env())
    until(lambda: service.busy)
    stack.rig.run(stack.path, KEYLATCH, "unlock", "--yes", key_of("p"), **store.env())
    service.may_finish.set()
    assert "was lost during a change" in stack.rig.finish(apply, ok=False)
    assert apply.returncode == 76
