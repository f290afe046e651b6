"""The methods of `Locks` that run a function on many items."""

from __future__ import annotations

from . import _batch_async, _batch_sync
from ._batch import Batch, Outcome, Results
from ._native import Guard, Table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import (
        AsyncGenerator,
        AsyncIterable,
        Awaitable,
        Callable,
        Generator,
        Iterable,
    )
    from typing import Any, Literal, TypeVar, overload

    Item = TypeVar("Item")
    Result = TypeVar("Result")
    Keys = str | Iterable[str]
    Progress = Callable[[int, int], object]
    Label = str | Callable[[Item], str | None] | None

if TYPE_CHECKING:

    @overload
    def map(
        self: Table,
        fn: Callable[[Item], Result],
        items: Iterable[Item],
        *,
        key: Callable[[Item], Keys],
        limit: int = 1,
        concurrency: int = 10,
        return_exceptions: Literal[False] = False,
        progress: Progress | None = None,
        timeout: float | None = None,
        label: Label[Item] = None,
        within: Guard | None = None,
    ) -> list[Result]: ...

    @overload
    def map(
        self: Table,
        fn: Callable[[Item], Result],
        items: Iterable[Item],
        *,
        key: Callable[[Item], Keys],
        limit: int = 1,
        concurrency: int = 10,
        return_exceptions: bool,
        progress: Progress | None = None,
        timeout: float | None = None,
        label: Label[Item] = None,
        within: Guard | None = None,
    ) -> list[Result | Exception]: ...


def map(
    self: Table,
    fn: Callable[[Item], Any],
    items: Iterable[Item],
    *,
    key: Callable[[Item], Keys],
    limit: int = 1,
    concurrency: int = 10,
    return_exceptions: bool = False,
    progress: Progress | None = None,
    timeout: float | None = None,
    label: Label[Item] = None,
    within: Guard | None = None,
) -> list[Any]:
    """Run `fn` on each item under its key, on threads, and return the results in input order.

    After a failure it starts nothing new, waits for what is running, and raises.

    Args:
        key: Gives an item's key or keys. Each key's items start in input order.
        limit: The most items of one key that run at once.
        concurrency: The most items that run at once. One whose key is busy takes no thread.
        return_exceptions: Go on after a failure, and list the exception as that item's result.
        progress: Is called with `(done, total)` after each item, on the caller's thread.
        timeout: The seconds that each item waits for holders outside the batch.
        label: Names each item's request. It may be a function of the item.
        within: A guard that the caller holds until this returns. The items borrow its keys.
    """
    batch = Batch(self, fn, key, limit, concurrency, timeout, label, within, return_exceptions)
    results = Results(batch, items, progress)
    _batch_sync.run_map(batch, results.collect)
    return results.all()


if TYPE_CHECKING:

    @overload
    async def map_async(
        self: Table,
        fn: Callable[[Item], Awaitable[Result]],
        items: Iterable[Item],
        *,
        key: Callable[[Item], Keys],
        limit: int = 1,
        concurrency: int = 10,
        return_exceptions: Literal[False] = False,
        progress: Progress | None = None,
        timeout: float | None = None,
        label: Label[Item] = None,
        within: Guard | None = None,
    ) -> list[Result]: ...

    @overload
    async def map_async(
        self: Table,
        fn: Callable[[Item], Awaitable[Result]],
        items: Iterable[Item],
        *,
        key: Callable[[Item], Keys],
        limit: int = 1,
        concurrency: int = 10,
        return_exceptions: bool,
        progress: Progress | None = None,
        timeout: float | None = None,
        label: Label[Item] = None,
        within: Guard | None = None,
    ) -> list[Result | Exception]: ...


async def map_async(
    self: Table,
    fn: Callable[[Item], Awaitable[Any]],
    items: Iterable[Item],
    *,
    key: Callable[[Item], Keys],
    limit: int = 1,
    concurrency: int = 10,
    return_exceptions: bool = False,
    progress: Progress | None = None,
    timeout: float | None = None,
    label: Label[Item] = None,
    within: Guard | None = None,
) -> list[Any]:
    """Like `map`, with tasks. If cancelled, it lets the running items finish first."""
    batch = Batch(self, fn, key, limit, concurrency, timeout, label, within, return_exceptions)
    results = Results(batch, items, progress)
    await _batch_async.run_map(batch, results.collect)
    return results.all()


def stream(
    self: Table,
    fn: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    key: Callable[[Item], Keys],
    limit: int = 1,
    concurrency: int = 10,
    timeout: float | None = None,
    label: Label[Item] = None,
    within: Guard | None = None,
) -> Generator[Outcome[Item, Result], None, None]:
    """Like `map`, but yield each item's outcome as it finishes. `items` may be endless.

    A failure is that item's `error`, and the rest go on. Leaving the loop early starts nothing
    more, and waits for what is running.
    """
    batch = Batch(self, fn, key, limit, concurrency, timeout, label, within, keep_going=True)
    return _batch_sync.run_stream(batch, iter(items))


def stream_async(
    self: Table,
    fn: Callable[[Item], Awaitable[Result]],
    items: Iterable[Item] | AsyncIterable[Item],
    *,
    key: Callable[[Item], Keys],
    limit: int = 1,
    concurrency: int = 10,
    timeout: float | None = None,
    label: Label[Item] = None,
    within: Guard | None = None,
) -> AsyncGenerator[Outcome[Item, Result], None]:
    """Like `stream`, with tasks, for `async for`. `items` may be async too."""
    batch = Batch(self, fn, key, limit, concurrency, timeout, label, within, keep_going=True)
    any_items: Any = items
    is_async = hasattr(items, "__aiter__")
    source = aiter(any_items) if is_async else iter(any_items)
    return _batch_async.run_stream(batch, source)
