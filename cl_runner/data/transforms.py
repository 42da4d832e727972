"""The fixed, batched transforms that tell experiences apart."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cl_runner.data.examples import Examples, as_float


@dataclass(frozen=True)
class Rearrangement:
    """Output position i takes input position `source[i]`, in every channel alike, or zero where `inside` is false."""

    source: Tensor
    inside: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, len(self.source))
        moved = rows.gather(1, self.source.expand_as(rows))  # several times faster than indexing, for bytes
        return (moved if self.inside is None else moved.mul_(self.inside)).view(x.shape)


def rotation(height: int, width: int, degrees: float) -> Rearrangement:
    """Pillow's default rotation (anticlockwise, nearest pixel, black corners), read off an image of positions."""
    positions = np.arange(1, height * width + 1, dtype=np.int32).reshape(height, width)
    source = torch.from_numpy(np.array(Image.fromarray(positions).rotate(degrees))).flatten().long()
    return Rearrangement((source - 1).clamp(min=0), source > 0)


@dataclass(frozen=True)
class Scaling:
    mean: Tensor
    deviation: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return (x - self.mean.to(x.device)) / self.deviation.to(x.device)

    @staticmethod
    def fitted_to(examples: Examples) -> "Scaling":
        mean = torch.stack([batch.x.double().sum(0) for batch in examples.batches(4096)]).sum(0) / len(examples)
        squares = torch.stack([(batch.x - mean).square().sum(0) for batch in examples.batches(4096)]).sum(0)
        deviation = (squares / len(examples)).sqrt().float()
        return Scaling(mean.float(), torch.where(deviation > 0, deviation, 1.0))


@dataclass(frozen=True)
class Presentation:
    """From stored examples to the network's inputs."""

    rearrangement: Rearrangement | None = None
    scaling: Scaling | None = None

    def __call__(self, x: Tensor) -> Tensor:
        if self.scaling is not None:
            x = self.scaling(as_float(x))
        return as_float(x if self.rearrangement is None else self.rearrangement(x))
