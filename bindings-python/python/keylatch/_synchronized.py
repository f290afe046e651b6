"""`Locks.synchronized`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ._batch_sync import refuse_coroutine
from ._native import Request


def wrap(fn: Callable[..., Any], request_for: Callable[..., Request]) -> Callable[..., Any]:
    if isinstance(fn, (staticmethod, classmethod)):
        return type(fn)(wrap(fn.__func__, request_for))
    if not callable(fn):
        raise TypeError("synchronized needs a key first, as in @locks.synchronized('key')")
    inner = inspect.unwrap(fn)
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise TypeError(
            "a generator runs after its call has returned, so synchronized cannot cover it; "
            "use locks.lock() inside it"
        )

    @functools.wraps(fn)
    async def locked_async(*args: Any, **kwargs: Any) -> Any:
        async with request_for(*args, **kwargs):
            return await fn(*args, **kwargs)

    @functools.wraps(fn)
    def locked(*args: Any, **kwargs: Any) -> Any:
        with request_for(*args, **kwargs):
            return refuse_coroutine(fn(*args, **kwargs), "declare it with async def")

    return locked_async if inspect.iscoroutinefunction(fn) else locked
