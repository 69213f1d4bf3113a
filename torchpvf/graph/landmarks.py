"""Choosing the states that become the nodes of the graph."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from torchpvf.graph.neighbors import Locator, squared_distances

Sampling = Literal["farthest", "random", "kmeans", "norm", "leverage"]

SKETCH = 500  # rows of the kernel that its columns are scored on
EXACT_FARTHEST = 1_000  # landmarks that are picked one at a time; the rest are picked in batches


def candidate_pool(states: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    """About ``size`` of the distinct ``states`` in random order, with the extremes of every column."""
    if len(states) <= size:
        return states[torch.from_numpy(rng.permutation(len(states)))]
    picked = rng.choice(len(states), size, replace=False)
    values = states.numpy()
    return states[np.r_[picked, np.setdiff1d(np.r_[values.argmin(0), values.argmax(0)], picked)]]


def choose_landmarks(
    states: Tensor, points: Tensor, count: int, sampling: Sampling, rng: np.random.Generator
) -> Tensor:
    """``count`` landmarks for shuffled ``states``, whose scaled coordinates are ``points``."""
    if sampling == "random":
        return states[:count]
    if sampling == "farthest":
        return states[farthest_points(points, count)]
    if sampling != "kmeans":  # without replacement: the earliest of clocks that ring at those rates
        rates = column_scores(points, count, sampling).cpu().numpy()
        return states[(rng.exponential(size=len(rates)) / rates.clip(1e-300)).argsort()[:count]]
    # The member nearest to each centre, because a mean of states need not be a possible state.
    centers, cell = kmeans(points, count)
    distances = (points - centers[cell]).square().sum(1)
    return states[best_in_cell(-distances.float(), cell)]  # the two members of a pair tie, whatever the rounding


def column_scores(points: Tensor, count: int, kind: str) -> Tensor:
    """``(n,)`` the squared norm or the leverage of each column of a Gaussian kernel (Drineas and Mahoney, 2005).

    Both are estimated from a few of its rows. Norms are greatest where ``points`` crowd, and leverage where they don't.
    """
    spread = points[farthest_points(points, min(count, SKETCH))]
    width = 4 * Locator(spread).own_nearest(min(2, len(spread)))[0][:, -1].median().clamp_min(1e-300)
    rows = points[:SKETCH] if kind == "norm" else spread

    def kernel(part: Tensor) -> Tensor:
        return (squared_distances(part, rows) / -width).exp()

    whitening = torch.eye(len(rows)).to(points)
    if kind == "leverage":
        gram = sum(kernel(part).T @ kernel(part) for part in points.split(8_192))
        whitening = torch.linalg.inv(torch.linalg.cholesky(gram + 1e-6 * whitening)).T
    scores = [(kernel(part) @ whitening).square().sum(1) for part in points.split(8_192)]
    return torch.cat(scores)


def farthest_points(points: Tensor, count: int, favor: np.ndarray | None = None, exact: int = EXACT_FARTHEST) -> Tensor:
    """Indices of ``count`` points, each as far as possible from those before it.

    ``favor`` multiplies each point's squared distance. Drawn at random, it gives crowded regions more points.
    """
    columns = np.ascontiguousarray(points.T.cpu().numpy())
    half_norms = np.square(columns).sum(0) / 2
    gap, chosen = np.full(len(points), np.inf), [0]
    for _ in range(min(count, exact) - 1):
        last = chosen[-1]
        distance = half_norms - columns[:, last] @ columns
        distance += half_norms[last]
        np.minimum(gap, distance, out=gap)
        gap[last] = -1
        chosen.append(int((gap if favor is None else gap * favor).argmax()))
    picked = torch.tensor(chosen, device=points.device)
    while len(picked) < count:  # the farthest point of each cell, from the widest cells
        distances, cell = (x[:, 0] for x in Locator(points[picked]).k_nearest(points, 1))
        distances[picked] = -1
        best = best_in_cell(distances, cell)
        best = best[distances[best] >= 0]
        wanted = min(count - len(picked), len(picked) // 3, len(best))
        picked = torch.cat([picked, best[distances[best].topk(wanted).indices]])
    return picked


def kmeans(points: Tensor, count: int, iterations: int = 15) -> tuple[Tensor, Tensor]:
    """Lloyd's algorithm from a farthest-point start. Returns the centres and each point's cell."""
    centers = points[farthest_points(points, count)]
    cell = Locator(centers).nearest(points)
    for _ in range(iterations):
        sums = torch.zeros_like(centers).index_add_(0, cell, points)
        moved = sums / cell.bincount(minlength=count).clamp_min(1)[:, None]
        new_cell = Locator(moved).nearest(points)
        if new_cell.bincount(minlength=count).min() == 0:  # stop rather than lose a landmark
            break
        centers, cell = moved, new_cell
    return centers, cell


def best_in_cell(score: Tensor, cell: Tensor) -> Tensor:
    """The index of the highest-scoring member of each cell that has members."""
    size = int(cell.max()) + 1
    top = score.new_full((size,), -torch.inf).scatter_reduce_(0, cell, score, "amax")
    winners = (score == top[cell]).nonzero()[:, 0]
    best = cell.new_full((size,), -1).scatter_reduce_(0, cell[winners], winners, "amax")
    return best[best >= 0]
