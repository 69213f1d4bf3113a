"""Edges and weights. One ``GraphSpec`` gives the rows of the graph and the row of any new state."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from torchpvf import limits
from torchpvf.graph import sparse
from torchpvf.graph.arrays import Array, ops
from torchpvf.graph.neighbors import Locator

Edges = Literal["full", "knn", "radius", "transitions"]
Weights = Literal["binary", "gaussian", "self_tuning"]
Symmetrize = Literal["sum", "wwt", "wtw"]

TIE = 1 + 1e-5  # squared distances this close count as equal, so rounding cannot add or drop an edge
TINY = 1e-9
NO_EDGE = -1e38  # a log weight; ONNX holds constants in float32


@dataclass(frozen=True)
class GraphSpec:
    """The rule for the directed weight ``K(x, y)``, and for making it symmetric. Lengths are squared."""

    edges: Edges
    weights: Weights
    symmetrize: Symmetrize
    num_neighbors: int
    squared_radius: float
    bandwidth: float

    def log_weights(self, distances: Array, spacing: Array, reach: Array, way: str | None = None) -> Array:
        """Log weights between states and landmarks, ``NO_EDGE`` where there is no edge.

        Args:
            distances: ``(n, m)`` squared distances. A landmark is its own nearest, so it has a self-loop.
            spacing, reach: Each landmark's ``local_scales``.
            way: ``"wwt"`` for ``K(x, y)``, ``"wtw"`` for ``K(y, x)``, ``"sum"`` for both. By default the
                first hop of this graph's symmetrisation.
        """
        way, op = way or self.symmetrize, ops(distances)
        if self.weights == "self_tuning":
            own = op.smallest(distances, self.num_neighbors)
            logs = -distances / (op.clamp(own, 1e-30) * spacing) ** 0.5
        else:
            logs = distances * (-1 / self.bandwidth if self.weights == "gaussian" else 0.0)
        if self.edges == "full":
            return logs
        plain = op.stop_gradient(distances)
        # `count` is the number of directions in which the edge runs.
        if self.edges == "knn" and way != "wtw":
            count = op.within(plain, op.smallest(plain, self.num_neighbors) * TIE)
            if way == "sum":
                count += op.within(plain, reach)
        else:  # a state out of everyone's reach holds on to its nearest landmark
            limit = reach if self.edges == "knn" else self.squared_radius * TIE
            count = op.within(plain, op.clamp(op.smallest(plain, 0), limit))
        count -= 1  # its logarithm, for 0, 1 or 2, in a way that is several times faster than taking it
        count *= -NO_EDGE
        return logs + op.at_most(count, math.log(2))


def local_scales(nearest: Tensor, num_neighbors: int) -> tuple[Tensor, Tensor]:
    """Each landmark's ``spacing`` and ``reach``, from its ascending squared distances ``(m, more than k)``.

    The spacing is the distance to the k-th neighbour. The reach lies midway to the next landmark beyond, so
    that a small move from a landmark keeps the edges that point at it.
    """
    spacing = nearest[:, num_neighbors].clamp_min(TINY * float(nearest.max()))
    beyond = nearest.masked_fill(nearest <= spacing[:, None] * TIE, torch.inf).amin(1)
    return spacing, torch.where(beyond.isfinite(), (spacing * TIE + beyond) / 2, spacing * TIE)


def point_graph(
    spec: GraphSpec, distances: Tensor, table: Tensor | None, spacing: Tensor, reach: Tensor
) -> tuple[Tensor, Tensor | None]:
    """The symmetric weights ``W`` among landmarks and, for ``WWᵀ`` and ``WᵀW``, the second hop.

    ``distances`` are to all landmarks, which gives dense matrices, or to those in the neighbour ``table``,
    which gives sparse ones. The second hop ``T`` turns a first-hop row into a row of ``W``.
    """
    if table is None:
        directed = spec.log_weights(distances, spacing, reach, "wwt").exp()
    else:
        if spec.edges == "knn":
            table, distances = _linked_columns(table, distances, reach)
        # An edge in this direction does not depend on the reach of its far end.
        directed = sparse.from_table(table, spec.log_weights(distances, spacing.take(table), None, "wwt").exp_())
    # Only k-nearest-neighbour edges need adding up; the others are symmetric already.
    return symmetrized(directed, spec.symmetrize, 1.0 if spec.edges == "knn" else 0.5)


def symmetrized(directed: Tensor, symmetrize: Symmetrize, share: float) -> tuple[Tensor, Tensor | None]:
    """``share·(K + Kᵀ)``, ``KKᵀ`` or ``KᵀK``, and for the last two the second hop."""
    matrix = sparse.to_scipy(directed) if directed.is_sparse_csr else directed

    def tensor(result: Array) -> Tensor:
        return sparse.from_scipy(result, directed.device) if directed.is_sparse_csr else result

    if symmetrize == "sum":
        return tensor((matrix + matrix.T) * share), None
    second = matrix.T if symmetrize == "wwt" else matrix
    return tensor(second.T @ second), tensor(second)


def radius_table(locator: Locator, squared_radius: float, at_least: int) -> tuple[Tensor, Tensor]:
    """Squared distances to and indices of enough neighbours to hold every landmark's ball."""
    sizes = locator.tree.query_ball_point(locator.tree.data, (squared_radius * TIE) ** 0.5, return_length=True)
    width = min(max(2 * int(sizes.max()), at_least), len(sizes))
    limits.EDGES.check(width * len(sizes))
    return locator.own_nearest(width)


def with_reverse_edges(table: Tensor, distances: Tensor, reach: Tensor) -> Tensor:
    """Make room in each row of a k-NN table for the far landmarks that count that row as a neighbour."""
    near, lengths = _linked_columns(table, distances, reach)
    far, places = ((lengths <= reach[:, None]) & (lengths * TIE >= distances[:, -1].contiguous()[near])).nonzero().T
    rows = table[far, places]
    missing = (table[rows] != far[:, None]).all(1)
    rows, order = rows[missing].sort(stable=True)
    rank = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
    count = table.new_full((len(table), int(rank.max()) + 1 if len(rows) else 0), len(table))
    count[rows, rank] = far[missing][order]
    return torch.cat([table, count], 1)


def _linked_columns(table: Tensor, distances: Tensor, reach: Tensor) -> tuple[Tensor, Tensor]:
    """A k-NN table and its distances, without the columns in which no landmark has an edge."""
    width = int(torch.searchsorted(distances, reach[:, None], right=True).max())
    return table[:, :width].contiguous(), distances[:, :width].contiguous()
