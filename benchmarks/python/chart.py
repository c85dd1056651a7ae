"""Draws speedups as bars, one panel for each workload."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

COLUMNS = 4


def draw(speedups: Mapping[str, Mapping[str, float]], title: str, path: Path) -> None:
    """`speedups` is by workload and contender. The names of Braze's start with its own."""
    columns = COLUMNS - (len(speedups) % COLUMNS == 1)
    rows = -(-len(speedups) // columns)
    figure = Figure(figsize=(11, 0.5 + 1.9 * rows), layout="constrained")
    figure.suptitle(title)
    contenders = list(dict.fromkeys(name for row in speedups.values() for name in row))
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).flatten()
    for panel in panels[len(speedups) :]:
        panel.set_visible(False)
    for panel, (workload, row) in zip(panels, speedups.items(), strict=False):
        colors = ["#c8642d" if name.startswith("Braze") else "#9aa5b1" for name in row]
        bars = panel.barh([-contenders.index(name) for name in row], list(row.values()), color=colors)
        panel.bar_label(bars, fmt="%.2fx", padding=2, fontsize=8)
        panel.axvline(1, color="black", linewidth=0.6, zorder=0)
        panel.set(title=workload, xlim=(0, 1.3 * max(row.values())), xticks=[])
        panel.set_yticks([-i for i in range(len(contenders))], contenders)
        panel.tick_params(length=0)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "braze"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
