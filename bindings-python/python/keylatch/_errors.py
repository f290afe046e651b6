"""The errors. A request that raises one holds nothing and waits for nothing."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._snapshot import Claim


class KeylatchError(Exception):
    """The base of keylatch's own errors."""

    __module__ = "keylatch"
    code: str = "KEYLATCH_ERROR"
    keys: tuple[str, ...]

    def __init__(self, message: str, *, keys: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.keys = keys


class LockTimeoutError(KeylatchError, TimeoutError):
    """The wait outlasted its timeout. `holders` has the first few holders of each key."""

    __module__ = "keylatch"
    code = "KEYLATCH_TIMEOUT"
    holders: tuple[Claim, ...] = ()


class DeadlockError(KeylatchError):
    """The wait could never end. `keys` are the keys in the cycle."""

    __module__ = "keylatch"
    code = "KEYLATCH_DEADLOCK"


class NotLockedError(KeylatchError):
    """`MutexKV.unlock` was given a key that is not locked."""

    __module__ = "keylatch"
    code = "KEYLATCH_NOT_LOCKED"


class QueueFullError(KeylatchError):
    """A key already has `max_waiters` waiters."""

    __module__ = "keylatch"
    code = "KEYLATCH_QUEUE_FULL"


class LockLostError(KeylatchError):
    """A request's place or hold was taken away from it."""

    __module__ = "keylatch"
    code = "KEYLATCH_LOCK_LOST"


class LockDirectoryError(KeylatchError, OSError):
    """The lock directory cannot be used: it is read-only, full, or of a newer format."""

    __module__ = "keylatch"
    code = "KEYLATCH_DIRECTORY"


class LockBackendError(KeylatchError):
    """The store cannot be reached, refuses us, or cannot lock. Nothing ran unlocked."""

    __module__ = "keylatch"
    code = "KEYLATCH_BACKEND"


class OrderError(KeylatchError, RuntimeError):
    """A stack's resources cannot be ordered as asked.

    Raised during a synth, it passes through Node, and jsii makes it a plain `RuntimeError`.
    """

    __module__ = "keylatch"
    code = "KEYLATCH_ORDER"
