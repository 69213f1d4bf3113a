"""Functions that are given on the cells of a graph of moves, and blended between neighbouring cells."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchpvf.bases.base import Basis, rank_roughness
from torchpvf.graph.modes import is_concrete
from torchpvf.graph.neighbors import Locator, squared_distances

GEOMETRY = ("center", "factor", "landmarks", "table", "anchors", "anchor_cells")
VOTES = 4  # anchors. Beside a thin wall they disagree, and then neither side's functions hold alone
WIDTH = 0.6  # of the blend, in gaps between landmarks


class CellBasis(Basis, inferred=False):
    """The basis of a ``SpectralModel`` and of its agents. It is not fitted by itself.

    A state takes the cells of its nearest anchors, and blends the ``values`` of the cells that moves join to those.
    So no function is smeared across a wall.

    Attributes:
        center, factor: ``(width,)``, the scaling. Columns with the factor zero are not in the graph.
        landmarks: ``(m, width)``, a state in each cell.
        table: ``(m, a few)``, each cell and its nearest neighbours in the graph, padded with ``m``.
        anchors, anchor_cells: States of the data, and the cell of each.
        values, slope: ``(m, k)`` and ``(width, k)``. The features are the blend plus ``(obs - center) @ slope``.
        details: ``(anchors, j)`` or empty. Those of the nearest anchors are added to the last ``j`` features.
    """

    center: Tensor
    factor: Tensor
    landmarks: Tensor
    table: Tensor
    anchors: Tensor
    anchor_cells: Tensor
    values: Tensor
    slope: Tensor
    details: Tensor

    def __init__(self, *buffers: str) -> None:
        super().__init__(*GEOMETRY, "values", "slope", "details", *buffers)

    def extended(self, values: Tensor, slope: Tensor, details: Tensor) -> "CellBasis":
        """A basis on the same cells, with more features after these."""
        other, geometry = CellBasis().to(self.device), {name: getattr(self, name) for name in GEOMETRY}
        other._store(
            {name: self.facts[name] for name in ("obs_shape", "layout", "gap")},
            **geometry,
            values=torch.cat([self.values, values.to(self.values)], 1),
            slope=torch.cat([self.slope, slope.to(self.slope)], 1),
            details=details,
            roughness=torch.cat([self.roughness, rank_roughness(1).to(self.roughness).expand(values.shape[1])]),
        )
        other._locator = self._locator  # whose tree is built once
        return other

    def fit(self, data: Any) -> Self:
        self.require_fitted()
        return self

    def embed(self, rows: Tensor) -> Tensor:
        """``(n, d)``, the graph's coordinates."""
        return ((rows.to(self.center) - self.center) * self.factor).index_select(1, self._columns)

    def nearest(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cell of each state ``(n, width)``, and its distance from the anchors."""
        center, factor, columns, homes = self._arrays
        distance, anchor = self._locator.tree.query(((rows - center) * factor)[:, columns])
        return homes[anchor], distance

    def coverage(self, obs: Tensor) -> float:
        squares = self._locator.k_nearest(self.embed(self.flat_rows(obs)[0]), 1)[0]
        return float((squares <= self.facts["gap"] ** 2).double().mean())

    def forward(self, obs: Tensor) -> Tensor:
        queries, gap, anchors = self.embed(obs), self.facts["gap"], self._locator.points
        votes = min(VOTES if gap else 1, len(anchors))
        if is_concrete(queries):
            nearest = self._locator.k_nearest(queries.detach().nan_to_num(), votes)[1]
        else:
            nearest = squared_distances(queries, anchors).topk(votes, largest=False).indices
        table = self._table[self._homes[nearest]]
        weights = blend(queries[:, None], self._points[table], gap).flatten(1) / votes
        blended = (weights[:, None] @ self.values[table.flatten(1).clamp_max(len(self.values) - 1)])[:, 0]
        if len(self.details):
            blended = blended + pad(self.details[nearest].mean(1), (blended.shape[1] - self.details.shape[1], 0))
        return torch.addmm(blended, obs.to(self.center) - self.center, self.slope)

    def _restore(self) -> None:
        self._columns = self.factor.nonzero()[:, 0]
        self._table, self._homes = self.table.round().long(), self.anchor_cells.round().long()
        self._points, self._locator = padded(self.embed(self.landmarks)), Locator(self.embed(self.anchors))
        self._arrays = [each.numpy(force=True) for each in (self.center, self.factor, self._columns, self._homes)]


def padded(points: Tensor) -> Tensor:
    """With a last row that is too far away to get any weight."""
    return torch.cat([points, torch.full_like(points[:1], 1e100)])


def blend(queries: Tensor, around: Tensor, gap: float) -> Tensor:
    """Gaussian weights ``(*, k)`` that sum to one, for ``queries`` ``(*, d)`` among the points ``(*, k, d)``."""
    return ((around - queries.unsqueeze(-2)).square().sum(-1) / (-2 * (WIDTH * gap or 1) ** 2)).softmax(-1)
