"""Plots a metric against the values of a setting, as a sweep or a search tried them."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cl_runner.results.figures.curves import ONE_PANEL, draw_curve
from cl_runner.results.figures.data import Band
from cl_runner.results.figures.style import (
    LineStyle,
    PanelGrid,
    line_limit,
    line_style,
    make_drawable,
    use_log_scale_if_wide,
)
from cl_runner.results.groups import Dimension, RunGroup, Tuning, partition
from cl_runner.results.labels import (
    capitalize,
    is_number,
    key_label,
    metric_label,
    natural_order,
    sort_config_keys,
    value_text,
)
from cl_runner.storage.failures import MARK
from cl_runner.storage.loading import frozen

_MAX_TICKS = 8
_RING: LineStyle = {"marker": "o", "markersize": 9, "markerfacecolor": "none", "color": "black", "linestyle": "none"}
_CROSS: LineStyle = {"marker": "x", "markersize": 6, "color": "black", "linestyle": "none"}
_CHOSEN: LineStyle = _RING | {"markersize": 8}
_DIVERGED: LineStyle = _CROSS | {"markersize": 4, "color": "0.4"}
_STOPPED: LineStyle = _DIVERGED | {"marker": "|", "markersize": 7}


def swept_numeric_keys(groups: Sequence[RunGroup]) -> list[str]:
    """Return the keys that were given several numbers, starting with the key that has the most."""
    counts = {}
    for key in sort_config_keys(key for group in groups for key in group.label_keys):
        values = {frozen(group.settings[key]) for group in groups if key in group.label_keys and key in group.settings}
        if len(values) > 1 and all(map(is_number, values)) and not key.endswith("seed"):
            counts[key] = len(values)
    return sorted(counts, key=lambda key: -counts[key])


def plot_metric_against(groups: Sequence[RunGroup], metric: str, key: str, notes: list[str]) -> Figure | None:
    """Plot a metric against a key, with a line for each combination of the other settings.

    If the settings form no grid, as after tuning, each method gets unconnected points. None means that nothing can be
    plotted. If some lines are left out, `notes` gets a line that says so.
    """
    groups = [group for group in groups if key in group.settings]
    groups = [group for group in groups if np.isfinite(group.final(metric)[0]) or not group.runs]
    groups = [group for group in groups if key in group.label_keys] or groups
    finished = [group for group in groups if group.runs]
    if not finished:
        return None
    lines, is_grid = _split_into_lines(groups, key)
    if (limit := line_limit(len(lines))) < len(lines):
        notes.append(f"The plot of {metric} against {key} shows {limit} of {len(lines)} lines.")
        lines = [lines[index] for index in np.linspace(0, len(lines) - 1, limit).round().astype(int)]
    values = sorted({frozen(group.settings[key]): group.settings[key] for group in groups}.values(), key=natural_order)
    is_numeric = all(map(is_number, values))
    names = [make_drawable(value_text(value)) for value in values]
    styles = [line_style(index) for index in range(len(lines))]
    if not (is_grid and is_numeric):
        styles = [style | {"linestyle": "none"} for style in styles]

    legend = [(label, style) for (label, _), style in zip(lines, styles, strict=True)] if len(lines) > 1 else []
    title = "" if legend else lines[0][0]
    if any(group.failures for group in finished):
        legend.append((f"{MARK} some runs failed", _RING))
    if len(finished) < len(groups):
        legend.append((f"{MARK} all runs failed", _CROSS))
    width, height = ONE_PANEL
    if not is_numeric:  # the names must fit side by side
        width = min(max(width, 0.6 + 0.065 * len(names) * (2 + max(map(len, names)))), 20)
    grid = PanelGrid([title], (width, height), legend=legend)
    (panel,) = grid.panels

    scale = 100 if finished[0].score.is_percent(metric) else 1
    for index, (_, members) in enumerate(lines):
        members.sort(key=lambda group: natural_order(group.settings[key]))
        x = [group.settings[key] for group in members]
        if not is_numeric:
            offset = 0.5 * ((index + 0.5) / len(lines) - 0.5)  # keeps the points of different lines apart
            x = [values.index(value) + offset for value in x]
        mean, std = scale * np.array([group.final(metric) for group in members]).T
        draw_curve(panel, Band(np.array(x), mean, std), styles[index], "bars")
        for group, position, value in zip(members, x, mean, strict=True):
            if not group.runs:
                _mark_on_axis(panel, position, _CROSS | {"color": styles[index]["color"]})
            elif group.failures:
                panel.plot(position, value, **_RING)
    if is_numeric:
        _set_numeric_ticks(panel, values)
    else:
        _set_category_ticks(panel, names)
    grid.label_axes(key_label(key), metric_label(metric, finished[0].score))
    return grid.figure


def plot_sensitivity(cells: Sequence[RunGroup]) -> Figure | None:
    """Plot the validation score of one row's tuning trials, with a panel for each tuned key. None if it has none.

    Each point is a trial, so the other tuned keys vary between the points too.
    """
    tunings = [(cell, cell.tuning) for cell in cells if cell.tuning and cell.tuning.winner]
    dimensions = {dimension.key: dimension for _, tuning in tunings for dimension in tuning.dimensions}
    if not dimensions:
        return None
    score, metric = cells[0].score, tunings[0][1].metric
    styles = [line_style(index) | {"linestyle": "none"} for index in range(len(tunings))]
    legend = [(cell.column.label or "trial", style) for (cell, _), style in zip(tunings, styles, strict=True)]
    legend.append(("chosen", _CHOSEN))
    if any(math.isnan(trial.score) for _, tuning in tunings for trial in tuning.trials):
        legend.append(("diverged", _DIVERGED))
    if any(trial.stopped_early and not math.isnan(trial.score) for _, tuning in tunings for trial in tuning.trials):
        legend.append(("stopped early", _STOPPED))
    grid = PanelGrid([cells[0].row.label, *[""] * (len(dimensions) - 1)], (2.4, 2.1), legend=legend)
    grid.label_axes("", capitalize(metric_label(metric, score)))
    has_several_methods = len({key.split(".")[1] for key in dimensions if key.startswith("method.")}) > 1
    for panel, dimension in zip(grid.panels, dimensions.values(), strict=True):
        for (_, tuning), style in zip(tunings, styles, strict=True):
            _draw_trials(panel, dimension, tuning, style, 100 if score.is_percent(metric) else 1)
        name = key_label(dimension.key, with_owner=has_several_methods)
        panel.set_xlabel(make_drawable(capitalize(name) if name.isascii() else name))  # a Greek letter keeps its case
        if dimension.choices:
            _set_category_ticks(panel, [make_drawable(value_text(choice) or "null") for choice in dimension.choices])
        elif dimension.is_log:
            use_log_scale_if_wide(panel, "x", np.array([dimension.low, dimension.high]))
    return grid.figure


def _split_into_lines(groups: Sequence[RunGroup], key: str) -> tuple[list[tuple[str, list[RunGroup]]], bool]:
    """Return each line's label and groups, and whether the groups of a line differ in `key` alone."""

    def other_settings(group: RunGroup) -> Hashable:
        keys = [other for other in group.label_keys if other != key and other in group.settings]
        return group.name, *((other, frozen(group.settings[other])) for other in keys)

    lines = partition(groups, other_settings)
    if len(lines) < len(groups):
        return [(_line_label(line[0], [key]), line) for line in lines], True
    varied = [other for group in groups for other in group.label_keys if other not in ("regularizer", "baseline")]
    methods = partition(groups, lambda group: group.method)
    return [(_line_label(method[0], varied), method) for method in methods], False


def _line_label(group: RunGroup, without: list[str]) -> str:
    nothing_left = group.name is None and set(group.label_keys) <= set(without)
    return "" if nothing_left and "regularizer" in without else group.describe_settings(without)


def _draw_trials(panel: Axes, dimension: Dimension, tuning: Tuning, style: LineStyle, scale: int) -> None:
    for trial in (trial for trial in tuning.trials if dimension.key in trial.values):
        value = trial.values[dimension.key]
        if dimension.choices and value not in dimension.choices:  # another column may have searched other choices
            continue
        x = dimension.choices.index(value) if dimension.choices else value
        if math.isnan(trial.score):
            _mark_on_axis(panel, x, _DIVERGED)
        elif trial.stopped_early:  # its score is that of a shorter stream
            _mark_on_axis(panel, x, _STOPPED)
        else:
            panel.plot(x, scale * trial.score, **style)
        if trial is tuning.winner:
            panel.plot(x, scale * trial.score, **_CHOSEN)


def _mark_on_axis(panel: Axes, x: float, style: LineStyle) -> None:
    """Mark a setting that has no score on the x axis itself."""
    panel.plot(x, 0, transform=panel.get_xaxis_transform(), clip_on=False, **style)


def _set_numeric_ticks(panel: Axes, values: Sequence[Any]) -> None:
    """Put a tick at each swept value, if they are few and far enough apart."""
    numbers = np.array(values, dtype=float)
    use_log_scale_if_wide(panel, "x", numbers)
    positions = panel.xaxis.get_transform().transform(numbers)
    if 1 < len(values) <= _MAX_TICKS and np.diff(positions).min() > np.ptp(positions) / 12:
        panel.set_xticks(values, [f"{value:g}" for value in values])


def _set_category_ticks(panel: Axes, names: Sequence[str]) -> None:
    panel.set_xticks(range(len(names)), names)
    panel.set_xlim(-0.5, len(names) - 0.5)
