"""Object storage that fails now and then, and the settings of each cloud."""

import copy
import json
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import keylatch
import pytest
from front import Handler, error
from rig import KEYLATCH, until
from test_settings import on_s3, run


@on_s3
@pytest.mark.parametrize("status", [429, 500, 503])
@pytest.mark.parametrize("is_applied", [False, True])
def test_one_request_in_five_fails_from_the_first_use_on(front, status, is_applied):
    def answer(request):
        if len(front.requests) % 5 != 1:
            return request.forward()
        if is_applied:
            request.forward()
        return error(status, "Busy")

    front.answer = answer
    assert [run("--timeout=20") for _ in range(3)] == ["ran"] * 3
    assert keylatch.Locks.connect().snapshot() == []


@on_s3
def test_a_buckets_name_does_not_decide_what_an_error_means(store, use, front):
    use(store.server.new_store("credential-redirect-").env(front.port))
    front.answer = lambda request: request.forward() if front.requests[1:] else error(503, "Busy")
    assert run() == "ran"


@on_s3
def test_many_runs_on_minio_itself(store):
    assert {run() for _ in range(30)} == {"ran"}


@on_s3
@pytest.mark.parametrize("condition", ["If-Match", "If-None-Match"])
def test_a_store_that_ignores_conditions_is_refused(front, condition):
    front.answer = lambda request: (
        (200, {"ETag": '"1"'}, b"") if request.headers[condition] else request.forward()
    )
    assert "ignores conditional writes" in run()


@on_s3
def test_status_and_an_idle_client_write_nothing(store, front):
    status = subprocess.run([KEYLATCH, "status"], capture_output=True, text=True)
    assert status.stdout == "no key is held\n" and f"s3://{store.name}/locks" in status.stderr
    assert {request.command for request in front.requests} == {"GET"}

    idle, busy = keylatch.Locks.connect(ttl=3), keylatch.Locks.connect(ttl=3.1)
    idle.acquire("k").release()
    [lease] = {request.path for request in front.requests if "/leases/" in request.path}
    [session] = json.loads(next(each.body for each in front.requests if each.body))["sessions"]
    front.requests.clear()
    with busy.lock("k"):
        # This lasts for several heartbeats.
        assert "timed out" in run("--timeout=1.5", exit_code=75)
    # Another session may share its object, and writes its heartbeat back as it was.
    writes = [json.loads(each.body) for each in front.requests if each.body and each.path == lease]
    assert len({each["sessions"].get(session, {}).get("sequence") for each in writes} - {None}) <= 1


@on_s3
def test_unrelated_keys_share_no_write_and_a_busy_object_holds_up_no_other_key(front):
    def written_for(key):
        front.requests.clear()
        locks.acquire(key).release()
        return {each.path for each in front.requests if each.command == "PUT"}

    locks = keylatch.Locks.connect(ttl=3600)
    written_for("the first use")
    [busy], [free] = written_for("busy"), written_for("free")
    assert busy != free
    front.answer = lambda request: error(429, "Busy") if request.path == busy else request.forward()
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(locks.acquire, "busy")
        until(lambda: any(request.path == busy for request in front.requests))
        locks.acquire("free").release()
        assert not stuck.done()
        front.answer = Handler.forward
        stuck.result().release()


@on_s3
def test_lost_races_are_not_silence(front, start):
    def lose(request):
        is_claim = request.command == "PUT" and "/keys/" in request.path
        return error(412, "PreconditionFailed") if is_claim else request.forward()

    assert run() == "ran"
    front.answer = lose
    waiter = start(KEYLATCH, "run", "--ttl=2", "k", "--", "true")
    assert "others keep writing" in run("--timeout=2")
    front.answer = Handler.forward
    assert waiter.wait() == 0


@on_s3
def test_a_write_that_arrives_after_its_wait_was_given_up_leaves_no_claim(front):
    def delay(request):
        if request.command == "GET" or "/keys/" not in request.path:
            return request.forward()
        late.append(copy.copy(request))
        return error(504, "Timeout")

    locks, late = keylatch.Locks.connect(), []
    locks.acquire("k").release()
    front.answer = delay
    with pytest.raises(keylatch.LockBackendError, match="504"):
        locks.acquire("k", timeout=0.1)
    front.answer = Handler.forward
    assert locks.snapshot() == []
    status, _, _ = late[0].forward()
    assert status == 412


@on_s3
def test_a_hold_on_many_keys_has_one_heartbeat_and_raises_each_fence(front):
    keys = [f"k{number}" for number in range(100)]
    locks = keylatch.Locks.connect(ttl=30)
    with locks.lock(keys) as guard:
        assert sorted(entry.key for entry in locks.snapshot()) == sorted(keys)
        front.requests.clear()
        until(lambda: any(request.command == "PUT" for request in front.requests))
        assert all("/leases/" in each.path for each in front.requests if each.command == "PUT")
    for key in keys[:10]:
        with locks.lock(key) as later:
            assert later.fence > guard.fence


@on_s3
def test_clients_that_make_an_object_at_once_take_turns(store):
    def take_each(client):
        for key in range(20):
            everyone.wait()
            with client.lock(str(key)) as guard:
                fences[key].append(guard.fence)

    clients = [keylatch.Locks.connect(ttl=60 + number) for number in range(4)]
    everyone, fences = Barrier(len(clients), timeout=60), defaultdict(list)
    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(take_each, clients))
    assert all(seen == sorted(set(seen)) for seen in fences.values())
