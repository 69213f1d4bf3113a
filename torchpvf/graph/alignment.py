"""Keeping landmarks and features near an earlier set of them."""

import torch
from torch import Tensor

from torchpvf.graph.landmarks import farthest_points
from torchpvf.graph.neighbors import Locator

NEIGHBORS = 10  # a state is new if it is farther from its landmark than this many other landmarks are
MIXTURE_RIDGE = 0.01  # towards the rotation, which settles the functions on the new rows
FEW_NEW = 0.1  # of the landmarks: past this, covering them counts for more than staying near
SPANNED = 0.97  # of the smoothest eigenvectors' energy: with less, many small updates have left the features stale
CARRY_RIDGE = 1e-7  # of the features' mean square; it only settles what the states leave open


def is_new(points: Tensor, queries: Tensor, neighbors: int = NEIGHBORS) -> Tensor:
    """``(n,)`` whether each query is farther from its nearest point than that is from so many neighbours."""
    locator = Locator(points)
    distances, cell = (x[:, 0] for x in locator.k_nearest(queries, 1))
    return distances > locator.own_nearest(min(neighbors + 1, len(points)))[0][cell, -1]


def exchange(points: Tensor, queries: Tensor, offered: Tensor) -> Tensor:
    """``(m,)`` indices into the ``m`` points and then ``queries[offered]``, of ``m`` that are spread out over both.

    Points that stay keep their places. Of two that are alike, the one with fewer queries around it goes.
    """
    size, candidates = len(points), queries[offered]
    places = torch.arange(size, device=points.device)
    if len(candidates):
        visits = Locator(points).nearest(queries[~offered]).bincount(minlength=size + len(candidates)).double()
        favor = 1 + 0.5 * visits / (visits + len(queries) / size)
        chosen = farthest_points(torch.cat([points, candidates]), size, favor.cpu().numpy())
        places[~torch.isin(places, chosen)] = chosen[chosen >= size]
    return places


def nearest_mixture(
    vectors: Tensor, old: Tensor, weight: Tensor, others: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """``(K, k)`` such that ``vectors @ it`` is near ``old``.

    While few rows are new and the old functions still span the smoothest vectors, that is their least-squares fit.
    Otherwise it is the rotation of the ``k`` smoothest vectors that comes nearest (orthogonal Procrustes).

    Args:
        vectors: ``(m, K)``, from the smoothest, with ``K ≥ k``.
        old: ``(m, k)``.
        weight: ``(m,)``, 1 for an old row and near 0 for a new one.
        others: More old rows of both, between the landmarks, where rough functions would otherwise be free to move.
    """
    count, weighted = old.shape[1], vectors * weight[:, None] / len(vectors)
    rotation = torch.eye(vectors.shape[1], count).to(old)  # the first, the constant or like it, stays as it is
    left, _, right = torch.linalg.svd(weighted[:, 1:count].T @ old[:, 1:])
    rotation[1:count, 1:] = left @ right
    smooth = vectors[:, : -(-count // 2)]  # those near the cut change places at any small change
    spanned = (torch.linalg.qr(old)[0].T @ smooth).square().sum() / smooth.square().sum()
    if weight.mean() < 1 - FEW_NEW or spanned < SPANNED:
        return rotation
    if others is not None:
        weighted = torch.cat([weighted, others[0] / len(others[0])])
        vectors, old = torch.cat([vectors, others[0]]), torch.cat([old, others[1]])
    gram = weighted.T @ vectors + MIXTURE_RIDGE * torch.eye(len(rotation)).to(old)
    return rotation + torch.linalg.solve(gram, weighted.T @ (old - vectors @ rotation))


def transfer(before: Tensor, after: Tensor, weight: Tensor) -> Tensor:
    """``(k, k)`` such that ``after @ it`` is nearest to ``before``, both ``(n, k)``, with a ``weight`` on each row."""
    weighted = after * weight[:, None]
    gram, identity = weighted.T @ after, torch.eye(after.shape[1]).to(after)
    ridge = CARRY_RIDGE * gram.diagonal().mean().clamp_min(1e-300) * identity
    return identity + torch.linalg.solve(gram + ridge, weighted.T @ (before - after))
