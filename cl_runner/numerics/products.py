"""Matrix products through whichever CPU library is faster.

On AMD processors with AVX-512, oneDNN is twice as fast as MKL, which PyTorch uses. On other AMD processors it is faster
only for a layer as wide as a vocabulary. The choice depends on the kind of processor and the size of the product, never
on a timing, so that a seed gives the same bytes each time.
"""

import functools
import platform
from pathlib import Path
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_runner.numerics.flops import add_flops

LARGE = 2**21  # multiplications; in a smaller product, oneDNN's slower start outweighs its speed
WIDE = 2**14  # output units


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
    if not (prefers_onednn() and _suits_onednn(x, len(weight))):
        return F.linear(x, weight, bias)
    return _Linear.apply(x, weight, bias)


def apply_output_layer(layer: nn.Module, x: Tensor) -> Tensor:
    """Return `layer(x)` for a matrix x and the output layer of a language model.

    `nn.Linear` gives its weight's gradient as a view. Autograd would then need a third matrix of that size to add the
    gradient of a tied embedding.
    """
    is_plain = type(layer) is nn.Linear and not (layer._forward_hooks or layer._forward_pre_hooks)
    if is_plain and len(weight := cast(Tensor, layer.weight)) >= WIDE and _suits_onednn(x, WIDE):
        return _Linear.apply(x, weight, layer.bias)
    return layer(x)


def product(a: Tensor, b: Tensor) -> Tensor:
    """Return a @ b for two matrices."""
    return _Linear.apply(a, b.t(), None) if prefers_onednn() and _suits_onednn(a, b.shape[1]) else a.mm(b)


def _suits_onednn(rows: Tensor, width: int) -> bool:
    is_plain = rows.is_cpu and rows.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_plain and rows.numel() * width >= LARGE


class _Linear(torch.autograd.Function):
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
