"""Runs the hooks of `js/cdk` in the Node process where a Python app's constructs really live."""

from __future__ import annotations

import io
import json
import tarfile
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from ._errors import OrderError
from ._executable import find_executable

_PACKAGE = {"name": "keylatch-hooks", "version": "1.0.0"}
_CLASS = "keylatch-hooks.Hook"
_METHODS = ("addAwsGroup", "addAwsRules", "addCdktfGroup", "addCdktfRules")
_SCRIPTS = ("jsii-main.cjs", "aws-cdk-hook.cjs", "cdktf-hook.cjs")


def call(method: str, options: dict[str, Any], *constructs: object) -> None:
    """Call a method of `jsii-main.cjs`, and raise what it finds wrong with the arguments."""
    arguments = [find_executable(), json.dumps(options), *constructs]
    problem = import_module("jsii").sinvoke(_load(), method, arguments)
    if problem:
        kind, message = problem
        raise TypeError(message) if kind == "TypeError" else OrderError(message)


def construct(value: Any) -> Any:
    if not hasattr(value, "__jsii_ref__"):
        raise TypeError(f"expected a construct, not {type(value).__name__}")
    return value


@cache
def _load() -> type:
    files = {name: Path(__file__).with_name(name).read_bytes() for name in _SCRIPTS}
    files["package.json"] = json.dumps({**_PACKAGE, "main": "jsii-main.cjs"}).encode()
    files[".jsii"] = json.dumps(_assembly()).encode()
    with tempfile.TemporaryDirectory() as folder:
        # It has no times in it, so jsii's cache of packages keeps one copy.
        with tarfile.open(Path(folder, "hook.tar"), "w") as archive:
            for name, content in files.items():
                entry = tarfile.TarInfo(f"package/{name}")
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
        import_module("jsii").kernel.load(*_PACKAGE.values(), str(Path(folder, "hook.tar")))
    return type("Hook", (), {"__jsii_type__": _CLASS})


def _assembly() -> dict[str, Any]:
    """The description that jsii needs of a package."""
    anything = {"type": {"primitive": "any"}}
    parameters = [{"name": "args", "variadic": True, **anything}]
    signature = {"static": True, "variadic": True, "parameters": parameters, "returns": anything}
    methods = [{"name": name, **signature} for name in _METHODS]
    hook = {"kind": "class", "fqn": _CLASS, "name": "Hook", "assembly": _PACKAGE["name"]}
    versions = {"schema": "jsii/0.10.0", "jsiiVersion": "1.19.0"}
    return {**_PACKAGE, **versions, "types": {_CLASS: {**hook, "methods": methods}}}
