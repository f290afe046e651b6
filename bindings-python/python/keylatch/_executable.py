"""Finds the `keylatch` executable, which the wheel installs among the scripts."""

from __future__ import annotations

import os
import sys

from ._errors import LockBackendError


def find_executable() -> str:
    name = "keylatch.exe" if os.name == "nt" else "keylatch"
    packages = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    # Each of pip's schemes puts the scripts a fixed way from the packages: --target, then a prefix
    # or a user's folder. The last is for an editable install.
    ways = (
        ["Scripts", "bin", "../Scripts", "../../Scripts"]
        if os.name == "nt"
        else ["bin", "../../../bin"]
    )
    folders = [os.path.normpath(os.path.join(packages, way)) for way in ways]
    for folder in (*folders, os.path.dirname(sys.executable)):
        if os.path.isfile(path := os.path.join(folder, name)):
            return path
    raise LockBackendError(
        f"a store needs the executable {name}, which is not in {folders[0]} or {folders[-1]}. "
        f"In a zip or a layer, as for Lambda, also ship the {ways[0]} folder that "
        "pip install --target makes beside the package. Otherwise reinstall keylatch"
    )
