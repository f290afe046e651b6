"""Fails if imports form a circle: between folders, or between the files inside one."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]
Import = tuple[Module, Module]


def python_imports() -> Iterator[Import]:
    for path in Path("bindings-python/python/keylatch").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                for name in [node.module] if node.module else [each.name for each in node.names]:
                    yield (*path.parent.parts, path.stem), (*path.parent.parts, name)


def javascript_imports() -> Iterator[Import]:
    for folder in ("js", "bindings-node/js", "bindings-wasm/js"):
        for path in [*Path(folder).rglob("*.ts"), *Path(folder).rglob("*.cjs")]:
            for target in re.findall(r'(?:from |require\()"(\.[^"]*)"', path.read_text("utf-8")):
                imported = Path(os.path.normpath(path.parent / target))
                yield path.with_suffix("").parts, imported.with_suffix("").parts


def rust_paths(text: str) -> Iterator[list[str]]:
    """Every path in the code, with the braces of `use` multiplied out."""
    text = re.sub(r"(?s)//[^\n]*|#\[cfg\(test\)\].*", "", text)
    while (shorter := re.sub(r"([\w:]+)::\{([^{}]*)\}", _multiply_out, text)) != text:
        text = shorter
    return (path.split("::") for path in re.findall(r"\w+(?:::\w+)+", text))


def _multiply_out(group: re.Match[str]) -> str:
    return ", ".join(f"{group[1]}::{name.strip()}" for name in group[2].split(","))


def rust_imports(source: Path) -> Iterator[Import]:
    def module_of(path: Path) -> Module:
        return path.parent.parts if path.stem in ("lib", "mod") else path.with_suffix("").parts

    paths = {
        module_of(path): list(rust_paths(path.read_text("utf-8"))) for path in source.rglob("*.rs")
    }

    def resolve(module: Module, path: list[str]) -> Module:
        for name in path:
            if name in ("crate", "super"):
                module = source.parts if name == "crate" else module[:-1]
            elif (*module, name) in paths:
                module = (*module, name)
            else:
                # The module may only pass the name on from one of its own.
                origins = (p for p in paths[module] if p[-1] == name and (*module, p[0]) in paths)
                return next((resolve(module, origin) for origin in origins), module)
        return module

    for module, found in paths.items():
        for path in found:
            if path[0] in ("crate", "super"):
                yield module, resolve(module, path)


def main() -> None:
    imports = [*python_imports(), *javascript_imports()]
    for library in [*Path().glob("*/src/lib.rs"), *Path().glob("*/*/src/lib.rs")]:
        if library.parts[0] not in ("build", "target"):
            imports.extend(rust_imports(library.parent))
    graph = defaultdict(set)
    for importer, imported in imports:
        # It counts between the two folders or files at which the paths part.
        for depth in range(1, min(len(importer), len(imported)) + 1):
            if importer[:depth] != imported[:depth]:
                graph["/".join(importer[:depth])].add("/".join(imported[:depth]))
                break
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        sys.exit(f"imports form a circle: {' <- '.join(error.args[1])}")


if __name__ == "__main__":
    main()
