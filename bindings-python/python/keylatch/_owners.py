"""Numbers for the threads, tasks and greenlets that own holds, and their names.

Libraries are looked up in `sys.modules` and never imported: one that is not there is not running.
"""

from __future__ import annotations

import sys
from _thread import get_ident
from _weakref import ref
from itertools import count

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# An address alone would not do: it could come back as another task while a hold still bears it.
_counter = count(1)
_numbers: dict[int, int] = {}
_tasks: dict[int, ref[Any]] = {}


def number_of(task: object) -> int:
    address = id(task)
    if address not in _numbers:
        number, numbers, tasks = next(_counter), _numbers, _tasks

        def forget(_: object) -> None:
            numbers.pop(address, None)
            del tasks[number]

        tasks[number] = ref(task, forget)
        numbers.setdefault(address, number)
    return _numbers[address]


def task_of(library: str) -> Any:
    """The running task of `asyncio` or `trio.lowlevel`, or `None`."""
    try:
        return sys.modules[library].current_task()
    except (KeyError, AttributeError, RuntimeError):
        return None


def current_task() -> int | None:
    task = task_of("asyncio") or task_of("trio.lowlevel")
    return None if task is None else number_of(task)


def gevent_hub() -> Any:
    """This thread's hub, if it has one. Unlike `gevent.get_hub`, it does not make one."""
    try:
        return sys.modules["gevent.hub"]._get_hub()
    except (KeyError, AttributeError):
        return None


def current_greenlet() -> tuple[int | None, bool]:
    """Its number, and whether it is one of many that gevent runs on this thread."""
    try:
        greenlet = sys.modules["greenlet"].getcurrent()
    except (KeyError, AttributeError):
        return None, False
    return number_of(greenlet), greenlet.parent is not None and gevent_hub() is not None


def thread_digest(ident: int | None = None) -> int:
    return (get_ident() if ident is None else ident) % 0xFFFFFD


def on_main_thread() -> bool:
    main_thread = getattr(sys.modules.get("threading"), "main_thread", None)
    return main_thread is None or "gevent" in sys.modules or main_thread().ident == get_ident()


class Names:
    """Words for owners, as of now."""

    def __init__(self) -> None:
        threads: Any = getattr(sys.modules.get("threading"), "enumerate", tuple)()
        self._threads = {thread_digest(t.ident): t.name for t in threads if t.ident is not None}

    def of(self, thread: int | None, task: int | None) -> str | None:
        if thread is None:
            return None
        name = self._threads.get(thread & 0xFFFFFF)
        words = f"thread {name!r}" if name is not None else f"thread {thread & 0xFFFFFF:#x}"
        if task is None:
            return words
        live = _tasks.get(task, lambda: None)()
        if live is None:
            return f"a finished task on {words}"
        if hasattr(live, "switch"):
            return (
                words
                if live.parent is None
                else f"greenlet {getattr(live, 'name', task)!r} on {words}"
            )
        return f"task {live.get_name() if hasattr(live, 'get_name') else live.name!r} on {words}"
