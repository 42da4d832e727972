"""Sets of examples as indices into one shared tensor, read a batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cl_runner.data.dataset import Split

Transform = Callable[[Tensor], Tensor]


@dataclass(slots=True)
class Batch:
    x: Tensor
    y: Tensor  # each example's output unit
    t: Tensor  # each example's experience, from 0

    def __len__(self) -> int:
        return self.x.shape[0]

    def __getitem__(self, rows: Tensor | slice) -> "Batch":
        return Batch(self.x[rows], self.y[rows], self.t[rows])

    def with_inputs(self, x: Tensor) -> "Batch":
        return Batch(x, self.y, self.t)

    def to(self, device: torch.device, dtype: torch.dtype) -> "Batch":
        return Batch(self.x.to(device, dtype), self.y.to(device), self.t.to(device))

    def split(self, size: int) -> list["Batch"]:
        return list(map(Batch, self.x.split(size), self.y.split(size), self.t.split(size)))

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        return Batch(*(torch.cat([getattr(batch, field) for batch in batches]) for field in "xyt"))


def as_float(x: Tensor) -> Tensor:
    return x.float().div_(255) if x.dtype == torch.uint8 else x


class Examples(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, positions: Tensor) -> Batch: ...

    @abstractmethod
    def labels(self) -> Tensor:
        """Every example's output unit, without reading the inputs."""

    def batches(self, size: int, positions: Tensor | None = None) -> Iterator[Batch]:
        positions = torch.arange(len(self)) if positions is None else positions
        return map(self.batch, positions.split(size))

    def draw(self, count: int | None, generator: torch.Generator) -> Tensor:
        """Positions of up to `count` different examples; None is all of them."""
        return torch.randperm(len(self), generator=generator)[:count]

    def sample(self, count: int | None, generator: torch.Generator) -> Batch:
        return self.batch(self.draw(count, generator))


@dataclass(frozen=True)
class Selection(Examples):
    """Some rows of a split, as one experience shows them."""

    split: Split
    rows: Tensor
    unit_of_class: Tensor
    experience: int
    transform: Transform

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, positions: Tensor) -> Batch:
        rows = self.rows[positions]
        y = self.unit_of_class[self.split.y[rows]]
        return Batch(self.transform(self.split.x.index_select(0, rows)), y, torch.full_like(y, self.experience))

    def labels(self) -> Tensor:
        return self.unit_of_class[self.split.y[self.rows]]


class Union(Examples):
    """Several sets, one after another."""

    def __init__(self, parts: Sequence[Examples]) -> None:
        self.parts = list(parts)
        self.starts = torch.tensor([0, *map(len, parts)]).cumsum(0)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def batch(self, positions: Tensor) -> Batch:
        owners = torch.searchsorted(self.starts, positions.contiguous(), right=True) - 1
        pieces = [self.parts[i].batch(positions[owners == i] - self.starts[i]) for i in owners.unique().tolist()]
        return Batch.join(pieces)[owners.argsort(stable=True).argsort()]

    def labels(self) -> Tensor:
        return torch.cat([part.labels() for part in self.parts])
