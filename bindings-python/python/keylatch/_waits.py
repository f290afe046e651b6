"""The waits of tasks and greenlets. A thread's wait is native."""

from __future__ import annotations

import sys

from ._native import Guard, Request, queue, try_as_task
from ._owners import current_greenlet, number_of, task_of
from ._runtimes import Gevent, async_runtime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any


async def hold(request: Request, scoped: bool) -> Guard:
    if (running := task_of("asyncio")) is not None:
        task = number_of(running)
        # A cancelled task keeps its traceback, and so this frame.
        del running
        guard = try_as_task(request, task, scoped)
    else:
        # Trio expects every await to be a point where a task can be cancelled and others can run.
        _, task = async_runtime()
        trio = sys.modules["trio.lowlevel"]
        await trio.checkpoint_if_cancelled()
        if (guard := try_as_task(request, task, scoped)) is not None:
            await trio.cancel_shielded_checkpoint()
    if guard is None:
        runtime, _ = async_runtime()
        start = runtime.now()
        wait = queue(request, runtime.wake, "task", task, scoped)
        try:
            while (seconds := wait.poll(runtime.now() - start)) is not None:
                await runtime.sleep(seconds)
            guard = wait.collect()
        finally:
            wait.abandon()
        if scoped:
            guard._watch_for_loss(runtime.watch_for_loss)
    if scoped:
        request._entered(task, guard)
    return guard


def hold_in_greenlet(request: Request, scoped: bool) -> Guard | None:
    """`None` if the caller has to block its thread."""
    if not Gevent.is_running():
        return None
    runtime = Gevent()
    start = runtime.now()
    wait = queue(request, runtime.wake, "greenlet", current_greenlet()[0], scoped)
    try:
        while (seconds := wait.poll(runtime.now() - start)) is not None:
            runtime.sleep(seconds)
        return wait.collect()
    finally:
        wait.abandon()


class Entering:
    """What `Request.__aenter__` returns. The request takes its place when this is awaited."""

    __slots__ = ("_request",)

    def __init__(self, request: Request) -> None:
        self._request = request

    def __await__(self) -> Generator[Any, None, Guard]:
        return hold(self._request, True).__await__()


class Done:
    """An awaitable that has its result already."""

    __slots__ = ("_result",)

    def __init__(self, result: object = None) -> None:
        self._result = result

    def __await__(self) -> Generator[Any, None, object]:
        yield from ()
        return self._result


def watch_for_loss() -> tuple[Callable[[], object], Callable[[BaseException | None], bool]]:
    return async_runtime()[0].watch_for_loss()


def enter_guard(guard: Guard) -> Done:
    guard._watch_for_loss(watch_for_loss)
    return Done(guard)
