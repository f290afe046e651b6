"""Breaks a copy of the core in one way after another. The named suite must then fail."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
COPY = ROOT / "build/mutants"

# The suite, the file, the right code and the wrong code.
MUTANTS = [
    ("scenarios", "state/line.rs", "self.queue_len() == 0 && ", ""),
    ("scenarios", "state/board.rs", "lines.extend_from_slice(&places);", ""),
    ("model", "state/holders.rs", "smallest.min(limit)", "smallest"),
    ("model", "state/plain.rs", ".filter(|line| !line.is_tangled())", ""),
    ("model", "state/plain.rs", "while line.promote(", "if line.promote("),
    ("model", "state/line.rs", "queue.count_threads();", ""),
    ("model", "state/shard.rs", "line.enter_in(&mut self.ledger)", "_ = line"),
    ("model", "state/deadlock.rs", "if line.is_tangled() {", "if false {"),
    ("model", "state/deadlock.rs", "Stage::Waiting =>", "Stage::Waiting | Stage::WaitingTimed =>"),
    ("model", "state/deadlock.rs", "if waiters > 1", "if waiters > 9"),
    ("loom", "wait/thread.rs", "self.thread.unpark();", ""),
    ("loom", "wait/task.rs", "waker.wake();", ""),
    ("loom", "wait/task.rs", "&mut waker);", "&mut waker); return Poll::Pending;"),
    (
        "loom",
        "wait/task.rs",
        "store(true, Release)",
        "store(true, std::sync::atomic::Ordering::Relaxed)",
    ),
    ("loom", "table/enter.rs", "match board.try_hold(&keys, ask) {", "match None {"),
    ("directory", "directory/files.rs", "keys.extend(record.want.keys.iter().cloned());", ""),
]


def cargo(suite: str, *args: str) -> int:
    env = {**os.environ, "RUSTFLAGS": "--cfg loom" if suite == "loom" else ""}
    target = ROOT / "target" / ("mutants-loom" if suite == "loom" else "mutants")
    command = ["cargo", "test", "-p", "keylatch", "--test", suite, "--target-dir", str(target)]
    return subprocess.run([*command, *args], cwd=COPY, env=env, capture_output=True).returncode


def main() -> None:
    shutil.rmtree(COPY, ignore_errors=True)
    for name in subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines():
        (COPY / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, COPY / name)
    for suite in sorted({mutant[0] for mutant in MUTANTS}):
        if cargo(suite) != 0:
            sys.exit(f"{suite} fails with no mutant, so it would seem to catch them all")
    survivors = 0
    for suite, file, right, wrong in MUTANTS:
        path = COPY / "core/src" / file
        source = path.read_text()
        path.write_text(source.replace(right, wrong, 1))
        if right not in source or cargo(suite, "--no-run") != 0:
            sys.exit(f"the mutant of {right!r} in {file} is out of date")
        caught = cargo(suite) != 0
        path.write_text(source)
        survivors += not caught
        print("caught" if caught else "SURVIVED", f"by {suite}: {file}: {right}", flush=True)
    sys.exit(survivors)


if __name__ == "__main__":
    main()
