"""What the native module needs to find the running task, and to wait in its library's way."""

from __future__ import annotations

import sys
from asyncio import _get_running_loop, current_task, tasks

from . import _owners
from ._asyncio_wait import post_from_afar, watch
from ._native import Guard, Request


def on_asyncio() -> bool:
    # Trio can run as a guest on an asyncio loop, so the loop alone does not tell.
    loop = _get_running_loop()
    if loop is not None and current_task(loop) is not None:
        return True
    if "trio" in sys.modules and _owners.current_task():
        return False
    raise RuntimeError("keylatch can be awaited only in an asyncio or trio task")


async def hold_elsewhere(request: Request, scoped: bool) -> Guard:
    """For a caller that is no asyncio task."""
    on_asyncio()
    from . import _trio_wait

    return await _trio_wait.hold(request, _owners.current_task(), scoped)


# Before 3.12, `current_task` makes a system call, so its table of each loop's task is read instead.
_running = getattr(tasks, "_current_tasks", None) if sys.version_info < (3, 12) else None

NATIVE_HOOKS = {
    "hold_elsewhere": hold_elsewhere,
    "post_from_afar": post_from_afar,
    "watch": watch,
    "current_task": current_task,
    "running_loop": _get_running_loop,
    "running": _running,
}
