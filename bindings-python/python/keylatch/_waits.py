"""The waits of tasks and greenlets. A thread's wait is native."""

from __future__ import annotations

import sys

from ._native import Guard, Request, Table, queue, start_flush, try_as_task
from ._owners import current_greenlet, current_task, number_of, owner_of_block, task_of
from ._runtimes import FOREVER, Asyncio, Gevent, Threads, Trio, async_runtime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ._native import Errand
    from ._snapshot import Snapshot

    Start = Callable[[Table, Callable[[], object]], Errand]


async def enter(request: Request, /) -> Guard:
    """`Request.__aenter__`."""
    running = task_of("asyncio")
    if running is None:
        runtime, task = async_runtime()
        return await _enter_in_trio(request, runtime, task, owner_of_block(task, sys._getframe(1)))
    task = number_of(running)
    block = owner_of_block(task, sys._getframe(1))
    guard = request._enter_as(task, block)
    if guard is not None:
        return guard
    runtime = Asyncio(running)
    # A cancelled task keeps its traceback, and so this frame.
    del running
    return await _wait(request, runtime, task, block)


async def _enter_in_trio(request: Request, runtime: Asyncio | Trio, task: int, block: int) -> Guard:
    guard = await _try_in_trio(request, task, block)
    if guard is None:
        return await _wait(request, runtime, task, block)
    request._entered(task, guard)
    return guard


async def acquire(request: Request) -> Guard:
    """Waits in a task for a guard that has no owner."""
    runtime, task = async_runtime()
    if isinstance(runtime, Trio):
        guard = await _try_in_trio(request, task, None)
    else:
        guard = try_as_task(request, task, None)
    return guard or await _wait(request, runtime, task, None)


async def _try_in_trio(request: Request, task: int, block: int | None) -> Guard | None:
    # Trio expects every await to be a point where a task can be cancelled and others can run.
    trio = sys.modules["trio.lowlevel"]
    await trio.checkpoint_if_cancelled()
    guard = try_as_task(request, task, block)
    if guard is not None:
        await trio.cancel_shielded_checkpoint()
    return guard


async def _wait(request: Request, runtime: Asyncio | Trio, task: int, block: int | None) -> Guard:
    """Queues until the keys are held. `block` is the owner of an `async with` block's hold."""
    start = runtime.now()
    wait = queue(request, runtime.wake, "task", task, block)
    try:
        seconds = wait.poll(0.0)
        while seconds is not None:
            await runtime.sleep(seconds)
            seconds = wait.poll(runtime.now() - start)
        guard = wait.collect()
    finally:
        wait.abandon()
    if block is not None:
        guard._watch_for_loss(watch_for_loss)
        request._entered(task, guard)
    return guard


def hold_in_greenlet(request: Request, scoped: bool) -> Guard | None:
    """`None` if the caller has to block its thread."""
    if not Gevent.is_running():
        return None
    runtime = Gevent()
    start = runtime.now()
    greenlet, _ = current_greenlet()
    wait = queue(request, runtime.wake, "task", greenlet, greenlet if scoped else None)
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


async def await_release(guard: Guard, table: Table, error: BaseException | None) -> None:
    """Ends a block that raised `error` or nothing. Its release may find that the hold was lost."""
    await await_releases(table)
    guard._raise_loss(error, None)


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
