"""The metrics of an accuracy matrix."""

import math
from collections.abc import Iterable

import numpy as np

METRICS = ("acc", "bwt", "fwt", "forgetting", "learning_acc", "avg_incremental_acc")


def metrics_after(matrix: np.ndarray, i: int) -> dict[str, float]:
    """Row i of metrics.csv. Row 0 of the matrix is the untrained network; NaN stands for undefined."""
    learned = matrix[1 : i + 1, :i]
    diagonal, last = learned.diagonal(), learned[-1]
    since_learning = np.where(np.tri(i, dtype=bool), learned, -np.inf)
    return {
        "acc": _mean(last),
        "bwt": _mean((last - diagonal)[:-1]),
        "fwt": _mean(learned.diagonal(1) - matrix[0, 1:i]),
        "forgetting": _mean(since_learning[:-1, :-1].max(0, initial=-np.inf) - last[:-1]),
        "learning_acc": _mean(diagonal),
        "avg_incremental_acc": _mean(np.tril(learned).sum(1) / np.arange(1, i + 1)),
    }


def accuracy_name(scores: Iterable[str]) -> str:
    """What the matrices of runs with these scores hold."""
    names = {"knn": "kNN accuracy", "linear": "linear-probe accuracy"}
    distinct = {names.get(score, "test accuracy") for score in scores}
    return distinct.pop() if len(distinct) == 1 else "accuracy"


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else math.nan
