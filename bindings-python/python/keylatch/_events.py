"""Events, as records of the `keylatch` logger. The native module calls these by name."""

from __future__ import annotations

import logging
from logging import DEBUG

from ._native import know_debugging_is_off
from ._report import quoted
from ._snapshot import Snapshot, in_one_line

_logger = logging.getLogger("keylatch")


class _Memo(dict[int, bool]):
    """Stands in for the logger's memo of which levels are on, which it empties when one changes.

    Were `logging` to stop using it, the native module would call `debugging` for every lock.
    """

    def __setitem__(self, level: int, on: bool) -> None:
        super().__setitem__(level, on)
        if level == DEBUG:
            know_debugging_is_off(not on)

    def clear(self) -> None:
        know_debugging_is_off(False)
        super().clear()


_logger._cache = _Memo()  # type: ignore[attr-defined]

Keys = tuple[str, ...]


def debugging() -> bool:
    return _logger.isEnabledFor(DEBUG)


def _log(
    level: int, event: str, keys: Keys, label: str | None, seconds: float, message: str
) -> None:
    subject = quoted(keys) if label is None else f"{quoted(keys)} as {label!r}"
    fields = {"event": event, "keys": keys, "label": label, "duration": seconds}
    _logger.log(level, message, subject, extra=fields)


def waiting(keys: Keys, label: str | None) -> None:
    _log(DEBUG, "waiting", keys, label, 0.0, "waiting for %s")


def acquired(keys: Keys, label: str | None, waited: float) -> None:
    _log(DEBUG, "acquired", keys, label, waited, f"acquired %s after {waited:.3f} s")


def released(keys: Keys, label: str | None, held: float) -> None:
    _log(DEBUG, "released", keys, label, held, f"released %s after {held:.3f} s")


def gave_up(keys: Keys, label: str | None, waited: float) -> None:
    _log(DEBUG, "gave_up", keys, label, waited, f"gave up on %s after {waited:.3f} s")


def slow(keys: Keys, label: str | None, waited: float, ahead: Snapshot) -> None:
    why = in_one_line(ahead).replace("%", "%%")
    message = f"still waiting for %s after {waited:.3f} s: {why}"
    _log(logging.WARNING, "slow", keys, label, waited, message)
