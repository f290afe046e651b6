"""Object storage that fails now and then."""

import json
import subprocess

import keylatch
import pytest
from front import Front, error
from rig import KEYLATCH
from test_settings import on_s3, run


@pytest.fixture
def front(store, use):
    with Front(store.server.port) as front:
        use(store.env(front.port))
        yield front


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
def test_a_store_that_ignores_conditions_is_refused(front):
    front.answer = lambda request: (
        (200, {"ETag": '"1"'}, b"") if request.headers["If-Match"] else request.forward()
    )
    assert "ignores conditional writes" in run()


@on_s3
def test_status_and_an_idle_client_write_nothing(store, front):
    status = subprocess.run([KEYLATCH, "status"], capture_output=True, text=True)
    assert status.stdout == "no key is held\n" and f"s3://{store.name}/locks" in status.stderr
    assert {request.command for request in front.requests} == {"GET"}

    idle, busy = keylatch.Locks.connect(ttl=3), keylatch.Locks.connect(ttl=3.1)
    idle.acquire("k").release()
    [session] = json.loads(front.requests[-1].body)["sessions"]
    front.requests.clear()
    with busy.lock("k"):
        # This lasts for several heartbeats.
        assert "timed out" in run("--timeout=1.5", exit_code=75)
    writes = [json.loads(request.body) for request in front.requests if request.body]
    assert len({each["sessions"].get(session, {}).get("sequence") for each in writes} - {None}) == 1
