"""Makes resources that share a parent take turns in `terraform apply`, for cdktf and cdktn."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from . import _cdktf_hook as _hook
from ._errors import OrderError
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
    stacks = _hook.stacks_in(scope)
    if not stacks:
        raise OrderError("serialize found no stack; give it a stack, or an app that has its stacks")
    accepted = [{"unordered": _hook.path_of(each)} for each in unordered]
    if at == "apply":
        ask({"at_apply": {"rules": [*rules, *accepted], "writes_hcl": False}})
    _hook.tree_of(scope).scopes.append(scope)
    for hook in map(_hook.hook_for, stacks):
        if at == "apply":
            hook.apply_rules = [*(hook.apply_rules or []), *rules]
        else:
            hook.rules = [*(hook.rules or []), *rules, *accepted]
        hook.allows_deferred_reads |= allow_deferred_reads
        hook.linked |= stack_dependencies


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
    listed = [(each, _hook.path_of(each)) for each in resources]
    if not listed:
        return
    library = _hook.library_of(listed[0][0])
    if library.Token.is_unresolved(key):
        raise TypeError("key must be fixed text, not a token: a token differs on each read")

    by_stack: dict[Any, list[str]] = {}
    for resource, path in listed:
        by_stack.setdefault(library.TerraformStack.of(resource), []).append(path)
    group = {"key": key, "limit": limit, "allow_modules": allow_modules}
    for stack, members in by_stack.items():
        hook = _hook.hook_for(stack)
        hook.groups.append({**group, "members": members})
        hook.allows_deferred_reads |= allow_deferred_reads


def _check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {type(value).__name__}")
