import contextlib
import gc
import threading

import keylatch
import pytest


@pytest.mark.parametrize(("locked", "expected"), [(False, 1), (True, 2)])
def test_the_lock_cures_a_lost_update(locks, spawn, queued, locked, expected):
    count = 0
    both_read = threading.Barrier(2)

    def increment():
        nonlocal count
        with locks.lock("count") if locked else contextlib.nullcontext():
            seen = count
            # Stay inside until the other thread is inside too, or is shut out.
            if not locked:
                both_read.wait()
            elif seen == 0:
                queued(locks)
            count = seen + 1

    for job in [spawn(increment), spawn(increment)]:
        job.result()
    assert count == expected


def test_blocked_threads_let_others_run_and_are_served_in_order(locks, spawn, queued):
    order = []

    def job(number):
        with locks.lock("k"):
            order.append(number)

    with locks.lock("k"):
        jobs = []
        for number in range(8):
            jobs.append(spawn(job, number))
            queued(locks, number + 1)
    for each in jobs:
        each.result()
    assert order == list(range(8))


def test_one_request_object_serves_many_threads(locks, spawn):
    request = locks.lock(["a", "b"], limit=2)
    inside = []

    def job():
        for _ in range(2000):
            with request as guard:
                inside.append(guard)
                assert len(inside) <= 2
                assert "held" in repr(guard)
                inside.remove(guard)

    for each in [spawn(job) for _ in range(4)]:
        each.result()


def test_a_guard_is_released_once_by_racing_threads(locks, spawn):
    start = threading.Barrier(4)
    for _ in range(200):
        with locks.lock("k"):
            guard = locks.acquire("k", reentrant=True)
            for each in [spawn(lambda g=guard: (start.wait(), g.release())) for _ in range(4)]:
                each.result()
            assert locks.locked("k")


def test_an_exception_releases_and_poisons_nothing(locks):
    with pytest.raises(ZeroDivisionError), locks.lock("k"):
        raise ZeroDivisionError
    with locks.try_acquire("k") as guard:
        guard.release()
    with pytest.raises(RuntimeError, match="was released"), guard:
        pass


def test_the_collector_warns_and_does_not_release():
    locks = keylatch.Locks()
    with pytest.warns(ResourceWarning, match="'k' stays locked"):
        locks.acquire("k")
        gc.collect()
    assert locks.locked("k")


def test_a_timeout_names_the_holder(locks, spawn):
    with locks.lock("k", label="deploy\nweb"):
        error = spawn(locks.acquire, ["k", "free"], timeout=0.01).exception()
    assert isinstance(error, keylatch.LockTimeoutError)
    assert "'k', held by 'deploy\\nweb' in thread 'MainThread' for 0." in str(error)
    assert error.keys == ("k", "free")
    assert error.holders[0].age >= 0.01


def test_a_snapshot_describes_holders_and_waiters(locks, spawn, queued):
    with locks.lock("k", shared=True, label="read"), locks.acquire("k", limit=3):
        writer = spawn(lambda: locks.acquire("k").release())
        queued(locks)
        snapshot = locks.snapshot()
    writer.result()
    [entry] = snapshot
    claims = [(c.label, c.limit, c.owner) for c in entry.holders + entry.waiters]
    assert claims == [
        ("read", None, "thread 'MainThread'"),
        (None, 3, None),
        (None, 1, "thread 'helper_0'"),
    ]
    assert [line.split(" for ")[0] for line in str(snapshot).splitlines()] == [
        "'k'",
        "  held by 'read' in thread 'MainThread' (shared)",
        "  held by an unlabelled guard (limit 3)",
        "  awaited by thread 'helper_0'",
    ]


def test_synchronized_locks_the_computed_key(locks):
    class Client:
        @locks.synchronized(lambda self, group, rule: group)
        def add(self, group, rule):
            """Adds a rule."""
            return [entry.key for entry in locks.snapshot()], rule

        @locks.synchronized(["x", "y"])
        @staticmethod
        def fixed():
            return locks.locked("x") and locks.locked("y")

    assert Client().add("sg-1", rule=22) == (["sg-1"], 22)
    assert Client.add.__doc__ == "Adds a rule."
    assert Client().fixed()


def test_synchronized_refuses_what_would_run_unlocked(locks):
    async def later():
        pass

    with pytest.raises(TypeError, match="generator"):
        locks.synchronized("k")(lambda: (yield))
    with pytest.raises(TypeError, match="coroutine"):
        locks.synchronized("k")(lambda: later())()


def test_mutex_kv_is_unlocked_by_another_thread(spawn):
    kv = keylatch.MutexKV()
    kv.lock("k")
    second = spawn(kv.lock, "k")
    kv.lock("other")
    assert not second.done()
    spawn(kv.unlock, "k").result()
    second.result()
    kv.unlock("k")
    kv.unlock("other")
