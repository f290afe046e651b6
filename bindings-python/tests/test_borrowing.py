"""Requests that borrow a hold: who may, and that they take turns."""

import asyncio
import contextlib
import threading

import anyio
import keylatch
import pytest


@pytest.fixture(params=["memory", "directory", "store"])
def any_table(request, tmp_path):
    open_table = {
        "memory": keylatch.Locks,
        "directory": lambda: keylatch.Locks.in_directory(tmp_path),
        "store": lambda: keylatch.Locks.connect(tmp_path.as_uri()),
    }
    table = open_table[request.param]()
    yield table
    assert table.snapshot() == []
    table.close()


async def most_at_once(locks, within, **options):
    """Starts three borrowers together, and counts how many of them overlap."""
    inside, counts = [], []

    async def borrow():
        async with locks.lock("k", within=within, reentrant=True, **options):
            inside.append(None)
            await asyncio.sleep(0)
            counts.append(len(inside))
            inside.pop()

    await asyncio.gather(borrow(), borrow(), borrow())
    return max(counts)


@pytest.mark.parametrize(
    ("lender", "borrowers", "most"),
    [
        ({}, {}, 1),
        ({}, {"limit": 2}, 2),
        ({}, {"shared": True}, 3),
        ({"shared": True}, {"shared": True}, 3),
        # The lender has one of the two places, and an outsider may have the other.
        ({"limit": 2}, {"limit": 2}, 1),
    ],
)
def test_borrowers_of_one_hold_take_turns(any_table, lender, borrowers, most):
    async def main():
        async with any_table.lock("k", **lender) as guard:
            return await most_at_once(any_table, guard, **borrowers)

    assert asyncio.run(main()) == most


def test_a_borrower_lends_in_its_turn(any_table):
    async def main():
        # The thread's own block is further out than the guard that the tasks are given.
        async with any_table.lock("k", reentrant=True) as inner:
            return await most_at_once(any_table, inner)

    with any_table.lock("k"):
        assert asyncio.run(main()) == 1


def test_a_waiting_borrower_keeps_its_turn_when_the_lender_leaves(locks, spawn, queued):
    lender = locks.acquire("k")
    first = locks.acquire("k", within=lender, reentrant=True)
    outsider = spawn(locks.acquire, "k", label="outsider")
    queued(locks, 1)
    second = spawn(locks.acquire, "k", within=lender, reentrant=True, label="second")
    queued(locks, 2)
    lender.release()
    assert [waiter.label for waiter in locks.snapshot()[0].waiters] == ["second", "outsider"]
    first.release()
    with second.result():
        assert not outsider.done()
    outsider.result().release()


@pytest.mark.parametrize("passes_guard_again", [False, True])
def test_a_borrowers_own_block_goes_before_within(locks, spawn, passes_guard_again):
    def step(outer):
        with locks.lock("k", within=outer, reentrant=True):
            within = outer if passes_guard_again else None
            with locks.lock("k", within=within, reentrant=True, timeout=0):
                return "entered"

    with locks.lock("k") as guard:
        assert spawn(step, guard).result() == "entered"


@pytest.mark.anyio
async def test_with_and_async_with_borrow_from_each_other(locks):
    again = locks.lock("k", reentrant=True, timeout=0)
    with locks.lock("k"):
        async with again:
            with again:
                async with again:
                    assert locks.locked("k")


@pytest.mark.anyio
async def test_a_with_in_a_task_is_not_lent_to_another_task(locks):
    found = []

    async def stranger():
        found.append(locks.try_acquire("k", reentrant=True))
        found.append(await locks.try_acquire_async("k", reentrant=True))

    with locks.lock("k"):
        async with anyio.create_task_group() as group:
            group.start_soon(stranger)
    assert found == [None, None]


def test_an_item_that_has_not_started_is_not_lent_to_a_task(locks, loop):
    async def main():
        guard = locks.acquire("k")
        batch = asyncio.create_task(locks.map_async(asyncio.sleep, [0], key=lambda _: "k"))
        await asyncio.sleep(0)
        guard.release()
        assert await locks.try_acquire_async("k", reentrant=True) is None
        await batch

    loop.run_until_complete(main())


@pytest.mark.parametrize("has_owner", [False, True])
def test_a_cycle_through_within_is_a_deadlock(locks, loop, has_owner):
    async def step(key, within):
        async with locks.lock(key, within=within):
            return "done"

    async def transfer(source, target):
        hold = locks.lock(source) if has_owner else await locks.acquire_async(source)
        async with hold as guard:
            return await asyncio.create_task(step(target, guard))

    async def main():
        return await asyncio.gather(transfer("a", "b"), transfer("b", "a"), return_exceptions=True)

    first, second = loop.run_until_complete(main())
    assert (first, type(second), second.keys) == ("done", keylatch.DeadlockError, ("a", "b"))


@pytest.mark.parametrize("style", ["async with", "with", "context manager"])
def test_leaving_an_async_generator_early_is_no_deadlock(locks, loop, style):
    @contextlib.asynccontextmanager
    async def holding():
        async with locks.lock("k"):
            yield

    async def ports():
        if style == "with":
            with locks.lock("k"):
                yield 80
        else:
            async with locks.lock("k") if style == "async with" else holding():
                yield 80

    async def main():
        for _ in range(2):
            async for _ in ports():
                async with locks.lock("k", reentrant=True, timeout=0):
                    break
            async with locks.lock("k"):
                pass
        return "done"

    assert loop.run_until_complete(main()) == "done"


@pytest.mark.anyio
async def test_an_async_context_manager_still_finds_deadlocks(locks):
    @contextlib.asynccontextmanager
    async def holding():
        async with locks.lock("k"):
            yield

    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(holding())
        with pytest.raises(keylatch.DeadlockError):
            await locks.acquire_async("k")


def test_a_batch_runs_inside_its_callers_hold(any_table, spawn):
    def work(item):
        # Another thread cannot borrow from the item, and finds the caller's hold in use.
        ask = spawn(any_table.try_acquire, item[0], within=guard, reentrant=True)
        return ask.result() is None

    async def work_async(item):
        return work(item)

    async def in_tasks():
        outcomes = any_table.stream_async(work_async, items, **options)
        streamed = [outcome.value async for outcome in outcomes]
        return streamed + await any_table.map_async(work_async, items, **options)

    items = ["a1", "a2", "b1"]
    with any_table.lock("a") as guard:
        options = {"key": lambda item: item[0], "within": guard}
        found = any_table.map(work, items, **options)
        found += [outcome.value for outcome in any_table.stream(work, items, **options)]
        found += asyncio.run(in_tasks())
    # Each item had its key to itself.
    assert found == [True] * 12


def test_a_wait_for_another_borrower_says_to_pass_the_inner_guard(spawn):
    messages, warned = [], threading.Event()

    def on_event(event):
        if event.type == "slow":
            messages.append(event.message)
            warned.set()

    locks = keylatch.Locks(warn_after=3600, on_event=on_event)
    with locks.acquire("k") as outer:
        with locks.acquire("k", within=outer, reentrant=True, label="middle"):
            waiting = spawn(locks.acquire, "k", within=outer, reentrant=True)
            assert warned.wait(100)
        waiting.result().release()
    assert "held by 'middle'" in messages[0]
    assert "pass that inner guard as within" in messages[0]


def test_borrowers_are_lost_with_their_lender(tmp_path, spawn, queued):
    locks = keylatch.Locks.connect(tmp_path.as_uri())
    lender = locks.acquire("k")
    holding = locks.acquire("k", within=lender, reentrant=True)
    waiting = spawn(locks.acquire, "k", within=lender, reentrant=True)
    queued(locks)
    locks.close()
    with pytest.raises(keylatch.LockLostError):
        waiting.result()
    with pytest.raises(keylatch.LockLostError):
        locks.acquire("k", within=holding, reentrant=True)
    assert holding.lost
    holding.release()
    lender.release()
