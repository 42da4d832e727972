"""A language model's output layer on a CPU, where each matrix as wide as the vocabulary costs time and memory."""

from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_runner.models.layers import has_hooks
from cl_runner.numerics.products import Linear, is_large_on_cpu, product

WIDE = 2**14  # output units


def apply_output_layer(layer: nn.Module, x: Tensor) -> Tensor:
    """Return `layer(x)` for a matrix x.

    `nn.Linear` gives its weight's gradient as a view. Autograd would then need a third matrix of that size to add the
    gradient of a tied embedding.
    """
    return Linear.apply(x, layer.weight, layer.bias) if _suits(layer, x) else layer(x)


def fused_cross_entropy(layer: nn.Module, x: Tensor, targets: Tensor) -> Tensor | None:
    """Return the cross-entropy of each row of `layer(x)`, or None if this path does not suit the layer."""
    if not _suits(layer, x):
        return None
    return _CrossEntropy.apply(x, layer.weight, layer.bias, targets, torch.is_grad_enabled())


def _suits(layer: nn.Module, x: Tensor) -> bool:
    is_plain = type(layer) is nn.Linear and not (has_hooks(layer) or layer._backward_hooks or layer._backward_pre_hooks)
    return is_plain and len(cast(Tensor, layer.weight)) >= WIDE and is_large_on_cpu(x, WIDE)


class _CrossEntropy(torch.autograd.Function):
    """One matrix holds the logits, then ln p, and then the gradient p − onehot(target). Autograd would take four."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, trains: bool) -> Tensor:
        values, at_targets = Linear.apply(x, weight, bias), (torch.arange(len(x)), targets)
        losses = -torch.log_softmax(values, 1, out=values)[at_targets]
        if trains:
            values.exp_()[at_targets] -= 1
            context.save_for_backward(x, weight, bias, targets, values)
        return losses

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, bias, targets, delta), wanted = context.saved_tensors, context.needs_input_grad
        if torch.is_grad_enabled():  # the saved gradient has no graph for second derivatives
            delta = F.linear(x, weight, bias).softmax(1) - F.one_hot(targets, len(weight))
        return (
            product(delta, weight) * outer[:, None] if wanted[0] else None,
            product(delta.t(), x * outer[:, None]) if wanted[1] else None,
            (outer[:, None] * delta).sum(0) if wanted[2] else None,
            None,
            None,
        )
