"""Follows each guide in an empty folder, and compares what its commands print."""

import os

import manual
import pytest
from rig import NODE_MODULES, ROOT, TOOLS


@pytest.mark.parametrize("guide", ["terraform", "cdktf", "script", "terragrunt-and-ci"])
def test_a_guide_works_as_written(rig, guide):
    text = (ROOT / f"docs/guides/{guide}.md").read_text()
    (rig.home / "package.json").write_text("{}")
    (rig.home / "node_modules").symlink_to(NODE_MODULES)
    manual.write_files(text, rig.home)
    rig.env["PATH"] += f"{os.pathsep}{TOOLS / 'terragrunt/bin'}"
    assert manual.commands(text)
    for command, shown in manual.commands(text):
        manual.assert_prints(shown, rig.run(rig.home, "bash", "-o", "pipefail", "-c", command))
