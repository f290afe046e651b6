"""`map_async` and `stream_async`: the caller coordinates, and each item runs in a task."""

from __future__ import annotations

import sys
from types import AsyncGeneratorType, GeneratorType

from ._batch import Batch, Outcome, Turn
from ._owners import current_task
from ._runtimes import FOREVER, Asyncio, Trio, async_runtime
from ._waits import await_releases, watch_for_loss

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
    from typing import Any

_ITERABLE_COROUTINE = 0x100


def _is_awaitable(value: object) -> bool:
    if isinstance(value, GeneratorType):
        return bool(value.gi_code.co_flags & _ITERABLE_COROUTINE)
    return hasattr(type(value), "__await__")


async def _work(turn: Turn) -> None:
    with turn:
        if guard := turn.begin(current_task()):
            guard._watch_for_loss(watch_for_loss)
            value = turn.batch.fn(turn.item)
            turn.value = await value if _is_awaitable(value) else value


def _bind(batch: Batch, waiter: str) -> Asyncio | Trio:
    runtime, task = async_runtime()

    def never_ran() -> None:
        batch.post(lambda: batch.stop(sys.modules["asyncio"].CancelledError()))

    def spawn(turn: Turn, _running: int) -> None:
        runtime.spawn(lambda: _work(turn), never_ran)

    batch.bind(runtime, waiter, task, spawn)
    return runtime


async def _close(batch: Batch, runtime: Asyncio | Trio) -> None:
    """Gives up every wait, and lets the running items finish, however often it is cancelled."""
    batch.stop()
    while batch.is_running:
        try:
            await runtime.sleep_shielded(FOREVER)
        except GeneratorExit:
            raise
        except BaseException as error:
            batch.stop(error)
    batch.advance()
    if batch.locks._is_in_store:
        await await_releases(batch.locks)


async def run_map(batch: Batch, collect: Callable[[], None]) -> None:
    runtime = _bind(batch, "map")
    try:
        while batch.has_items or batch.is_running:
            seconds = batch.advance()
            collect()
            if batch.has_items or batch.is_running:
                await runtime.sleep(seconds)
    except GeneratorExit:
        batch.stop()
        raise
    except BaseException as error:
        batch.stop(error)
    await _close(batch, runtime)
    if batch.error is None or isinstance(batch.error, Exception):
        collect()


class _Input:
    """Reads a stream's items. Async input has its own task, so outcomes do not wait for it."""

    def __init__(
        self, batch: Batch, runtime: Asyncio | Trio, items: Iterator[Any] | AsyncIterator[Any]
    ) -> None:
        self._batch = batch
        self._runtime = runtime
        self._items: Any = items
        self.is_open = True
        self.is_reading = False
        self.error: BaseException | None = None
        self.cancel: Callable[[], object] = lambda: None
        self._reader: Asyncio | Trio | None = None

    def read(self) -> None:
        if not hasattr(self._items, "__anext__"):
            try:
                self._batch.add_or_fail(next(self._items))
            except Exception as error:
                self._end(error)
        elif self._reader is None:
            self.is_reading = True
            self._reader, _ = async_runtime()
            self.cancel = self._runtime.spawn(self._read_async, lambda: None)
        else:
            self.is_reading = True
            self._reader.wake()

    async def _read_async(self) -> None:
        assert self._reader is not None
        try:
            async for item in self._items:
                self._batch.post(lambda item=item: self._receive(item))  # type: ignore[misc]
                await self._reader.sleep(FOREVER)
            self._end(None)
        except Exception as error:
            self._end(error)
        finally:
            self.is_open = False
            self._runtime.wake()
            if isinstance(self._items, AsyncGeneratorType):
                await self._items.aclose()

    def _receive(self, item: object) -> None:
        self.is_reading = False
        self._batch.add_or_fail(item)

    def _end(self, error: Exception | None) -> None:
        self.is_open = False
        if not isinstance(error, StopIteration):
            self.error = error


async def run_stream(
    batch: Batch, items: Iterator[Any] | AsyncIterator[Any]
) -> AsyncGenerator[Outcome[Any, Any], None]:
    runtime = _bind(batch, "stream")
    source = _Input(batch, runtime, items)
    try:
        while not batch.scheduler.is_stopped:
            seconds = batch.advance()
            if batch.outcomes and batch.error is None:
                batch.pause()
                yield batch.outcomes.popleft()
            elif source.is_open and not source.is_reading and batch.wants_item():
                source.read()
            elif batch.has_items or (source.is_open and batch.error is None):
                await runtime.sleep(seconds)
            else:
                break
    finally:
        source.cancel()
        await _close(batch, runtime)
    if (failure := batch.error or source.error) is not None:
        raise failure
