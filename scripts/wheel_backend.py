"""maturin's build backend, which first gathers what the wheel has beside the module.

maturin builds one crate into a wheel. Run this file to do the same before `maturin build`.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import maturin
from maturin import (
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]

DATA = Path("build/wheel-data")


def stage() -> None:
    if not shutil.which("cargo"):
        raise SystemExit("building keylatch needs Rust, from https://rustup.rs")
    # The Makefile sets this for the tests, which need no optimised build.
    if os.environ.get("KEYLATCH_PROFILE") == "dev":
        build = ["cargo", "build-for-tests"]
    else:
        build = ["cargo", "build", "--package", "keylatch-cli", "--profile", "command"]
    report = subprocess.check_output([*build, "--message-format=json-render-diagnostics"])
    for folder in ("scripts", "platlib/keylatch"):
        (DATA / folder).mkdir(parents=True, exist_ok=True)
    for hook in Path("js/cdk").glob("*.cjs"):
        shutil.copy(hook, DATA / "platlib/keylatch")
    shutil.copy("config/keylatch.schema.json", DATA / "platlib/keylatch")
    for message in map(json.loads, report.splitlines()):
        if message.get("executable") and message["target"]["kind"] == ["bin"]:
            shutil.copy(message["executable"], DATA / "scripts")


def build_sdist(*args: Any, **options: Any) -> str:
    DATA.mkdir(parents=True, exist_ok=True)
    return str(maturin.build_sdist(*args, **options))


def build_wheel(*args: Any, **options: Any) -> str:
    stage()
    return str(maturin.build_wheel(*args, **options))


def build_editable(*args: Any, **options: Any) -> str:
    stage()
    return str(maturin.build_editable(*args, **options))


if __name__ == "__main__":
    stage()
