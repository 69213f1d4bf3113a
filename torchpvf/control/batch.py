"""Transitions as a solver sees them: features of the distinct states, and sums over the rows."""

import copy
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from torchpvf.bases import Basis
from torchpvf.control.ranks import ALONE, Ranks
from torchpvf.data.rows import distinct_rows
from torchpvf.data.transitions import Transitions

CACHE_BYTES = 1 << 30  # features up to this size are kept; the rest are recomputed, a block at a time
BLOCK, PANEL = 4_096, 64
OLDEST = 0.05  # the first row's place, where the last one's is 1


class Batch:
    """The sums that least squares needs. Each one is over all ranks, whose data stays where it is.

    With ``M`` distinct states, ``N`` rows, ``k`` features and ``A`` actions, counting only actions that occur:

    Attributes:
        states: ``(M, width)``.
        source, target, action, reward, alive: ``(N,)``. ``alive`` is 0 where the episode terminated.
        repeats: ``(N,)`` how often each row occurred. Only discrete data has its repeats merged.
        weight: ``(N,)`` how much each row counts in the sums: as often as it occurred, unless reweighted.
        action_counts: For every action of the agent, those that never occur too.
    """

    def __init__(self, basis: Basis, data: Transitions, dtype: torch.dtype, ranks: Ranks = ALONE) -> None:
        self.spaces, labels = data.spaces, data.spaces.labels
        self.basis, self.dtype, self.ranks, device = basis, dtype, ranks, basis.device
        states, source, target = data.index
        columns = [source, target, data.action_index, data.reward, data.terminated]
        weight = torch.ones(len(data))
        if basis.discrete:
            first, number = map(torch.from_numpy, distinct_rows(*(c.numpy()[:, None] for c in columns)))
            columns, weight = [c[first] for c in columns], number.bincount()
        self.source, self.target, action, reward, terminated = (c.to(device) for c in columns)
        self.states, self.weight = states.to(device), weight.to(device, dtype)
        self.repeats = self.weight
        self.reward, self.alive = reward.to(dtype), (~terminated).to(dtype)
        self.action_counts = ranks.sum(action.bincount(self.weight.double(), len(labels)))
        self.seen = self.action_counts > 0
        self.action = action if self.seen.all() else (self.seen.cumsum(0) - 1)[action]
        self.num_actions, self.size = int(self.seen.sum()), float(self.action_counts.sum())
        self.pair = self.source * self.num_actions + self.action
        self._kept = self._features_to_keep()

    def rewarded(self, reward: Tensor) -> "Batch":
        """The same moves with other rewards."""
        other = copy.copy(self)
        other.reward = reward.to(self.dtype)
        return other

    def favoring_recent(self, power: float) -> "Batch":
        """The same rows, weighted by this power of their place in the order. The mean weight stays 1."""
        other = copy.copy(self)
        weight = torch.linspace(OLDEST, 1, len(self.weight)).to(self.weight) ** power
        other.weight = weight / weight.mean()
        for sums in ("counts", "grams"):
            vars(other).pop(sums, None)
        return other

    def _compute(self, states: Tensor) -> Tensor:
        return self.basis(states.to(torch.promote_types(states.dtype, self.dtype))).to(self.dtype)

    def _features_to_keep(self) -> Tensor:
        """Those of all states or, if they are too many, of the first ones.

        Then float32 is stored in half precision. That adds about 1e-7 of its diagonal to a Gram matrix, as
        float32's own sums do.
        """
        size, width = len(self.states), self.basis.num_features
        if size * width * self.dtype.itemsize <= CACHE_BYTES:
            return self._compute(self.states)
        dtype = torch.float16 if self.dtype == torch.float32 else self.dtype
        kept = self.weight.new_empty(min(size, CACHE_BYTES // (width * dtype.itemsize)), width, dtype=dtype)
        for start in range(0, len(kept), BLOCK):
            part = kept[start : start + BLOCK]
            features = self._compute(self.states[start : start + len(part)])
            if not 0.1 < features.abs().max() < 6e4:  # outside half precision's range
                return kept[:start]
            part.copy_(features)
        return kept

    def features(self, which: Tensor) -> Tensor:
        """The features of the states with these numbers."""
        if len(self._kept) < len(self.states):
            return self._compute(self.states[which])
        return self._kept.index_select(0, which).to(self.dtype)

    @property
    def cache_rows(self) -> int:
        """How many rows of features fit in the processor's cache at once."""
        return max(256, 50_000 // self.basis.num_features) if self.states.is_cpu else 16 * BLOCK

    def blocks(self, size: int | None = None) -> Iterator[tuple[slice, Tensor]]:
        """All states' features, in blocks of ``size`` rows, or by default of a size that suits a thin product."""
        size = size or 4 * self.cache_rows
        for start in range(0, len(self.states), size):
            rows = slice(start, min(start + size, len(self.states)))
            yield (
                rows,
                self._kept[rows].to(self.dtype) if rows.stop <= len(self._kept) else self._compute(self.states[rows]),
            )

    def values(self, weight: Tensor) -> Tensor:
        """``(M, A)`` for weights ``(A, k)``."""
        weight = weight.to(self.dtype)
        values = weight.new_empty(len(weight), len(self.states))
        for rows, features in self.blocks():
            values[:, rows] = weight @ features.T
        return values.T

    def taken(self, table: Tensor) -> Tensor:
        """``(N,)`` each row's entry in ``table`` ``(M, A)``."""
        return table[self.source, self.action]

    def tally(self, values: Tensor) -> Tensor:
        """``(M, A)``, the sum of ``values`` ``(N,)`` over this rank's rows of each state and action."""
        table = values.new_zeros(len(self.states) * self.num_actions)
        return table.index_add_(0, self.pair, values * self.weight).view(-1, self.num_actions)

    def project(self, table: Tensor) -> Tensor:
        """``(A, k)``, the sum over states of ``table[s, a] · φ(s)``."""
        total = table.new_zeros(table.shape[1], self.basis.num_features, dtype=torch.float64)
        for rows, features in self.blocks():
            total += table[rows].T @ features
        return self.ranks.sum(total)

    def mean(self, values: Tensor) -> Tensor:
        """The mean of ``values`` ``(N,)`` over all rows."""
        return self.ranks.sum((values * self.weight).sum(dtype=torch.float64)) / self.size

    @cached_property
    def counts(self) -> Tensor:
        return self.tally(torch.ones_like(self.weight))

    @cached_property
    def grams(self) -> Tensor:
        """``(A, k, k)``, the sum of ``φ(s) φ(s)ᵀ`` over each action's rows."""
        size = self.basis.num_features
        grams = self.weight.new_zeros(self.num_actions, size, size, dtype=torch.float64)
        for rows, features in self.blocks(BLOCK):
            for gram, counts in zip(grams, self.counts[rows].T, strict=True):
                used = counts.nonzero()[:, 0]
                part, weight = features.index_select(0, used), counts.index_select(0, used)
                part = part if (weight == 1).all() else part.mul_(weight.sqrt()[:, None])
                for start in range(0, size, PANEL):  # the upper triangle only
                    gram[start : start + PANEL, start:] += part[:, start : start + PANEL].T @ part[:, start:]
        return self.ranks.sum(grams.triu() + grams.triu(1).mT)

    @cached_property
    def successor(self) -> Tensor:
        """``(N,)`` the row that continues each row, or -1. It is found by state, so row order is free."""
        rows = torch.arange(len(self.source), dtype=torch.int32, device=self.source.device)
        only = rows.new_full((len(self.states),), -1).scatter_(0, self.source, rows)
        only[self.source.bincount(self.repeats, len(only)) != 1] = -1
        return torch.where(self.alive > 0, only[self.target], -1)

    def value_bounds(self, gamma: float) -> tuple[float, float]:
        """No discounted return lies outside these."""
        low, high = float(self.ranks.min(self.reward.min())), float(self.ranks.max(self.reward.max()))
        return min(low, 0) / (1 - gamma), max(high, 0) / (1 - gamma)

    def bellman_error(self, q: Tensor, gamma: float) -> float:
        """The root mean square of ``r + γ max Q(s', ·) - Q(s, a)``."""
        error = torch.addcmul(
            self.reward - self.taken(q), self.alive, q.amax(1).index_select(0, self.target), value=gamma
        )
        return float(self.mean(error.double().square()).sqrt())

    def policy_change(self, before: Tensor, after: Tensor) -> float:
        """The share of rows at whose next state two policies ``(M,)`` differ."""
        return float(self.mean((before != after).index_select(0, self.target) * self.alive))
