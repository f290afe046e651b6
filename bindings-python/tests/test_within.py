"""Guards that are passed as `within`, and blocks in generators on a pool of threads."""

import asyncio
import contextlib
import contextvars
from concurrent.futures import ThreadPoolExecutor

import keylatch
import pytest


def test_a_hold_is_passed_to_tasks_and_threads(locks, loop):
    def in_thread(guard):
        with locks.lock("k", within=guard, reentrant=True):
            return "thread"

    async def in_task(guard):
        # The guard in between stands for the holds around it too.
        async with (
            locks.lock("other", within=guard) as between,
            locks.lock("k", within=between, reentrant=True),
        ):
            return "task"

    async def main():
        async with locks.lock("k") as guard:
            done = await asyncio.gather(asyncio.to_thread(in_thread, guard), in_task(guard))
            assert done == ["thread", "task"]
            assert await asyncio.to_thread(locks.try_acquire, "k", reentrant=True) is None

    loop.run_until_complete(main())


def test_only_a_live_guard_of_the_same_table_lets_a_request_in(locks):
    other = keylatch.Locks()
    released = locks.acquire("k")
    released.release()
    with other.acquire("k") as foreign, locks.acquire("k") as guard:
        for wrong in released, foreign:
            assert locks.try_acquire("k", within=wrong, reentrant=True) is None
        locks.try_acquire("k", within=guard, reentrant=True).release()
    with pytest.raises(TypeError, match="within must be a guard"):
        locks.lock("k", within="k")


def test_a_request_that_would_wait_for_its_own_guard_is_a_deadlock(locks, spawn):
    with locks.lock("k") as guard, pytest.raises(keylatch.DeadlockError, match="reentrant"):
        spawn(lambda: locks.acquire("k", within=guard)).result()


def test_a_hold_that_was_passed_on_outlasts_its_first_owner(locks):
    with locks.lock("k") as guard, ThreadPoolExecutor(1) as pool:
        request = locks.lock("k", within=guard, reentrant=True)
        pool.submit(request.__enter__).result()
    assert locks.try_acquire("k", reentrant=True) is None
    request.__exit__(None, None, None)


def test_the_body_of_a_map_reaches_its_guard(locks, loop):
    async def keys_in_task(_):
        return keylatch.current_guard().keys

    assert locks.map(lambda _: keylatch.current_guard().keys, "ab", key=str) == [("a",), ("b",)]
    assert loop.run_until_complete(locks.map_async(keys_in_task, "a", key=str)) == [("a",)]
    with pytest.raises(RuntimeError, match="body of a map"):
        keylatch.current_guard()


def test_a_generator_on_a_pool_does_not_make_its_thread_the_owner(locks, queued):
    def dependency():
        with locks.lock("k"):
            yield

    with ThreadPoolExecutor(1) as pool:

        def as_request(*call):
            return pool.submit(contextvars.copy_context().run, *call)

        first, second = dependency(), dependency()
        as_request(next, first).result()
        assert as_request(lambda: locks.try_acquire("k", reentrant=True)).result() is None
        waiting = as_request(next, second)
        queued(locks, 1)
        first.close()
        waiting.result()
        second.close()


def test_a_context_manager_on_a_thread_still_re_enters_and_finds_deadlocks(locks, spawn):
    @contextlib.contextmanager
    def holding():
        with locks.lock("k"):
            yield

    def nested():
        with holding():
            with locks.lock("k", reentrant=True):
                pass
            with pytest.raises(keylatch.DeadlockError), holding():
                pass

    spawn(nested).result()


def test_a_task_that_is_granted_runs_on_the_next_turn(locks, loop):
    async def main():
        async with locks.lock("k"):
            task = asyncio.create_task(locks.acquire_async("k"))
            await asyncio.sleep(0)
        await asyncio.sleep(0)
        task.result().release()

    loop.run_until_complete(main())
