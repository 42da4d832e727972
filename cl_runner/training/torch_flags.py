"""Sets PyTorch's flags for precision and determinism, its algorithm for convolutions, and its number of threads.

They belong to the whole process, so a run restores them when it ends.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Literal

import torch
from torch.backends import cuda, cudnn

from cl_runner.models.fast.linear_stack import linear_stack
from cl_runner.numerics.winograd import winograd_convolutions
from cl_runner.training.learner import Learner

SMALL_STEP = 2**21  # multiplications in a forward pass; the usual MLP on MNIST has 0.9 million at batch 10


@contextmanager
def torch_flags(tf32: bool, benchmark: bool, deterministic: bool | Literal["warn"] | None) -> Iterator[None]:
    """Make cuDNN deterministic unless `benchmark` is set, and keep float32's full precision unless `tf32` is set.

    `deterministic` is Lightning's setting, which covers all operations. None leaves that as it is.
    """
    with ExitStack() as undo:

        def switch(owner: Any, name: str, value: object) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        undo.enter_context(winograd_convolutions())
        switch(cudnn, "benchmark", benchmark)
        switch(cudnn, "deterministic", not benchmark)
        try:
            switch(cudnn, "allow_tf32", tf32)
            if (before := torch.get_float32_matmul_precision()) != (wanted := "high" if tf32 else "highest"):
                undo.callback(torch.set_float32_matmul_precision, before)
                torch.set_float32_matmul_precision(wanted)
        except RuntimeError:  # the caller has set fp32_precision, after which PyTorch refuses to read the older flags
            for owner in (cuda.matmul, cudnn.conv, cudnn.rnn):  # type: ignore[attr-defined]
                switch(owner, "fp32_precision", "tf32" if tf32 else "ieee")
        if deterministic is not None:
            usual = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
            undo.callback(torch.use_deterministic_algorithms, usual[0], warn_only=usual[1])
            torch.use_deterministic_algorithms(bool(deterministic), warn_only=deterministic == "warn")
        yield


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Use so many threads inside the block. None leaves the number as it is."""
    usual = torch.get_num_threads()
    if count is None or count == usual:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


def suitable_threads(learner: Learner, batch_size: int) -> AbstractContextManager[None]:
    """Use one thread if the steps are small. More threads would only wait for each other.

    The rule must not depend on a timing, because the rounding of sums depends on the number of threads.
    """
    return using_threads(1 if torch.get_num_threads() > 1 and _is_small(learner, batch_size) else None)


def _is_small(learner: Learner, batch_size: int) -> bool:
    if learner.hooked["edit_gradients"] or linear_stack(learner.network) is None:  # GEM has large steps
        return False
    return batch_size * sum(weight.numel() for weight in learner.network.parameters()) < SMALL_STEP
