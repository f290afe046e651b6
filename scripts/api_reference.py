"""Writes the references for Python and TypeScript, from the docstrings and the types.

With `--check` it only fails if a page is out of date.
"""

from __future__ import annotations

import ast
import re
import sys
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "bindings-python/python/keylatch"
TYPESCRIPT = {
    "keylatch": ["js/types.ts", "js/key.ts", "bindings-node/js/keys-for.ts"],
    "keylatch/tabs": ["js/tabs/types.ts"],
}
ERRORS = "The errors are in [Guarantees](guarantees.md#errors)."
MADE_BY = "<!-- `make docs` writes this page. Change the source, not the page. -->"
WIDTH = 85

Function = ast.FunctionDef | ast.AsyncFunctionDef


def parse(module: str) -> list[ast.stmt]:
    stub = PACKAGE / f"{module}.pyi"
    path = stub if stub.exists() else stub.with_suffix(".py")
    return ast.parse(path.read_text("utf-8")).body


def find(name: str, body: list[ast.stmt]) -> Function | ast.ClassDef:
    return next(n for n in body if isinstance(n, Function | ast.ClassDef) and n.name == name)


def prose(doc: str | None) -> str:
    """A docstring as Markdown."""
    text, _, arguments = (doc or "").partition("Args:\n")
    unwrapped = re.sub(r"\n {8}", " ", arguments)
    return (text + re.sub(r"(?m)^ {4}(\w+):", r"- `\1`:", unwrapped)).strip()


def signature(name: str, function: Function, returns: ast.expr | None) -> str:
    """With the defaults, and without the types of the parameters, which an editor shows."""
    arguments = function.args
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    parts = ast.unparse(arguments).split(", ")
    public = [part for part in parts if part not in ("self", "cls") and part[:1] != "_"]
    start = "await " if isinstance(function, ast.AsyncFunctionDef) else ""
    call = f"{start}{name}({', '.join(public)})"
    lines = textwrap.fill(call, WIDTH, subsequent_indent="    ")
    end = f" -> {ast.unparse(returns)}" if returns else ""
    return f"```py\n{lines}{end}\n```"


def methods(body: list[ast.stmt]) -> Iterator[Function]:
    """Each public method once. `map = _maps.map` is looked up in its module."""
    seen = set()
    for node in body:
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Attribute):
            node = find(node.value.attr, parse(ast.unparse(node.value.value)))
        if isinstance(node, Function) and node.name[0] != "_" and node.name not in seen:
            seen.add(node.name)
            yield node


def attributes(constructor: Function) -> Iterator[str]:
    for node, after in pairwise([*constructor.body, ast.Pass()]):
        if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Attribute):
            is_doc = isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
            doc = f": {ast.literal_eval(ast.unparse(after))}" if is_doc else ""
            if target.attr[0] != "_":
                yield f"- `{target.attr}`{doc}"


def python_class(node: ast.ClassDef) -> Iterator[str]:
    body = node.body
    if [ast.unparse(base) for base in node.bases] == ["Table"]:
        body = find("Table", parse("_native")).body + body
    members: list[str] = []
    for method in body:
        if isinstance(method, Function) and method.name == "__new__":
            yield signature(node.name, method, None)
        if isinstance(method, Function) and method.name == "__init__":
            members.extend(attributes(method))
    yield prose(ast.get_docstring(node))
    calls = []
    for method in methods(body):
        doc = prose(ast.get_docstring(method))
        if "property" in map(ast.unparse, method.decorator_list):
            members.append(f"- `{method.name}`: {doc}")
        else:
            calls.append(f"### `{node.name}.{method.name}`")
            calls += [signature(method.name, method, method.returns), doc]
    yield "\n".join(members)
    yield from calls


def python_page() -> Iterator[str]:
    yield "# Python reference"
    yield f"{MADE_BY}\n[Python](python.md) shows how to use these. {ERRORS}"
    public = []
    for statement in parse("__init__"):
        if isinstance(statement, ast.ImportFrom) and statement.module not in (None, "_errors"):
            names = [alias.name for alias in statement.names if not alias.asname]
            public += [find(name, parse(statement.module or "")) for name in names]
    for node in sorted(public, key=lambda node: (node.name != "Locks", node.name)):
        yield f"## `{node.name}`"
        if isinstance(node, ast.ClassDef):
            yield from python_class(node)
        else:
            yield signature(node.name, node, node.returns)
            yield prose(ast.get_docstring(node))


def declarations(source: str) -> Iterator[tuple[str, str, str]]:
    """The name, the comment and the code of each public one. Biome has laid the source out."""
    comment = r"(?:^/\*\*(?P<doc>(?:(?!\*/).)*)\*/\n)?"
    shapes = [
        r"(?:export )?interface (?P<interface>\w+).*?^\}",
        r"export type (?P<type>\w+).*?;(?=\n\n|\n\Z)",
        r"export function (?P<function>\w+).*?(?= \{$)",
    ]
    for found in re.finditer(f"{comment}^(?P<code>{'|'.join(shapes)})", source, re.S | re.M):
        name = found["interface"] or found["type"] or found["function"]
        doc = re.sub(r"(?m)^ \* ?", "", found["doc"] or "").strip()
        yield name, doc, found["code"].removeprefix("export ")


def typescript_page() -> Iterator[str]:
    yield "# TypeScript reference"
    yield f"{MADE_BY}\n[TypeScript](typescript.md) shows how to use these. {ERRORS}"
    for entry, paths in TYPESCRIPT.items():
        yield f"## `{entry}`"
        source = "\n".join((ROOT / path).read_text("utf-8") for path in paths)
        found = sorted(declarations(source), key=lambda each: not each[0].startswith("Locks"))
        for name, doc, code in found:
            yield from (f"### `{name}`", doc, f"```typescript\n{code}\n```")


def main() -> None:
    for name, parts in ("python", python_page()), ("typescript", typescript_page()):
        page = ROOT / f"docs/api-{name}.md"
        text = "\n\n".join(part for part in parts if part) + "\n"
        if "--check" not in sys.argv:
            page.write_text(text, "utf-8")
        elif page.read_text("utf-8") != text:
            sys.exit(f"{page.name} is out of date; run make docs")


if __name__ == "__main__":
    main()
