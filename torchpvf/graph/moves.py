"""Graphs whose edges are observed moves, and so do not cross walls."""

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from torchpvf import limits
from torchpvf.graph.neighbors import Locator
from torchpvf.graph.sparse import to_scipy
from torchpvf.graph.walls import cells_by_side

CHOICES = 8  # landmarks that a state may join
MAX_SMOOTHING = 200
SMOOTHING = 2.0  # how far averaging over time should move a state, in gaps between landmarks
RARE = 0.03  # a road of the coarse map carries at least this share of the flow at its ends
SLACK = 1.3  # a route up to this many times the straight line is no detour


def assign_cells(points: Tensor, landmarks: Locator, source: Tensor, target: Tensor) -> Tensor:
    """The landmark of each state ``(n, d)``: the nearest on its own side of any wall, judged by the moves.

    The nearest landmark may lie across a thin wall, and its cell would then join the two sides. In the plane,
    ``cells_by_side`` finds the walls. Elsewhere, the mean of the states just before and after a state lies well inside
    its room. Those means give a coarse map that does not leak, on which a landmark across a wall is a long detour away.
    """
    size = len(landmarks.points)
    squares, near = (x.cpu().numpy() for x in landmarks.k_nearest(points, min(CHOICES, size)))
    if len(points) == size:
        return torch.from_numpy(near[:, 0])
    limits.DENSE_NODES.check(size)
    gap = float(landmarks.own_nearest(2)[0][:, 1].median().sqrt())
    moved = (source != target).numpy()
    ends = source.numpy()[moved], target.numpy()[moved]
    if sides := cells_by_side(points.cpu().numpy(), landmarks.points.cpu().numpy(), near, np.stack(ends), gap):
        return torch.from_numpy(sides.cell)
    means = torch.from_numpy(_trajectory_means(points.cpu().numpy(), ends, SMOOTHING * gap)).to(points)

    # The map's nodes are the landmarks that the means do not shun, as they shun those beside a wall.
    fair_share = 1 / np.bincount(near[:, 0])[near[:, 0]]  # so that a crowded room does not outvote its neighbour
    favoured = np.bincount(landmarks.nearest(means).cpu().numpy(), fair_share, size) >= 0.99
    inner = landmarks.points[torch.from_numpy(favoured)]
    region, inner = Locator(inner).nearest(means).cpu().numpy(), inner.cpu()
    flow = _symmetric_counts((region[ends[0]], region[ends[1]]), len(inner)).toarray()
    np.fill_diagonal(flow, 0)
    straight = torch.cdist(inner, inner).numpy()
    roads = straight * (flow > RARE * np.sqrt(np.outer(flow.sum(1), flow.sum(1))))
    detour = (dijkstra(sp.csr_array(roads), limit=20 * gap) - SLACK * straight - gap).clip(0, 20 * gap)

    own = squares[:, 0] < 1e-12 * gap**2  # the states that are landmarks
    home = Locator(inner).nearest(landmarks.points.cpu()).numpy()
    home[near[own, 0]] = region[own]
    cost = np.sqrt(squares) + detour[region[:, None], home[near]]
    return torch.from_numpy(near[np.arange(len(near)), cost.argmin(1)])


def _trajectory_means(points: np.ndarray, ends: tuple[np.ndarray, np.ndarray], distance: float) -> np.ndarray:
    """Average states with their neighbours in time, until they have typically moved by ``distance``."""
    walk = _symmetric_counts(ends, len(points)) + sp.eye_array(len(points))
    walk, means = sp.csr_array(walk / walk.sum(1)[:, None]), points
    for _ in range(MAX_SMOOTHING):
        means = walk @ means
        if np.square(means[::16] - points[::16]).sum(1).mean() >= distance**2:
            break
    return means


def _symmetric_counts(ends: tuple[np.ndarray, np.ndarray], size: int) -> sp.csr_array:
    counts = sp.csr_array((np.ones(len(ends[0])), ends), shape=(size, size))
    return counts + counts.T


def padded_rows(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's columns and values as two ``(n, width)`` tables, padded with column ``n`` and zero."""
    matrix = to_scipy(weights)
    size, lengths = len(weights), np.diff(matrix.indptr)
    limits.EDGES.check(size * int(lengths.max()))
    filled = np.arange(lengths.max()) < lengths[:, None]
    columns, values = np.full(filled.shape, size), np.zeros(filled.shape)
    columns[filled], values[filled] = matrix.indices, matrix.data
    return torch.from_numpy(columns).to(weights.device), torch.from_numpy(values).to(weights.device)
