"""Runs the ordering pass when a stack is synthesized. `cdktf-hook.ts` is its twin.

Each call on a construct is a round trip to Node, so this makes as few as it can. In particular it
puts no aspect on the stack, which would be called back for every construct.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any

from ._errors import OrderError
from ._order import ask


@dataclass
class CrossStackReport:
    fresh: set[Hook]
    """Those that have not used it yet. A hook that comes a second time starts the next synth."""
    stacks: dict[str, dict[str, list[str]]]


@dataclass
class Tree:
    scopes: list[Any] = field(default_factory=list)
    """What `serialize` was given."""
    hooks: dict[Any, Hook] = field(default_factory=dict)
    report: CrossStackReport | None = None


# jsii keeps every construct alive, so nothing is lost by holding the roots here.
_trees: dict[Any, Tree] = {}


def tree_of(construct: Any) -> Tree:
    return _trees.setdefault(construct.node.root, Tree())


def hook_for(stack: Any) -> Hook:
    hooks = tree_of(stack).hooks
    if stack not in hooks:
        hooks[stack] = Hook(stack)
    return hooks[stack]


def path_of(construct: Any) -> str:
    if not hasattr(type(construct), "node"):
        raise TypeError(f"expected a construct, not {type(construct).__name__}")
    return str(construct.to_string())


def library_of(construct: Any) -> Any:
    path_of(construct)
    for scope in reversed(construct.node.scopes):
        for kind in type(scope).__mro__:
            if (name := kind.__module__.partition(".")[0]) in ("cdktf", "cdktn"):
                return import_module(name)
    raise TypeError("this construct is not part of a cdktf or cdktn app")


def stacks_in(scope: Any) -> list[Any]:
    stack_class = library_of(scope).TerraformStack
    return [each for each in scope.node.find_all() if isinstance(each, stack_class)]


@cache
def _aspect_class(library: Any) -> Any:
    class Aspect:
        def __init__(self, target: Any, on_visit: Callable[[], None]) -> None:
            self._target, self._on_visit = target, on_visit

        def visit(self, node: Any) -> None:
            if node is self._target:
                self._on_visit()

    return import_module("jsii").implements(library.IAspect)(Aspect)


class Hook:
    def __init__(self, stack: Any) -> None:
        self.rules: list[Any] | None = None
        self.groups: list[dict[str, Any]] = []
        self.apply_rules: list[Any] | None = None
        """The rules to lock by inside `terraform apply`."""
        self.linked = self.allows_deferred_reads = False
        self._stack, self._name, self._library = stack, path_of(stack), library_of(stack)
        self._armed = False
        # What the last synth added, to be taken away before the next.
        self._temporary: list[tuple[Any, str]] = []
        self._added: list[tuple[Any, list[str]]] = []
        self._marker = self._child(stack, "keylatch-order", self._arm)

    def _child(self, scope: Any, name: str, on_visit: Callable[[], None] | None = None) -> Any:
        """A plain construct, which calls `on_visit` when aspects reach it."""
        child = import_module("constructs").Construct(scope, name)
        if on_visit is not None:
            self._library.Aspects.of(child).add(_aspect_class(self._library)(child, on_visit))
        return child

    def _arm(self) -> None:
        """The pass must see what other aspects do, so it runs from the very end of the tree."""
        for scope, name in self._temporary:
            scope.node.try_remove_child(name)
        for element, added in self._added:
            own = list(reversed(element.depends_on or []))
            for entry in set(added) & set(own):
                own.remove(entry)
            element.depends_on = own[::-1] or None
        last = self._stack.node.children[-1]
        self._child(last, "keylatch-order-end", self._run)
        self._temporary, self._added, self._armed = [(last, "keylatch-order-end")], [], True

    def _request(self) -> dict[str, Any]:
        return {
            "name": self._name,
            "config": self._stack.to_terraform() if self.rules is not None or self.groups else {},
            "rules": self.rules,
            "groups": self.groups,
            "linked": self.linked,
            "dependencies": _dependencies_of(self._stack),
            "allow_deferred_reads": self.allows_deferred_reads,
        }

    def _run(self) -> None:
        if not self._armed:
            return
        self._armed = False
        request = self._request()
        ordering = ask({"order": request})
        warnings = ordering["warnings"] + self._compare_stacks(request) + self._carry_apply_rules()

        home = self._child(self._marker, "gates")
        self._temporary.append((self._marker, "gates"))
        for name, digest in ordering["gates"]:
            gate = self._library.TerraformResource(
                home, name, terraform_resource_type="terraform_data"
            )
            gate.override_logical_id(name)
            gate.add_override("input", digest)

        @cache
        def node_at(path: str) -> Any:
            return (self._stack if path == self._name else construct_at(path)).node

        def construct_at(path: str) -> Any:
            parent, _, name = path.rpartition("/")
            return node_at(parent).find_child(name)

        for edges in ordering["edges"]:
            element = construct_at(edges["path"])
            own = (element.depends_on or []) if edges["has_own"] else []
            element.depends_on = [*own, *edges["add"]]
            self._added.append((element, edges["add"]))
        for warning in warnings:
            self._library.Annotations.of(home).add_warning(warning)

    def _carry_apply_rules(self) -> list[str]:
        """Writes the rules into the stack, for `keylatch-terraform` to find. Returns warnings."""
        if self.apply_rules is None:
            return []
        binary_name, hcl = (
            os.environ.get(name) for name in ("TERRAFORM_BINARY_NAME", "SYNTH_HCL_OUTPUT")
        )
        response = ask(
            {
                "at_apply": {
                    "rules": self.apply_rules,
                    "binary_name": binary_name,
                    "writes_hcl": hcl in ("true", "1"),
                }
            }
        )
        for path, value in response["overrides"].items():
            self._stack.add_override(path, value)
        return list(response["warnings"])

    def _compare_stacks(self, request: dict[str, Any]) -> list[str]:
        """Makes this stack depend on those that it is linked to, and returns its warnings."""
        tree = tree_of(self._stack)
        if tree.report is not None and self in tree.report.fresh:
            tree.report.fresh.remove(self)
        else:
            for stack in (stack for scope in tree.scopes for stack in stacks_in(scope)):
                hook = tree.hooks.get(stack)
                if hook is None or (hook.rules is None and hook.apply_rules is None):
                    raise OrderError(
                        f"{path_of(stack)}: this stack would not be ordered; "
                        "call serialize after every stack has been added"
                    )
            others = [hook for hook in tree.hooks.values() if hook is not self]
            stacks = [request, *(hook._request() for hook in others)]
            compared = ask(
                {"compare_stacks": {"stacks": stacks, "link_option": "stack_dependencies=True"}}
            )
            tree.report = CrossStackReport(set(others), compared)
        own = tree.report.stacks[self._name]
        for other in tree.hooks.values():
            if other._name in own["depends_on"]:
                self._stack.add_dependency(other._stack)
        return own["warnings"]


def _dependencies_of(stack: Any) -> list[str]:
    """The paths of the stacks that this one depends on, directly or not."""
    found = list(stack.dependencies)
    for each in found:
        found.extend(further for further in each.dependencies if further not in found)
    return [path_of(each) for each in found]
