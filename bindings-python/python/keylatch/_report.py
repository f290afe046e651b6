"""What the native module calls to find out who is running, and to put its findings into words."""

from __future__ import annotations

import sys
from itertools import islice

from ._errors import (
    DeadlockError,
    LockDirectoryError,
    LockLostError,
    LockTimeoutError,
    QueueFullError,
)
from ._owners import Names
from ._owners import current_task as current_task
from ._owners import on_main_thread as on_main_thread
from ._owners import thread_digest as thread_digest
from ._snapshot import Claim, KeyInfo, Snapshot, in_one_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    # Label, limit, thread, task, process and age.
    RawClaim = tuple[str | None, int | None, int | None, int | None, int | None, float]


def listed(keys: Iterable[object], most: int) -> list[object] | None:
    """The first few of `keys`, or `None` if it cannot be iterated."""
    try:
        first = islice(keys, most)
    except Exception:
        return None
    return list(first)


def quoted(keys: tuple[str, ...]) -> str:
    shown = ", ".join(map(repr, keys[:8])) or "no keys"
    return shown if len(keys) <= 8 else f"{shown} and {len(keys) - 8} more"


def _claim(names: Names, raw: RawClaim) -> Claim:
    label, limit, thread, task, pid, age = raw
    owner = names.of(thread, task) if pid is None else f"process {pid}"
    return Claim(label, limit, owner, age, pid)


def snapshot(rows: list[tuple[str, list[RawClaim], list[RawClaim]]]) -> Snapshot:
    names = Names()
    return Snapshot(
        KeyInfo(key, [_claim(names, c) for c in holders], [_claim(names, c) for c in waiters])
        for key, holders, waiters in rows
    )


def timed_out(keys: tuple[str, ...], timeout: float, ahead: Snapshot) -> LockTimeoutError:
    why = in_one_line(ahead) or "it came free too late"
    message = f"timed out after {timeout:g} s waiting for {quoted(keys)}: {why}"
    error = LockTimeoutError(message, keys=keys)
    error.holders = tuple(holder for entry in ahead for holder in entry.holders)
    return error


def deadlock(steps: list[tuple[str, RawClaim, bool]]) -> DeadlockError:
    names = Names()
    chain = "".join(
        f"{key!r}, {'held' if holding else 'awaited'} by {_claim(names, claim)}, which needs "
        for key, claim, holding in steps
    )
    return DeadlockError(
        f"deadlock: this request needs {chain}this request to finish. "
        "Ask for the keys in one request, or pass reentrant=True to re-enter your own hold",
        keys=tuple(dict.fromkeys(key for key, _, _ in steps)),
    )


def queue_full(key: str) -> QueueFullError:
    message = f"the queue for {key!r} is full; retry later or raise max_waiters"
    return QueueFullError(message, keys=(key,))


def unavailable(why: str) -> LockDirectoryError:
    return LockDirectoryError(why)


def forked(keys: tuple[str, ...]) -> LockLostError:
    message = f"the wait for {quoted(keys)} belongs to the parent of this forked process; ask again"
    return LockLostError(message, keys=keys)


def passed_on(keys: tuple[str, ...]) -> LockLostError:
    message = f"the event loop dropped the grant of {quoted(keys)}, so it passed on; ask again"
    return LockLostError(message, keys=keys)


def leaked(keys: tuple[str, ...]) -> None:
    if not sys.is_finalizing():
        import warnings

        message = f"a guard was dropped without release(), so {quoted(keys)} stays locked"
        warnings.warn(message, ResourceWarning, stacklevel=2)
