"""Self-supervised losses on two batches of embeddings whose rows correspond."""

import torch
import torch.nn.functional as F
from torch import Tensor


def contrastive(a: Tensor, b: Tensor, temperature: float) -> Tensor:
    """SimCLR's NT-Xent: each of the 2n embeddings must pick its partner from all the others."""
    z = F.normalize(torch.cat([a, b]), dim=1)
    similarity = (z @ z.T / temperature).masked_fill(torch.eye(len(z), dtype=torch.bool, device=z.device), -torch.inf)
    return F.cross_entropy(similarity, torch.arange(len(z), device=z.device).roll(len(a)))


def _off_diagonal_squares(matrix: Tensor) -> Tensor:
    return matrix.square().sum() - matrix.diagonal().square().sum()


def redundancy(a: Tensor, b: Tensor, off_diagonal: float) -> Tensor:
    """Barlow Twins: the cross-correlation of the two batches should be the identity."""
    a, b = (F.batch_norm(z, None, None, training=True) for z in (a, b))
    correlation = a.T @ b / len(a)
    return (correlation.diagonal() - 1).square().sum() + off_diagonal * _off_diagonal_squares(correlation)


def cosine_distance(a: Tensor, b: Tensor) -> Tensor:
    """BYOL: 2 − 2 cos."""
    return 2 - 2 * F.cosine_similarity(a, b).mean()


def collapse(z: Tensor) -> Tensor:
    """VICReg's variance term: how far each dimension's deviation falls short of 1."""
    return F.relu(1 - (z.var(0) + 1e-4).sqrt()).mean()


def covariance(z: Tensor) -> Tensor:
    """VICReg's covariance term."""
    centred = z - z.mean(0)
    return _off_diagonal_squares(centred.T @ centred / (len(z) - 1)) / z.shape[1]
