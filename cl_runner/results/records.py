"""Everything that a run has measured so far."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cl_runner.results.metrics import metrics_after
from cl_runner.results.table import Table


def by_experience(values: Sequence[float]) -> dict[str, float]:
    return {f"exp_{number}": value for number, value in enumerate(values, 1)}


@dataclass
class Records:
    tables: dict[str, Table] = field(default_factory=dict)  # by file name, without .csv
    accuracy: list[list[float]] = field(default_factory=list)  # R
    seconds: dict[str, float] = field(default_factory=lambda: {"training": 0.0, "evaluation": 0.0, "probe": 0.0})

    def table(self, name: str) -> Table:
        return self.tables.setdefault(name, Table())

    def add_scores(self, after: int, scores: Mapping[str, list[float]]) -> dict[str, float]:
        """Add a row to each matrix and to the metrics. Rows that joint training passes over stay empty."""
        while len(self.accuracy) < after:
            self.add_scores(len(self.accuracy), {name: [math.nan] * len(row) for name, row in scores.items()})
        self.accuracy.append(scores["R"])
        for name, row in scores.items():
            self.table(name).add({"after": after, **by_experience(row)})
        if after == 0:
            return {}
        metrics = metrics_after(np.array(self.accuracy), after)
        for name, column in {"R_val": "val_acc", "R_task": "task_acc"}.items():
            if name in scores:
                metrics[column] = float(np.mean(scores[name][:after]))
        self.table("metrics").add({"after": after, **metrics})
        return metrics

    def state(self) -> dict[str, Any]:
        tables = {
            name: {"columns": table.columns, "text": "\0".join(table.lines)} for name, table in self.tables.items()
        }
        return {"tables": tables, "accuracy": self.accuracy, "seconds": self.seconds}

    def load(self, state: Mapping[str, Any]) -> None:
        self.accuracy, self.seconds = state["accuracy"], state["seconds"]
        self.tables = {
            name: Table(table["columns"], table["text"].split("\0") if table["text"] else [])
            for name, table in state["tables"].items()
        }
