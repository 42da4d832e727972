"""Matrix products through whichever CPU library is faster.

On AMD processors with AVX-512, oneDNN is twice as fast as MKL, which PyTorch uses. On other AMD processors it is faster
only for a layer as wide as a vocabulary. The choice depends on the kind of processor and the size of the product, never
on a timing, so that a seed gives the same bytes each time.
"""

import functools
import platform
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_runner.numerics.flops import add_flops

LARGE = 2**21  # multiplications; in a smaller product, oneDNN's slower start outweighs its speed


@functools.cache
def has_amd_and_onednn() -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    is_amd = "AuthenticAMD" in (cpuinfo.read_text() if cpuinfo.exists() else platform.processor())
    return is_amd and torch.backends.mkldnn.is_available()


@functools.cache
def prefers_onednn() -> bool:
    return has_amd_and_onednn() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `F.linear(x, weight, bias)` for a matrix x."""
    if not (prefers_onednn() and is_large_on_cpu(x, len(weight))):
        return F.linear(x, weight, bias)
    return Linear.apply(x, weight, bias)


def product(a: Tensor, b: Tensor) -> Tensor:
    """Return a @ b for two matrices."""
    return Linear.apply(a, b.t(), None) if prefers_onednn() and is_large_on_cpu(a, b.shape[1]) else a.mm(b)


def is_large_on_cpu(rows: Tensor, width: int) -> bool:
    is_plain = rows.is_cpu and rows.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_plain and rows.numel() * width >= LARGE


class Linear(torch.autograd.Function):
    """`F.linear` through the faster library, in the backward pass too."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        if not has_amd_and_onednn():
            return F.linear(x, weight, bias)
        add_flops(2 * x.numel() * len(weight))
        dense = weight if weight.is_contiguous() or weight.t().is_contiguous() else weight.contiguous()
        return torch.ops.mkldnn._linear_pointwise(x, dense, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, delta: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = context.saved_tensors, context.needs_input_grad
        return (
            product(delta, weight) if wanted[0] else None,
            product(delta.t(), x) if wanted[1] else None,
            delta.sum(0) if wanted[2] else None,
        )
