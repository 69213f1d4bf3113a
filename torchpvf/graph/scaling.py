"""Putting observations into coordinates where distance means something."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from torchpvf.graph.arrays import Array, ops

Scaling = Literal["robust", "standard", "none"] | list[float]

SQUASH = 4.0  # robust scaling flattens out this many spreads from the median
METRIC_FLOOR, METRIC_POWER = 0.2, 0.3


def fit_scaling(states: Tensor, scaling: str | Sequence[float]) -> tuple[Tensor, Tensor]:
    """The ``center`` and ``factor`` of each column of ``states`` ``(n, d)``, for a ``Frame``.

    Robust scaling measures spread between percentiles, so outliers do not set it. A rare flag has no such
    spread and takes its standard deviation. A constant column gets the factor zero.
    """
    if not isinstance(scaling, str):
        if len(scaling) != states.shape[1]:
            raise ValueError(f"scaling has {len(scaling)} factors for {states.shape[1]} dimensions")
        return states.mean(0), states.new_tensor(scaling)
    if scaling == "none":
        return states.mean(0), torch.ones_like(states[0])
    center, spread = states.mean(0), states.std(0, correction=0)
    if scaling == "robust":
        ranks = (states.new_tensor([0.01, 0.16, 0.5, 0.84, 0.99]) * (len(states) - 1)).round().long()
        lowest, low, center, high, highest = states.sort(0).values[ranks]
        bulk = torch.maximum((high - low) / 2, (highest - lowest) / 9)
        spread = torch.where(bulk > 0, bulk, spread)
    return center, torch.where(states.amax(0) > states.amin(0), 1 / spread, 0)


@dataclass(frozen=True)
class Frame:
    """The map from observations to the coordinates in which a graph is built."""

    center: Tensor
    factor: Tensor
    metric: Tensor  # (d, d), or empty
    squash: bool

    def rescale(self, states: Array) -> Array:
        """``(states - center)·factor``; with ``squash``, bent by a tanh so that heavy tails stay in reach."""
        scaled = (states - self.center) * self.factor
        return ops(scaled).tanh(scaled / SQUASH) * SQUASH if self.squash else scaled

    def stretch(self, scaled: Array) -> Array:
        return ops(scaled).product(scaled, self.metric) if len(self.metric) else scaled

    def embed(self, states: Array) -> Array:
        return self.stretch(self.rescale(states))


def metric_from_gradients(gradients: Tensor, previous: Tensor | None = None) -> Tensor:
    """How much each direction matters to Q, from its gradients ``(n, actions, d)``.

    Returns the mean outer product ``(d, d)`` of the gradients of the value and of the advantages, in equal
    parts and with trace ``d``, blended with the ``previous`` one.
    """
    value = gradients.mean(1)
    advantages = (gradients - value[:, None]).flatten(0, 1)
    width = value.shape[1]
    relevance = torch.eye(width).to(value) * 1e-9
    for part in (value, advantages):
        relevance += part.T @ part / part.square().sum().clamp_min(1e-300)
    relevance *= width / relevance.trace()
    return relevance if previous is None else torch.lerp(previous, relevance, 0.4)


def stretching(relevance: Tensor) -> Tensor:
    """The linear map ``(d, d)`` that stretches space along the directions that matter.

    The root and the floor keep every direction in view, since one that does not matter yet may do so later.
    """
    strength, directions = torch.linalg.eigh(relevance)
    return (directions * (strength.clamp_min(0) + METRIC_FLOOR) ** METRIC_POWER) @ directions.T
