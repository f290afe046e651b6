"""Lock directories beside other file locks."""

import contextlib
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import row, timed
from lock_server import hand_over, loop, servers
from rig import KEYLATCH

HERE = Path(__file__).parent


def runs(*command):
    return lambda: (
        50 * timed(lambda: [subprocess.run([*command, "/bin/true"], check=True) for _ in range(20)])
    )


with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
    for language, program, peer in [
        ("Python", [sys.executable, HERE / "lock_server.py"], "filelock"),
        ("Node", ["node", HERE / "lock-server.mjs"], "proper-lockfile"),
    ]:
        where = f"{language}, a directory"
        pairs = {
            name: stack.enter_context(servers(2, *program, name, folder))
            for name in ("keylatch", peer)
        }
        row(
            where,
            "lock and release",
            "ms",
            {name: partial(loop, pair[:1], 500) for name, pair in pairs.items()},
        )
        hand_overs = {name: partial(hand_over, *pair) for name, pair in pairs.items()}
        row(where, "hand-over", "ms", hand_overs, {"at most": 2}, 5, on_page=language == "Python")

    commands = {
        "keylatch": runs(KEYLATCH, "run", "--dir", folder, "k", "--"),
        "flock(1)": runs("flock", f"{folder}/flock"),
    }
    row(
        "The wheel", "`keylatch run KEY -- true`", "ms", commands, {"flock(1)": 1 / 3}, on_page=True
    )
