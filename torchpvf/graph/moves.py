"""Graphs whose edges are observed moves, and so do not cross walls."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from torchpvf import limits
from torchpvf.graph.affinity import to_scipy
from torchpvf.graph.neighbors import Locator

CHOICES = 5  # landmarks that a state may join
PASSES = 8


def assign_cells(points: Tensor, landmarks: Locator, source: Tensor, target: Tensor) -> Tensor:
    """The landmark that each state ``(n, d)`` belongs to, given moves from ``source`` to ``target``.

    The nearest landmark may lie across a thin wall, and its cell would then join the two sides. So each
    state joins the near landmark whose other members come from and go to the same places as it does. A cell
    that straddles a wall loses its minority, pass by pass.
    """
    size = len(landmarks.points)
    distances, near = (x.cpu().numpy() for x in landmarks.k_nearest(points, min(CHOICES, size)))
    rows = np.arange(len(near))
    moves = sp.csr_array((np.ones(len(source)), (source.numpy(), target.numpy())), shape=(len(rows),) * 2)
    moves = _row_normalized(moves + moves.T + 1e-9 * sp.eye_array(len(rows)))
    prior = np.exp(-(distances - distances[:, :1]) / (WIDTH * np.median(distances[:, -1])))
    prior[distances[:, 0] < 1e-12 * distances[:, -1], 1:] = 0  # a landmark is its own
    cell = near[:, 0]
    for _ in range(PASSES):
        members = sp.csr_array((np.ones(len(rows)), (rows, cell)), shape=(len(rows), size))
        company = members
        for _ in range(HOPS):
            company = (moves @ company + company) / 2
        usual = _row_normalized(members.T @ company)
        usual = _row_normalized(usual @ usual)
        agreement = np.stack([(company * usual[choice]).sum(1) for choice in near.T], 1)
        cell = near[rows, (prior * (agreement + 1e-12)).argmax(1)]
    return torch.from_numpy(cell)


WIDTH, HOPS = 1.0, 3


def _row_normalized(matrix: sp.sparray) -> sp.csr_array:
    return sp.csr_array(sp.diags_array(1 / np.maximum(matrix.sum(1), 1e-300)) @ matrix)


def padded_rows(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's columns and values as two ``(n, width)`` tables, padded with column ``n`` and zero."""
    matrix = to_scipy(weights)
    size, lengths = len(weights), np.diff(matrix.indptr)
    limits.EDGES.check(size * int(lengths.max()))
    filled = np.arange(lengths.max()) < lengths[:, None]
    columns, values = np.full(filled.shape, size), np.zeros(filled.shape)
    columns[filled], values[filled] = matrix.indices, matrix.data
    return torch.from_numpy(columns).to(weights.device), torch.from_numpy(values).to(weights.device)
