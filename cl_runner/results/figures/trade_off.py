"""Plots what a pretrained model gains on the new data against what it loses on the held-out sets."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cl_runner.results.comparison import Comparison
from cl_runner.results.figures.curves import SMALL_PANEL
from cl_runner.results.figures.style import LineStyle, PanelGrid
from cl_runner.results.groups import TRADE_OFF, Row, RunGroup

Point = tuple[float, float]  # the loss on the held-out sets, and the gain on the experiences
_PRETRAINED: LineStyle = {"color": "black", "linestyle": "none", "marker": "+", "markersize": 7}


def plot_trade_off(comparison: Comparison, styles: Mapping[Row, LineStyle]) -> Figure | None:
    """Plot each row's tuning trials, and in a second panel its final runs, since those are scored on other data."""
    losses, gains = (comparison.statistics(metric) for metric in TRADE_OFF)
    cells = [cell for cell in comparison.cells if cell in losses and cell in gains]
    if not cells:
        return None
    parts = ["Trials (validation)"] if any(map(list_trials, cells)) else []
    parts.append("Final runs (test)")
    titles = [f"{part}, {each.label}" if each.label else part for each in comparison.columns for part in parts]
    legend = [(row.label, style) for row, style in styles.items() if any(cell.row == row for cell in cells)]
    grid = PanelGrid(titles, SMALL_PANEL, legend=[*legend, ("pretrained model", _PRETRAINED)])
    for number, column in enumerate(comparison.columns):
        panels = grid.panels[number * len(parts) : (number + 1) * len(parts)]
        own = [cell for cell in cells if cell.column is column]
        for cell in own:
            x, y = losses[cell], gains[cell]
            style: LineStyle = styles[cell.row] | {"linestyle": "none", "markersize": 4.5}
            bars: LineStyle = {"xerr": x.ci_high - x.mean, "yerr": y.ci_high - y.mean} if x.n > 1 else {}
            panels[-1].errorbar(x.mean, y.mean, **bars, elinewidth=0.8, **style)
        for panel in panels:
            panel.plot(0, 0, **_PRETRAINED)
        if len(parts) > 1:
            for cell in own:
                _draw_trials(panels[0], list_trials(cell), styles[cell.row])
    unit = comparison.score.label
    grid.label_axes("Worsening of the held-out sets", f"Gain on the experiences ({unit})")
    return grid.figure


def list_trials(cell: RunGroup) -> list[Point]:
    trials = cell.tuning.trials if cell.tuning else []
    return [each.trade_off for each in trials if all(map(math.isfinite, each.trade_off)) and not each.stopped_early]


def find_frontier(points: Sequence[Point]) -> list[Point]:
    """Return the points that no other beats in both respects, from the least loss to the most gain."""
    frontier: list[Point] = []
    for loss, gain in sorted(points, key=lambda point: (point[0], -point[1])):
        if not frontier or gain > frontier[-1][1]:
            frontier.append((loss, gain))
    return frontier


def _draw_trials(panel: Axes, points: Sequence[Point], style: LineStyle) -> None:
    """Join a row's frontier with a line, and draw its other trials faintly, unless they learned nothing."""
    frontier = find_frontier(points)
    others = [point for point in points if point not in frontier and point[1] > 0]
    faint: LineStyle = style | {"linestyle": "none", "alpha": 0.35}
    for shown, own in [(frontier, style), (others, faint)]:
        panel.plot([loss for loss, _ in shown], [gain for _, gain in shown], **own)
