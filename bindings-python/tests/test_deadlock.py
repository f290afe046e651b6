import asyncio
import threading

import keylatch
import pytest


def nest(locks, outer, inner, **options):
    with locks.lock(outer), locks.lock(inner, **options):
        return "done"


def test_a_cycle_of_three_names_its_keys_and_owners(locks, spawn, queued):
    with locks.lock("a"):
        others = [spawn(nest, locks, "c", "a")]
        queued(locks, 1)
        others.append(spawn(nest, locks, "b", "c"))
        queued(locks, 2)
        with pytest.raises(keylatch.DeadlockError) as caught:
            locks.acquire("b")
    assert caught.value.keys == ("b", "c", "a")
    assert all(name in str(caught.value) for name in ("helper_0", "helper_1", "MainThread"))
    assert [other.result() for other in others] == ["done", "done"]


def test_a_second_read_behind_a_writer(locks, spawn, queued):
    with locks.lock("k", shared=True):
        writer = spawn(nest, locks, [], "k")
        queued(locks)
        with pytest.raises(keylatch.DeadlockError):
            locks.acquire("k", shared=True)
        with locks.lock("k", shared=True, reentrant=True):
            pass
        with pytest.raises(keylatch.DeadlockError):
            locks.acquire("k", reentrant=True)
    assert writer.result() == "done"


def test_a_timed_wait_in_the_cycle_ends_it_instead(locks, spawn, queued):
    with locks.lock("a"):
        other = spawn(nest, locks, "b", "a")
        queued(locks)
        with pytest.raises(keylatch.LockTimeoutError):
            locks.acquire("b", timeout=0.01)
    assert other.result() == "done"


def test_a_key_with_room_is_stuck_only_if_every_holder_is(locks, spawn, queued):
    free_to_go = locks.acquire("pool", limit=2)
    with locks.lock("pool", limit=2):
        spawn(lambda: (queued(locks), free_to_go.release()))
        with locks.lock("pool", limit=2), pytest.raises(keylatch.DeadlockError):
            locks.acquire("pool", limit=2)


@pytest.mark.parametrize("detect", [True, False])
def test_a_hold_that_another_thread_ends_is_no_deadlock(spawn, queued, detect):
    locks = keylatch.Locks(detect_deadlocks=detect)
    # With detection on, `acquire` is the way to hand a hold over. With it off, `with` works too.
    hold = locks.acquire("k") if detect else locks.lock("k")
    hold.__enter__()
    spawn(lambda: (queued(locks), hold.__exit__(None, None, None)))
    locks.acquire("k").release()
    assert locks.snapshot() == []


def test_a_guard_that_had_to_wait_has_no_owner_either(locks, spawn, queued):
    first = locks.acquire("k")
    spawn(lambda: (queued(locks), first.release()))
    with locks.acquire("k"):
        assert locks.snapshot()[0].holders[0].owner is None


def test_blocking_a_thread_behind_its_own_waiting_task(locks, loop):
    async def main():
        guard = locks.acquire("k")
        task = asyncio.create_task(locks.acquire_async("k", timeout=1000))
        await asyncio.sleep(0)
        for _ in ("while it waits", "once it is granted"):
            with pytest.raises(keylatch.DeadlockError):
                locks.acquire("k")
            guard.release()
        (await task).release()

    loop.run_until_complete(main())


def test_a_new_thread_does_not_inherit_a_dead_threads_hold(locks):
    def on_new_thread(job):
        thread = threading.Thread(target=job)
        thread.start()
        thread.join()

    hold, got = locks.lock("k"), []
    on_new_thread(hold.__enter__)
    on_new_thread(lambda: got.append(locks.try_acquire("k", reentrant=True)))
    hold.__exit__(None, None, None)
    assert got == [None]
