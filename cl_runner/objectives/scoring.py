"""Classifiers that score fixed features. Both return logits over all units."""

import torch
import torch.nn.functional as F
from torch import Tensor


def knn_logits(known: Tensor, labels: Tensor, queries: Tensor, units: int, k: int, allowed: Tensor | None) -> Tensor:
    """Votes of the k nearest allowed examples by cosine, each weighted by exp(cos / 0.07) as in Wu et al. 2018."""
    if allowed is not None:
        known, labels = known[allowed[labels]], labels[allowed[labels]]
    known, votes = F.normalize(known, dim=1), []
    for part in F.normalize(queries, dim=1).split(512):
        cosines, neighbours = (part @ known.T).topk(min(k, len(known)), dim=1)
        votes.append(part.new_zeros(len(part), units).scatter_add_(1, labels[neighbours], ((cosines - 1) / 0.07).exp()))
    return torch.cat(votes)


class LinearProbe:
    """Logistic regression on standardised features, with a small L2 penalty."""

    def __init__(self, known: Tensor, labels: Tensor, units: int) -> None:
        self.mean, self.deviation = known.mean(0), known.std(0, correction=0) + 1e-6
        self.weight = known.new_zeros(units, known.shape[1], requires_grad=True)
        self.bias = known.new_zeros(units, requires_grad=True)
        optimizer = torch.optim.LBFGS([self.weight, self.bias], max_iter=100, line_search_fn="strong_wolfe")
        standardised = (known - self.mean) / self.deviation

        def loss() -> Tensor:
            optimizer.zero_grad()
            logits = F.linear(standardised, self.weight, self.bias)
            value = F.cross_entropy(logits, labels) + 1e-3 * self.weight.square().sum()
            value.backward()
            return value

        optimizer.step(loss)

    def __call__(self, queries: Tensor) -> Tensor:
        return F.linear((queries - self.mean) / self.deviation, self.weight, self.bias).detach()
