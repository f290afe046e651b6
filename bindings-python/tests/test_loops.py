"""Event loops that stop or close while their tasks wait."""

import asyncio
import gc
import sys

import keylatch
import pytest


def leave_waiting(loop, locks, count):
    loop.set_exception_handler(lambda loop, context: None)
    tasks = [loop.create_task(locks.acquire_async("k")) for _ in range(count)]
    loop.run_until_complete(asyncio.sleep(0))
    return tasks


@pytest.mark.parametrize("closes_first", [True, False])
def test_a_grant_to_a_closed_loop_passes_on(locks, loop, spawn, queued, closes_first):
    guard = locks.acquire("k")
    tasks = leave_waiting(loop, locks, 5000)
    last = spawn(locks.acquire, "k")
    queued(locks, 5001)
    for step in (loop.close, guard.release) if closes_first else (guard.release, loop.close):
        step()
    last.result().release()
    del tasks
    gc.collect()


@pytest.mark.parametrize("waited", [0, 5])
def test_a_grant_from_a_task_passes_on_if_the_loop_closes_at_once(locks, waited):
    # uvloop gives tasks one more turn as it stops, and has a clock of its own.
    loop = asyncio.SelectorEventLoop()
    guard = locks.acquire("k")
    [task] = leave_waiting(loop, locks, 1)
    skip_time(loop, waited)

    async def release():
        guard.release()
        loop.stop()

    releasing = loop.create_task(release())
    loop.run_forever()
    assert releasing.done()
    assert not task.done()
    assert locks.locked("k")
    loop.close()
    assert not locks.locked("k")


def skip_time(loop, seconds):
    later = loop.time() + seconds
    loop.time = lambda: later
    for _ in range(3):
        loop.run_until_complete(asyncio.sleep(0))


def test_waits_that_share_a_timer_each_end_at_their_own_timeout(locks):
    loop = asyncio.SelectorEventLoop()
    clock = [0.0]
    loop.time = lambda: clock[0]
    with locks.acquire("k"):
        tasks = [loop.create_task(locks.acquire_async("k", timeout=limit)) for limit in (3, 5)]
        for now, expected in [(0, 0), (1, 0), (2.9, 0), (3.1, 1), (4.9, 1), (5.1, 2)]:
            clock[0] = now
            for _ in range(3):
                loop.run_until_complete(asyncio.sleep(0))
            assert sum(task.done() for task in tasks) == expected
    loop.close()
    assert all(isinstance(task.exception(), keylatch.LockTimeoutError) for task in tasks)


def test_a_stopped_loop_keeps_its_grant(locks, loop):
    with locks.acquire("k"):
        [task] = leave_waiting(loop, locks, 1)
    assert locks.try_acquire("k") is None
    loop.run_until_complete(task).release()


def test_asyncios_own_timeouts_and_cancel_messages_work(locks, loop):
    async def main():
        with locks.acquire("k"):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(locks.acquire_async("k"), 0.01)
            seen = []

            async def wait():
                try:
                    await locks.acquire_async("k")
                except asyncio.CancelledError as error:
                    seen.extend(error.args)

            task = asyncio.create_task(wait())
            await asyncio.sleep(0)
            task.cancel("enough")
            await task
            assert seen == ["enough"]

    loop.run_until_complete(main())


def test_awaiting_outside_a_task_is_explained(locks):
    with pytest.raises(RuntimeError, match="asyncio or trio"):
        locks.acquire_async("k").send(None)


def test_a_wait_that_is_resumed_too_early_goes_on_waiting(locks, loop):
    async def main():
        with locks.acquire("k"):
            steps = locks.acquire_async("k")
            for _ in range(3):
                assert asyncio.isfuture(steps.send(None))
            assert len(locks.snapshot()[0].waiters) == 1
            steps.close()
            assert locks.snapshot()[0].waiters == []

    loop.run_until_complete(main())


def test_a_task_that_is_cancelled_after_its_grant_arrived_passes_it_on(locks, loop):
    async def main():
        with locks.acquire("k"):
            first, second = (asyncio.create_task(locks.acquire_async("k")) for _ in range(2))
            await asyncio.sleep(0)
        first.cancel()
        (await second).release()
        assert first.cancelled()

    loop.run_until_complete(main())


def test_a_new_task_never_passes_for_a_finished_one(locks, loop):
    request = locks.lock("k")

    async def enter():
        await request.__aenter__()

    async def reenter():
        with pytest.raises(keylatch.LockTimeoutError, match="a finished task"):
            await locks.acquire_async("k", reentrant=True, timeout=0)

    # The tasks are alike, so each is given the memory of the one before.
    for job in [enter] + [reenter] * 20:
        loop.run_until_complete(job())
        gc.collect(0)
    request.__exit__(None, None, None)


def test_an_interrupt_while_the_task_is_looked_up_is_not_lost(script):
    assert script("""
        import asyncio
        def interrupted():
            raise KeyboardInterrupt
        asyncio.current_task = interrupted
        try:
            locks.acquire_async("k").send(None)
        except KeyboardInterrupt:
            print(locks.snapshot() == [])
    """) == ["True"]


def test_a_wait_works_in_debug_mode_and_in_a_task_written_in_python(locks):
    # From 3.14 on, `asyncio.current_task` itself does not see such a task.
    task = asyncio.tasks._PyTask if sys.version_info < (3, 14) else asyncio.Task

    async def main():
        asyncio.get_running_loop().call_soon(locks.acquire("k").release)
        with await task(locks.acquire_async("k", timeout=100)) as guard:
            assert guard.keys == ("k",)

    asyncio.run(main(), debug=True)


def test_a_wait_that_gives_up_leaves_no_garbage_cycle(locks):
    async def main():
        with locks.acquire("k"):
            tasks = [asyncio.create_task(locks.acquire_async("k")) for _ in range(100)]
            await asyncio.sleep(0)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    gc.collect()
    gc.disable()
    try:
        asyncio.run(main())
        assert gc.collect() < 100
    finally:
        gc.enable()
