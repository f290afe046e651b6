"""The bookkeeping of `map` and `map_async`, apart from how they run things.

An item asks for its keys only while a worker is free, and waits for them without one. If its grant
comes when every worker is busy, it gives the keys back: a running item might need them.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from ._errors import KeylatchError
from ._native import Guard, Pending, Plan, Table, queue

Job = Callable[[], None]


class Batch:
    """Only the coordinating thread or task changes it. Others `post` jobs for that one to run."""

    def __init__(
        self,
        locks: Table,
        fn: Callable[[Any], Any],
        items: Iterable[Any],
        key: Callable[[Any], str | Iterable[str]],
        limit: int,
        concurrency: int,
        return_exceptions: bool,
        progress: Callable[[int, int], object] | None,
    ) -> None:
        for name, value in (("fn", fn), ("key", key), ("progress", progress)):
            if not callable(value) and (name, value) != ("progress", None):
                raise TypeError(f"{name} must be a function, not {type(value).__name__}")
        if not isinstance(return_exceptions, bool):
            raise TypeError("return_exceptions must be True or False")
        self.fn = fn
        self.items = list(items)
        self._requests = [locks.lock(key(item), limit=limit) for item in self.items]
        self._plan = Plan(self._requests, limit, concurrency)
        self.concurrency = self._plan.concurrency
        self._return_exceptions = return_exceptions
        self._progress = progress
        self._results: list[Any] = [None] * len(self.items)
        self._finished = 0
        self._asked: dict[int, Pending] = {}
        self._warn_at: dict[int, float] = {}
        self._running: set[int] = set()
        self._error: BaseException | None = None
        self.stopped = False

    def bind(
        self, post: Callable[[Job], None], start: Callable[[int, Pending], None], task: int | None
    ) -> None:
        self._post, self._start, self._task = post, start, task

    @property
    def busy(self) -> bool:
        return bool(self._running) or not (self.stopped or self._finished == len(self.items))

    def advance(self) -> float | None:
        """Starts what can start. Returns the seconds until the next warning is due, if one is."""
        while not self.stopped and len(self._running) < self.concurrency:
            if (index := self._plan.take()) is None:
                break
            self._ask(index)
        while self._warn_at:
            index, due = next(iter(self._warn_at.items()))
            if (left := due - time.monotonic()) > 0:
                return left
            del self._warn_at[index]
            self._asked[index].warn()
        return None

    def stop(self, error: BaseException) -> None:
        """Starts nothing more. A cancel or an interrupt outranks an item's failure."""
        self.stopped = True
        if self._error is None or not isinstance(error, Exception):
            self._error = error
        self._warn_at.clear()
        while self._asked:
            self._asked.popitem()[1].abandon()

    def results(self) -> list[Any]:
        if self._error is not None:
            raise self._error
        return self._results

    def _ask(self, index: int) -> None:
        heard = False

        def hear(grant: Pending) -> None:
            nonlocal heard
            if not heard:
                heard = True
                self._granted(index, grant)

        def wake(grant: Pending) -> None:
            self._post(partial(hear, grant))

        try:
            pending = queue(self._requests[index], wake, self._task, scoped=True, batch=True)
        except KeylatchError as error:
            self._plan.started(index)
            self._record(index, error, failed=True)
            return
        self._asked[index] = pending
        if pending.held_at_once:
            self._granted(index, pending)
        elif pending.warn_after is not None:
            self._warn_at[index] = time.monotonic() + pending.warn_after

    def _granted(self, index: int, grant: Pending) -> None:
        if self.stopped:
            return
        self._warn_at.pop(index, None)
        if len(self._running) < self.concurrency:
            self._start(index, grant)
            self._running.add(index)
        else:
            self._asked.pop(index).abandon()
            self._plan.put_back(index)

    def ended(self, index: int, outcome: tuple[Any, bool] | None) -> None:
        """`outcome` is the value or error, and whether it failed; `None` if it never started."""
        self._running.discard(index)
        self._asked.pop(index, None)
        if outcome is not None:
            self._record(index, *outcome)

    def _record(self, index: int, value: Any, failed: bool) -> None:
        self._plan.finished(index)
        self._results[index] = value
        self._finished += 1
        if failed and not (self._return_exceptions and isinstance(value, Exception)):
            self.stop(value)
        if self._progress is not None:
            self._progress(self._finished, len(self.items))


class Turn:
    """One item, on its worker. Whatever its block raises is the item's outcome."""

    def __init__(self, batch: Batch, index: int, grant: Pending, task: int | None) -> None:
        self._batch, self._index, self._grant, self._task = batch, index, grant, task
        self._guard: Guard | None = None
        self._outcome: tuple[Any, bool] | None = None

    def __enter__(self) -> Turn:
        return self

    def begin(self) -> bool:
        """Takes up the grant, unless the batch has stopped."""
        if not self._batch.stopped:
            try:
                self._guard = self._grant.adopt(self._task)
            finally:
                self._batch._post(partial(self._batch._plan.started, self._index))
        return self._guard is not None

    def succeed(self, value: Any) -> None:
        self._outcome = value, False

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        batch = self._batch
        if error is not None:
            self._outcome = error, True
            # Before the release, so that nothing starts in between.
            if not (batch._return_exceptions and isinstance(error, Exception)):
                batch.stopped = True
        try:
            if self._guard is not None:
                self._guard.release()
        finally:
            batch._post(partial(batch.ended, self._index, self._outcome))
        return not isinstance(error, GeneratorExit)
