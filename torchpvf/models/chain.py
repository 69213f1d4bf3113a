"""A decision process on cells, counted from the data, and its solution by sparse linear algebra."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

HORIZON = 5_000  # steps of detour that are worth as much as arriving at all
GREED = 0.7  # the first policy's weight on the action that a potential prefers
SETTLED = 0.02  # of the time to a goal: improving stops when no cell would gain more
MOST_ROUNDS, SWEEPS = 12, 20


@dataclass(frozen=True)
class Chain:
    """Where each of ``u`` choices leads from each of ``m`` cells.

    Attributes:
        moves: ``(u·m, 2m)``, probabilities by choice and then cell. Column ``m + j`` is an episode's end in cell ``j``.
            The row of a choice that was never tried is empty.
    """

    moves: sp.csr_array

    @property
    def size(self) -> int:
        return int(self.moves.shape[1] // 2)

    @cached_property
    def tried(self) -> np.ndarray:
        return np.diff(self.moves.indptr).reshape(-1, self.size) > 0

    @cached_property
    def _onward(self) -> sp.csr_array:
        return self.moves[:, : self.size]

    @cached_property
    def _stays(self) -> np.ndarray:
        """``(u, m)`` the chance that a choice leaves the state in its cell."""
        rows = np.arange(self.moves.shape[0])
        return np.asarray(self.moves[rows, rows % self.size]).reshape(-1, self.size)

    def expected(self, values: np.ndarray, at_end: np.ndarray | None = None) -> np.ndarray:
        """``(u, m)`` the mean of ``values`` one step on. Where the episode ends, ``at_end`` or zero takes over."""
        return (self.moves @ np.r_[values, 0 * values if at_end is None else at_end]).reshape(-1, self.size)

    def evaluate(self, policy: np.ndarray, reward: np.ndarray, gamma: float, rest: np.ndarray) -> np.ndarray:
        """``(I - γP)⁻¹ r``, for a ``policy`` and rewards ``(u, m)``. A cell where it chooses nothing gets ``rest``."""
        choice, cell = policy.nonzero()
        shape = self.size, policy.size
        walk = sp.csr_array((policy[choice, cell], (cell, choice * self.size + cell)), shape) @ self._onward
        # Without pivoting no terms cancel, so even the tiny values far from a goal keep all their digits.
        system = sp.csc_array(sp.eye_array(self.size) - gamma * walk)
        factor = splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        return np.asarray(factor.solve(np.where(policy.any(0), (policy * reward).sum(0), rest)))

    def greedy(self, q: np.ndarray) -> np.ndarray:
        return (np.arange(len(q))[:, None] == np.where(self.tried, q, -np.inf).argmax(0)) & self.tried

    def optimal(self, reward: np.ndarray, gamma: float, rest: float, *, may_rest: bool = False) -> np.ndarray:
        """The best values ``(m,)``, by policy iteration. ``rest`` is that of a dead end, or of stopping anywhere."""
        floor, values = np.full(self.size, rest), np.full(self.size, rest)
        for _ in range(200):
            for _ in range(20):  # cheap sweeps carry a reward further than one improvement does
                q = np.where(self.tried, reward + gamma * self.expected(values), -np.inf)
                better = np.where(self.tried.any(0) & ~(may_rest & (q.max(0) <= rest)), q.max(0), rest)
                values, gain = better, abs(better - values).max()
            if gain <= 1e-9 * (1 - gamma) * np.ptp(values) + 1e-14 * abs(values).max():
                break
            values = self.evaluate(1.0 * self.greedy(q) * ~(may_rest & (values <= rest)), reward, gamma, floor)
        return values

    def steps_to(self, goal: np.ndarray, potential: np.ndarray, within: np.ndarray | None = None) -> np.ndarray:
        """``(m,)`` the steps to a goal, where failing counts as ``HORIZON`` or more, and infinity if there is no way.

        The policy that descends ``potential`` is evaluated in closed form, and improved until it gains no more.

        Args:
            goal: ``(m,)``, the steps that are left on arriving in each cell of the goal; infinity elsewhere.
            within: A mask of the cells that may be used on the way.
        """
        gamma, prize = np.exp(-1 / HORIZON), np.exp(-goal / HORIZON)
        going, reward = np.isinf(goal) & (True if within is None else within), gamma * self.expected(0 * prize, prize)
        downhill = self.greedy(self.expected(potential.max() - potential, prize * np.ptp(potential)))
        policy = GREED * downhill + (1 - GREED) * self.tried / self.tried.sum(0).clip(1)
        for _ in range(MOST_ROUNDS):
            worth = hoped = self.evaluate(policy * going, reward, gamma, prize)
            for _ in range(SWEEPS):  # each choice is kept up until it leaves the cell, so news travels a cell a sweep
                q = (reward + gamma * (self.expected(hoped) - self._stays * hoped)) / (1 - gamma * self._stays)
                hoped = np.where(going, q.max(0), prize)
            with np.errstate(divide="ignore"):
                steps, fewer = -HORIZON * np.log(np.clip([worth, hoped], 0, 1))
            if (fewer >= (1 - SETTLED) * steps - 0.5).all():
                break
            policy = 1.0 * self.greedy(q)
        return np.asarray(steps)
