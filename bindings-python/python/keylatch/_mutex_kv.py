"""Lock and unlock by key, with no guard."""

from __future__ import annotations

from ._errors import NotLockedError
from ._locks import Locks
from ._native import Guard


class MutexKV:
    """A mutex for every key, in the manner of Terraform's `MutexKV`. Any thread may unlock."""

    __module__ = "keylatch"

    def __init__(self) -> None:
        self._locks = Locks()
        self._held: dict[str, Guard] = {}

    def lock(self, key: str) -> None:
        """Block until `key` is locked."""
        key = _plain(key)
        self._held[key] = self._locks.acquire(key)

    async def lock_async(self, key: str) -> None:
        """Wait until `key` is locked. If cancelled, it leaves nothing locked."""
        key = _plain(key)
        self._held[key] = await self._locks.acquire_async(key)

    def unlock(self, key: str) -> None:
        """Unlock `key`, or raise `NotLockedError`."""
        key = _plain(key)
        guard = self._held.pop(key, None)
        if guard is None:
            raise NotLockedError(f"cannot unlock key {key!r}: it is not locked", keys=(key,))
        guard.release()


def _plain(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError(f"key must be a str, not {type(key).__name__}")
    # A subclass may hash and compare in its own way.
    return str.__str__(key)
