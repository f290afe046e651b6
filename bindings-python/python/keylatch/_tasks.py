"""A task's request: at once if the keys are free, and otherwise in its library's way."""

from __future__ import annotations

import sys
from asyncio import _get_running_loop, current_task, tasks
from collections.abc import Generator
from threading import get_ident

from . import _asyncio_wait, _owners
from ._native import Guard, Request, try_as_task


def on_asyncio() -> bool:
    # Trio can run as a guest on an asyncio loop, so the loop alone does not tell.
    loop = _get_running_loop()
    if loop is not None and current_task(loop) is not None:
        return True
    if "trio" in sys.modules and _owners.current_task():
        return False
    raise RuntimeError("keylatch can be awaited only in an asyncio or trio task")


async def hold(request: Request, scoped: bool = True) -> Guard:
    loop = _get_running_loop()
    task = None if loop is None else current_task(loop)
    if loop is not None and task is not None:
        number = _owners.task_number(task)
        del task  # A cancelled task keeps this frame, and would be left for the cycle collector.
        guard = try_as_task(request, number, scoped)
        return guard or await _asyncio_wait.wait(loop, request, number, scoped)

    on_asyncio()
    from . import _trio_wait

    return await _trio_wait.hold(request, _owners.current_task(), scoped)


def _ready(guard: Guard) -> Generator[None, None, Guard]:
    """Gives `await` its result without the cost of an exception."""
    return guard
    yield


# Before 3.12, `current_task` makes a system call, so its table of each loop's task is read instead.
_running = getattr(tasks, "_current_tasks", None) if sys.version_info < (3, 12) else None

NATIVE_HOOKS = hold, _ready, current_task, _running, get_ident, _owners.numbers
