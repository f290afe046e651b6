"""Lock directories beside other file locks, each at its defaults."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import fasteners
import filelock
import keylatch
from common import row

HERE = Path(__file__).parent
PYTHON = {
    "keylatch": lambda folder: keylatch.Locks.in_directory(folder).lock("k"),
    "filelock": lambda folder: filelock.FileLock(f"{folder}/filelock"),
    "fasteners": lambda folder: fasteners.InterProcessLock(f"{folder}/fasteners"),
}


def serve(lock):
    """Obeys one command a line, and answers each with the time in nanoseconds."""
    for line in sys.stdin:
        stamp = time.monotonic_ns()
        if line == "take\n":
            lock.__enter__()
            stamp = time.monotonic_ns()
        elif line == "give\n":
            lock.__exit__(None, None, None)
        else:
            for _ in range(500):
                with lock:
                    pass
            stamp = (time.monotonic_ns() - stamp) // 500
        print(stamp, flush=True)


def ask(process, command):
    process.stdin.write(f"{command}\n")
    return int(process.stdout.readline())


def hand_over(first, second):
    """Milliseconds from one process's release until the waiting one holds."""
    delays = []
    for _ in range(3):
        ask(first, "take")
        second.stdin.write("take\n")
        time.sleep(0.05 + random.random() / 10)
        released = ask(first, "give")
        delays.append((int(second.stdout.readline()) - released) / 1e6)
        ask(second, "give")
    return statistics.median(delays)


def main(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    for where, program, names in [
        ("Python, a directory", [sys.executable, __file__], PYTHON),
        ("Node, a directory", ["node", HERE / "lock-server.mjs"], ["keylatch", "proper-lockfile"]),
    ]:
        pairs = {
            n: [subprocess.Popen([*program, n, folder], **pipes) for _ in range(2)] for n in names
        }
        row(
            where,
            "uncontended",
            "ns",
            {n: partial(ask, pair[0], "loop") for n, pair in pairs.items()},
        )
        targets = {"at most": 2, **{name: 5 for name in names if name != "keylatch"}}
        row(
            where,
            "hand-over",
            "ms",
            {n: partial(hand_over, *pair) for n, pair in pairs.items()},
            targets,
            5,
        )
        for process in (process for pair in pairs.values() for process in pair):
            process.communicate()


if len(sys.argv) > 1:
    serve(PYTHON[sys.argv[1]](sys.argv[2]))
else:
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
