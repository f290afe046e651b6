"""Numbers for the threads and tasks that own holds, and their names."""

from __future__ import annotations

import sys
from _thread import get_ident
from _weakref import ref
from itertools import count

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# An address could come back as another task while a hold still bears it, so tasks are counted.
_counter = count(1)
numbers: dict[ref[Any], int] = {}
_tasks: dict[int, tuple[ref[Any], ref[Any]]] = {}


def task_number(task: object) -> int:
    # While this plain reference is kept, `ref(task)` gives the same one, which is quick to look up.
    plain = ref(task)
    if (number := numbers.get(plain)) is None:
        number = numbers[plain] = next(_counter)
        _tasks[number] = plain, ref(task, lambda _: _tasks.pop(numbers.pop(plain)))
    return number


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
        live = refs[0]() if (refs := _tasks.get(task)) else None
        if live is None:
            return f"a finished task on {words}"
        return f"task {live.get_name() if hasattr(live, 'get_name') else live.name!r} on {words}"
