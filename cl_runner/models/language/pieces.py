"""Sums a function of the logits over many tokens, while only a piece of the logits is in memory."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from cl_runner.data.examples import Batch
from cl_runner.data.tokens.examples import UNSCORED
from cl_runner.models.causal_lm import CausalLM
from cl_runner.models.introspection import trainable
from cl_runner.numerics.device import on_host, upload

LOGITS_AT_ONCE = 2**25  # 128 MiB, which is 667 tokens of GPT-2
Term = Callable[[Tensor, slice], Tensor]  # takes a piece of `hidden` and its rows, and returns a sum over those rows


def find_scored(batch: Batch) -> Tensor:
    """Return the scored positions of a batch, as indices into its rows laid end to end."""
    return upload((on_host(batch.y).flatten() != UNSCORED).nonzero().flatten(), batch.y.device)


def take(values: Tensor, positions: Tensor) -> Tensor:
    """Return the outputs or the targets at the positions that `find_scored` gave."""
    return values.flatten(0, 1).index_select(0, positions)


def list_pieces(network: CausalLM, tokens: int) -> Iterator[slice]:
    size = max(1, LOGITS_AT_ONCE // network.vocabulary)
    return (slice(start, start + size) for start in range(0, tokens, size))


def sum_over_tokens(network: CausalLM, hidden: Tensor, term: Term) -> Tensor:
    """Return the sum of `term` over the pieces of `hidden`, which has the shape [tokens, features]."""
    pieces = list(list_pieces(network, len(hidden)))
    if len(pieces) > 1 and hidden.requires_grad and torch.is_grad_enabled():
        return _SumInPieces.apply(network, term, hidden, *trainable(network.output_layer))
    return torch.stack([term(hidden[rows], rows) for rows in pieces]).sum()


class _SumInPieces(torch.autograd.Function):
    """Computes each piece's gradient during the forward pass, so that its logits are neither kept nor recomputed."""

    @staticmethod
    def forward(context: Any, network: CausalLM, term: Term, hidden: Tensor, *weights: Tensor) -> Tensor:
        values, of_hidden = [], []
        of_weights: list[Tensor] = []
        for rows in list_pieces(network, len(hidden)):
            with torch.enable_grad():
                piece = hidden[rows].detach().requires_grad_()
                value = term(piece, rows)
            of_piece, *others = torch.autograd.grad(value, [piece, *weights])
            of_weights = [total.add_(part) for total, part in zip(of_weights, others, strict=False)] or others
            of_hidden.append(of_piece)
            values.append(value.detach())
        context.save_for_backward(torch.cat(of_hidden), *of_weights)
        return torch.stack(values).sum()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(gradient * outer for gradient in context.saved_tensors)
