"""The order in which a stream meets classes or groups, and the rows of each."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import torch
from torch import Tensor

from cl_runner.data.dataset import Dataset, Label
from cl_runner.support.checks import Range
from cl_runner.support.errors import UserError

LegacySeed = Annotated[int, Range(at_least=0, below=2**32)]
ClassOrder = Literal["random"] | LegacySeed | list[Label] | None


def ordered_classes(dataset: Dataset, given: ClassOrder, classes: int | None, generator: torch.Generator) -> Tensor:
    """The first so many of the order, as positions in `dataset.classes`."""
    count = len(dataset.classes)
    if given is None:
        order = torch.arange(count)
    elif given == "random":
        order = torch.randperm(count, generator=generator)
    elif isinstance(given, int):
        order = torch.from_numpy(np.random.RandomState(given).permutation(count)).long()
    else:
        order = torch.tensor(positions_of("stream.class_order", given, dataset.classes))
    if classes is not None and classes > len(order):
        raise UserError(f"stream.classes={classes}, but there are only {len(order)} classes. Lower it.")
    if classes is None and len(order) < count:
        raise UserError(
            f"stream.class_order names {len(order)} of the {count} classes. List them all, or add "
            f"stream.classes={len(order)} to leave the others out."
        )
    return order[:classes]


def rows_by_value(values: Tensor, count: int) -> Sequence[Tensor]:
    """The rows of each class or group, in rising order. One sort serves any number of them."""
    return values.argsort(stable=True).split(values.bincount(minlength=count).tolist())


def positions_of(key: str, order: Sequence[Label], labels: list[Label]) -> list[int]:
    """Labels are matched as text, since a command line cannot tell the class 7 from the class "7"."""
    position = {str(label): index for index, label in enumerate(labels)}
    names = [str(label) for label in order]
    for name, times in Counter(names).items():
        if name not in position:
            known = ", ".join(list(position)[:30]) + (", ..." if len(position) > 30 else "")
            raise UserError(f"{key} names {name}, which is not in the data. Allowed: {known}.")
        if times > 1:
            raise UserError(f"{key} names {name} twice. Name each once.")
    return [position[name] for name in names]
