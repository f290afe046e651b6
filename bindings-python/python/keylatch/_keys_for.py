"""`keylatch.keys_for`."""

from __future__ import annotations

from collections.abc import Mapping

from . import _native


def keys_for(resource_type: str, attributes: Mapping[str, object]) -> list[str]:
    """The keys that an apply in the working folder would hold for a resource.

    `attributes` has the values of the resource's state, with `None` for one that is not set. Raises
    `ValueError` if no rule covers the type or an attribute is missing, so the list is never empty.
    """
    # Importing it takes longer than importing keylatch.
    import json

    if not isinstance(resource_type, str):
        raise TypeError(f"resource_type must be a str, not {type(resource_type).__name__}")
    if not isinstance(attributes, Mapping):
        raise TypeError(f"attributes must be a mapping, not {type(attributes).__name__}")
    text = json.dumps(attributes, default=_as_plain, allow_nan=False)
    return _native.keys_for(resource_type, text)


def _as_plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (set, frozenset)):
        return list(value)
    raise TypeError(f"an attribute cannot be a {type(value).__name__}; give its value as a str")
