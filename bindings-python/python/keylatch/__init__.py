"""A fair keyed lock. Work on the same key takes turns; everything else runs in parallel."""

from ._errors import (
    DeadlockError,
    KeylatchError,
    LockDirectoryError,
    LockLostError,
    LockTimeoutError,
    NotLockedError,
    OrderError,
    QueueFullError,
)
from ._locks import Locks
from ._mutex_kv import MutexKV
from ._native import VERSION as _VERSION
from ._native import Guard, Request
from ._snapshot import Claim, KeyInfo, Snapshot

__version__: str = _VERSION

__all__ = [
    "Claim",
    "DeadlockError",
    "Guard",
    "KeyInfo",
    "KeylatchError",
    "LockDirectoryError",
    "LockLostError",
    "LockTimeoutError",
    "Locks",
    "MutexKV",
    "NotLockedError",
    "OrderError",
    "QueueFullError",
    "Request",
    "Snapshot",
]
