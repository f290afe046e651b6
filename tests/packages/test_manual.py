"""Runs the examples in the README and the reference. Those in Rust are doctests."""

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
    (tmp_path / "example.py").write_text(examples("python")[name])
    run(tmp_path, sys.executable, "example.py")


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
    """With the files that the pages show, and each rules file in turn."""
    (tmp_path / "node_modules").symlink_to(ROOT / "tests/node_modules")
    (tmp_path / "package.json").write_text("{}")
    (tmp_path / "main.tf.json").write_text('{"resource": {"null_resource": {"x": {}}}}')
    (tmp_path / "plan.json").write_text('{"planned_values": {}}')
    for code in examples("js").values():
        (tmp_path / code.splitlines()[0].removeprefix("// ")).write_text(code)
    for rules in examples("json").values():
        (tmp_path / "rules.json").write_text(rules)
        run(tmp_path, "keylatch", "order", "main.tf.json", "--rules", "rules.json")
    lines = [
        line
        for code in examples("sh").values()
        for line in code.splitlines()
        if line.startswith(("keylatch ", "npx ", "node "))
    ]
    assert len(lines) > 10
    for line in lines:
        run(tmp_path, "sh", "-c", line)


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
