"""A fair keyed lock. Work on the same key takes turns; everything else runs in parallel."""

from . import _hooks
from ._batch import Outcome, current_guard
from ._errors import (
    DeadlockError,
    KeylatchError,
    LockBackendError,
    LockDirectoryError,
    LockLostError,
    LockTimeoutError,
    NotLockedError,
    OrderError,
    QueueFullError,
)
from ._events import LockEvent
from ._key import key
from ._keys_for import keys_for
from ._locks import Locks
from ._mutex_kv import MutexKV
from ._native import VERSION as _VERSION
from ._native import Guard, Request
from ._snapshot import Claim, KeyInfo, Snapshot

_hooks.install()

__version__: str = _VERSION

__all__ = [
    "Claim",
    "DeadlockError",
    "Guard",
    "KeyInfo",
    "KeylatchError",
    "LockBackendError",
    "LockDirectoryError",
    "LockEvent",
    "LockLostError",
    "LockTimeoutError",
    "Locks",
    "MutexKV",
    "NotLockedError",
    "OrderError",
    "Outcome",
    "QueueFullError",
    "Request",
    "Snapshot",
    "current_guard",
    "key",
    "keys_for",
]
