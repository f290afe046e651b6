"""Numbers for the threads, tasks and greenlets that own holds, and their names.

Libraries are looked up in `sys.modules` and never imported: one that is not there is not running.

A task has two numbers. The even one owns its blocks. The next one owns the blocks that generators
enter in it. The task may borrow those too, but no wait suspends their owner: once a generator is
dropped, the event loop ends its block in another task.
"""

from __future__ import annotations

import sys
from _thread import get_ident
from _weakref import ref
from contextvars import ContextVar
from itertools import count

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

# An address alone would not do: it could come back as another task while a hold still bears it.
_counter = count(2, step=2)
_numbers: dict[int, int] = {}
_tasks: dict[int, ref[Any]] = {}

# A thread's number, and that of the owner of its generators' blocks in this context.
_in_context: ContextVar[tuple[int, int | None]] = ContextVar("keylatch_owner", default=(0, None))
_GENERATOR = 0x20
_ANY_GENERATOR = _GENERATOR | 0x200

# These enter a block for their caller, and leave it open.
_ENTERS = frozenset({"__enter__", "__aenter__", "enter_context", "enter_async_context"})


def number_of(task: object) -> int:
    return _numbers.get(id(task)) or _give_number(task)


def _give_number(task: object) -> int:
    address = id(task)
    number = next(_counter)
    # A task may end after this module's globals are gone.
    numbers = _numbers
    tasks = _tasks

    def forget(_: object) -> None:
        numbers.pop(address, None)
        del tasks[number]

    tasks[number] = ref(task, forget)
    return numbers.setdefault(address, number)


def task_of(library: str) -> Any:
    """The running task of `asyncio` or `trio.lowlevel`, or `None`."""
    try:
        return sys.modules[library].current_task()
    except (KeyError, AttributeError, RuntimeError):
        return None


def loop_finder() -> object:
    """The function that gives the running asyncio loop or `None`, once asyncio has been imported.

    asyncio exports it. `get_running_loop` raises if there is none, which costs more than a lock.
    """
    return getattr(sys.modules.get("asyncio"), "_get_running_loop", None)


def current_task() -> int | None:
    """The number of the running asyncio or trio task."""
    task = task_of("asyncio") or task_of("trio.lowlevel")
    return None if task is None else number_of(task)


def owner_of_block(task: int, frame: FrameType | None) -> int:
    """Who owns a block that `frame` enters in `task`."""
    while frame is not None:
        code = frame.f_code
        if code.co_flags & _ANY_GENERATOR:
            # One that is entered as a context manager is left again by the same task.
            if frame.f_back is None or frame.f_back.f_code.co_name not in _ENTERS:
                return task + 1
        elif code.co_name not in _ENTERS:
            break
        frame = frame.f_back
    return task


def block_in_task() -> tuple[int, int] | None:
    """The running task, if there is one, and who owns the `with` block that calls this."""
    task = current_task()
    return None if task is None else (task, owner_of_block(task, sys._getframe().f_back))


def owners_in_task() -> tuple[int, ...]:
    """The owners of the running task's blocks."""
    task = current_task()
    return () if task is None else (task, task + 1)


def gevent_hub() -> Any:
    """This thread's hub, if it has one. Unlike `gevent.get_hub`, it does not make one."""
    try:
        return sys.modules["gevent.hub"]._get_hub()
    except (KeyError, AttributeError):
        return None


def current_greenlet() -> tuple[int | None, bool]:
    """The running greenlet's number, and whether it is one of many that gevent runs here."""
    try:
        greenlet = sys.modules["greenlet"].getcurrent()
    except (KeyError, AttributeError):
        return None, False
    return number_of(greenlet), greenlet.parent is not None and gevent_hub() is not None


def is_in_generator() -> bool:
    """Whether a generator makes the request that calls this."""
    frame = sys._getframe().f_back
    # The generator may enter its block through an `ExitStack`.
    while frame is not None and frame.f_globals.get("__name__") == "contextlib":
        frame = frame.f_back
    return frame is not None and bool(frame.f_code.co_flags & _GENERATOR)


def context_actor(thread: int, new: int | None) -> int | None:
    """Who owns the blocks that generators enter on a thread in this context. It may be `new`."""
    on_thread, actor = _in_context.get()
    if on_thread == thread:
        return actor
    if new is not None:
        _in_context.set((thread, new))
    return new


def thread_digest(ident: int | None = None) -> int:
    """The last 24 bits of a thread's number. By default the thread is this one."""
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
        digest = thread & 0xFFFFFF
        name = self._threads.get(digest)
        words = f"thread {name!r}" if name is not None else f"thread {digest:#x}"
        # The item of a `map` has the number 1 until it starts.
        if task is None or task == 1:
            return words
        reference = _tasks.get(task - task % 2)
        live = reference() if reference is not None else None
        if live is None:
            return f"a finished task on {words}"
        is_greenlet = hasattr(live, "switch")
        if is_greenlet and live.parent is None:
            return words
        if is_greenlet:
            return f"greenlet {getattr(live, 'name', task)!r} on {words}"
        task_name = live.get_name() if hasattr(live, "get_name") else live.name
        return f"task {task_name!r} on {words}"
