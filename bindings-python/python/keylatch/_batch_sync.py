"""`map` and `stream`: the caller coordinates, and threads or greenlets run the items."""

from __future__ import annotations

import sys
from types import CoroutineType

from ._batch import Batch, Outcome, Turn
from ._native import callback_scope
from ._owners import current_greenlet
from ._runtimes import FOREVER, Gevent, Threads
from ._waits import block_for_releases

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator
    from typing import Any, TypeVar

    T = TypeVar("T")


def refuse_coroutine(value: T, advice: str) -> T:
    if isinstance(value, CoroutineType):
        value.close()
        raise TypeError(f"the function returned a coroutine, which would run unlocked; {advice}")
    return value


def _work(turn: Turn, advice: str) -> None:
    with turn:
        greenlet = current_greenlet()[0] if "gevent" in sys.modules else None
        if turn.begin(greenlet):
            turn.value = refuse_coroutine(turn.batch.fn(turn.item), advice)


def _bind(batch: Batch, waiter: str) -> tuple[Gevent | Threads, Gevent | Threads]:
    """Returns what the caller sleeps on, and what runs the items."""
    workers = Gevent() if Gevent.is_wanted() else Threads()
    # Under gevent the caller yields to its hub, even while real threads run the items.
    sleeper = Gevent() if Gevent.is_running() else workers
    task = current_greenlet()[0] if isinstance(sleeper, Gevent) else None

    def spawn(turn: Turn, running: int) -> None:
        workers.spawn(lambda: _work(turn, f"use {waiter}_async"), running)

    batch.bind(sleeper, waiter, task, spawn)
    return sleeper, workers


def _close(
    batch: Batch, runtime: Gevent | Threads, workers: Gevent | Threads, error: BaseException | None
) -> None:
    """Gives up every wait, and lets the running items finish. A second Ctrl-C ends that too."""
    workers.close()
    batch.stop(error)
    while batch.is_running:
        runtime.sleep(FOREVER)
    _wait_for_store(batch)


def _wait_for_store(batch: Batch) -> None:
    if batch.locks._is_in_store:
        block_for_releases(batch.locks)


def run_map(batch: Batch, collect: Callable[[], None]) -> None:
    runtime, workers = _bind(batch, "map")

    def coordinate() -> None:
        while True:
            is_last = not (batch.has_items or batch.is_running)
            seconds = batch.advance()
            collect()
            if is_last:
                return workers.close()
            if batch.has_items or batch.is_running:
                runtime.sleep(seconds)

    try:
        if isinstance(runtime, Gevent):
            coordinate()
        else:
            callback_scope(coordinate)
    except BaseException as error:
        _close(batch, runtime, workers, error)
    else:
        _wait_for_store(batch)


def run_stream(batch: Batch, items: Iterator[Any]) -> Generator[Outcome[Any, Any], None, None]:
    runtime, workers = _bind(batch, "stream")
    has_input = True
    input_error = None
    try:
        while not batch.scheduler.is_stopped:
            seconds = batch.advance()
            if batch.outcomes and batch.error is None:
                batch.pause()
                yield batch.outcomes.popleft()
            elif has_input and batch.wants_item():
                batch.pause()
                try:
                    batch.add_or_fail(next(items))
                except StopIteration:
                    has_input = False
                except Exception as error:
                    has_input = False
                    input_error = error
            elif batch.has_items:
                runtime.sleep(seconds)
            else:
                break
    finally:
        _close(batch, runtime, workers, None)
    batch.advance()
    if (failure := batch.error or input_error) is not None:
        raise failure
