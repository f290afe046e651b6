"""Requests and guards are made with the C API, so nothing checks their lifetimes but these."""

import asyncio
import contextlib
import copy
import gc
import inspect
import logging
import pickle
import sys
import sysconfig
import weakref

import keylatch
import pytest


@pytest.mark.parametrize("kind", [keylatch.Request, keylatch.Guard])
def test_only_a_table_can_make_one(locks, kind):
    request = locks.lock("k")
    with request as guard:
        ours, other = (request, guard) if kind is keylatch.Request else (guard, request)
        assert type(ours) is kind
        for forge in (
            kind,
            lambda: object.__new__(kind),
            lambda: type("Subclass", (kind,), {}),
            lambda: copy.copy(ours),
            lambda: pickle.dumps(ours),
            lambda: setattr(other, "__class__", kind),
            lambda: kind.__enter__(other),
            lambda: kind.keys.__get__(other),
        ):
            with pytest.raises(TypeError):
                forge()


def test_lock_is_an_ordinary_method(locks):
    class Counting(keylatch.Locks):
        def lock(self, keys, **options):
            calls.append(keys)
            return super().lock(keys, **options)

    calls = []
    with Counting().lock("k") as guard, locks.lock(keys="k"):
        assert (calls, guard.keys) == (["k"], ("k",))
    assert list(inspect.signature(locks.lock).parameters)[:2] == ["keys", "shared"]
    assert "`with`" in locks.lock.__doc__
    for misuse in (locks.lock, lambda: locks.lock("a", "b"), lambda: keylatch.Locks.lock(1, "k")):
        with pytest.raises(TypeError):
            misuse()


def test_they_work_with_exit_stacks_and_by_hand(locks):
    async def main():
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(locks.lock("a"))
            await stack.enter_async_context(locks.lock("b"))
            guard = await stack.enter_async_context(locks.acquire("c"))
            assert repr(guard) == "<keylatch.Guard ('c',) held>"
            assert len(locks.snapshot()) == 3
        for step in (next, lambda steps: steps.send(None)):
            with pytest.raises(StopIteration) as end:
                step(locks.lock("k").__aenter__().__await__())
            end.value.value.release()

    asyncio.run(main())


@pytest.mark.parametrize("level", [logging.WARNING, logging.DEBUG])
def test_no_way_through_keeps_or_loses_a_reference(level, caplog, monkeypatch):
    caplog.set_level(level, "keylatch")
    monkeypatch.setattr(logging.getLogger("keylatch"), "filters", [lambda record: False])
    locks = keylatch.Locks()
    key, label = (text.upper() for text in ("key", "label"))

    async def use(keys, **options):
        request = locks.lock(keys, **options)
        with request as guard, contextlib.suppress(keylatch.KeylatchError), request:
            assert guard.keys == request.keys
        async with request:
            with contextlib.suppress(keylatch.KeylatchError):
                await locks.acquire_async(keys, **options)
        asyncio.get_running_loop().call_soon(locks.acquire(keys).release)
        async with request:
            request.__aenter__().close()
        async with await locks.acquire_async(keys, **options):
            pass
        with pytest.raises(RuntimeError):
            request.__exit__(None, None, None)

    async def main():
        for keys in (key, [key]):
            await use(keys)
            await use(keys, label=label)

    # Without the GIL, part of a class's count is kept by each thread, out of sight.
    classes = [] if sysconfig.get_config_var("Py_GIL_DISABLED") else [keylatch.Guard]

    def counts():
        asyncio.run(main())
        gc.collect()
        return [sys.getrefcount(each) for each in (key, label, locks, *classes)]

    assert counts() == counts() == counts()
    table = weakref.ref(locks)
    locks = None
    assert table() is None
