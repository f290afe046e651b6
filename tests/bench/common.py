import contextlib
import json
import os
import re
import sys
import time
from pathlib import Path

sys.path += [str(Path(__file__).parents[1] / name) for name in ("e2e", "remote")]


def timed(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def is_wanted(workload):
    return os.environ.get("ONLY", "") in workload


def row(where, workload, unit, contestants, targets=None, rounds=15, on_page=False):
    """Runs the contestants in turn, back and forth, `rounds` times, and prints one row."""
    if not is_wanted(workload):
        return
    contestants = {n: run for n, run in contestants.items() if os.environ.get("WHO", "") in n}
    samples = {name: [] for name in contestants}
    order = list(contestants)
    for _ in range(rounds):
        for name in order:
            samples[name].append(contestants[name]())
        order.reverse()
    fields = {"where": where, "workload": workload, "unit": unit, "samples": samples}
    print(json.dumps({**fields, "targets": targets or {}, "on_page": on_page}), flush=True)


def memory_of(pids, field="VmHWM"):
    """In MB, the sum of the peak resident memory of these processes, or of another field."""
    total = 0
    for pid in pids:
        with contextlib.suppress(OSError, TypeError):
            total += int(
                re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
            )
    return total / 1024
