"""Turns the benchmarks' rows, on standard input, into a table.

A row is a line of JSON: `where`, `workload`, `unit`, `samples` for each contestant, and `targets`.
A target is our throughput over a peer's or, under "at most", a bound on our own figure.

With `--write`, the rows that have `on_page` go into docs/performance.md.
"""

import json
import os
import re
import sys
from operator import truediv
from pathlib import Path
from statistics import median

DOCS = Path(__file__).parents[2] / "docs"
PAGE_HEADER = "| Where | Workload | keylatch | Peers, and our ratio |\n" + "|---" * 4 + "|"
HEADER = "| Where | Workload | keylatch | Peers, and our ratio | Target |\n" + "|---" * 5 + "|"


def figure(samples, unit):
    middle = median(samples)
    spread = (
        f" ±{50 * (max(samples) - min(samples)) / middle:.0f}%"
        if len(samples) > 1 and middle > 0
        else ""
    )
    return f"{middle:,.0f} {unit}{spread}" if middle >= 100 else f"{middle:.3g} {unit}{spread}"


def line(row, with_targets=True):
    peers = dict(row["samples"])
    ours = peers.pop("keylatch")
    # Each round is compared with itself, since the machine's speed drifts from one to the next.
    ratios = {name: median(map(truediv, samples, ours)) for name, samples in peers.items()}
    compared = [
        f"{name} {figure(peers[name], row['unit'])}, **{ratios[name]:.2f}**" for name in peers
    ]
    verdicts = []
    for name, target in row["targets"].items():
        met = median(ours) <= target if name == "at most" else ratios[name] >= target
        verdicts.append(f"{name} {target:.3g}: {'met' if met else '**missed**'}")
    cells = [
        row["where"],
        row["workload"],
        figure(ours, row["unit"]),
        "<br>".join(compared),
    ]
    if with_targets:
        cells.append("<br>".join(verdicts))
    return f"| {' | '.join(cells)} |"


rows = [json.loads(text) for text in sys.stdin]
print(HEADER, *map(line, rows), sep="\n")
if "--write" in sys.argv:
    if os.environ.get("ONLY"):
        sys.exit("the page needs every row; leave out ONLY")
    table = "\n".join([PAGE_HEADER, *(line(row, False) for row in rows if row["on_page"])])
    page = DOCS / "performance.md"
    page.write_text(
        re.sub(r"(?m)^\| Where \| Workload .*\n(\|.*\n)*", lambda _: table + "\n", page.read_text())
    )
