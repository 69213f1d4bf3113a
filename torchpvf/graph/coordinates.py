"""Standard coordinates for states, in which an angle that was never wrapped lies on its circle."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

TURNS = (2 * math.pi, 360.0)
MOST_TESTED = 64  # columns and actions; past this the test for angles would cost more than a round


def spread(values: Tensor, most: float = 8.0) -> Tensor:
    """Each column's standard deviation, but enough that it spans at most ``most`` of them; 1 if it is constant."""
    deviation = torch.maximum(values.std(0, correction=0), (values.amax(0) - values.amin(0)) / most)
    return deviation.where(deviation > 1e-12 * values.abs().amax(0), 1)


@dataclass(frozen=True)
class Coordinates:
    """``(states - center)·factor``, which for the columns ``angles`` is in radians."""

    center: Tensor
    factor: Tensor
    angles: tuple[int, ...] = ()

    @classmethod
    def fit(cls, states: Tensor, periods: dict[int, float]) -> Self:
        center, factor = states.mean(0), 1 / spread(states)
        for column, period in periods.items():
            center[column], factor[column] = 0, 2 * math.pi / period
        return cls(center, factor, tuple(sorted(periods)))

    @cached_property
    def is_angle(self) -> Tensor:
        return torch.tensor([i in self.angles for i in range(len(self.center))], device=self.center.device)

    def __post_init__(self) -> None:
        self.is_angle  # noqa: B018  # now, as a traced forward pass cannot fill a cache

    def scale(self, states: Tensor) -> Tensor:
        return (states - self.center) * self.factor

    def unscale(self, scaled: Tensor) -> Tensor:
        return scaled / self.factor + self.center

    def lift(self, scaled: Tensor) -> Tensor:
        """``(*, width + angles)``: each angle's sine takes its place, and its cosine is appended."""
        if not self.angles:
            return scaled
        sines = torch.where(self.is_angle, scaled.sin() * 2**0.5, scaled)
        return torch.cat([sines, scaled[..., list(self.angles)].cos() * 2**0.5], -1)


def find_periods(states: Tensor, actions: Tensor, moves: Tensor) -> dict[int, float]:
    """The columns that are angles of more than a turn, with the turn: 2π or 360.

    An angle moves at a rate that is linear in the state and action. The linear model of all the moves is given
    coefficients that vary with such a column's sine and cosine. At an angle's true period, and at no nearby one,
    that explains much of what the plain model leaves.
    """
    inputs = pad(torch.cat([(states - states.mean(0)) / spread(states), actions], 1), (0, 1), value=1.0)
    if inputs.shape[1] > MOST_TESTED:
        return {}

    def unexplained(features: Tensor) -> Tensor:
        gram = features.T @ features + 1e-3 * torch.eye(features.shape[1]).to(features)
        return (moves - features @ torch.linalg.solve(gram, features.T @ moves)).square().mean(0)

    def explained(phase: Tensor) -> Tensor:
        rest = unexplained(torch.cat([inputs, inputs * phase.sin(), inputs * phase.cos()], 1))
        return (plain - rest) / (plain + 1e-4 * moves.square().mean(0) + 1e-300)

    plain, periods = unexplained(inputs), {}
    for column in (plain < 0.2 * moves.square().mean(0)).nonzero()[:, 0].tolist():
        values = states[:, column]
        for turn in TURNS:
            if values.max() - values.min() > 1.5 * turn and moves[:, column].abs().mean() < turn / 10:
                true, *others = (explained(values[:, None] * (2 * math.pi * x / turn)) for x in (1, 0.7, 1.4))
                if (true - 1.7 * torch.maximum(*others)).max() > 0.07:
                    periods[column] = turn
    return periods
