"""Bases that are functions on a landmark graph, extended to every other state."""

import math
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchpvf import limits
from torchpvf.bases.base import Basis, Sample, TooFewStatesError, require_states
from torchpvf.bases.landmark_graph import LandmarkGraph
from torchpvf.bases.nystrom import DegreeGain, Nystrom
from torchpvf.graph.arrays import is_eager, is_plain, on_numpy
from torchpvf.graph.landmarks import candidate_pool, choose_landmarks
from torchpvf.graph.laplacian import row_sums
from torchpvf.graph.neighbors import BLOCK
from torchpvf.graph.scaling import Frame, fit_scaling, stretching
from torchpvf.graph.sparse import with_values

POOL = 4_000  # states that the scales and landmarks are drawn from, unless there are many landmarks
SOLVER_ERROR = 2e-5  # root mean square; an extension that is this close counts as reproducing the functions
BOUND = 4.0  # no feature exceeds this many times its largest value at a landmark
FEW = 16  # batches up to this size run on NumPy


class Scaffold(NamedTuple):
    """A graph that is ready for functions to be put on it."""

    frame: Frame
    landmarks: Tensor
    graph: LandmarkGraph
    weights: Tensor
    second_hop: Tensor | None


class GraphBasis(Basis):
    """Builds the graph, and stores functions on its landmarks for ``Nystrom`` to extend."""

    center: Tensor
    factor: Tensor
    metric: Tensor
    landmarks: Tensor
    values: Tensor  # (m, k) the functions at the landmarks
    log_mass: Tensor  # this and the next two are `Nystrom`'s, but empty in place of None
    extension: Tensor
    remainder: Tensor
    bound: Tensor

    def __init__(self, *buffers: str) -> None:
        own = ("center", "factor", "metric", "landmarks", "values", "log_mass", "extension", "remainder", "bound")
        super().__init__(*own, *LandmarkGraph.buffer_names(), *buffers)
        count, size = self.options.num_features, self.options.num_landmarks
        limits.FEATURES.check(count or 0)
        limits.LANDMARKS.check(size or 0)
        if count and size and count > size:
            raise ValueError(f"num_features={count} exceeds num_landmarks={size}; raise num_landmarks")

    def coverage(self, obs: Tensor) -> float:
        """The share of states that are no farther from a landmark than it is from its k-th neighbour."""
        points = self._frame.embed(self._rows(obs)[0].to(self.device))
        cell = self.graph.cells(points)
        near = (points - self.graph.points[cell]).square().sum(1) <= self.graph.spacing.median()
        return float(near.double().mean())

    def _default_landmarks(self, num_states: int) -> int:
        if self.options.edges == "transitions":
            size = np.clip(num_states // 50, 300, 1500)
        else:
            size = np.clip(300 * math.sqrt(num_states / 5000), 300, 750)
            size = min(size, max(300, 3 * (self.options.num_features or size)))
        return max(int(size), 3 * (self.options.num_features or 0) // 2)

    def _place_landmarks(self, sample: Sample, relevance: Tensor | None = None) -> tuple[Frame, Tensor]:
        options, states = self.options, sample.states
        limits.OBSERVATION_WIDTH.check(states.shape[1])
        if len(states) < 2:
            raise TooFewStatesError("the data has 1 distinct state; a graph needs at least 2")
        require_states(len(states), options.num_features or 0)
        size = min(options.num_landmarks or self._default_landmarks(len(states)), len(states))
        if size < 2:
            raise ValueError("num_landmarks must be at least 2")
        if options.edges == "full" or options.operator == "directed":
            limits.DENSE_NODES.check(size)
        pool = candidate_pool(states, max(POOL, 5 * size), np.random.default_rng(options.seed))
        pool = pool.to(self.device, torch.float64)
        metric = pool.new_empty(0) if relevance is None else stretching(relevance)
        frame = Frame(*fit_scaling(pool, options.scaling), metric, options.scaling == "robust")
        if size == len(states):
            return frame, states.to(pool)
        return frame, choose_landmarks(pool, frame.embed(pool), size, options.sampling)

    def _build_graph(
        self, sample: Sample, frame: Frame, landmarks: Tensor, earlier: LandmarkGraph | None = None
    ) -> Scaffold:
        points = frame.embed(landmarks)
        if not (points != points[0]).any():
            raise ValueError("scaling maps every state to one point; give some dimension a non-zero factor")
        if self.options.edges != "transitions":
            return Scaffold(frame, landmarks, *LandmarkGraph.from_points(points, self.options, earlier))
        states, source, target = sample.moves("edges='transitions'").index
        scaled = frame.embed(states.to(self.device))
        return Scaffold(frame, landmarks, *LandmarkGraph.from_moves(points, self.options, scaled, source, target))

    def _mount(
        self,
        sample: Sample,
        scaffold: Scaffold,
        values: Tensor,
        roughness: Tensor,
        facts: dict[str, Any],
        *,
        averaged: Tensor | None = None,
        exact: bool = False,
        **buffers: Tensor,
    ) -> None:
        """Store the functions ``values``, to be extended as means of ``averaged`` (by default themselves).

        ``exact`` says that the extension is known to reproduce them, so there is no remainder to look for.
        """
        degree = row_sums(scaffold.weights)
        mass = own_mass = 1 / degree if self.options.operator == "beltrami" else torch.ones_like(degree)
        extension = averaged = values if averaged is None else averaged
        if scaffold.second_hop is not None:
            extension = scaffold.second_hop @ (mass[:, None] * extension)
            mass = (scaffold.second_hop @ mass[:, None])[:, 0]
            extension = extension / mass[:, None]
        if scaffold.graph.table.numel():  # a row for the table's padding
            mass, extension = pad(mass, (0, 1), value=1.0), pad(extension, (0, 0, 0, 1))
        self._finish(
            sample,
            roughness,
            {"graph": asdict(scaffold.graph.spec), **facts},
            landmarks=scaffold.landmarks,
            values=values,
            log_mass=mass.log() if (mass != 1).any() else mass[:0],
            extension=extension,
            remainder=values.new_empty(0),
            bound=BOUND * torch.maximum(values.amax(0), -values.amin(0)),
            center=scaffold.frame.center,
            factor=scaffold.frame.factor,
            metric=scaffold.frame.metric,
            **scaffold.graph.buffers(),
            **buffers,
        )
        if not exact:
            found = self._at_landmarks(scaffold.weights, own_mass, averaged)
            if torch.dist(self.values, found) < SOLVER_ERROR * found.numel() ** 0.5:
                self.values = found  # one more step of power iteration, which is no worse
            else:
                self.remainder = self.values - found
                self._restore()

    def _at_landmarks(self, weights: Tensor, mass: Tensor, averaged: Tensor) -> Tensor:
        """What the extension gives at the landmarks: where possible, by one product with the graph's weights."""
        if self.graph.holds_all_edges():
            weights = with_values(weights, weights.values() * mass.index_select(0, weights.col_indices()))
            degree, gain = row_sums(weights)[:, None], self._nystrom.gain
            return (weights @ averaged).mul_(1 / degree if gain is None else gain(degree.log()) / degree)
        found = torch.empty_like(self.values)
        for cells in torch.arange(len(found), device=self.device).split(self._block_rows()):
            found[cells] = self._nystrom.unbounded(self.graph.points[cells], cells)
        return found

    def _restore(self) -> None:
        self.graph = LandmarkGraph.restore(self.facts.graph, self._buffers)
        self._frame = Frame(self.center, self.factor, self.metric, self.options.scaling == "robust")
        log_mass, remainder = (part if len(part) else None for part in (self.log_mass, self.remainder))
        self._nystrom = self._rough = Nystrom(
            self._frame, self.graph, self.extension, log_mass, self._degree_gain(), remainder, -self.bound, self.bound
        )
        if len(self.graph.table):  # on a large graph the gain is small, so float32 inputs can be served in float32
            graph, bound = self.graph.in_float32(), self.bound.float()
            self._rough = replace(self._nystrom, graph=graph, extension=self.extension.float(), low=-bound, high=bound)
        self._on_numpy: Nystrom | None = None
        width = self.graph.table.shape[-1] or len(self.graph.points)
        self._block = max(BLOCK // width, 64) if self.center.is_cpu else 256 * BLOCK // width

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_on_numpy": None}  # a copy of a view would be a copy of the data

    def _degree_gain(self) -> DegreeGain | None:
        return None

    def _block_rows(self) -> int:
        return self._block

    def _features(self, rows: Tensor) -> Tensor:
        return (self._nystrom if rows.dtype == torch.float64 else self._rough)(rows)

    def features_of(self, rows: np.ndarray) -> np.ndarray:
        if len(rows) > FEW or not self._frame.center.is_cpu:
            return super().features_of(rows)
        if self._on_numpy is None:
            self._on_numpy = on_numpy(self._nystrom)
        return self._on_numpy(rows)

    def forward(self, obs: Tensor) -> Tensor:
        if is_eager() and is_plain(obs) and obs.dtype in (torch.float32, torch.float64):
            rows, lead = self._rows(obs.numpy())
            if 0 < len(rows) <= FEW and self._frame.center.is_cpu:
                features = self.features_of(rows).astype(rows.dtype, copy=False)
                return torch.from_numpy(features.reshape(*lead, -1))
        return super().forward(obs)
