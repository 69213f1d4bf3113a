"""Cutting the states into cells, and blending between them."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from torchpvf.bases.cells import blend, padded
from torchpvf.data.rows import distinct_rows
from torchpvf.data.transitions import Transitions
from torchpvf.graph.landmarks import candidate_pool, farthest_points
from torchpvf.graph.moves import CHOICES
from torchpvf.graph.neighbors import Locator
from torchpvf.graph.walls import cells_by_side
from torchpvf.models.motion import Motion

ROWS_A_CELL, MOST_CELLS = 50, 2_000  # enough to see each action a few times; few enough to plan in milliseconds
REPLAYED_ROWS = 10  # a cell needs fewer where its moves are replayed rather than counted
NEIGHBORS = 8  # cells in a blend


class Partition(NamedTuple):
    points: Tensor  # (n, d), the distinct states in the graph's coordinates
    chosen: Tensor  # (m,), the landmarks among them
    cell: Tensor  # (n,)
    gap: float  # between neighbouring landmarks; zero if each state is a cell
    apart: np.ndarray | None  # (m, m), whether a wall parts two cells


def partition(data: Transitions, motion: Motion, count: int | None, rng: np.random.Generator) -> Partition:
    """``count`` evenly spread cells, in the graph's coordinates."""
    (states, source, target), factor = data.index, torch.from_numpy(motion.factor)
    points = ((states.double() - states.double().mean(0)) * factor)[:, factor > 0]
    count = count or int(np.clip(len(data) // (REPLAYED_ROWS if motion.drifts else ROWS_A_CELL), 16, MOST_CELLS))
    numbered = torch.column_stack([points, torch.arange(len(points))])
    if len(thinned := distinct_rows(points.numpy().round())[0]) >= 4 * count:  # so that rare places get their share
        numbered = numbered[thinned]
    pool = candidate_pool(numbered, 25 * count, rng)[:, -1].long()
    chosen = pool[farthest_points(points[pool], min(count, len(pool)), exact=count)]
    locator = Locator(points[chosen])
    gap = float(locator.own_nearest(2)[0][:, 1].median().sqrt())
    near = locator.k_nearest(points, min(1 if motion.drifts else CHOICES, len(chosen)))[1]
    moves = torch.stack([source, target])[:, (points[source] != points[target]).any(1)].numpy()
    sides = None if motion.drifts else cells_by_side(points.numpy(), locator.points.numpy(), near.numpy(), moves, gap)
    used, cell = (torch.from_numpy(sides.cell) if sides else near[:, 0]).unique(return_inverse=True)
    return Partition(points, chosen[used], cell, gap, sides.apart[np.ix_(used, used)] if sides else None)


def neighbors(points: Tensor, links: sp.csr_array, barred: np.ndarray, gap: float) -> Tensor:
    """``(m, NEIGHBORS)``: each cell, then the nearest that are one or two ``links`` away, padded with ``m``.

    Cells between which the way is ``barred``, if only in one direction, are no neighbours.
    """
    distances = torch.cdist(points, points)
    short = (links >= 1) * (1.0 - (barred := barred | barred.T)) + sp.eye_array(len(points))
    distances[torch.from_numpy((short @ short).toarray() * ~barred == 0) | (distances > 3 * gap)] = torch.inf
    distances, table = distances.fill_diagonal_(-1).topk(min(NEIGHBORS, len(points)), largest=False)
    return table.where(distances.isfinite(), len(points))


def blends(points: np.ndarray, cell: np.ndarray, landmarks: Tensor, table: Tensor, gap: float) -> sp.csr_array:
    """``(n, m)`` the weights with which the cells' values are blended at ``points``."""
    around, (size, width) = padded(landmarks)[table], table.shape
    parts = zip(*(torch.from_numpy(each).split(16_384) for each in (points, cell)), strict=True)
    weights = torch.cat([blend(part, around[homes], gap).float() for part, homes in parts]).numpy().ravel()
    columns = table.clamp_max(size - 1).int()[cell].numpy().ravel()
    return sp.csr_array((weights, columns, np.arange(0, len(weights) + 1, width)), (len(points), size))
