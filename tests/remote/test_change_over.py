"""A bucket's stored formats, and the change from the first version to the second."""

import json
import subprocess
import uuid

import keylatch
import pytest
from front import error
from rig import KEYLATCH, until
from stacks import read_until
from test_settings import OBJECT, SAMPLES, check_sample, on_s3, run

LAST_TICKET = 8_000_000_000_000_000


class OldClient:
    """What a client of version 1 writes and refuses. It starts as the holder in the sample."""

    def __init__(self, store):
        self.s3, self.place = store.server.client, {"Bucket": store.name, "Key": OBJECT}
        self.s3.put_object(**self.place, Body=(SAMPLES / "object-1.json").read_bytes())

    def write(self, **changes):
        """A heartbeat. Returns the session, or None if the object is of another version."""
        found = self.s3.get_object(**self.place)
        document = json.load(found["Body"])
        if document["version"] != 1:
            return None
        document["nonce"] = str(uuid.uuid4())
        session = document["sessions"]["s"]
        session |= {"sequence": session["sequence"] + 1, "renewed": None, **changes}
        self.s3.put_object(**self.place, Body=json.dumps(document), IfMatch=found["ETag"])
        return session


def start_printing_fence(start, key):
    return start(KEYLATCH, "run", key, "--", "printenv", "KEYLATCH_FENCE")


@on_s3
def test_an_old_hold_excludes_until_it_ends_and_the_old_client_is_then_refused(store, start):
    old, locks = OldClient(store), keylatch.Locks.connect()
    [entry] = locks.snapshot()
    [holder] = entry.holders
    assert (entry.key, holder.label, holder.limit, holder.pid) == ("a", "hi", 2, 42)
    assert locks.try_acquire("a") is None and locks.try_acquire("another key") is None

    waiter = start_printing_fence(start, "a")
    said = read_until(waiter, "waiting for")
    assert "an older keylatch" in said and "process 42" in said
    assert old.write()["claims"] and waiter.poll() is None
    old.write(claims={})
    assert int(waiter.communicate()[0].split()[-1]) > LAST_TICKET
    assert old.write() is None


@on_s3
def test_an_old_holder_that_has_died_is_outwaited(store):
    OldClient(store).write(lease_ms=1000)
    with keylatch.Locks.connect().lock("a") as guard:
        assert guard.fence > LAST_TICKET


@on_s3
def test_an_old_hold_can_be_unlocked(store):
    old = OldClient(store)
    subprocess.run([KEYLATCH, "unlock", "--yes", "a"], check=True)
    assert old.write()["claims"] == {}
    assert run() == "ran"


@on_s3
def test_an_old_claim_that_comes_just_before_the_marker_is_kept(store, front, start):
    def claim_first(request):
        if request.command == "PUT" and request.path.endswith(OBJECT) and not late:
            late.append(old.write(claims=claims))
        return request.forward()

    old, late = OldClient(store), []
    claims = old.write()["claims"]
    old.write(claims={})
    front.answer = claim_first
    waiter = start_printing_fence(start, "a")
    read_until(waiter, "an older keylatch")
    assert late and old.write(claims={}) and waiter.wait() == 0


@on_s3
@pytest.mark.parametrize("denied", [["PUT"], ["GET", "PUT"]])
def test_a_policy_for_the_old_object_alone_stops_the_change_over(store, front, denied):
    def as_the_policy_says(request):
        is_allowed = request.path.endswith(OBJECT) or request.command not in denied
        return request.forward() if is_allowed else error(403, "AccessDenied")

    old = OldClient(store)
    old.write(claims={})
    front.answer = as_the_policy_says
    assert f"s3:PutObject on {store.name}/locks/keylatch.locks*" in run()
    assert old.write()


@on_s3
def test_the_pinned_objects_open_and_newer_or_damaged_ones_are_refused(store):
    def put(name, body):
        store.server.client.put_object(Bucket=store.name, Key=name, Body=body)

    for name, document in json.loads((SAMPLES / "objects-2.json").read_text()).items():
        put(f"locks/{name}", json.dumps(document))
    check_sample()
    put(OBJECT, json.dumps({"version": 3}))
    assert "is version 3" in run()
    put(OBJECT, "{")
    assert "is not a list of keylatch's claims" in run()


@on_s3
def test_what_a_dead_session_left_goes_even_if_nobody_wants_its_key(store):
    def sessions():
        found = store.server.client.get_object(Bucket=store.name, Key=f"locks/{name}")
        return json.load(found["Body"])["sessions"]

    sample = json.loads((SAMPLES / "objects-2.json").read_text())
    [name] = [name for name in sample if "/keys/" in name]
    sample[name]["sessions"]["s"]["1"]["since"] = 1
    sample[name]["sessions"]["s"]["1"]["record"]["keys"] = [b"unwanted".hex()]
    store.server.client.put_object(
        Bucket=store.name, Key=f"locks/{name}", Body=json.dumps(sample[name])
    )
    keylatch.Locks.connect().acquire("a").release()
    until(lambda: sessions() == {})
