"""Keeping landmarks and features near an earlier set of them."""

import torch
from torch import Tensor

from torchpvf.graph.landmarks import farthest_points
from torchpvf.graph.neighbors import Locator

NEIGHBORS = 10  # a state is new if it is farther from its landmark than this many other landmarks are
CARRY_RIDGE = 1e-7  # of the features' mean square; it only settles what the states leave open


def is_new(points: Tensor, queries: Tensor, neighbors: int = NEIGHBORS) -> Tensor:
    """``(n,)`` whether each query is farther from its nearest point than that is from so many neighbours."""
    locator = Locator(points)
    distances, cell = (x[:, 0] for x in locator.k_nearest(queries, 1))
    return distances > locator.own_nearest(min(neighbors + 1, len(points)))[0][cell, -1]


def exchange(points: Tensor, candidates: Tensor) -> Tensor:
    """``(m,)`` indices into the ``m`` points and then the candidates, of ``m`` that are spread out over both.

    Points that stay keep their places.
    """
    size = len(points)
    places = torch.arange(size, device=points.device)
    if len(candidates):
        chosen = farthest_points(torch.cat([points, candidates]), size)
        places[~torch.isin(places, chosen)] = chosen[chosen >= size]
    return places


def nearest_mixture(vectors: Tensor, old: Tensor, weight: Tensor) -> Tensor:
    """``(K, k)`` with orthonormal columns, such that ``vectors @ it`` is near ``old`` (orthogonal Procrustes).

    The first vector, which is the constant or like it, stays as it is. The next ones up to three quarters of ``k`` stay
    in the span. The others are open, since eigenvectors on either side of the cut change places at any small change.

    Args:
        vectors: ``(m, K)``, from the smoothest, with ``K ≥ k``.
        old: ``(m, k)``.
        weight: ``(m,)``, of each row.
    """
    overlap = (vectors.T @ (old * weight[:, None]))[1:, 1:]
    count = overlap.shape[1]
    kept = 3 * count // 4
    first = torch.eye(1).to(old)
    if not count:
        return torch.nn.functional.pad(first, (0, 0, 0, len(overlap)))
    missed = torch.linalg.svd(overlap[:kept])[2][kept:].T  # the old directions that those leave out
    others = torch.linalg.svd(overlap[kept:] @ missed, full_matrices=False)[0]
    span = torch.block_diag(torch.eye(kept).to(old), others)
    left, _, right = torch.linalg.svd(span.T @ overlap)
    return torch.block_diag(first, span @ left @ right)


def transfer(before: Tensor, after: Tensor, weight: Tensor) -> Tensor:
    """``(k, k)`` such that ``after @ it`` is nearest to ``before``, both ``(n, k)``, with a ``weight`` on each row."""
    weighted = after * weight[:, None]
    gram, identity = weighted.T @ after, torch.eye(after.shape[1]).to(after)
    ridge = CARRY_RIDGE * gram.diagonal().mean().clamp_min(1e-300) * identity
    return identity + torch.linalg.solve(gram + ridge, weighted.T @ (before - after))
