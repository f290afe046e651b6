import collections
import contextvars
import logging
import random
import threading

import anyio
import keylatch
import pytest


def first(item):
    return item[0]


def test_a_sorted_batch_keeps_every_key_busy(locks):
    items = [(key, number) for key in "abcd" for number in range(5)]
    one_of_each = threading.Barrier(4)
    started, progress = [], []
    caller = contextvars.ContextVar("caller")
    caller.set("test")

    def work(item):
        started.append(item)
        one_of_each.wait()
        return item, caller.get(), locks.locked(item[0])

    results = locks.map(
        work, iter(items), key=first, concurrency=4, progress=lambda *p: progress.append(p)
    )
    assert results == [(item, "test", True) for item in items]
    assert sorted(started, key=first) == items
    assert progress == [(done, 20) for done in range(1, 21)]
    assert locks.map(work, [], key=first) == []


def test_a_key_held_outside_takes_no_worker(locks):
    outside = locks.acquire("a")
    order = []

    def work(item):
        order.append(item)
        if item == "b":
            outside.release()
            # The batch's own request for this key must not be left in the way.
            locks.acquire("a").release()

    locks.map(work, "ab", key=first, concurrency=1)
    assert order == ["b", "a"]


def test_a_failure_starts_nothing_new_and_waits_for_the_rest(locks):
    failed, log = threading.Event(), []
    both = threading.Barrier(2)

    def work(item):
        both.wait()
        if item == "a1":
            raise ZeroDivisionError
        failed.wait()
        log.append(item)

    with pytest.raises(ZeroDivisionError):
        items = ["a1", "b1", "a2", "b2"]
        locks.map(work, items, key=first, concurrency=2, progress=lambda *_: failed.set())
    assert log == ["b1"]


def test_every_outcome_can_be_collected(locks):
    results = locks.map(lambda n: 1 // n, [1, 0, -1], key=lambda n: "k", return_exceptions=True)
    assert (results[0], type(results[1]), results[2]) == (1, ZeroDivisionError, -1)


def test_deadlocks_are_seen_through_a_batch(locks):
    with locks.lock("a"), pytest.raises(keylatch.DeadlockError):
        locks.map(str, "a", key=first)
    with pytest.raises(keylatch.DeadlockError):
        locks.map(locks.acquire, "a", key=first)
    locks.map(lambda key: locks.acquire(key, reentrant=True).release(), "a", key=first)


@pytest.mark.parametrize(
    "options",
    [{"key": "k"}, {"key": lambda n: n}, {"limit": 0}, {"concurrency": 0}, {"progress": 1}],
)
def test_bad_input_starts_nothing(locks, options):
    ran = []
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        locks.map(ran.append, ["a", 2], **{"key": str, **options})
    assert ran == []


def test_a_long_wait_warns():
    locks = keylatch.Locks(warn_after=0.001)
    outside = locks.acquire("a")
    logger = logging.getLogger("keylatch")
    logger.addFilter(lambda record: outside.release())
    try:
        assert locks.map(str.upper, "a", key=first) == ["A"]
    finally:
        logger.filters.clear()


@pytest.mark.anyio
@pytest.mark.parametrize("seed", range(5))
async def test_limits_and_order_hold_for_random_batches(locks, seed):
    rng = random.Random(seed)
    limit, concurrency = rng.randint(1, 3), rng.randint(2, 6)
    items = [(rng.sample("abcde", rng.choice([1, 1, 2])), n) for n in range(150)]
    running, started = collections.Counter(), []

    async def work(item):
        keys, number = item
        started.append(item)
        running.update([*keys, "all"])
        assert all(running[key] <= limit for key in keys) and running["all"] <= concurrency
        for _ in range(number % 4):
            await anyio.lowlevel.checkpoint()
        running.subtract([*keys, "all"])
        return number

    results = await locks.map_async(work, items, key=first, limit=limit, concurrency=concurrency)
    assert results == list(range(150))
    for key in "abcde":
        assert [i for i in started if key in i[0]] == [i for i in items if key in i[0]]


@pytest.mark.anyio
async def test_a_cancelled_batch_lets_running_items_finish(locks):
    log = []

    async def work(item):
        scope.cancel()
        for _ in range(10):
            await anyio.lowlevel.checkpoint()
        log.append(item)

    with locks.acquire("b"), anyio.CancelScope() as scope:
        await locks.map_async(work, ["a1", "a2", "b1"], key=first)
    assert scope.cancelled_caught
    assert log == ["a1"]


@pytest.mark.anyio
async def test_an_async_failure_is_raised_as_it_is(locks):
    async def work(number):
        return 1 // number

    with pytest.raises(ZeroDivisionError):
        await locks.map_async(work, [1, 0, 1], key=str)
    results = await locks.map_async(work, [1, 0], key=str, return_exceptions=True)
    assert [type(result) for result in results] == [int, ZeroDivisionError]
