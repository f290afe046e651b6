"""`Locks`. `lock`, `acquire`, `try_acquire`, `locked` and `snapshot` are native, and inherited."""

from __future__ import annotations

import os

from . import _batch_async, _batch_sync
from ._batch import Batch, Outcome, Results
from ._errors import LockBackendError, LockTimeoutError
from ._executable import find_executable
from ._native import Guard, Request, Table, default_url, prepare_directory, start_snapshot
from ._waits import acquire, await_errand

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import (
        AsyncGenerator,
        AsyncIterable,
        Awaitable,
        Callable,
        Generator,
        Iterable,
    )
    from typing import Any, Literal, TypeVar, overload

    from ._events import LockEvent
    from ._snapshot import Snapshot

    Item = TypeVar("Item")
    Result = TypeVar("Result")
    Function = TypeVar("Function", bound=Callable[..., Any])
    Keys = str | Iterable[str]
    Progress = Callable[[int, int], object]
    Label = str | Callable[[Item], str | None] | None
    Listener = Callable[[LockEvent], object] | None

_named: dict[str, Locks] = {}


class Locks(Table):
    """A lock for every string. Threads, and tasks on any loop, share one queue for each.

    `max_waiters` limits each key's queue. A wait longer than `warn_after` seconds is logged once.
    With `detect_deadlocks`, a wait that can never end raises `DeadlockError`. `on_event` hears of
    every wait, grant and release. `call_sites` records the file and line of each request.
    """

    __module__ = "keylatch"
    _name: str | None = None
    _path: str | None = None
    _store: tuple[str, float] | None = None

    @staticmethod
    def named(name: str, **settings: Any) -> Locks:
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
        shared = find_executable(), url, ttl
        locks = Locks(
            warn_after=warn_after, on_event=on_event, call_sites=call_sites, _shared=shared
        )
        locks._store = url, ttl
        return locks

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
        """Wait until `keys` are held. If cancelled, it holds nothing."""
        request = self.lock(
            keys,
            shared=shared,
            limit=limit,
            timeout=timeout,
            label=label,
            reentrant=reentrant,
            within=within,
        )
        return await acquire(request)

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
        request = self.lock(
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
        """Decorate a `def` or `async def` to hold `keys`, which may come from its arguments."""
        from ._synchronized import wrap

        def lock(keys: Keys) -> Request:
            return self.lock(
                keys, shared=shared, limit=limit, timeout=timeout, label=label, reentrant=reentrant
            )

        # A bad key or option fails here, not at the first call.
        fixed = lock(() if callable(keys) else keys).keys

        def request_for(*args: Any, **kwargs: Any) -> Request:
            return lock(keys(*args, **kwargs) if callable(keys) else fixed)

        return lambda fn: wrap(fn, request_for)  # type: ignore[return-value]

    if TYPE_CHECKING:

        @overload
        def map(
            self,
            fn: Callable[[Item], Result],
            items: Iterable[Item],
            *,
            key: Callable[[Item], Keys],
            limit: int = 1,
            concurrency: int = 10,
            return_exceptions: Literal[False] = False,
            progress: Progress | None = None,
            timeout: float | None = None,
            label: Label[Item] = None,
        ) -> list[Result]: ...

        @overload
        def map(
            self,
            fn: Callable[[Item], Result],
            items: Iterable[Item],
            *,
            key: Callable[[Item], Keys],
            limit: int = 1,
            concurrency: int = 10,
            return_exceptions: bool,
            progress: Progress | None = None,
            timeout: float | None = None,
            label: Label[Item] = None,
        ) -> list[Result | Exception]: ...

    def map(
        self,
        fn: Callable[[Item], Any],
        items: Iterable[Item],
        *,
        key: Callable[[Item], Keys],
        limit: int = 1,
        concurrency: int = 10,
        return_exceptions: bool = False,
        progress: Progress | None = None,
        timeout: float | None = None,
        label: Label[Item] = None,
    ) -> list[Any]:
        """Run `fn` on each item under its key, on threads, and return the results in input order.

        At most `limit` items of a key run at once, and `concurrency` in all. After a failure it
        starts nothing new, waits for what is running, and raises; with `return_exceptions` it goes
        on, and lists the exception as that item's result. It calls `progress(done, total)`.
        `timeout` limits each item's wait for others, and `label` may be a function of the item.
        """
        batch = Batch(self, fn, key, limit, concurrency, timeout, label, return_exceptions)
        results = Results(batch, items, progress)
        _batch_sync.run_map(batch, results.collect)
        return results.all()

    if TYPE_CHECKING:

        @overload
        async def map_async(
            self,
            fn: Callable[[Item], Awaitable[Result]],
            items: Iterable[Item],
            *,
            key: Callable[[Item], Keys],
            limit: int = 1,
            concurrency: int = 10,
            return_exceptions: Literal[False] = False,
            progress: Progress | None = None,
            timeout: float | None = None,
            label: Label[Item] = None,
        ) -> list[Result]: ...

        @overload
        async def map_async(
            self,
            fn: Callable[[Item], Awaitable[Result]],
            items: Iterable[Item],
            *,
            key: Callable[[Item], Keys],
            limit: int = 1,
            concurrency: int = 10,
            return_exceptions: bool,
            progress: Progress | None = None,
            timeout: float | None = None,
            label: Label[Item] = None,
        ) -> list[Result | Exception]: ...

    async def map_async(
        self,
        fn: Callable[[Item], Awaitable[Any]],
        items: Iterable[Item],
        *,
        key: Callable[[Item], Keys],
        limit: int = 1,
        concurrency: int = 10,
        return_exceptions: bool = False,
        progress: Progress | None = None,
        timeout: float | None = None,
        label: Label[Item] = None,
    ) -> list[Any]:
        """Like `map`, with tasks. If cancelled, it lets the running items finish first."""
        batch = Batch(self, fn, key, limit, concurrency, timeout, label, return_exceptions)
        results = Results(batch, items, progress)
        await _batch_async.run_map(batch, results.collect)
        return results.all()

    def stream(
        self,
        fn: Callable[[Item], Result],
        items: Iterable[Item],
        *,
        key: Callable[[Item], Keys],
        limit: int = 1,
        concurrency: int = 10,
        timeout: float | None = None,
        label: Label[Item] = None,
    ) -> Generator[Outcome[Item, Result], None, None]:
        """Like `map`, but yield each item's outcome as it finishes. `items` may be endless.

        A failure is that item's `error`, and the rest go on. Leaving the loop early starts nothing
        more, and waits for what is running.
        """
        batch = Batch(self, fn, key, limit, concurrency, timeout, label, keep_going=True)
        return _batch_sync.run_stream(batch, iter(items))

    def stream_async(
        self,
        fn: Callable[[Item], Awaitable[Result]],
        items: Iterable[Item] | AsyncIterable[Item],
        *,
        key: Callable[[Item], Keys],
        limit: int = 1,
        concurrency: int = 10,
        timeout: float | None = None,
        label: Label[Item] = None,
    ) -> AsyncGenerator[Outcome[Item, Result], None]:
        """Like `stream`, with tasks, for `async for`. `items` may be async too."""
        batch = Batch(self, fn, key, limit, concurrency, timeout, label, keep_going=True)
        any_items: Any = items
        is_async = hasattr(items, "__aiter__")
        source = aiter(any_items) if is_async else iter(any_items)
        return _batch_async.run_stream(batch, source)

    def __reduce__(self) -> tuple[Any, ...]:
        from functools import partial

        settings = dict(zip(("warn_after", "on_event", "call_sites"), self._settings, strict=False))
        if self._path is not None:
            return partial(Locks.in_directory, **settings), (self._path,)
        if self._store is not None:
            url, ttl = self._store
            return partial(Locks.connect, ttl=ttl, **settings), (url,)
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
