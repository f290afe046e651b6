"""Makes resources that share a parent take turns in `terraform apply`, for cdktf and cdktn."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from ._jsii_hook import call, construct
from ._order import ask, check_group

__all__ = ["serialize", "serialize_resources"]


def serialize(
    scope: Any,
    *,
    rules: Sequence[Mapping[str, Any]] = (),
    unordered: Iterable[Any] = (),
    stack_dependencies: bool = False,
    at: Literal["synth", "apply"] = "synth",
    allow_deferred_reads: bool = False,
) -> None:
    """Order the resources of a stack, or of every stack that an app has by now, at synth.

    `rules` add to the built-in ones, as in `[{"type": "aws_route", "key": "route_table_id"}]`.
    The resources in `unordered` are left as they are. With `stack_dependencies`, stacks that share
    a key are made to depend on each other; without it they get a warning.

    `at="apply"` adds no edges, and has `keylatch-terraform` lock inside the apply. With
    `allow_deferred_reads` it goes ahead although an edge puts off the read of a data source.
    """
    if at not in ("synth", "apply"):
        raise ValueError(f'at must be "synth" or "apply", not {at!r}')
    _check_flag("allow_deferred_reads", allow_deferred_reads)
    _check_flag("stack_dependencies", stack_dependencies)
    ask({"check": rules})
    options = {
        "rules": rules,
        "at": at,
        "linked": stack_dependencies,
        "allowsDeferredReads": allow_deferred_reads,
        "env": _variables_for_hook(),
    }
    call("addCdktfRules", options, construct(scope), list(map(construct, unordered)))


def serialize_resources(
    resources: Iterable[Any],
    *,
    key: str,
    limit: int = 1,
    allow_modules: bool = False,
    allow_deferred_reads: bool = False,
) -> None:
    """Make these resources take turns, `limit` at a time, whatever their types.

    `key` is any name for what they share. It ends up in the name of a resource, so keep it fixed.
    Modules need `allow_modules`, because `depends_on` defers their data sources.
    """
    limit = check_group(key, limit)
    _check_flag("allow_modules", allow_modules)
    _check_flag("allow_deferred_reads", allow_deferred_reads)
    options = {
        "key": key,
        "limit": limit,
        "allowsModules": allow_modules,
        "allowsDeferredReads": allow_deferred_reads,
        "env": _variables_for_hook(),
    }
    call("addCdktfGroup", options, list(map(construct, resources)))


def _variables_for_hook() -> dict[str, str | None]:
    """The hook's Node does not see the variables that the app has set since it began."""
    return {name: os.environ.get(name) for name in ("TERRAFORM_BINARY_NAME", "SYNTH_HCL_OUTPUT")}


def _check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {type(value).__name__}")
