"""The headline plot: for each piece of work, Sage's time beside its peers'."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench.speed.rows import ROWS
from bench.speed.schema import Row, duration, value

_SAGE, _PEER, _INK = "#1f8a5b", "#b6bcc4", "#24292f"
_COLUMNS = 2


def _panel(axes: Any, row: Row, figures: dict[str, Any]) -> None:
    names = [it.name for it in row.contenders if it.name in figures and (it.role == "peer" or it.name == "Sage")]
    times = [value(figures[name]) for name in names]
    axes.barh(names, times, height=0.72, color=[_SAGE if name == "Sage" else _PEER for name in names])
    for place, (name, seconds) in enumerate(zip(names, times, strict=True)):
        label, ours = duration(seconds), name == "Sage"
        if ours and len(times) > 1:
            ratio = min(times[1:]) / seconds
            label += f"   {ratio:.1f}× the speed of the best peer"
        style = {"color": _SAGE, "fontweight": "bold"} if ours else {"color": _INK}
        axes.annotate(label, (seconds, place), (4, 0), textcoords="offset points", va="center", fontsize=9, **style)
    axes.set_title(
        row.title.removesuffix(", power-law graph"), loc="left", fontsize=10.5, fontweight="bold", color=_INK
    )
    axes.set(xlim=(0, max(1.2 * max(times), 3.2 * times[0])), ylim=(len(names) - 0.5, -0.5), xticks=[])
    axes.tick_params(length=0, labelsize=9, labelcolor=_INK)
    axes.spines[:].set_visible(False)


def plot(results: dict[str, Any], path: Path) -> None:
    """Leaves out rows whose contenders did not do the same work."""
    parts = [
        (row, results["rows"][row.name]["parts"][""]) for row in ROWS if row.headline and row.name in results["rows"]
    ]
    panels = [(row, part["figures"]) for row, part in parts if "Sage" in part["figures"] and not part["differences"]]
    if not panels:
        return
    lines = [panels[start : start + _COLUMNS] for start in range(0, len(panels), _COLUMNS)]
    heights = [max(sum(it.role == "peer" for it in row.contenders) + 1 for row, _ in line) for line in lines]
    figure = Figure(figsize=(11, 0.9 + 0.24 * sum(heights) + 0.45 * len(lines)), layout="constrained")
    figure.get_layout_engine().set(h_pad=0.1, w_pad=0.15)
    grid = figure.add_gridspec(len(lines), _COLUMNS, height_ratios=heights)
    for number, panel in enumerate(panels):
        _panel(figure.add_subplot(grid[divmod(number, _COLUMNS)]), *panel)
    graph = "tiny inputs" if results["quick"] else "2M nodes and 50M edges, unless Gowalla is named"
    figure.suptitle("Time for the same work: shorter is better", fontsize=14, fontweight="bold", color=_INK)
    figure.supxlabel(f"Medians, in fp32; {graph}.\n{results['machine']}", fontsize=8.5, color="#57606a")
    figure.savefig(path, dpi=130)
