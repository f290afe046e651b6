"""What the CDK adapters share."""

from __future__ import annotations

import json
from typing import Any

from ._errors import OrderError
from ._native import order


def ask(request: dict[str, Any]) -> Any:
    """Send a request to `order/src/adapter.rs`, and return its response."""
    response = json.loads(order(json.dumps(request)))
    if isinstance(response.get("errors"), list):
        raise OrderError("\n".join(response["errors"]))
    return response


def check_group(key: object, limit: object) -> int:
    """Check the arguments of `serialize_resources`, and return the limit to use."""
    if not isinstance(key, str):
        raise TypeError(f"key must be a str, not {type(key).__name__}")
    if not isinstance(limit, int) or isinstance(limit, bool):
        raise TypeError(f"limit must be an int, not {type(limit).__name__}")
    if limit < 1:
        raise ValueError(f"limit must be at least 1, not {limit}")
    return min(limit, 2**32 - 1)
