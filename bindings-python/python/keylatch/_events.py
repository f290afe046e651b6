"""Events, for `on_event` and as records of the `keylatch` logger."""

from __future__ import annotations

import sys

from ._native import use_loggers
from ._report import quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from logging import Logger

_DEBUG = 10
_WARNING = 30
_VERBS = {
    "waiting": "waiting for",
    "acquired": "acquired",
    "released": "released",
    "gave_up": "gave up on",
    "slow": "still waiting for",
    "lost": "lost",
}


class LockEvent:
    """What `on_event` is called with."""

    __module__ = "keylatch"
    __slots__ = ("duration", "keys", "label", "message", "type")

    def __init__(
        self, type: str, keys: tuple[str, ...], label: str | None, duration: float, message: str
    ) -> None:
        self.type = type
        """`waiting`, `acquired`, `released`, `gave_up`, `slow` for the warning, or `lost`."""
        self.keys = keys
        self.label = label
        self.duration = duration
        """In seconds: for `released` and `lost` the time held, and otherwise the time waited."""
        self.message = message

    def __repr__(self) -> str:
        return f"<LockEvent {self.message}>"


_loggers: list[Logger] = []


def _logger() -> Logger | None:
    """`None` until someone has imported `logging`, which takes milliseconds."""
    if not _loggers:
        logging = sys.modules.get("logging")
        if logging is None or not hasattr(logging, "captureWarnings"):
            return None
        _loggers[:] = logging.getLogger("keylatch"), logging.getLogger()
        use_loggers(_loggers)
    return _loggers[0]


def debugging() -> bool:
    logger = _logger()
    return logger is not None and logger.isEnabledFor(_DEBUG)


def emit(
    listener: Callable[[LockEvent], object] | None,
    event: str,
    keys: tuple[str, ...],
    label: str | None,
    duration: float,
    why: str | None,
    call_site: str | None,
) -> None:
    subject = quoted(keys) if label is None else f"{quoted(keys)} as {label!r}"
    rest = ""
    if call_site is not None:
        rest += f" at {call_site}"
    if event != "waiting":
        rest += f" after {duration:.3f} s"
    if why is not None:
        rest += f": {why}"
    message = f"{_VERBS[event]} {subject}{rest}"
    try:
        if (logger := _logger()) is not None:
            fields = {"event": event, "keys": keys, "label": label, "duration": duration}
            template = f"{_VERBS[event]} %s{rest.replace('%', '%%')}"
            logger.log(_WARNING if event == "slow" else _DEBUG, template, subject, extra=fields)
        elif event == "slow" and sys.stderr is not None:
            # What `logging` does when it has no handler.
            print(message, file=sys.stderr, flush=True)
    finally:
        if listener is not None:
            listener(LockEvent(event, keys, label, duration, message))
