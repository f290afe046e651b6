"""The parts of a wait on asyncio that the native `Waiter` leaves to Python."""

from __future__ import annotations

from asyncio import AbstractEventLoop
from contextvars import Context
from functools import partial
from weakref import ref

from ._native import Pending, Waiter


def post_from_afar(loop: AbstractEventLoop, waiter: Waiter, grant: Pending) -> None:
    """Sends a grant to a loop that is not running on this thread."""
    try:
        loop.call_soon_threadsafe(waiter, grant)
    except RuntimeError:
        if not loop.is_closed():
            raise
    if loop.is_closed():
        grant.abandon()


def watch(loop: AbstractEventLoop, warn_after: float, waiter: Waiter) -> dict[Waiter, float]:
    """Lists a wait for its warning. Returns the list, for the wait to leave."""
    known = _watches.get((id(loop), warn_after))
    timer = (known and known()) or _Watch(loop, warn_after)
    timer.due[waiter] = due = loop.time() + warn_after
    if not timer.armed:
        timer.arm(due)
    return timer.due


class _Watch:
    """One timer for all the waits on a loop that warn after the same time."""

    def __init__(self, loop: AbstractEventLoop, warn_after: float) -> None:
        self._loop = loop
        self.armed = False
        self.due: dict[Waiter, float] = {}
        # It keeps the loop alive, and so its address unique, for as long as it is listed.
        key = id(loop), warn_after
        _watches[key] = ref(self, partial(_watches.pop, key))

    def arm(self, due: float) -> None:
        self._loop.call_at(due, self._ring, due, context=Context())
        self.armed = True

    def _ring(self, rang_for: float) -> None:
        self.armed = False
        now = max(rang_for, self._loop.time())
        late = []
        for waiter, due in self.due.items():
            if due > now:
                self.arm(due)
                break
            late.append(waiter)
        for waiter in late:
            del self.due[waiter]
            waiter.warn()


_watches: dict[tuple[int, float], ref[_Watch]] = {}
