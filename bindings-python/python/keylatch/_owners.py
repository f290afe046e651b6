"""Numbers for the threads and tasks that own holds, and their names."""

from __future__ import annotations

import sys
from _thread import get_ident

from ._native import numbered_task, task_number


def current_task() -> int:
    """The running asyncio or trio task, or 0."""
    for name in ("asyncio", "trio.lowlevel"):
        try:
            task = sys.modules[name].current_task()
        except (KeyError, AttributeError, RuntimeError):
            continue
        if task is not None:
            return task_number(task)
    return 0


def thread_digest(ident: int | None = None) -> int:
    return (get_ident() if ident is None else ident) % 0xFFFFFD


def on_main_thread() -> bool:
    threading = sys.modules.get("threading")
    return threading is None or threading.main_thread().ident == get_ident()


class Names:
    """Words for owners, as of now."""

    def __init__(self) -> None:
        threading = sys.modules.get("threading")
        threads = threading.enumerate() if threading else ()
        self._threads = {thread_digest(t.ident): t.name for t in threads if t.ident is not None}

    def of(self, thread: int | None, task: int | None) -> str | None:
        if thread is None:
            return None
        name = self._threads.get(thread & 0xFFFFFF)
        words = f"thread {name!r}" if name is not None else f"thread {thread & 0xFFFFFF:#x}"
        if task is None:
            return words
        live = numbered_task(task)
        if live is None:
            return f"a finished task on {words}"
        return f"task {live.get_name() if hasattr(live, 'get_name') else live.name!r} on {words}"
