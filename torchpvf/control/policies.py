"""The policies that a solver can evaluate, as functions of the Q-values ``(M, A)`` at a batch's states."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor


class Policy(Protocol):
    def actions(self, q: Tensor) -> Tensor:
        """``(M,)`` the column that it takes in each state."""

    def values(self, q: Tensor, softness: float = 0.0) -> Tensor:
        """``(M,)`` that column's value, with the share ``softness`` of the mean over those that it could take."""

    def at(self, states: Tensor) -> "Policy":
        """The same policy, for Q-values at the states with these numbers."""


class Greedy:
    """The best action. Evaluating it is control."""

    def actions(self, q: Tensor) -> Tensor:
        return q.max(1).indices

    def values(self, q: Tensor, softness: float = 0.0) -> Tensor:
        return q.amax(1).lerp_(q.mean(1), softness) if softness else q.amax(1)

    def at(self, states: Tensor) -> "Greedy":
        return self


@dataclass(frozen=True)
class Fixed:
    """Given actions ``(M,)``, whatever their values."""

    chosen: Tensor

    def actions(self, q: Tensor) -> Tensor:
        return self.chosen

    def values(self, q: Tensor, softness: float = 0.0) -> Tensor:
        return q.gather(1, self.chosen[:, None])[:, 0]

    def at(self, states: Tensor) -> "Fixed":
        return Fixed(self.chosen[states])
