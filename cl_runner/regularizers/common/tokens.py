"""What methods need for a language model, whose outputs are hidden states and whose logits come in pieces."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn

from cl_runner.core.component import Component, internals
from cl_runner.data.examples import Batch, Examples
from cl_runner.models.causal_lm import CausalLM
from cl_runner.models.introspection import eval_mode
from cl_runner.models.language.pieces import find_scored, sum_over_tokens, take
from cl_runner.numerics.flops import count_first_only
from cl_runner.numerics.vectors import unflatten


def warn_without_pretraining(method: Component) -> None:
    """Record that the method has no examples with which to protect the pretrained model."""
    internals(method).log.records.warnings[method.name] = (
        f"{method.name} protects the experiences but not the pretrained model, since there is no dataset.pretraining. "
        "Give it a sample of general text."
    )


def distil_tokens(
    student: nn.Module, outputs: Tensor, teacher: nn.Module, view: Batch, loss: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Return the mean of `loss(student's logits, teacher's logits)` over the scored positions of a batch.

    `outputs` are the student's for that batch, and `loss` must be a mean over its rows.
    """
    scored = find_scored(view)
    with torch.no_grad():
        of_teacher = take(teacher(view.x), scored)

    def term(hidden: Tensor, rows: slice) -> Tensor:
        with torch.no_grad():
            targets = cast(CausalLM, teacher).logits(of_teacher[rows])
        logits = cast(CausalLM, student).logits(hidden)
        return loss(logits, targets) * len(logits)

    return sum_over_tokens(cast(CausalLM, student), take(outputs, scored), term) / len(scored)


def mean_gradient_power(
    method: Component, examples: Examples, samples: int | None, term: Callable[[Tensor], Tensor], power: int
) -> Tensor:
    """Return the sum over random examples of |gradient| ** `power`, divided by their scored tokens, as a flat vector.

    The gradient is that of `term(logits)`, which must be a sum over one example's scored positions.
    """
    learner, network = method.learner, cast(CausalLM, method.network)
    total, tokens = learner.weights[0].new_zeros(sum(weight.numel() for weight in learner.weights)), 0
    parts = zip(learner.weights, unflatten(total, learner.weights), strict=True)
    sums = {weight: part for weight, part in parts if weight.requires_grad}
    with eval_mode(network):
        for position in count_first_only(examples.draw(samples, method.generator).split(1)):
            example = learner.place(examples.batch(position))
            hidden = take(network(example.x), find_scored(example))
            value = sum_over_tokens(network, hidden, lambda piece, _: term(network.logits(piece)))
            for weight, gradient in zip(sums, torch.autograd.grad(value, list(sums), allow_unused=True), strict=True):
                if gradient is not None:
                    sums[weight].add_(gradient.abs().pow_(power))
            tokens += len(hidden)
    return total / tokens


def sampled_log_likelihood(logits: Tensor, generator: torch.Generator) -> Tensor:
    """Return Σ ln p(y) over the positions, with each y drawn from the model's own distribution.

    The positions' gradients then have a mean of zero and are independent. So the square of their sum is an unbiased
    estimate of the sum of their squares, which with the true tokens it would not be.
    """
    log_p = logits.log_softmax(1)
    cumulative = log_p.detach().exp().cumsum(1)
    uniform = torch.rand(len(logits), 1, generator=generator).to(cumulative)
    drawn = torch.searchsorted(cumulative, uniform * cumulative[:, -1:]).clamp(max=logits.shape[1] - 1)
    return log_p.gather(1, drawn).sum()
