"""Follows each guide in an empty folder, and compares what its commands print."""

import os
import re

import pytest
from rig import NODE_MODULES, ROOT, TOOLS

FILE = re.compile(r"(?ms)^```\w+\n((?:#|//) ([\w./]+)\n.*?)^```")
SESSION = re.compile(r"(?ms)^```console\n(.*?)^```")


@pytest.mark.parametrize("guide", ["terraform", "cdktf", "script", "terragrunt-and-ci"])
def test_a_guide_works_as_written(rig, guide):
    text = (ROOT / f"docs/guides/{guide}.md").read_text()
    (rig.home / "package.json").write_text("{}")
    (rig.home / "node_modules").symlink_to(NODE_MODULES)
    for content, name in FILE.findall(text):
        (rig.home / name).parent.mkdir(exist_ok=True)
        (rig.home / name).write_text(content)
    steps = "".join(SESSION.findall(text)).split("$ ")[1:]
    assert steps
    rig.env["PATH"] += f"{os.pathsep}{TOOLS / 'terragrunt/bin'}"
    for step in steps:
        command, _, shown = step.partition("\n")
        assert shown.strip() in rig.run(rig.home, "bash", "-o", "pipefail", "-c", command)
