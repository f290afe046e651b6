"""`Locks`. `lock`, `acquire`, `try_acquire`, `locked` and `snapshot` are native, and inherited."""

from __future__ import annotations

import os

from . import _maps
from ._errors import LockBackendError, LockTimeoutError
from ._executable import find_executable
from ._native import (
    Guard,
    Request,
    Table,
    default_url,
    prepare_directory,
    resolve_url,
    start_snapshot,
)
from ._waits import acquire, await_errand

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, Literal, TypedDict, TypeVar, overload

    from typing_extensions import Unpack

    from ._events import LockEvent
    from ._snapshot import Snapshot

    Function = TypeVar("Function", bound=Callable[..., Any])
    Keys = str | Iterable[str]
    # `lock`, for passing on options that its overloads have not seen.
    AnyLock = Callable[..., Request]
    Listener = Callable[[LockEvent], object] | None

    class Settings(TypedDict, total=False):
        max_waiters: int | None
        warn_after: float | None
        detect_deadlocks: bool
        on_event: Listener
        call_sites: bool


_named: dict[str, Locks] = {}


class Locks(Table):
    """A lock for every string. Threads, and tasks on any loop, share one queue for each.

    Args:
        max_waiters: Refuse with `QueueFullError` when a busy key already has this many waiters.
        warn_after: Log one warning about a wait of this many seconds. `None` is never.
        detect_deadlocks: Raise `DeadlockError` for a wait that can never end.
        on_event: Hears of every wait, grant and release.
        call_sites: Record the file and line of each request.
    """

    __module__ = "keylatch"
    _name: str | None = None
    _path: str | None = None
    # The first arguments of `_connect`.
    _store: tuple[str, str | None, float] | None = None

    @staticmethod
    def named(name: str, **settings: Unpack[Settings]) -> Locks:
        """The same table for every caller in this process that gives this name.

        The first call may pass the settings of `Locks`. Later calls pass the same ones, or none.
        """
        if not isinstance(name, str):
            raise TypeError(f"name must be a str, not {type(name).__name__}")
        name = str.__str__(name)
        if not settings and name in _named:
            return _named[name]
        wanted = Locks(**settings, _shared=name)
        wanted._name = name
        locks = _named.setdefault(name, wanted)
        if settings and locks._settings != wanted._settings:
            raise ValueError(f"the table named {name!r} exists with other settings; pass none")
        return locks

    @staticmethod
    def in_directory(
        path: str | os.PathLike[str] | None = None,
        *,
        warn_after: float | None = 60.0,
        on_event: Listener = None,
        call_sites: bool = False,
    ) -> Locks:
        """The same table for every process on this machine that gives this directory.

        The default is `$KEYLATCH_DIR`, or `~/.keylatch/locks`.
        """
        if path is not None and not isinstance(path, (str, os.PathLike)):
            raise TypeError(f"path must be a str or a path, not {type(path).__name__}")
        directory = prepare_directory(None if path is None else os.fsdecode(path))
        locks = Locks(
            warn_after=warn_after, on_event=on_event, call_sites=call_sites, _shared=(directory,)
        )
        locks._path = directory
        return locks

    @staticmethod
    def connect(
        url: str | None = None,
        *,
        ttl: float = 60.0,
        warn_after: float | None = 60.0,
        on_event: Listener = None,
        call_sites: bool = False,
    ) -> Locks:
        """The same table for every machine that gives this URL. The default is `$KEYLATCH_URL`.

        It connects on first use. The keys of a machine that dies come free within `ttl` seconds.
        """
        if url is not None and not isinstance(url, str):
            raise TypeError(f"url must be a str, not {type(url).__name__}")
        if url is None:
            url = os.environ.get("KEYLATCH_URL")
        if not url:
            raise LockBackendError("there is no store to lock in; pass a URL, or set KEYLATCH_URL")
        return _connect(
            url, None, ttl, warn_after=warn_after, on_event=on_event, call_sites=call_sites
        )

    @staticmethod
    def default(
        *,
        ttl: float = 60.0,
        warn_after: float | None = 60.0,
        on_event: Listener = None,
        call_sites: bool = False,
    ) -> Locks:
        """The table in which `keylatch run` and `keylatch-terraform` would lock, from this folder.

        That is the store of `$KEYLATCH_URL` or of `keylatch.json`, or else the lock directory.
        `ttl` matters only in a store.
        """
        url, warnings = default_url()
        for warning in warnings:
            import logging

            logging.getLogger("keylatch").warning("%s", warning)
        if url is None:
            return Locks.in_directory(
                warn_after=warn_after, on_event=on_event, call_sites=call_sites
            )
        return Locks.connect(
            url, ttl=ttl, warn_after=warn_after, on_event=on_event, call_sites=call_sites
        )

    if TYPE_CHECKING:

        @overload
        async def acquire_async(
            self,
            keys: Keys,
            *,
            shared: bool = False,
            limit: None = None,
            timeout: float | None = None,
            label: str | None = None,
            reentrant: bool = False,
            within: Guard | None = None,
        ) -> Guard: ...

        @overload
        async def acquire_async(
            self,
            keys: Keys,
            *,
            shared: Literal[False] = False,
            limit: int | None = None,
            timeout: float | None = None,
            label: str | None = None,
            reentrant: bool = False,
            within: Guard | None = None,
        ) -> Guard: ...

    async def acquire_async(
        self,
        keys: Keys,
        *,
        shared: bool = False,
        limit: int | None = None,
        timeout: float | None = None,
        label: str | None = None,
        reentrant: bool = False,
        within: Guard | None = None,
    ) -> Guard:
        """Wait until `keys` are held. If cancelled, it holds nothing.

        The options are those of `lock`.
        """
        lock: AnyLock = self.lock
        request = lock(
            keys,
            shared=shared,
            limit=limit,
            timeout=timeout,
            label=label,
            reentrant=reentrant,
            within=within,
        )
        return await acquire(request)

    if TYPE_CHECKING:

        @overload
        async def try_acquire_async(
            self,
            keys: Keys,
            *,
            shared: bool = False,
            limit: None = None,
            label: str | None = None,
            reentrant: bool = False,
            within: Guard | None = None,
        ) -> Guard | None: ...

        @overload
        async def try_acquire_async(
            self,
            keys: Keys,
            *,
            shared: Literal[False] = False,
            limit: int | None = None,
            label: str | None = None,
            reentrant: bool = False,
            within: Guard | None = None,
        ) -> Guard | None: ...

    async def try_acquire_async(
        self,
        keys: Keys,
        *,
        shared: bool = False,
        limit: int | None = None,
        label: str | None = None,
        reentrant: bool = False,
        within: Guard | None = None,
    ) -> Guard | None:
        """Like `try_acquire`, but the event loop runs while a directory or a store answers."""
        lock: AnyLock = self.lock
        request = lock(
            keys,
            shared=shared,
            limit=limit,
            timeout=0,
            label=label,
            reentrant=reentrant,
            within=within,
        )
        try:
            return await acquire(request)
        except LockTimeoutError:
            return None

    async def snapshot_async(self) -> Snapshot:
        """Like `snapshot`, but the event loop runs while a directory or a store answers."""
        return await await_errand(start_snapshot, self)

    if TYPE_CHECKING:

        @overload
        def synchronized(
            self,
            keys: Keys | Callable[..., Keys],
            *,
            shared: bool = False,
            limit: None = None,
            timeout: float | None = None,
            label: str | None = None,
            reentrant: bool = False,
        ) -> Callable[[Function], Function]: ...

        @overload
        def synchronized(
            self,
            keys: Keys | Callable[..., Keys],
            *,
            shared: Literal[False] = False,
            limit: int | None = None,
            timeout: float | None = None,
            label: str | None = None,
            reentrant: bool = False,
        ) -> Callable[[Function], Function]: ...

    def synchronized(
        self,
        keys: Keys | Callable[..., Keys],
        *,
        shared: bool = False,
        limit: int | None = None,
        timeout: float | None = None,
        label: str | None = None,
        reentrant: bool = False,
    ) -> Callable[[Function], Function]:
        """Decorate a `def` or `async def` to hold `keys`, which may come from its arguments.

        The options are those of `lock`, without `within`.
        """
        from ._synchronized import wrap

        any_lock: AnyLock = self.lock

        def lock(keys: Keys) -> Request:
            return any_lock(
                keys, shared=shared, limit=limit, timeout=timeout, label=label, reentrant=reentrant
            )

        # A bad key or option fails here, not at the first call.
        fixed = lock(() if callable(keys) else keys).keys

        def request_for(*args: Any, **kwargs: Any) -> Request:
            return lock(keys(*args, **kwargs) if callable(keys) else fixed)

        return lambda fn: wrap(fn, request_for)  # type: ignore[return-value]

    map = _maps.map
    map_async = _maps.map_async
    stream = _maps.stream
    stream_async = _maps.stream_async

    def __reduce__(self) -> tuple[Any, ...]:
        from functools import partial

        settings = dict(zip(("warn_after", "on_event", "call_sites"), self._settings, strict=False))
        if self._path is not None:
            return partial(Locks.in_directory, **settings), (self._path,)
        if self._store is not None:
            return partial(_connect, **settings), self._store
        what = "pickle or copy a private" if self._name is None else "pickle a named"
        raise TypeError(
            f"cannot {what} Locks: the copy would not exclude the original. "
            "To lock across processes, use Locks.default()"
        )

    def __copy__(self) -> Locks:
        """Within a process, a table that has a name or a place is its own copy."""
        if self._name is None:
            # This raises for a private table.
            self.__reduce__()
        return self

    def __deepcopy__(self, _memo: object) -> Locks:
        return self.__copy__()

    def __repr__(self) -> str:
        if self._path is not None:
            return f"keylatch.Locks.in_directory({self._path!r})"
        if self._store is not None:
            # The URL may hold a password.
            return "keylatch.Locks.connect(...)"
        return "keylatch.Locks()" if self._name is None else f"keylatch.Locks.named({self._name!r})"


def _connect(url: str, folder: str | None, ttl: float, **settings: Unpack[Settings]) -> Locks:
    """Opens a store. `folder` is the stack that the URL `backend` means, by default this one.

    The table remembers the stack and not its backend, so a pickle has none of its secrets.
    """
    store = resolve_url(url, folder)
    if folder is None and store != url:
        folder = os.getcwd()
    locks = Locks(**settings, _shared=(find_executable(), store, ttl))
    locks._store = url, folder, ttl
    return locks
