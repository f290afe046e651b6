"""Runs `aws-cdk-hook.cjs` in the Node process where a Python app's constructs really live."""

from __future__ import annotations

import io
import json
import tarfile
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from ._executable import find_executable

_PACKAGE = {"name": "keylatch-aws-cdk", "version": "1.0.0"}
_CLASS = "keylatch-aws-cdk.Hook"

# Each method returns what is wrong with its arguments, if anything is.
_MAIN = """
const { execFileSync } = require("node:child_process");
const { addGroup, addRules } = require("./hook.cjs");
const asker = (program) => (request) => {
  const options = { input: JSON.stringify(request), maxBuffer: Infinity };
  const response = JSON.parse(execFileSync(program, ["adapter"], options));
  if (Array.isArray(response.errors)) throw new Error(response.errors.join("\\n"));
  return response;
};
const checked = (add) => (program, ...args) => {
  try {
    add(asker(program), ...args);
  } catch (error) {
    if (error instanceof TypeError) return error.message;
    throw error;
  }
};
exports.Hook = class {
  static addGroup = checked(addGroup);
  static addRules = checked((ask, scope, rules, unordered) =>
    addRules(ask, require("aws-cdk-lib"), scope, JSON.parse(rules), unordered));
};
"""


def call(method: str, *args: object) -> None:
    if problem := import_module("jsii").sinvoke(_load(), method, [find_executable(), *args]):
        raise TypeError(problem)


@cache
def _load() -> type:
    import_module("aws_cdk")
    files = {
        "package.json": json.dumps({**_PACKAGE, "main": "main.cjs"}).encode(),
        ".jsii": json.dumps(_assembly()).encode(),
        "main.cjs": _MAIN.encode(),
        "hook.cjs": Path(__file__).with_name("aws-cdk-hook.cjs").read_bytes(),
    }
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
    methods = [{"name": name, **signature} for name in ("addGroup", "addRules")]
    hook = {"kind": "class", "fqn": _CLASS, "name": "Hook", "assembly": _PACKAGE["name"]}
    versions = {"schema": "jsii/0.10.0", "jsiiVersion": "1.19.0"}
    return {**_PACKAGE, **versions, "types": {_CLASS: {**hook, "methods": methods}}}
