"""Runs the examples in the README and the reference, and compares what they print.

Those in Rust are doctests.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import manual
import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES_WITH_COMMANDS = [page for page in PAGES if manual.commands(page.read_text())]


def examples(language):
    return {
        f"{page.stem}-{number}": code
        for page in PAGES
        for number, code in enumerate(manual.blocks(page.read_text(), language), 1)
    }


def run(cwd, *command):
    """Returns what it prints, on both streams."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {
        **os.environ,
        "PATH": path,
        "KEYLATCH_DIR": str(cwd / "locks"),
        "TQDM_DISABLE": "1",
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, cwd=cwd, env=env, text=True, **pipes)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.parametrize("name", examples("python"))
def test_python(tmp_path, name):
    code = examples("python")[name]
    (tmp_path / "example.py").write_text(code)
    manual.assert_prints(manual.shown_by(code), run(tmp_path, sys.executable, "example.py"))


def test_typescript(tmp_path):
    shutil.copytree(Path(__file__).parent / "esm", tmp_path, dirs_exist_ok=True)
    (tmp_path / "main.ts").unlink()
    (tmp_path / "node_modules").symlink_to(ROOT / "tests/node_modules")
    for name, code in examples("ts").items():
        (tmp_path / f"{name}.ts").write_text(code)
    run(tmp_path, "node_modules/.bin/tsc", "--types", "node", "--skipLibCheck")
    for name, code in examples("ts").items():
        manual.assert_prints(manual.shown_by(code), run(tmp_path, "node", f"{name}.js"))


@pytest.mark.parametrize("page", PAGES_WITH_COMMANDS, ids=lambda page: page.stem)
def test_commands(tmp_path, page):
    (tmp_path / "node_modules").symlink_to(ROOT / "tests/node_modules")
    (tmp_path / "package.json").write_text("{}")
    manual.write_files(page.read_text(), tmp_path)
    for command, shown in manual.commands(page.read_text()):
        manual.assert_prints(shown, run(tmp_path, "sh", "-c", command))


@pytest.mark.parametrize("name", examples("json"))
def test_settings_and_rules(tmp_path, name):
    (tmp_path / "keylatch.json").write_text(examples("json")[name])
    run(tmp_path, "keylatch", "rules")


@pytest.mark.parametrize(
    "name", [name for name, text in examples("text").items() if "keylatch:" in text]
)
def test_the_wrappers_lines_are_those_of_a_snapshot(name):
    """Counts and places are the page's own."""

    def shape(line):
        return tuple(re.sub(r'"(/|<home>)[^"]*"|<\w+>|[\d.]+|s\b', "", line).split())

    snapshots = (ROOT / "tests/e2e/__snapshots__/test_snapshots.ambr").read_text()
    known = {shape(line) for line in snapshots.splitlines()}
    assert [line for line in examples("text")[name].splitlines() if shape(line) not in known] == []


def test_links_lead_somewhere():
    for page in *PAGES, *(ROOT / "docs/guides").glob("*.md"):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            assert anchor in [
                re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
            ], f"{page.name}: {anchor}"


def test_the_references_are_current():
    run(ROOT, sys.executable, "scripts/api_reference.py", "--check")
