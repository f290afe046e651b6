"""What an editor shows and refuses in a Python program that uses the installed package."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import keylatch
import pytest

# With --strict, an ignore that hides no error is an error itself.
PROGRAM = """
import keylatch

locks = keylatch.Locks()
keylatch.Locks(max_waiter=1)  # type: ignore
keylatch.Locks.named("t", warn_afer=1)  # type: ignore
keylatch.Locks.default(tll=1)  # type: ignore
locks.lock("k", timout=1)  # type: ignore
locks.map(str, ["a"], key=str, concurency=1)  # type: ignore
locks.lock("k", shared=True, limit=2)  # type: ignore
locks.acquire("k", shared=True, limit=2)  # type: ignore
locks.try_acquire("k", shared=True, limit=2)  # type: ignore
locks.synchronized("k", shared=True, limit=2)  # type: ignore


async def main(shared: bool, limit: int | None) -> list[str]:
    await locks.acquire_async("k", shared=True, limit=2)  # type: ignore
    await locks.try_acquire_async("k", shared=True, limit=2)  # type: ignore
    keylatch.Locks.named("t", max_waiters=1, warn_after=None, on_event=print)
    async with locks.lock("a", shared=shared), locks.lock("b", limit=limit) as guard:
        return locks.map(str, ["b"], key=str, within=guard)
"""


def test_mypy_refuses_mistakes_and_nothing_else(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("function", [keylatch.Locks.lock, keylatch.Locks.map])
def test_each_option_is_explained(function):
    parameters = inspect.signature(function).parameters.values()
    options = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    assert len(options) >= 6
    assert [name for name in options if f"    {name}: " not in inspect.getdoc(function)] == []


@pytest.mark.parametrize("name", ["lock", "acquire", "try_acquire"])
def test_an_editor_reads_in_the_stub_what_help_prints(name):
    stub = ast.parse(Path(keylatch.__file__).with_name("_native.pyi").read_text())
    function = next(node for node in ast.walk(stub) if getattr(node, "name", None) == name)
    assert ast.get_docstring(function) == inspect.getdoc(getattr(keylatch.Locks, name))
