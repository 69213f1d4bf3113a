"""A graph on landmark states, and the weights that tie any other state to it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchpvf import limits
from torchpvf.graph import affinity, moves, sparse
from torchpvf.graph.affinity import GraphSpec
from torchpvf.graph.arrays import Array, ops
from torchpvf.graph.neighbors import Locator, squared_distances

ALL_PAIRS = 1_500  # up to this many landmarks, a state is compared with every one
TABLE_WIDTH = 2.5  # past it, with this many times num_neighbors around its nearest landmark
BANDWIDTH = 4.5  # times the median squared distance to the k-th neighbour
MAX_ANCHORS = 200_000
LAID_OUT = 1 << 22  # the most numbers that `prepared` keeps
FAR = 1e10


def _none() -> Tensor:
    return torch.empty(0, dtype=torch.float64)


@dataclass(frozen=True)
class LandmarkGraph:
    """Landmarks in scaled coordinates, with what ``spec`` needs to weigh their edges.

    Attributes:
        points: ``(m, d)``.
        spacing, reach: ``(m,)``, see ``affinity.local_scales``.
        table: ``(m, width)``, for a large graph: the landmarks that states near each one can link to.
        table_logs: ``(m, width)``, for a graph of moves: those links' log weights, before the kernel.
        anchors, anchor_cells: For a graph of moves: states of the data, and the landmark of each. A new
            state takes the landmark of its nearest anchor, which is rarely across a wall.
    """

    spec: GraphSpec
    points: Tensor
    spacing: Tensor
    reach: Tensor
    table: Tensor = field(default_factory=_none)
    table_logs: Tensor = field(default_factory=_none)
    anchors: Tensor = field(default_factory=_none)
    anchor_cells: Tensor = field(default_factory=_none)
    _around, _relative = None, False

    @classmethod
    def buffer_names(cls) -> list[str]:
        return [item.name for item in fields(cls)[1:]]

    def buffers(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in self.buffer_names()}

    @classmethod
    def restore(cls, spec: Mapping[str, Any], buffers: Mapping[str, Any]) -> Self:
        state = {name: buffers[name] for name in cls.buffer_names()}
        state.update({name: state[name].round().long() for name in ("table", "anchor_cells")})
        return cls(GraphSpec(**spec), **state).prepared()

    @classmethod
    def from_points(
        cls, points: Tensor, options: SimpleNamespace, earlier: Self | None = None
    ) -> tuple[Self, Tensor, Tensor | None]:
        """Link landmarks by distance. Returns the graph, its weights and any second hop.

        An ``earlier`` graph on the first of these points spares most of the search for neighbours.
        """
        size = len(points)
        edges: Any = options.edges or ("radius" if options.radius else "full" if size < 2000 else "knn")
        k = min(options.num_neighbors or min(10, max(size // 10, 2)), size - 1)
        width = min(int(TABLE_WIDTH * (k + 1)), size)
        if edges == "full":
            limits.DENSE_NODES.check(size)
        limits.EDGES.check(size * width)
        table, locator = None, Locator(points)
        if edges == "full" or size <= max(ALL_PAIRS, 3 * width):
            distances = squared_distances(points, points).clamp_min(0).fill_diagonal_(0)
            nearest = distances.topk(width, largest=False).values
        elif earlier is not None and earlier.table.shape[-1] >= width and size < 1.5 * len(earlier.points):
            distances, table = nearest, _ = locator.extend_nearest(earlier.table[:, :width])
        else:
            distances, table = nearest, _ = locator.own_nearest(width)
        spacing, reach = affinity.local_scales(nearest, k)
        typical = float(spacing.median())
        spec = GraphSpec(
            edges,
            options.weights,
            options.symmetrize,
            k,
            squared_radius=options.radius**2 if options.radius else typical,
            bandwidth=options.bandwidth or BANDWIDTH * typical,
        )
        if table is not None and edges == "radius":
            distances, table = affinity.radius_table(locator, spec.squared_radius, width)
        weights, second_hop = affinity.point_graph(spec, distances, table, spacing, reach)
        if table is None and weights.count_nonzero() < 0.1 * weights.numel():
            weights = sparse.from_scipy(sparse.to_scipy(weights), weights.device)  # for the sparse eigensolver
        if table is not None and edges == "knn":
            table = affinity.with_reverse_edges(table, distances, reach)
        return cls(spec, points, spacing, reach, _none() if table is None else table), weights, second_hop

    @classmethod
    def from_moves(
        cls, points: Tensor, options: SimpleNamespace, states: Tensor, source: Tensor, target: Tensor
    ) -> tuple[Self, Tensor, None]:
        """Link landmarks by the moves ``states[source] -> states[target]`` between their cells."""
        size, locator = len(points), Locator(points)
        cell = moves.assign_cells(states, locator, source, target).to(points.device)
        nodes = torch.arange(size, device=points.device)
        rows, columns = torch.cat([cell[source], nodes]), torch.cat([cell[target], nodes])
        counts = sparse.from_entries(rows, columns, torch.ones_like(rows).double(), size)
        rows, columns, values = sparse.entries(counts)
        lengths = (points[rows] - points[columns]).square().sum(1)
        k = min(options.num_neighbors or 10, size - 1)
        spacing, reach = affinity.local_scales(locator.own_nearest(k + 1)[0], k)
        typical = max(float(lengths @ values / values.sum()), float(spacing.median()) / k)
        spec = GraphSpec("transitions", "gaussian", "sum", k, typical, options.bandwidth or 2 * typical)
        if options.weights == "binary":
            values = torch.ones_like(values)
        elif options.weights == "self_tuning":
            values = values / (1 + lengths / (spacing[rows] * spacing[columns]).sqrt())
        directed = sparse.from_entries(rows, columns, values, size)
        weights, _ = affinity.symmetrized(directed, options.symmetrize, 0.5)
        # At a landmark these links give its row of the graph; away from it the kernel tilts them.
        table, values = moves.padded_rows(weights)
        lengths = (points[table.clamp_max(size - 1)] - points[:, None]).square().sum(2)
        logs = values.clamp_min(1e-300).log() + lengths / spec.bandwidth
        keep = slice(None, None, -(-len(states) // MAX_ANCHORS))
        anchors, cells = torch.cat([points, states[keep]]), torch.cat([nodes, cell[keep]])
        graph = cls(spec, points, spacing, reach, table, logs, anchors, cells)
        return graph, directed if options.operator == "directed" else weights, None

    def holds_all_edges(self) -> bool:
        """Whether ``links`` at a landmark is certain to give its row of a large graph's weights.

        It is not if more neighbours are equally near than the table holds, or if they all but coincide.
        """
        if not len(self.table) or self.spec.edges == "transitions":
            return False
        nearest = self.points[self.table[:, self.spec.num_neighbors]]
        apart = (nearest - self.points).square().sum(1) * affinity.TIE > self.spacing
        return bool((apart & (self.reach > self.spacing * affinity.TIE)).all())

    def narrowed(self, factor: float) -> tuple[Self, Tensor, Tensor | None]:
        """This all-pairs graph with its bandwidth multiplied by ``factor``."""
        spec = replace(self.spec, bandwidth=self.spec.bandwidth * factor)
        distances = squared_distances(self.points, self.points).clamp_min(0)
        return replace(self, spec=spec), *affinity.point_graph(spec, distances, None, self.spacing, self.reach)

    def __post_init__(self) -> None:
        for name in ("locator", "_packed"):  # now, as a traced forward pass cannot fill a cache
            getattr(self, name)

    @cached_property
    def locator(self) -> Locator:
        return Locator(self.anchors if len(self.anchors) else self.points)

    @cached_property
    def _packed(self) -> Tensor:
        """``(m + 1, d + 2)``: coordinates, spacing and reach, with a last row for the table's padding, far away."""
        packed = torch.cat([self.points, self.spacing[:, None], self.reach[:, None]], 1)
        padding = packed.new_ones(1, packed.shape[1])
        padding[:, :-2] = 1e100
        return torch.cat([packed, padding])

    def prepared(self) -> Self:
        """Lay out each landmark's surroundings side by side, which speeds up ``links``, unless they are large."""
        if 0 < self.table.numel() * self._packed.shape[1] <= LAID_OUT:
            vars(self)["_around"] = self._surroundings(self.table).contiguous()
        return self

    def in_float32(self) -> Self:
        """A prepared graph whose ``links`` work in float32, on offsets from the landmark so as to stay accurate."""
        if self._around is None or not 1e-6 < self.spec.bandwidth < 1e6:
            return self
        other, offsets = copy.copy(self), self._around - pad(self.points, (0, 2))[:, :, None]
        vars(other).update(_around=offsets.clamp_max(1e3 * FAR).float(), _relative=True)
        return other

    def _surroundings(self, table: Array) -> Array:
        """``(n, d + 2, width)``."""
        rows = ops(table).take(self._packed, table.reshape(-1))
        return rows.reshape(*table.shape, rows.shape[1]).swapaxes(1, 2)

    def cells(self, queries: Array) -> Array:
        """``(n,)`` the landmark that each scaled state belongs to."""
        nearest = self.locator.nearest(queries)
        return self.anchor_cells[nearest] if len(self.anchors) else nearest

    def links(self, queries: Array, cells: Array | None = None) -> tuple[Array, Array | None]:
        """First-hop log weights from scaled states to all landmarks, or to those in the returned table.

        The table is padded with the index ``m``, which gets no weight. ``cells`` may be given if known.
        """
        if not len(self.table):
            distances = squared_distances(queries, self.points, self.locator.norms)
            return self.spec.log_weights(distances, self.spacing, self.reach), None
        op, cells = ops(queries), self.cells(queries) if cells is None else cells
        table = op.take(self.table, cells)
        around = self._surroundings(table) if self._around is None else op.take(self._around, cells)
        if self._relative:
            queries = (queries - self.points.index_select(0, cells)).clamp(-FAR, FAR).float()
        distances = op.squared_lengths(around[:, :-2] - queries[:, :, None])
        if self.spec.edges == "transitions":
            return self.table_logs[cells] - distances / self.spec.bandwidth, table
        return self.spec.log_weights(distances, around[:, -2], around[:, -1]), table
