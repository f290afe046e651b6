"""`keylatch.key`."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from uuid import UUID


def key(*parts: str | int | UUID) -> str:
    """One key from parts: each as text, with `%` and `/` escaped, joined by `/`."""
    if not parts:
        raise TypeError("key needs at least one part")
    return "/".join(_text(part).replace("%", "%25").replace("/", "%2F") for part in parts)


def _text(part: object) -> str:
    # The methods of `str` and `int` themselves, because an enum's own would give its name.
    if isinstance(part, str):
        return str.__str__(part)
    if isinstance(part, int) and not isinstance(part, bool):
        return int.__repr__(part)
    if isinstance(part, getattr(sys.modules.get("uuid"), "UUID", ())):
        return str(part)
    raise TypeError(
        f"each part of a key must be a str, an int or a UUID, not {type(part).__name__}"
    )
