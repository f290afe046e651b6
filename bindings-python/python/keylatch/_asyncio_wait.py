"""Waiting on asyncio, with no thread and no polling."""

from __future__ import annotations

from asyncio import AbstractEventLoop, CancelledError, _get_running_loop
from collections.abc import Callable, Generator
from contextvars import Context
from weakref import WeakValueDictionary

from ._native import Guard, Pending, Request, queue


async def wait(loop: AbstractEventLoop, request: Request, task: int, scoped: bool) -> Guard:
    waiter = _Waiter(loop)
    waiter.pending = pending = queue(request, waiter.wake, task, scoped=scoped)
    timer = watch = None
    try:
        if not pending.held_at_once:
            if (timeout := pending.timeout) is not None:
                timer = loop.call_later(timeout, waiter.time_out)
            if (warn_after := pending.warn_after) is not None:
                watch = _watches.get((id(loop), warn_after)) or _Watch(loop, warn_after)
                watch.add(pending)
            await waiter
        return pending.collect(request, task)
    finally:
        pending.abandon()
        if timer is not None:
            timer.cancel()
        if watch is not None:
            watch.due.pop(pending, None)


class _Waiter:
    """What the task awaits, in place of a `Future`.

    A `Future` reaches its task through a second callback, and a loop that closed between the two
    would strand the grant. Here the one callback that carries the grant also resumes the task, and
    if the loop drops that callback, the grant passes on.
    """

    __slots__ = (
        "_asyncio_future_blocking",
        "_context",
        "_done",
        "_error",
        "_loop",
        "_resume",
        "pending",
    )
    pending: Pending

    def __init__(self, loop: AbstractEventLoop) -> None:
        self._loop = loop
        self._done = False
        self._error: BaseException | None = None
        self._resume: Callable[[_Waiter], object] | None = None

    def wake(self, grant: Pending) -> None:
        """Runs on whichever thread made room."""
        loop = self._loop
        if _get_running_loop() is loop:
            loop.call_soon(self._deliver, grant)
            return
        try:
            loop.call_soon_threadsafe(self._deliver, grant)
        except RuntimeError:
            if not loop.is_closed():
                raise
        if loop.is_closed():
            grant.abandon()

    def _deliver(self, _grant: Pending | None = None) -> None:
        self._done = True
        resume, self._resume = self._resume, None
        if resume is not None:
            self._context.run(resume, self)

    def time_out(self) -> None:
        if not self._done and not self.pending.granted:
            self._error = self.pending.timeout_error()
            self._deliver()

    # The rest is what `asyncio.Task` asks of a future.

    def __await__(self) -> Generator[_Waiter, None, None]:
        self._asyncio_future_blocking = True
        try:
            yield self
            if self._error is not None:
                raise self._error
        finally:
            self._error = None

    def get_loop(self) -> AbstractEventLoop:
        return self._loop

    def add_done_callback(self, resume: Callable[[_Waiter], object], *, context: Context) -> None:
        self._resume = resume
        self._context = context

    def cancel(self, msg: object = None) -> bool:
        if self._done:
            return False
        self._done = True
        self._error = CancelledError() if msg is None else CancelledError(msg)
        self._loop.call_soon(self._deliver)
        return True

    def done(self) -> bool:
        return self._done

    def result(self) -> None:
        """`__await__` raises. From here, the traceback would lead back to the task."""


class _Watch:
    """One timer for all the waits on a loop that warn after the same time."""

    def __init__(self, loop: AbstractEventLoop, warn_after: float) -> None:
        self._loop = loop
        self._warn_after = warn_after
        self._armed = False
        self.due: dict[Pending, float] = {}
        _watches[id(loop), warn_after] = self

    def add(self, pending: Pending) -> None:
        self.due[pending] = due = self._loop.time() + self._warn_after
        if not self._armed:
            self._arm(due)

    def _arm(self, due: float) -> None:
        self._loop.call_at(due, self._ring, due, context=Context())
        self._armed = True

    def _ring(self, rang_for: float) -> None:
        self._armed = False
        now = max(rang_for, self._loop.time())
        late = []
        for pending, due in self.due.items():
            if due > now:
                self._arm(due)
                break
            late.append(pending)
        for pending in late:
            del self.due[pending]
            pending.warn()


_watches: WeakValueDictionary[tuple[int, float], _Watch] = WeakValueDictionary()
