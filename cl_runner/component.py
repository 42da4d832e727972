"""What methods, objectives and probes have in common."""

from typing import TYPE_CHECKING, ClassVar

import torch
from torch import nn

if TYPE_CHECKING:
    from cl_runner.learner import Learner


class Component(nn.Module):
    """A part of a run. Its attributes go into checkpoints, apart from those named in `transient`."""

    transient: ClassVar[tuple[str, ...]] = ()

    # Set before `setup` is called.
    learner: "Learner"
    name: str
    generator: torch.Generator  # this component's own random stream

    @property
    def network(self) -> nn.Module:
        return self.learner.network

    def setup(self) -> None:
        """Called once in each process, before training or resuming. Create modules and check settings here."""
