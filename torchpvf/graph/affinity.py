"""The graph: one rule for edges and weights gives both the landmarks' rows and the row of any new state."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from torchpvf import limits
from torchpvf.graph import sparse
from torchpvf.graph.modes import is_concrete
from torchpvf.graph.neighbors import Locator, kth_smallest

Weights = Literal["binary", "gaussian", "self_tuning"]
Symmetrize = Literal["sum", "wwt", "wtw"]

TIE = 1 + 1e-5  # squared distances this close count as equal, so rounding cannot add or drop an edge
TINY = 1e-9
NO_EDGE = -1e38  # a log weight; ONNX holds constants in float32


class Pairs(NamedTuple):
    """States ``x`` and landmarks ``y`` that an edge may join. A landmark is its own nearest, so it has a loop."""

    distances: Tensor  # (n, m), squared
    spacing: Tensor  # this and the next are the landmarks' `local_scales`
    reach: Tensor
    way: Symmetrize = "wwt"  # "wwt" asks for K(x, y), "wtw" for K(y, x), "sum" for both


@dataclass(frozen=True)
class GraphSpec:
    """The rule for the directed weight ``K(x, y)``, and for making it symmetric. Lengths are squared."""

    edges: "Edges"
    weights: Weights
    symmetrize: Symmetrize
    num_neighbors: int
    squared_radius: float
    bandwidth: float

    @property
    def gaussian(self) -> bool:
        """Whether this is the Gaussian kernel on all pairs, which is smooth and positive definite."""
        return type(self.edges) is Edges and self.weights == "gaussian"


class Edges:
    """Edges between all pairs (``"full"``), with the weights W1 to W3. A subclass overrides ``log_weights``."""

    name, way_out = "full", "raise bandwidth"  # how to join a graph in parts
    share = 0.5  # of K + Kᵀ

    def log_weights(self, pairs: Pairs, spec: GraphSpec) -> Tensor:
        """``(n, m)``, with ``NO_EDGE`` where there is no edge."""
        if spec.weights == "self_tuning":
            own = kth_smallest(pairs.distances, spec.num_neighbors)
            return -pairs.distances / (own.clamp_min(1e-30) * pairs.spacing) ** 0.5
        return pairs.distances * (-1 / spec.bandwidth if spec.weights == "gaussian" else 0.0)


class Radius(Edges):
    """E1. A state out of everyone's reach holds on to its nearest landmark."""

    name, way_out = "radius", "raise radius"

    def log_weights(self, pairs: Pairs, spec: GraphSpec) -> Tensor:
        count = self.directions(pairs.distances.detach(), pairs, spec)
        # The logarithm of 0, 1 or 2, in a way that is several times faster than taking it.
        return super().log_weights(pairs, spec) + count.sub_(1).mul_(-NO_EDGE).clamp_max(math.log(2))

    def directions(self, distances: Tensor, pairs: Pairs, spec: GraphSpec) -> Tensor:
        """In how many directions each edge runs."""
        return _within(distances, distances.amin(1, keepdim=True).clamp_min(spec.squared_radius * TIE))

    def among(self, locator: Locator, near: Pairs, table: Tensor, spec: GraphSpec) -> tuple[Tensor, Tensor]:
        """A large graph's sparse ``K``, and its neighbour table, from a ``table`` of each landmark's nearest."""
        sizes = locator.tree.query_ball_point(locator.tree.data, (spec.squared_radius * TIE) ** 0.5, return_length=True)
        width = min(max(2 * int(sizes.max()), table.shape[1]), len(sizes))
        limits.EDGES.check(width * len(sizes))
        distances, table = locator.own_nearest(width)
        return self._weigh(near._replace(distances=distances), table, spec), table

    def _weigh(self, near: Pairs, table: Tensor, spec: GraphSpec) -> Tensor:
        return sparse.from_table(table, self.log_weights(near._replace(spacing=near.spacing.take(table)), spec).exp_())


class NearestNeighbors(Radius):
    """E2: each state has a radius of its own, out to its k-th neighbour."""

    name, way_out, share = "knn", "raise num_neighbors", 1.0

    def directions(self, distances: Tensor, pairs: Pairs, spec: GraphSpec) -> Tensor:
        if pairs.way == "wtw":
            return _within(distances, distances.amin(1, keepdim=True).maximum(pairs.reach))
        count = _within(distances, kth_smallest(distances, spec.num_neighbors) * TIE)
        return count.add_(_within(distances, pairs.reach)) if pairs.way == "sum" else count

    def among(self, locator: Locator, near: Pairs, table: Tensor, spec: GraphSpec) -> tuple[Tensor, Tensor]:
        reach = near.reach[:, None]
        width = int(torch.searchsorted(near.distances, reach, right=True).max())  # no edge lies past this column
        linked, lengths = table[:, :width].contiguous(), near.distances[:, :width].contiguous()
        # Make room in each row for the far landmarks that count that row as a neighbour.
        far, places = ((lengths <= reach) & (lengths * TIE >= near.distances[:, -1].contiguous()[linked])).nonzero().T
        rows = table[far, places]
        missing = (table[rows] != far[:, None]).all(1)
        rows, order = rows[missing].sort(stable=True)
        rank = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
        reverse = table.new_full((len(table), int(rank.max()) + 1 if len(rows) else 0), len(table))
        reverse[rows, rank] = far[missing][order]
        return self._weigh(near._replace(distances=lengths), linked, spec), torch.cat([table, reverse], 1)


class Moves(Edges):
    """Edges along observed moves, which ``graph.moves`` counts. The kernel only tilts them away from a landmark."""

    name, way_out = "transitions", "gather more transitions"


EDGES = {edges.name: edges for edges in (Edges(), NearestNeighbors(), Radius(), Moves())}
EdgesLike = Literal["full", "knn", "radius", "transitions"] | Edges


def _within(distances: Tensor, limit: Tensor) -> Tensor:
    """1 or 0. Written straight into floats, the comparison is vectorised."""
    eager = is_concrete(distances)
    return torch.le(distances, limit, out=torch.empty_like(distances)) if eager else (distances <= limit).to(distances)


def local_scales(nearest: Tensor, num_neighbors: int) -> tuple[Tensor, Tensor]:
    """Each landmark's ``spacing`` and ``reach``, from its ascending squared distances ``(m, more than k)``.

    The spacing is the distance to the k-th neighbour. The reach lies midway to the next landmark beyond, so
    that a small move from a landmark keeps the edges that point at it.
    """
    spacing = nearest[:, num_neighbors].clamp_min(TINY * (float(nearest.max()) or 1))
    beyond = nearest.masked_fill(nearest <= spacing[:, None] * TIE, torch.inf).amin(1)
    return spacing, torch.where(beyond.isfinite(), (spacing * TIE + beyond) / 2, spacing * TIE)


def symmetrized(directed: Tensor, symmetrize: Symmetrize, share: float) -> tuple[Tensor, Tensor | None]:
    """``share·(K + Kᵀ)``, ``KKᵀ`` or ``KᵀK``; for the last two, also the second hop from a state to that matrix."""
    matrix = sparse.to_scipy(directed) if directed.is_sparse_csr else directed

    def tensor(result: Any) -> Tensor:
        return sparse.from_scipy(result, directed.device) if directed.is_sparse_csr else result

    if symmetrize == "sum":
        return tensor((matrix + matrix.T) * share), None
    second = matrix.T if symmetrize == "wwt" else matrix
    return tensor(second.T @ second), tensor(second)
