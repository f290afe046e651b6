"""`Locks`. Its fast paths are inherited from the native table; the rest loads on first use."""

from __future__ import annotations

import os

from ._native import Directory, Guard, Request, Table, acquiring, after_fork, override_lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterable
    from typing import Any, Literal, TypeVar, overload

    Item = TypeVar("Item")
    Result = TypeVar("Result")
    Function = TypeVar("Function", bound=Callable[..., Any])
    Keys = str | Iterable[str]
    Progress = Callable[[int, int], object]

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=after_fork)

_named: dict[str, Locks] = {}


class Locks(Table):
    """A lock for every string. Threads, and tasks on any loop, share one queue for each.

    `max_waiters` limits each key's queue. A wait longer than `warn_after` seconds is logged once.
    With `detect_deadlocks`, a wait that can never end raises `DeadlockError`.
    """

    __module__ = "keylatch"
    _name: str | None = None
    _path: str | None = None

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
        wanted = Locks(**settings)
        wanted._name = name
        locks = _named.setdefault(name, wanted)
        if settings and locks._settings != wanted._settings:
            raise ValueError(f"the table named {name!r} exists with other settings; pass none")
        return locks

    @staticmethod
    def in_directory(
        path: str | os.PathLike[str] | None = None, *, warn_after: float | None = 60.0
    ) -> Locks:
        """The same table for every process on this machine that gives this directory.

        The default is that of `keylatch run`: `$KEYLATCH_DIR`, or `~/.keylatch/locks`.
        """
        if path is not None and not isinstance(path, (str, os.PathLike)):
            raise TypeError(f"path must be a str or a path, not {type(path).__name__}")
        directory = Directory(path)
        locks = Locks(warn_after=warn_after, _directory=directory)
        locks._path = str(directory.path)
        return locks

    async def acquire_async(
        self,
        keys: Keys,
        *,
        shared: bool = False,
        limit: int | None = None,
        timeout: float | None = None,
        label: str | None = None,
        reentrant: bool = False,
    ) -> Guard:
        """Wait until `keys` are held. If cancelled, it holds nothing."""
        request = self.lock(
            keys, shared=shared, limit=limit, timeout=timeout, label=label, reentrant=reentrant
        )
        return await acquiring(request)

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
    ) -> list[Any]:
        """Run `fn` on each item under its key, on threads, and return the results in input order.

        At most `limit` items of a key run at once, and `concurrency` in all. After a failure it
        starts nothing new, waits for what is running, and raises; with `return_exceptions` it goes
        on, and lists the exception as that item's result. It calls `progress(done, total)`.
        """
        from ._batch import Batch
        from ._map_threads import run

        return run(Batch(self, fn, items, key, limit, concurrency, return_exceptions, progress))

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
    ) -> list[Any]:
        """Like `map`, with tasks. If cancelled, it lets the running items finish first."""
        from ._batch import Batch
        from ._map_tasks import run

        batch = Batch(self, fn, items, key, limit, concurrency, return_exceptions, progress)
        return await run(batch)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._path is not None:
            from functools import partial

            return partial(Locks.in_directory, warn_after=self._settings[1]), (self._path,)
        if self._name is None:
            raise TypeError(
                "cannot pickle or copy a private Locks: the copy would not exclude the original. "
                "To lock across processes, use Locks.in_directory(path)"
            )
        return Locks.named, (self._name,)

    def __repr__(self) -> str:
        if self._path is not None:
            return f"keylatch.Locks.in_directory({self._path!r})"
        return "keylatch.Locks()" if self._name is None else f"keylatch.Locks.named({self._name!r})"


override_lock(Locks)
