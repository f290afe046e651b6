"""Tasks, through anyio, on asyncio, uvloop and trio."""

import contextvars
import threading

import anyio
import keylatch
import pytest

pytestmark = pytest.mark.anyio


async def test_a_long_queue_runs_in_order_in_its_own_contexts_with_no_thread(locks):
    who = contextvars.ContextVar("who")
    arrived, ran = [], []
    threads = threading.active_count()

    @locks.synchronized("k")
    async def body():
        ran.append(who.get())

    async def job(number):
        who.set(number)
        arrived.append(number)
        await body()

    async with anyio.create_task_group() as group, locks.lock("k"):
        for number in range(5000):
            group.start_soon(job, number)
        await anyio.wait_all_tasks_blocked()
        assert len(locks.snapshot()[0].waiters) == 5000
        assert threading.active_count() <= threads
    assert ran == arrived


async def test_threads_and_loops_share_one_queue(locks, spawn, queued_async):
    order = []

    async def task(name):
        async with locks.lock("k"):
            order.append(name)

    def thread(name):
        with locks.lock("k"):
            order.append(name)

    async with anyio.create_task_group() as group, locks.lock("k"):
        others = [spawn(anyio.run, task, "asyncio")]
        await queued_async(locks, 1)
        others.append(spawn(thread, "thread"))
        await queued_async(locks, 2)
        others.append(spawn(anyio.run, task, "trio", backend="trio"))
        await queued_async(locks, 3)
        group.start_soon(task, "ours")
        await queued_async(locks, 4)
    assert [other.result() for other in others] == [None] * 3
    assert order == ["asyncio", "thread", "trio", "ours"]


async def test_a_cancel_scope_ends_a_wait(locks):
    async with await locks.acquire_async("k"):
        with anyio.move_on_after(0.01) as scope:
            await locks.acquire_async("k")
        assert scope.cancelled_caught
        assert locks.snapshot()[0].waiters == []


async def test_a_timeout_names_the_task(locks):
    async def hold(task_status):
        async with locks.lock("k"):
            task_status.started()
            await anyio.sleep_forever()

    async with anyio.create_task_group() as group:
        await group.start(hold, name="deploy")
        for timeout in (0, 0.01):
            with pytest.raises(keylatch.LockTimeoutError, match="task 'deploy' on thread"):
                await locks.acquire_async("k", timeout=timeout)
        group.cancel_scope.cancel()


async def test_a_task_that_waits_for_itself_is_told(locks):
    async with locks.lock("k"):
        with pytest.raises(keylatch.DeadlockError):
            await locks.acquire_async("k")
        with pytest.raises(keylatch.DeadlockError):
            locks.acquire("k")
        async with locks.lock("k", reentrant=True):
            with locks.lock("k", reentrant=True):
                pass
        assert locks.locked("k")


async def test_another_task_on_the_thread_does_not_reenter(locks, queued_async):
    async def other():
        async with locks.lock("k", reentrant=True):
            pass

    async with anyio.create_task_group() as group, locks.lock("k"):
        group.start_soon(other)
        await queued_async(locks)
        assert len(locks.snapshot()[0].holders) == 1


async def test_a_long_wait_warns_once(caplog):
    locks = keylatch.Locks(warn_after=0.005)
    with locks.acquire("k", label="deploy"):
        for _ in range(2):
            with pytest.raises(keylatch.LockTimeoutError):
                await locks.acquire_async("k", timeout=0.2)
    assert ["held by 'deploy'" in record.message for record in caplog.records] == [True, True]


async def test_mutex_kv():
    kv = keylatch.MutexKV()
    await kv.lock_async("k")
    with anyio.move_on_after(0.01) as scope:
        await kv.lock_async("k")
    assert scope.cancelled_caught
    kv.unlock("k")
    with pytest.raises(keylatch.NotLockedError):
        kv.unlock("k")
