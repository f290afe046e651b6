"""The Python functions that the native module calls, by name."""

from __future__ import annotations

import os
import sys
from itertools import islice

from . import _events, _owners, _report, _waits
from ._native import Request, use_hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import FrameType
    from typing import Any

_PACKAGE = os.path.dirname(__file__) + os.sep


def listed(keys: Iterable[object], most: int) -> list[object] | None:
    """The first few of `keys`, or `None` if it cannot be iterated."""
    try:
        first = islice(keys, most)
    except Exception:
        return None
    return list(first)


def as_float(value: Any, must_be_whole: bool) -> float | None:
    """A number as a float. `None` if the value is no number, or is not whole though it must be."""
    kind = type(value)
    is_whole = hasattr(kind, "__index__")
    is_allowed = is_whole or (hasattr(kind, "__float__") and not must_be_whole)
    if kind is bool or not is_allowed:
        return None
    try:
        return float(value.__index__() if must_be_whole else value)
    except OverflowError:
        return float("inf" if value > 0 else "-inf")


def call_site() -> str | None:
    """The file and line of the nearest caller outside this package."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return None if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


def install() -> None:
    hooks: list[Any] = [
        listed,
        as_float,
        call_site,
        _events.debugging,
        _events.emit,
        _owners.block_in_task,
        _owners.context_actor,
        _owners.current_greenlet,
        _owners.current_task,
        _owners.is_in_generator,
        _owners.loop_finder,
        _owners.on_main_thread,
        _owners.owners_in_task,
        _owners.thread_digest,
        _report.backend_failed,
        _report.deadlock,
        _report.describe_guard,
        _report.forked,
        _report.leaked,
        _report.leave_lost_block,
        _report.lost,
        _report.passed_on,
        _report.queue_full,
        _report.snapshot,
        _report.timed_out,
        _report.why_slow,
        _waits.await_release,
        _waits.block_for_releases,
        _waits.enter_guard,
        _waits.hold_in_greenlet,
    ]
    Request.__aenter__ = _waits.enter  # type: ignore[method-assign,assignment]
    use_hooks({hook.__name__: hook for hook in hooks}, sys.modules)
