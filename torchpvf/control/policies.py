"""The policies that a solver can evaluate, as functions of the Q-values ``(M, A)`` at a batch's states."""

import math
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
    """The best action, among those ``allowed`` ``(M, A)`` where any is. Evaluating it is control."""

    def __init__(self, allowed: Tensor | None = None) -> None:
        self.allowed = None if allowed is None else allowed | ~allowed.any(1, keepdim=True)

    def actions(self, q: Tensor) -> Tensor:
        return self._open(q).max(1).indices

    def values(self, q: Tensor, softness: float = 0.0) -> Tensor:
        best = self._open(q).amax(1)
        if not softness:
            return best
        mean = q.mean(1) if self.allowed is None else (q * self.allowed).sum(1) / self.allowed.sum(1)
        return best.lerp_(mean, softness)

    def at(self, states: Tensor) -> "Greedy":
        return self if self.allowed is None else Greedy(self.allowed[states])

    def _open(self, q: Tensor) -> Tensor:
        return q if self.allowed is None else q.where(self.allowed, -math.inf)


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
