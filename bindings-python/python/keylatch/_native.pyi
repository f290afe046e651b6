from collections.abc import Awaitable, Callable, Iterable, Sequence
from logging import Logger
from types import TracebackType
from typing import Any, Literal, TypeVar, final, overload

from typing_extensions import Self

from ._events import LockEvent
from ._snapshot import Snapshot

__all__ = [
    "VERSION",
    "Errand",
    "Guard",
    "Request",
    "Scheduler",
    "Table",
    "Wait",
    "callback_scope",
    "default_url",
    "keys_for",
    "order",
    "prepare_directory",
    "queue",
    "resolve_url",
    "start_flush",
    "start_snapshot",
    "try_as_task",
    "use_hooks",
    "use_loggers",
]

_T = TypeVar("_T")

VERSION: str

class Table:
    def __new__(
        cls,
        *,
        max_waiters: int | None = None,
        warn_after: float | None = 60.0,
        detect_deadlocks: bool = True,
        on_event: Callable[[LockEvent], object] | None = None,
        call_sites: bool = False,
        _shared: str | tuple[str] | tuple[str, str, float] | None = None,
    ) -> Self: ...
    @overload
    def lock(
        self,
        keys: str | Iterable[str],
        *,
        shared: bool = False,
        limit: None = None,
        timeout: float | None = None,
        label: str | None = None,
        reentrant: bool = False,
        within: Guard | None = None,
    ) -> Request:
        """Hold `keys` for the length of a `with` or `async with` block.

        `keys` is one string, or several that are taken together.

        Args:
            shared: Accept any number of other holders, as a reader does. Not with `limit`.
            limit: Accept this many holders, counting this one. The default is 1.
            timeout: The seconds to wait before `LockTimeoutError`. Zero means only if free now.
            label: Names the request in snapshots, errors and logs.
            reentrant: Borrow each key that `within` or one of the caller's own blocks holds, in
                place of queueing for it. Borrowers of one hold take turns.
            within: A guard that will not be released until this request is done.
        """
    @overload
    def lock(
        self,
        keys: str | Iterable[str],
        *,
        shared: Literal[False] = False,
        limit: int | None = None,
        timeout: float | None = None,
        label: str | None = None,
        reentrant: bool = False,
        within: Guard | None = None,
    ) -> Request: ...
    @overload
    def acquire(
        self,
        keys: str | Iterable[str],
        *,
        shared: bool = False,
        limit: None = None,
        timeout: float | None = None,
        label: str | None = None,
        reentrant: bool = False,
        within: Guard | None = None,
    ) -> Guard:
        """Block until `keys` are held. The guard has no owner, so any thread may release it.

        The options are those of `lock`.
        """
    @overload
    def acquire(
        self,
        keys: str | Iterable[str],
        *,
        shared: Literal[False] = False,
        limit: int | None = None,
        timeout: float | None = None,
        label: str | None = None,
        reentrant: bool = False,
        within: Guard | None = None,
    ) -> Guard: ...
    @overload
    def try_acquire(
        self,
        keys: str | Iterable[str],
        *,
        shared: bool = False,
        limit: None = None,
        label: str | None = None,
        reentrant: bool = False,
        within: Guard | None = None,
    ) -> Guard | None:
        """Hold `keys` if that needs no wait; otherwise return `None`.

        The options are those of `lock`, without `timeout`.
        """
    @overload
    def try_acquire(
        self,
        keys: str | Iterable[str],
        *,
        shared: Literal[False] = False,
        limit: int | None = None,
        label: str | None = None,
        reentrant: bool = False,
        within: Guard | None = None,
    ) -> Guard | None: ...
    def locked(self, key: str) -> bool:
        """Whether `key` has a holder."""
    def snapshot(self) -> Snapshot:
        """Every key that is held or waited for, at one instant, sorted by key."""
    def close(self) -> None:
        """End the helper and the session of a table on a store. Its holds are lost."""
    @property
    def _is_in_store(self) -> bool: ...
    @property
    def _settings(self) -> tuple[Any, ...]: ...

@final
class Request:
    """Holds keys for a `with` or `async with` block. It can be kept and entered again."""

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys, without repeats."""
    def _entered(self, by: int, guard: Guard) -> None: ...
    def _enter_as(self, task: int, block: int) -> Guard | None: ...
    def __enter__(self) -> Guard: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...
    async def __aenter__(self) -> Guard: ...
    def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> Awaitable[None]: ...

@final
class Guard:
    """Holds keys until `release` is called or its `with` block ends, on any thread."""

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys, without repeats."""
    @property
    def fence(self) -> int | None:
        """A number that rises with every grant, from PostgreSQL and object storage."""
    @property
    def lost(self) -> bool:
        """Whether the hold may have passed to someone else."""
    def check(self) -> None:
        """Raise `LockLostError` if the hold may have passed to someone else."""
    def _watch_for_loss(self, watch: Callable[[], object]) -> None: ...
    def _raise_loss(self, error: BaseException | None, was_cancelled: bool | None) -> None: ...
    def _leave(self, error: BaseException | None) -> None: ...
    def release(self) -> None:
        """Release the keys. A second call does nothing."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def __aenter__(self) -> Awaitable[Self]: ...
    def __aexit__(self, *exception: object) -> Awaitable[None]: ...

@final
class Errand:
    def take(self) -> Snapshot | None: ...

@final
class Wait:
    def poll(self, waited: float) -> float | None: ...
    @property
    def is_answered(self) -> bool: ...
    @property
    def is_over(self) -> bool: ...
    def is_granted(self) -> bool: ...
    def collect(self) -> Guard: ...
    def hand_over(self) -> None: ...
    def adopt(self, task: int | None) -> Guard: ...
    def abandon(self) -> None: ...
    def mark_delivered(self) -> None: ...

@final
class Scheduler:
    def __new__(cls, limit: int, concurrency: int, keep_going: bool) -> Self: ...
    def add(self, request: Request) -> None: ...
    def prioritise(self) -> None: ...
    def wants_item(self, unread: int) -> bool: ...
    def next_to_ask(self) -> int | None: ...
    def waiting(self, index: int) -> None: ...
    def granted(self, index: int) -> bool: ...
    def put_back(self, index: int) -> None: ...
    def started(self, index: int) -> None: ...
    def finished(self, index: int, failed: bool) -> None: ...
    def stop(self) -> None: ...
    @property
    def is_stopped(self) -> bool: ...

def callback_scope(body: Callable[[], _T]) -> _T: ...
def keys_for(type_name: str, attributes: str) -> list[str]: ...
def order(request: str) -> str: ...
def default_url() -> tuple[str | None, list[str]]: ...
def prepare_directory(path: str | None) -> str: ...
def resolve_url(url: str, folder: str | None) -> str: ...
def queue(
    request: Request,
    wake: Callable[[Wait], object],
    waiter: str,
    task: int | None,
    block: int | None,
) -> Wait: ...
def start_flush(table: Table, wake: Callable[[], object]) -> Errand: ...
def start_snapshot(table: Table, wake: Callable[[], object]) -> Errand: ...
def try_as_task(request: Request, task: int, block: int | None) -> Guard | None: ...
def use_hooks(functions: dict[str, Any], modules: dict[str, Any]) -> None: ...
def use_loggers(loggers: Sequence[Logger]) -> None: ...
