"""The repeated runs of one setting, with their place in a table and the tuning that chose the setting."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from cl_runner.metrics.score import ACCURACY, Score
from cl_runner.results.labels import CONFIG_GROUPS, value_text
from cl_runner.results.statistics import Sample, mean_and_std
from cl_runner.storage.failures import MARK, Failure, describe_failures
from cl_runner.storage.loading import Run, frozen, metric_names

SECONDS = "seconds"  # the training time; tables treat it as a metric, though it comes from run.json
TRADE_OFF = ("heldout_change", "gain_over_pretrained")  # what a pretrained model loses, and what it gains


@dataclass(frozen=True)
class Row:
    """A row of a table, which is usually a method."""

    name: str  # as it is typed, such as derpp
    label: str  # as a paper prints it, such as DER++
    baseline: str | None = None  # such as joint; a baseline is shown for reference, and cannot be best
    label_parts: tuple[str, ...] = ()  # the parts of its label that other rows may share, such as mnist and er

    @property
    def is_baseline(self) -> bool:
        return self.baseline is not None


@dataclass(frozen=True, eq=False)
class Column:
    """A condition under which the rows are compared, such as a dataset or a memory budget."""

    values: dict[str, Any]  # by config key; empty in a table with one column
    label: str


ONLY_COLUMN = Column({}, "")


@dataclass(frozen=True)
class Dimension:
    """The values that tuning may try for one key: the `choices` if there are any, or else a range.

    The field names are part of the stored fingerprint of a claim's protocol.
    """

    key: str
    low: float = math.nan
    high: float = math.nan
    is_log: bool = False
    is_whole: bool = False  # whether only integers are tried
    choices: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Trial:
    """One setting that tuning tried."""

    values: dict[str, Any]  # by config key; a conditional key is missing where its condition does not hold
    score: float  # the mean of the tuning metric over the trial's seeds; NaN if one of them diverged
    trade_off: tuple[float, float] = (math.nan, math.nan)  # those two metrics on validation data, if it has them
    stopped_early: bool = False  # if so, its score is that after the first experiences


@dataclass(frozen=True)
class Tuning:
    """The search that chose the settings of one table cell."""

    metric: str  # a column of metrics.csv, such as val_acc
    dimensions: list[Dimension]
    trials: list[Trial]
    winner: Trial | None  # None if every trial diverged


@dataclass(eq=False)
class RunGroup:
    """The runs that repeat one setting with different seeds. It is a row of a summary, or a cell of a comparison.

    Args:
        row: Its row in the table.
        column: Its column in the table. A summary has only one.
        repeats: The finished runs. Tests pair the runs of two groups that have the same key, such as the seed.
        lost: The number of repeats that were asked for and have no result.
        tuning: The search that chose its settings, if there was one.
        failures: Those of the lost repeats that left a record.
        settings: The settings that its runs share. `group_runs` fills in this and `label_keys`.
        label_keys: The keys that tell it from the other groups with its name.
    """

    row: Row
    column: Column
    repeats: dict[Hashable, Run]
    lost: int = 0
    tuning: Tuning | None = None
    failures: Sequence[Failure] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    label_keys: list[str] = field(default_factory=list)

    @property
    def runs(self) -> list[Run]:
        return list(self.repeats.values())

    @property
    def attempts(self) -> list[Run | Failure]:
        """The finished runs, followed by the failed ones."""
        return [*self.runs, *self.failures]

    @property
    def score(self) -> Score:
        return self.attempts[0].score if self.attempts else ACCURACY

    @property
    def name(self) -> str | None:
        """The `name` that the user gave its runs, if any."""
        return self.attempts[0].name if self.attempts else None

    @property
    def method(self) -> Hashable:
        """A value that is equal for all settings of one method."""
        if self.name is not None:
            return self.name
        return tuple(frozen(self.settings.get(key)) for key in ("regularizer", "baseline", "objective"))

    @property
    def label(self) -> str:
        return f"{self.row.label} ({self.column.label})" if self.column.label else self.row.label

    @property
    def legend_label(self) -> str:
        """The label with any failures, since a figure has no notes: `gem † (2 of 5 runs diverged)`."""
        return f"{self.label} {MARK} ({self.describe_failures()})" if self.lost else self.label

    def describe_failures(self) -> str:
        return describe_failures(self.failures, self.lost, len(self.repeats))

    def describe_settings(self, without: Collection[str] = ()) -> str:
        """Return its name and the settings that tell it from the other groups, such as `gem, margin=0.5`."""
        parts = [] if self.name is None else [self.name]
        parts += [self.format_setting(key) for key in self.label_keys if key in self.settings and key not in without]
        return ", ".join(parts) or value_text(self.settings.get("regularizer", "run"))

    def format_setting(self, key: str) -> str:
        """Write a setting as briefly as stays unambiguous, such as `gem`, `margin=0.5` or `l1.weight=2`."""
        value = self.format_value(key)
        if key in CONFIG_GROUPS and (value != "none" or key == "regularizer"):
            return value
        last = key.rpartition(".")[2]
        is_ambiguous = sum(other.rpartition(".")[2] == last for other in (*self.settings, "seed")) > 1
        if is_ambiguous and not key.startswith("regime."):  # a bare `lr` or `batch_size` is always the regime's
            return f"{key.removeprefix('method.')}={value}"
        return f"{last}={value}"

    def format_value(self, key: str) -> str:
        value = value_text(self.settings.get(key)) or ("null" if key in self.label_keys else "")
        return value[:8] if key.endswith("_fingerprint") else value

    def sample(self, metric: str) -> Sample:
        """Return each repeat's final value. If a repeat lacks it, return none, so that a mean covers all repeats."""
        values = {repeat: _final_value(run, metric) for repeat, run in self.repeats.items()}
        return values if all(map(math.isfinite, values.values())) else {}

    def final(self, metric: str) -> tuple[float, float]:
        """Return the mean and sample standard deviation of a metric's final value. Each is NaN where undefined."""
        return self._finals.get(metric, (math.nan, math.nan))

    @cached_property
    def _finals(self) -> dict[str, tuple[float, float]]:
        if not self.repeats:
            return {}
        names = metric_names(self.runs)
        means, stds = mean_and_std(np.array([[run.final(name) for name in names] for run in self.runs]))
        return dict(zip(names, zip(means.tolist(), stds.tolist(), strict=True), strict=True))


def partition(groups: Iterable[RunGroup], by: Callable[[RunGroup], Hashable]) -> list[list[RunGroup]]:
    """Split the groups into lists on which `by` gives the same value, keeping their order."""
    parts: dict[Hashable, list[RunGroup]] = defaultdict(list)
    for group in groups:
        parts[by(group)].append(group)
    return list(parts.values())


def _final_value(run: Run, metric: str) -> float:
    return float(run.record.get("training_seconds", math.nan)) if metric == SECONDS else run.final(metric)
