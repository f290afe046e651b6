"""Installs each kind of package in an empty folder outside the checkout, and uses it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import keylatch
import pytest
from rig import Rig, packed_mirror, serving
from stacks import APPLY, Stack, children

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / "tests/node_modules/.bin"
GIT_URL = ROOT.as_uri()
from_source = pytest.mark.from_source
pytestmark = pytest.mark.timeout(2400)

PYTHON = """
import os, keylatch, keylatch.aws_cdk, keylatch.cdktf
keylatch.Locks.connect(f"file://{os.getcwd()}/locks").acquire("through the helper").release()
locks = keylatch.Locks()
with locks.lock("k"):
    print(locks.try_acquire("k"), locks.map(len, ["ab"], key=str))
"""
RUST = """
fn main() {
    let locks = keylatch::Locks::new();
    let _guard = locks.lock("k").unwrap();
    println!("{}", locks.try_lock("k").unwrap().is_none());
}
"""


def dist(pattern):
    [file] = (ROOT / "build/dist").glob(pattern)
    return file


def run(cwd, *command, **env):
    done = subprocess.run(
        command, cwd=cwd, env={**os.environ, **env}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_commands(folder, bin_folder):
    assert run(folder, bin_folder / "keylatch", "--version") == f"keylatch {keylatch.__version__}\n"
    assert (
        run(folder, bin_folder / "keylatch", "run", "--dir", "locks", "k", "--", "echo", "hi")
        == "hi\n"
    )
    assert (
        run(folder, bin_folder / "keylatch-terraform", "plan", KEYLATCH_TERRAFORM="echo")
        == "plan\n"
    )
    (home := folder / "home").mkdir()
    with serving() as api:
        stack = Stack(Rig(home, packed_mirror(home / "mirror")), api, children())
        stack.rig.run(stack.path, bin_folder / "keylatch-terraform", *APPLY)
        assert (api.conflicts, api.writes) == (0, 3)


@pytest.mark.parametrize(
    "source",
    ["*.whl", pytest.param("*.tar.gz", marks=from_source), pytest.param("git", marks=from_source)],
)
def test_pip(tmp_path, source):
    run(tmp_path, sys.executable, "-m", "venv", "venv")
    python = tmp_path / "venv/bin/python"
    offline = ["--no-index", "--only-binary=:all:"] if source == "*.whl" else ["--no-cache-dir"]
    run(
        tmp_path,
        python,
        "-m",
        "pip",
        "install",
        *offline,
        f"git+{GIT_URL}" if source == "git" else dist(source),
    )
    assert run(tmp_path, python, "-c", PYTHON) == "None [2]\n"
    check_commands(tmp_path, python.parent)


@pytest.mark.parametrize("source", ["*.tgz", pytest.param("git", marks=from_source)])
def test_npm_in_a_strict_esm_project(tmp_path, source):
    shutil.copytree(Path(__file__).parent / "esm", tmp_path, dirs_exist_ok=True)
    what = (
        [f"git+{GIT_URL}"] if source == "git" else ["--offline", "--ignore-scripts", dist(source)]
    )
    run(tmp_path, "npm", "install", *what)
    run(tmp_path, TOOLS / "tsc")
    assert run(tmp_path, "node", "main.js") == "k true\nfalse 2 native wasm web\n"
    check_commands(tmp_path, tmp_path / "node_modules/.bin")
    assert [name for name in os.listdir(tmp_path / "node_modules") if name[0] != "."] == [
        "keylatch"
    ]


@pytest.mark.parametrize("has_platform", [True, False])
def test_npm_as_a_release_lays_it_out(tmp_path, has_platform):
    run(ROOT, "node", "scripts/pack-release.mjs", "lib/native", tmp_path)
    main, platform = sorted(tmp_path.glob("*.tgz"))
    assert main.stat().st_size < 500_000 < platform.stat().st_size
    (tmp_path / "package.json").write_text("{}")
    packages = [main, platform] if has_platform else ["--omit=optional", main]
    run(tmp_path, "npm", "install", "--offline", "--ignore-scripts", *packages)
    code = """const { Locks, engine } = require("keylatch");
      new Locks().runSync("k", () => console.log(engine))"""
    assert run(tmp_path, "node", "-e", code) == ("native\n" if has_platform else "wasm\n")
    if has_platform:
        check_commands(tmp_path, tmp_path / "node_modules/.bin")


def test_a_release_gets_its_repository_and_absolute_links(tmp_path):
    for name in "package.json", "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, tmp_path)
    run(tmp_path, "node", ROOT / "scripts/set-repository.mjs", "https://example.com/o/r", "v1")
    assert (
        json.loads((tmp_path / "package.json").read_text())["repository"]["url"]
        == "git+https://example.com/o/r.git"
    )
    links = re.findall(r"\]\(([^)]*)\)", (tmp_path / "README.md").read_text())
    assert all(link.startswith("https://") for link in links)
    assert {
        "https://example.com/o/r/blob/v1/docs/apply.md",
        "https://example.com/o/r/raw/v1/docs/images/reaches.svg",
    } <= set(links)


@from_source
@pytest.mark.parametrize("source", ["git", "package"])
def test_cargo(tmp_path, source):
    if source == "package":
        run(
            ROOT,
            "cargo",
            "package",
            "-p",
            "keylatch",
            "--allow-dirty",
            "--no-verify",
            "--target-dir",
            tmp_path,
        )
        name = f"keylatch-{keylatch.__version__}"
        with tarfile.open(tmp_path / f"package/{name}.crate") as crate:
            crate.extractall(tmp_path, filter="data")
    run(tmp_path, "cargo", "new", "--vcs", "none", "app")
    app = tmp_path / "app"
    run(
        app,
        "cargo",
        "add",
        "keylatch",
        *(["--git", GIT_URL] if source == "git" else ["--path", tmp_path / name]),
    )
    (app / "src/main.rs").write_text(RUST)
    assert run(app, "cargo", "run", "--quiet") == "true\n"
    if source == "git":
        run(
            app, "cargo", "install", "--debug", "--git", GIT_URL, "--root", tmp_path, "keylatch-cli"
        )
        check_commands(tmp_path, tmp_path / "bin")


def test_the_packaging_linters_are_content():
    run(ROOT, TOOLS / "publint", "run", "--strict", dist("*.tgz"))
    run(ROOT, TOOLS / "attw", "--no-definitely-typed", dist("*.tgz"))
    run(ROOT, sys.executable, "-m", "twine", "check", "--strict", dist("*.whl"), dist("*.tar.gz"))


def test_there_is_one_version():
    assert json.loads((ROOT / "package.json").read_text())["version"] == keylatch.__version__
