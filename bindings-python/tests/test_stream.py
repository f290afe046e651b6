import asyncio
import itertools
import threading
import weakref

import anyio
import keylatch
import pytest


def test_outcomes_come_as_they_finish_each_with_its_item(locks):
    first_may_end = threading.Event()

    def work(item):
        if item == "slow":
            first_may_end.wait()
        return 1 / len(item)

    outcomes = locks.stream(work, ["slow", "", "ab"], key=str)
    early = sorted(itertools.islice(outcomes, 2), key=lambda outcome: outcome.index)
    first_may_end.set()
    seen = [(o.index, o.item, o.value, type(o.error)) for o in [*early, *outcomes]]
    assert seen == [
        (1, "", None, ZeroDivisionError),
        (2, "ab", 0.5, type(None)),
        (0, "slow", 0.25, type(None)),
    ]


def test_endless_input_is_read_only_a_little_ahead_and_not_kept(locks):
    class Item:
        pass

    live = weakref.WeakSet()
    items = (live.add(item := Item()) or item for _ in itertools.count())
    stream = locks.stream(id, items, key=lambda item: str(id(item) % 7), concurrency=4)
    assert max(len(live) for _ in itertools.islice(stream, 10_000)) < 2000
    stream.close()


def test_a_hot_key_does_not_hold_up_the_others(locks):
    with locks.acquire("hot"):
        for outcome in locks.stream(str, ["hot"] * 100 + ["cold"], key=str, concurrency=2):
            assert outcome.item == "cold"
            break
        assert locks.snapshot()[0].waiters == []


def test_input_that_fails_ends_the_stream_after_what_it_gave(locks):
    seen = []
    with pytest.raises(ZeroDivisionError):
        for outcome in locks.stream(str, (1 // n for n in (1, 0)), key=str):
            seen.append(outcome.value)
    assert seen == ["1"]


@pytest.mark.anyio
async def test_async_input_does_not_hold_back_an_outcome_and_leaving_frees_every_key(locks):
    async def items():
        yield "a"
        yield "busy"
        await anyio.Event().wait()

    async def work(item):
        return item.upper()

    with locks.acquire("busy"):
        stream = locks.stream_async(work, items(), key=str)
        assert (await anext(stream)).value == "A"
        await stream.aclose()
        assert [(entry.key, entry.waiters) for entry in locks.snapshot()] == [("busy", [])]


def test_each_item_has_a_timeout_and_a_label(locks):
    def label_of_holder(item):
        return next(entry.holders[0].label for entry in locks.snapshot() if entry.key == item)

    with locks.acquire("busy"):
        options = {"key": str, "timeout": 0.001, "label": lambda item: f"job {item}"}
        late, label = locks.map(
            label_of_holder, ["busy", "free"], return_exceptions=True, **options
        )
        assert (type(late), label) == (keylatch.LockTimeoutError, "job free")
        [outcome] = locks.stream(str, ["busy"], **options)
        assert isinstance(outcome.error, keylatch.LockTimeoutError)


def test_a_failed_map_names_the_item_and_keeps_the_errors_type(locks):
    with pytest.raises(ZeroDivisionError) as raised:
        locks.map(lambda n: 1 / n, [1, 0], key=lambda n: f"sg-{n}")
    assert raised.value.__notes__ == ["keylatch: this was item 1, 0, with the key 'sg-0'"]


def test_a_cancelled_map_sleeps_while_its_bodies_clean_up(locks):
    """Spinning would show as turns of the loop."""
    turns, cleaning = itertools.count(), threading.Event()

    class Loop(asyncio.SelectorEventLoop):
        def _run_once(self):
            next(turns)
            super()._run_once()

    async def body(_):
        scope.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.to_thread(cleaning.wait, 0.2)

    async def main():
        nonlocal scope
        with anyio.CancelScope() as scope:
            await locks.map_async(body, "ab", key=str)

    scope, loop = None, Loop()
    loop.run_until_complete(main())
    loop.close()
    assert next(turns) < 100
