"""The references that tables need. Each changes what is trained on, or which parts of the network are shared."""

from collections.abc import Callable
from typing import Literal

from torch import nn

from cl_runner.data.examples import Union
from cl_runner.data.stream import Experience, Stream
from cl_runner.models.routing import independent, multimodal

Baseline = Literal["joint", "cumulative", "independent", "multimodal"]


def experiences_to_fit(stream: Stream, baseline: Baseline | None) -> list[Experience]:
    """Cumulative training pools all the data so far. Joint training is its last fit alone."""
    if baseline not in ("joint", "cumulative"):
        return stream.experiences
    pooled = []
    for experience in stream.experiences[-1 if baseline == "joint" else 0 :]:
        so_far = stream.experiences[: experience.index + 1]
        validation = [earlier.validation for earlier in so_far if earlier.validation is not None]
        train = Union([earlier.train for earlier in so_far])
        pooled.append(Experience(experience.index, train, Union(validation) if validation else None, experience.test))
    return pooled


def network_for(baseline: Baseline | None, make: Callable[[int], nn.Module], experiences: int) -> nn.Module:
    """`make` builds a network with the initial weights of the given number."""
    if baseline not in ("independent", "multimodal"):
        return make(0)
    networks = [make(number) for number in range(experiences)]
    return independent(networks) if baseline == "independent" else multimodal(networks)
