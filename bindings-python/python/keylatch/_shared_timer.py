"""One asyncio timer for all the waits that begin on a loop within a second.

A wait needs a timer for its warning, and a callback that passes its grant on if the loop closes.
Those two would cost more than all the rest of a short wait, so short waits share them.
"""

from __future__ import annotations

from _weakref import ref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from typing import Protocol

    from ._native import Wait

    class Sleeper(Protocol):
        def resume(self, news: Wait | None = None) -> None: ...


SHARED_SECONDS = 1.0


class SharedTimer:
    """Only its loop keeps it alive. So when the loop closes, the news in it is dropped."""

    def __init__(self, loop: AbstractEventLoop) -> None:
        self.loop = loop
        self.sleepers: dict[Sleeper, list[Wait]] = {}
        """Each sleeper, with the news that has woken it and that it has yet to see."""
        loop.call_later(SHARED_SECONDS, self._ring)

    def _ring(self) -> None:
        global _latest
        _latest = None
        sleepers = self.sleepers
        self.sleepers = {}
        for sleeper, unseen in sleepers.items():
            sleeper.resume()
            for news in unseen:
                sleeper.resume(news)


_latest: ref[SharedTimer] | None = None


def join_shared_timer(loop: AbstractEventLoop, sleeper: Sleeper) -> ref[SharedTimer]:
    """Has the sleeper resumed within `SHARED_SECONDS`."""
    global _latest
    timer = _latest() if _latest else None
    if timer is None or timer.loop is not loop:
        timer = SharedTimer(loop)
        _latest = ref(timer)
    timer.sleepers[sleeper] = []
    return ref(timer)
