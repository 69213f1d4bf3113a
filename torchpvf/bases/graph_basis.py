"""Bases that are functions on a landmark graph, extended to every other state."""

import math
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from torchpvf import limits
from torchpvf.bases.base import Basis, Sample, TooFewStatesError, require_states
from torchpvf.bases.landmark_graph import LandmarkGraph
from torchpvf.graph.landmarks import candidate_pool, choose_landmarks
from torchpvf.graph.laplacian import row_sums
from torchpvf.graph.neighbors import BLOCK, is_eager
from torchpvf.graph.scaling import fit_scaling, rescale, stretch

POOL = 4_000  # states that the scales and landmarks are drawn from, unless there are many landmarks
SOLVER_ERROR = 2e-5  # root mean square; an extension that is this close counts as reproducing the functions
BOUND = 4.0  # no feature exceeds this many times its largest value at a landmark


class Frame(NamedTuple):
    """The map from observations to the coordinates in which the graph is built."""

    center: Tensor
    factor: Tensor
    metric: Tensor  # (d, d), or empty


class Scaffold(NamedTuple):
    """A graph that is ready for functions to be put on it."""

    frame: Frame
    landmarks: Tensor
    graph: LandmarkGraph
    weights: Tensor
    second_hop: Tensor | None


class GraphBasis(Basis):
    """Builds the graph, and extends functions from its landmarks.

    Every operator's Nyström extension is ``gain(x) · Σ_y p(x, y) f(y)``: a mean over the landmarks under the
    graph's own random walk, times a gain that undoes the shrinking of that mean. What the product misses at
    a landmark, which is nothing unless the gain was limited, is added back in the landmark's cell.
    """

    center: Tensor
    factor: Tensor
    metric: Tensor
    landmarks: Tensor
    values: Tensor  # (m, k) the functions at the landmarks
    log_mass: Tensor  # (m,) how much each first-hop weight counts towards the degree; empty if all count the same
    extension: Tensor  # (m, k) what each first hop contributes to the mean
    remainder: Tensor  # (m, k), or empty
    bound: Tensor

    def __init__(self, *buffers: str) -> None:
        own = ("landmarks", "values", "log_mass", "extension", "remainder", "bound")
        super().__init__(*Frame._fields, *own, *LandmarkGraph.buffer_names(), *buffers)
        count, size = self.options.num_features, self.options.num_landmarks
        limits.FEATURES.check(count or 0)
        limits.LANDMARKS.check(size or 0)
        if count and size and count > size:
            raise ValueError(f"num_features={count} exceeds num_landmarks={size}; raise num_landmarks")

    def coverage(self, obs: Tensor) -> float:
        """The share of states that are no farther from a landmark than it is from its k-th neighbour."""
        points = self._embed(self._rows(obs)[0].to(self.device))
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
        metric = pool.new_empty(0) if relevance is None else stretch(relevance)
        frame = Frame(*fit_scaling(pool, options.scaling), metric)
        if size == len(states):
            return frame, states.to(pool)
        return frame, choose_landmarks(pool, self._embed(pool, frame), size, options.sampling)

    def _build_graph(self, sample: Sample, frame: Frame, landmarks: Tensor) -> Scaffold:
        points = self._embed(landmarks, frame)
        if not (points != points[0]).any():
            raise ValueError("scaling maps every state to one point; give some dimension a non-zero factor")
        if self.options.edges != "transitions":
            return Scaffold(frame, landmarks, *LandmarkGraph.from_points(points, self.options))
        states, source, target = sample.moves("edges='transitions'").index
        scaled = self._embed(states.to(self.device), frame)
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
        mass = 1 / degree if self.options.operator == "beltrami" else torch.ones_like(degree)
        extension = values if averaged is None else averaged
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
            **scaffold.frame._asdict(),
            **scaffold.graph.buffers(),
            **buffers,
        )
        if not exact:
            found = torch.empty_like(self.values)
            for cells in torch.arange(len(values), device=self.device).split(self._block_rows()):
                found[cells] = self._extend(self.graph.points[cells], self.extension, cells)
            missed = self.values - found
            if torch.linalg.matrix_norm(missed) < SOLVER_ERROR * missed.numel() ** 0.5:
                self.values = found  # one more step of power iteration, which is no worse
            else:
                self.remainder = missed

    def _restore(self) -> None:
        self.graph = LandmarkGraph.restore(self.facts.graph, self._buffers)
        self._frame, self._bounds = Frame(self.center, self.factor, self.metric), (-self.bound, self.bound)
        # On a large graph the gain is small, so float32 inputs can be served in float32.
        self._rough_extension = self.extension.float() if len(self.graph.table) else self.extension

    def _embed(self, rows: Tensor, frame: Frame | None = None) -> Tensor:
        center, factor, metric = frame or self._frame
        points = rescale(rows, center, factor, squash=self.options.scaling == "robust")
        return points @ metric if metric.numel() else points

    def _block_rows(self) -> int:
        width = self.graph.table.shape[-1] or self.graph.points.shape[0]
        return max(BLOCK // width, 64) if self._frame.center.is_cpu else 256 * BLOCK // width

    def _features(self, rows: Tensor) -> Tensor:
        extension = self.extension if rows.dtype == torch.float64 else self._rough_extension
        return self._extend(self._embed(rows), extension).clamp(*self._bounds)

    def _extend(self, points: Tensor, extension: Tensor, cells: Tensor | None = None) -> Tensor:
        log_mass, remainder = self.log_mass, self.remainder
        if remainder.numel() and cells is None:
            cells = self.graph.cells(points)
        logs, table = self.graph.links(points, cells)
        if log_mass.numel():
            logs = logs + (log_mass if table is None else log_mass[table])
        walk = logs.softmax(1).to(extension.dtype)
        if table is None:
            mean = walk @ extension
        elif is_eager():
            mean = embedding_bag(table, extension, per_sample_weights=walk, mode="sum")
        else:
            mean = (walk[:, None] @ extension[table])[:, 0]
        features = self._apply_gain(mean, logs)
        return features + remainder[cells] if remainder.numel() else features

    def _apply_gain(self, mean: Tensor, logs: Tensor) -> Tensor:
        """Apply the part of the gain that depends on the state's degree, ``logs.exp().sum(1)``."""
        return mean
