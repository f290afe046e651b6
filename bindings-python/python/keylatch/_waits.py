"""The waits of tasks and greenlets. A thread's wait is native."""

from __future__ import annotations

import sys

from ._native import Guard, Request, Table, queue, start_flush, try_as_task
from ._owners import current_greenlet, current_task, number_of, task_of
from ._runtimes import FOREVER, Asyncio, Gevent, Threads, Trio, async_runtime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ._native import Errand
    from ._snapshot import Snapshot

    Start = Callable[[Table, Callable[[], object]], Errand]


async def hold(request: Request, scoped: bool) -> Guard:
    if (running := task_of("asyncio")) is not None:
        task = number_of(running)
        runtime: Asyncio | Trio = Asyncio(running)
        # A cancelled task keeps its traceback, and so this frame.
        del running
        guard = try_as_task(request, task, scoped)
    else:
        # Trio expects every await to be a point where a task can be cancelled and others can run.
        runtime, task = async_runtime()
        trio = sys.modules["trio.lowlevel"]
        await trio.checkpoint_if_cancelled()
        if (guard := try_as_task(request, task, scoped)) is not None:
            await trio.cancel_shielded_checkpoint()
    if guard is None:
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


async def await_errand(start: Start, table: Table) -> Snapshot:
    runtime, _ = async_runtime()
    errand = start(table, runtime.wake)
    while (answer := errand.take()) is None:
        await runtime.sleep(FOREVER)
    return answer


async def await_releases(table: Table) -> None:
    """Waits, for a few seconds at most, until the table's releases have reached its store."""
    if current_task() is None:
        return
    runtime, _ = async_runtime()
    errand = start_flush(table, runtime.wake)
    while errand.take() is None:
        await runtime.sleep_shielded(FOREVER)


def block_for_releases(table: Table) -> None:
    if sys.is_finalizing():
        return
    runtime = Gevent() if Gevent.is_running() else Threads()
    errand = start_flush(table, runtime.wake)
    while errand.take() is None:
        runtime.sleep(FOREVER)


def watch_for_loss() -> tuple[Callable[[], object], Callable[[BaseException | None], bool]]:
    return async_runtime()[0].watch_for_loss()


async def enter_guard(guard: Guard) -> Guard:
    guard._watch_for_loss(watch_for_loss)
    return guard
