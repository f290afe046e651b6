"""A fair keyed lock. Work on the same key takes turns; everything else runs in parallel."""

from ._errors import (
    DeadlockError,
    KeylatchError,
    LockLostError,
    LockTimeoutError,
    NotLockedError,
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
    "LockLostError",
    "LockTimeoutError",
    "Locks",
    "MutexKV",
    "NotLockedError",
    "QueueFullError",
    "Request",
    "Snapshot",
]
