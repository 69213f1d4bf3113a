"""The metric: coordinates for observations in which Euclidean distance means something."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

SQUASH = 4.0  # robust scaling flattens out this many spreads from the median
METRIC_FLOOR, METRIC_POWER = 0.2, 0.3


class Metric:
    """Euclidean distance between observations as they are (``"none"``). A subclass overrides either method."""

    squash = False  # whether far values are bent in by a tanh, so that heavy tails stay in reach
    adapts = False  # whether training may stretch the directions that matter to Q

    def coordinates(self, states: Tensor) -> Tensor:
        """``(n, d)`` for float64 observations ``(n, width)``; for instance, an angle's cosine and sine."""
        return states

    def scales(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The centre ``(d,)`` and the factor ``(d,)`` of each of the coordinates ``(n, d)``."""
        return points.mean(0), torch.ones_like(points[0])


@dataclass
class Weighted(Metric):
    factors: Sequence[float]

    def scales(self, points: Tensor) -> tuple[Tensor, Tensor]:
        if len(self.factors) != points.shape[1]:
            raise ValueError(f"scaling has {len(self.factors)} factors for {points.shape[1]} dimensions")
        return points.mean(0), points.new_tensor(self.factors)


class Standard(Metric):
    """In standard deviations. A constant column gets the factor zero."""

    def scales(self, points: Tensor) -> tuple[Tensor, Tensor]:
        return points.mean(0), torch.where(points.amax(0) > points.amin(0), 1 / points.std(0, correction=0), 0)


class Robust(Standard):
    """In spreads between percentiles, which outliers do not set. A rare flag takes its standard deviation."""

    squash = adapts = True

    def scales(self, points: Tensor) -> tuple[Tensor, Tensor]:
        ranks = (points.new_tensor([0.01, 0.16, 0.5, 0.84, 0.99]) * (len(points) - 1)).round().long()
        lowest, low, median, high, highest = points.sort(0).values[ranks]
        bulk = torch.maximum((high - low) / 2, (highest - lowest) / 9)
        return median, torch.where(bulk > 0, 1 / bulk, super().scales(points)[1])


METRICS = {"robust": Robust(), "standard": Standard(), "none": Metric()}
Scaling = Literal["robust", "standard", "none"] | list[float] | Metric


def metric_of(scaling: Scaling) -> Metric:
    return METRICS[scaling] if isinstance(scaling, str) else Weighted(scaling) if isinstance(scaling, list) else scaling


def fit_scaling(states: Tensor, scaling: Scaling) -> tuple[Tensor, Tensor]:
    """A ``Frame``'s ``center`` and ``factor`` for ``states`` ``(n, width)``."""
    metric = metric_of(scaling)
    return metric.scales(metric.coordinates(states))


@dataclass(frozen=True)
class Frame:
    """A fitted metric: the map from observations to the coordinates in which a graph is built."""

    center: Tensor
    factor: Tensor
    metric: Tensor  # (d, d) from `stretching`, or (1,) a zoom
    squash: bool
    coordinates: Callable[[Tensor], Tensor] = METRICS["none"].coordinates

    def rescale(self, states: Tensor) -> Tensor:
        scaled = (self.coordinates(states.to(self.center.dtype)) - self.center) * self.factor
        return (scaled / SQUASH).tanh() * SQUASH if self.squash else scaled

    def stretch(self, scaled: Tensor) -> Tensor:
        return scaled @ self.metric if self.metric.ndim == 2 else scaled * self.metric

    def embed(self, states: Tensor) -> Tensor:
        return self.stretch(self.rescale(states))


def metric_from_gradients(gradients: Tensor, previous: Tensor | None = None) -> Tensor:
    """How much each direction matters to the value and the advantages, from Q's gradients ``(n, actions, d)``."""
    value = gradients.mean(1)
    return mean_outer_product(value, (gradients - value[:, None]).flatten(0, 1), previous=previous)


def mean_outer_product(*parts: Tensor, previous: Tensor | None = None) -> Tensor:
    """``(d, d)`` of the gradients ``(n, d)`` of each part, in equal shares and with trace ``d``, blended in."""
    width = parts[0].shape[1]
    relevance = torch.eye(width).to(parts[0]) * 1e-9
    for part in parts:
        relevance += part.T @ part / part.square().sum().clamp_min(1e-300)
    relevance *= width / relevance.trace()
    return relevance if previous is None else torch.lerp(previous, relevance, 0.4)


def stretching(relevance: Tensor) -> Tensor:
    """The linear map ``(d, d)`` that stretches space along the directions that matter.

    The root and the floor keep every direction in view, since one that does not matter yet may do so later.
    """
    strength, directions = torch.linalg.eigh(relevance)
    return (directions * (strength.clamp_min(0) + METRIC_FLOOR) ** METRIC_POWER) @ directions.T
