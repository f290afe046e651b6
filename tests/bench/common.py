import json
import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "e2e"))


def row(where, workload, unit, contestants, targets=None, rounds=15):
    """Runs the contestants in turn, back and forth, `rounds` times, and prints one row."""
    if os.environ.get("ONLY", "") not in workload:
        return
    contestants = {n: run for n, run in contestants.items() if os.environ.get("WHO", "") in n}
    samples = {name: [] for name in contestants}
    order = list(contestants)
    for _ in range(rounds):
        for name in order:
            samples[name].append(contestants[name]())
        order.reverse()
    fields = {"where": where, "workload": workload, "unit": unit, "samples": samples}
    print(json.dumps({**fields, "targets": targets or {}}), flush=True)
