from collections.abc import Awaitable, Callable, Iterable
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import Any, TypeVar, final

from typing_extensions import Self, disjoint_base

from ._errors import LockTimeoutError
from ._snapshot import Snapshot

__all__ = [
    "VERSION",
    "Directory",
    "Guard",
    "Pending",
    "Plan",
    "Request",
    "Table",
    "Waiter",
    "acquiring",
    "after_fork",
    "answer",
    "interlude",
    "know_debugging_is_off",
    "numbered_task",
    "override_lock",
    "queue",
    "run_command",
    "task_number",
    "try_as_task",
]

_T = TypeVar("_T")

VERSION: str

@final
class Directory:
    def __new__(cls, path: str | PathLike[str] | None) -> Self: ...
    @property
    def path(self) -> Path: ...

@disjoint_base
class Table:
    def __new__(
        cls,
        *,
        max_waiters: int | None = None,
        warn_after: float | None = 60.0,
        detect_deadlocks: bool = True,
        _directory: Directory | None = None,
    ) -> Self: ...
    def lock(
        self,
        keys: str | Iterable[str],
        *,
        shared: bool = False,
        limit: int | None = None,
        timeout: float | None = None,
        label: str | None = None,
        reentrant: bool = False,
    ) -> Request:
        """Hold `keys` for the length of a `with` or `async with` block."""
    def acquire(
        self,
        keys: str | Iterable[str],
        *,
        shared: bool = False,
        limit: int | None = None,
        timeout: float | None = None,
        label: str | None = None,
        reentrant: bool = False,
    ) -> Guard:
        """Block until `keys` are held. The guard has no owner, so any thread may release it."""
    def try_acquire(
        self,
        keys: str | Iterable[str],
        *,
        shared: bool = False,
        limit: int | None = None,
        label: str | None = None,
        reentrant: bool = False,
    ) -> Guard | None:
        """Hold `keys` if that needs no wait; otherwise return `None`."""
    def locked(self, key: str) -> bool:
        """Whether `key` has a holder."""
    def snapshot(self) -> Snapshot:
        """Every key that is held or waited for, at one instant, sorted by key."""
    @property
    def _settings(self) -> tuple[int, float | None, bool]: ...

@final
class Request:
    @property
    def keys(self) -> tuple[str, ...]: ...
    def __enter__(self) -> Guard: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...
    def __aenter__(self) -> Awaitable[Guard]: ...
    def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> Awaitable[None]: ...

@final
class Guard:
    @property
    def keys(self) -> tuple[str, ...]: ...
    def release(self) -> None:
        """Release the keys. A second call does nothing."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...
    def __aenter__(self) -> Awaitable[Self]: ...
    def __aexit__(self, *_exception: object) -> Awaitable[None]: ...

@final
class Pending:
    @property
    def granted(self) -> bool: ...
    @property
    def held_at_once(self) -> bool: ...
    @property
    def timeout(self) -> float | None: ...
    @property
    def warn_after(self) -> float | None: ...
    def collect(self, request: Request, task: int) -> Guard: ...
    def hand_over(self) -> None: ...
    def adopt(self, task: int | None) -> Guard | None: ...
    def abandon(self) -> None: ...
    def warn(self) -> None: ...
    def timeout_error(self) -> LockTimeoutError: ...

@final
class Waiter:
    def __call__(self, grant: Pending | None = None, /) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Self: ...
    def send(self, value: object, /) -> Self: ...
    def throw(self, *error: object) -> None: ...
    def close(self) -> None: ...
    def time_out(self) -> None: ...
    def warn(self) -> None: ...
    def get_loop(self) -> object: ...
    def add_done_callback(self, step: object, /, *, context: object) -> None: ...
    def cancel(self, msg: object = None) -> bool: ...
    def done(self) -> bool: ...
    def result(self) -> None: ...

@final
class Plan:
    def __new__(cls, requests: list[Request], limit: int, concurrency: int) -> Self: ...
    @property
    def concurrency(self) -> int: ...
    def take(self) -> int | None: ...
    def put_back(self, index: int) -> None: ...
    def started(self, index: int) -> None: ...
    def finished(self, index: int) -> None: ...

def acquiring(request: Request) -> Awaitable[Guard]: ...
def after_fork() -> None: ...
def answer(question: str) -> str: ...
def run_command(program: str, args: list[str]) -> int: ...
def interlude(body: Callable[[], _T]) -> _T: ...
def know_debugging_is_off(known: bool) -> None: ...
def numbered_task(number: int) -> Any: ...
def override_lock(locks: type[Table]) -> None: ...
def task_number(task: object) -> int: ...
def queue(
    request: Request,
    wake: Callable[[Pending], object],
    task: int | None,
    scoped: bool,
    batch: bool = False,
) -> Pending: ...
def try_as_task(request: Request, task: int, scoped: bool) -> Guard | None: ...
