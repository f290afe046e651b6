"""Runs the examples in the README and docs/. Those in Rust are doctests of the core."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    return {
        f"{page.stem}-{number}": code
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text()), 1
        )
    }


def run(cwd, *command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {
        **os.environ,
        "PATH": path,
        "KEYLATCH_DIR": str(cwd / "locks"),
        "TF_PLUGIN_CACHE_DIR": str(cwd),
    }
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", examples("python"))
def test_python(tmp_path, name):
    run(tmp_path, sys.executable, "-c", examples("python")[name])


def test_typescript(tmp_path):
    shutil.copytree(Path(__file__).parent / "esm", tmp_path, dirs_exist_ok=True)
    (tmp_path / "main.ts").unlink()
    (tmp_path / "node_modules").symlink_to(ROOT / "tests/node_modules")
    for name, code in examples("ts").items():
        (tmp_path / f"{name}.ts").write_text(code)
    run(tmp_path, "node_modules/.bin/tsc", "--types", "node", "--skipLibCheck")
    for name in examples("ts"):
        run(tmp_path, "node", f"{name}.js")


def test_commands(tmp_path):
    (tmp_path / "main.tf.json").write_text("{}")
    [rules] = examples("json").values()
    (tmp_path / "rules.json").write_text(rules)
    lines = [
        line
        for code in examples("sh").values()
        for line in code.splitlines()
        if line.startswith("keylatch ")
    ]
    assert lines
    for line in lines:
        run(tmp_path, "sh", "-c", line)


def test_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
