"""Turns the benchmarks' rows, on standard input, into a table.

A row is a line of JSON: `where`, `workload`, `unit`, `samples` for each contestant, and `targets`.
A target is our throughput over a peer's or, under "at most", a bound on our own figure.

With `--write`, the table goes into docs/performance.md and the README's chart is redrawn.
"""

import json
import os
import re
import sys
from operator import truediv
from pathlib import Path
from statistics import median

TITLE = "One uncontended lock and release, beside the quickest peer (shorter is better)"
DOCS = Path(__file__).parents[2] / "docs"
HEADER = "| Where | Workload | keylatch | Peers, and our ratio | Target |\n" + "|---" * 5 + "|"


def figure(samples, unit):
    middle = median(samples)
    spread = f" ±{50 * (max(samples) - min(samples)) / middle:.0f}%" if len(samples) > 1 else ""
    return f"{middle:,.0f} {unit}{spread}" if middle >= 100 else f"{middle:.3g} {unit}{spread}"


def line(row):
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
        verdicts.append(f"{name} {target}: {'met' if met else '**missed**'}")
    cells = [
        row["where"],
        row["workload"],
        figure(ours, row["unit"]),
        "<br>".join(compared),
        "<br>".join(verdicts),
    ]
    return f"| {' | '.join(cells)} |"


def chart(rows):
    """Bars of the uncontended cost: ours beside the quickest peer's, for each language."""
    rows = [
        r
        for r in rows
        if r["workload"] == "uncontended, 1,000 keys" and "web-locks" not in r["where"]
    ]
    pairs = []
    for row in rows:
        costs = {name: median(samples) for name, samples in row["samples"].items()}
        ours = costs.pop("keylatch")
        pairs.append(
            (
                row["where"].replace("`", ""),
                ("keylatch", ours),
                min(costs.items(), key=lambda c: c[1]),
            )
        )
    scale = 330 / max(cost for _, *bars in pairs for _, cost in bars)
    parts = [f'<text x="12" y="24" font-weight="600">{TITLE}</text>']
    for index, (where, *bars) in enumerate(pairs):
        top = 42 + 44 * index
        parts.append(f'<text x="12" y="{top + 21}">{where}</text>')
        for (name, cost), y, colour in zip(
            bars, (top, top + 17), ("#2563eb", "#9aa5b1"), strict=True
        ):
            parts.append(
                f'<rect x="170" y="{y}" width="{cost * scale:.0f}" height="15" fill="{colour}"/>'
            )
            parts.append(
                f'<text x="{176 + cost * scale:.0f}" y="{y + 12}">{cost:.0f} ns, {name}</text>'
            )
    style = 'font-family="sans-serif" font-size="13" fill="#1f2933"'
    size = f'width="720" height="{48 + 44 * len(pairs)}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>\n'
        f'<title>Uncontended cost</title>\n<rect {size} fill="white"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


rows = [json.loads(text) for text in sys.stdin]
table = "\n".join([HEADER, *map(line, rows)])
print(table)
if "--write" in sys.argv:
    if os.environ.get("ONLY"):
        sys.exit("the page needs every row; leave out ONLY")
    page = DOCS / "performance.md"
    page.write_text(
        re.sub(r"(?m)^\| Where \| Workload .*\n(\|.*\n)*", lambda _: table + "\n", page.read_text())
    )
    (DOCS / "images/uncontended.svg").write_text(chart(rows))
