"""Puts the native module's findings into words."""

from __future__ import annotations

import sys
import warnings

from ._errors import (
    DeadlockError,
    KeylatchError,
    LockBackendError,
    LockDirectoryError,
    LockLostError,
    LockTimeoutError,
    QueueFullError,
)
from ._owners import Names
from ._snapshot import Claim, KeyInfo, Snapshot, in_one_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    # Label, limit, thread, task, process, age, host, call site and job.
    RawClaim = tuple[
        str | None,
        int | None,
        int | None,
        int | None,
        int | None,
        float,
        str | None,
        str | None,
        str | None,
    ]


def quoted(keys: tuple[str, ...]) -> str:
    shown = ", ".join(map(repr, keys[:8])) or "no keys"
    return shown if len(keys) <= 8 else f"{shown} and {len(keys) - 8} more"


def _claim(names: Names, raw: RawClaim) -> Claim:
    label, limit, thread, task, pid, age, host, call_site, job = raw
    owner = names.of(thread, task) if pid is None else f"process {pid}"
    if host is not None:
        owner = f"{owner} on {host!r}"
    if job is not None:
        owner = f"{owner} ({repr(job)[1:-1]})"
    return Claim(label, limit, owner, age, pid, host, call_site)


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
        "Ask for the keys in one request, or pass reentrant=True to borrow your own hold",
        keys=tuple(dict.fromkeys(key for key, _, _ in steps)),
    )


def why_slow(ahead: Snapshot, is_behind_borrower: bool) -> str:
    why = in_one_line(ahead) or "the backend has not answered"
    if is_behind_borrower:
        why += (
            ". Borrowers of one hold take turns; "
            "if this request is inside another of them, pass that inner guard as within"
        )
    return why


def queue_full(key: str) -> QueueFullError:
    message = f"the queue for {key!r} is full; retry later or raise max_waiters"
    return QueueFullError(message, keys=(key,))


def backend_failed(keys: tuple[str, ...], why: str, is_directory: bool) -> KeylatchError:
    return (LockDirectoryError if is_directory else LockBackendError)(why, keys=keys)


def lost(keys: tuple[str, ...], why: str) -> LockLostError:
    return LockLostError(f"the hold on {quoted(keys)} was lost: {why}", keys=keys)


def leave_lost_block(
    keys: tuple[str, ...], why: str, error: BaseException | None, was_cancelled: bool | None
) -> None:
    """Raises the loss, unless the block ends with an exit, an interrupt or another's cancel."""
    if was_cancelled and not isinstance(error, (KeyboardInterrupt, SystemExit, LockLostError)):
        raise lost(keys, why)
    if error is None or (isinstance(error, Exception) and not isinstance(error, LockLostError)):
        raise lost(keys, why)


def describe_guard(keys: tuple[str, ...], is_held: bool) -> str:
    return f"<keylatch.Guard {keys!r} {'held' if is_held else 'released'}>"


def forked(keys: tuple[str, ...]) -> LockLostError:
    message = f"the wait for {quoted(keys)} belongs to the parent of this forked process; ask again"
    return LockLostError(message, keys=keys)


def passed_on(keys: tuple[str, ...]) -> LockLostError:
    message = f"the event loop dropped the grant of {quoted(keys)}, so it passed on; ask again"
    return LockLostError(message, keys=keys)


def leaked(keys: tuple[str, ...]) -> None:
    if not sys.is_finalizing():
        message = f"a guard was dropped without release(), so {quoted(keys)} stays locked"
        warnings.warn(message, ResourceWarning, stacklevel=2)
