"""Finite MDPs and their exact solutions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve


class Optimum(NamedTuple):
    values: np.ndarray  # (S,)
    policy: np.ndarray  # (S,)
    q: np.ndarray  # (S, A)


@dataclass(frozen=True)
class FiniteMDP:
    """An MDP with ``S`` states and ``A`` actions, each of which has ``B`` possible outcomes.

    Attributes:
        successors, probabilities, rewards: ``(S, A, B)``, of each outcome.
        terminal: ``(S,)``, true where arriving ends the episode. Such a state has the value zero.
        start: ``(S,)``, the probability of starting in each state.
        cells: ``(S, 2)``, each state's row and column, if the states lie on a grid.

    Example:
        >>> from torchpvf.envs.chains import chain
        >>> best = chain(4, rewarded=[2, 3]).policy_iteration(gamma=0.9)
        >>> best.policy.tolist(), best.values.round(2).tolist()
        ([1, 1, 0, 0], [8.1, 9.1, 9.1, 8.1])
    """

    successors: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray
    terminal: np.ndarray
    start: np.ndarray
    cells: np.ndarray | None = None

    def __post_init__(self) -> None:
        if not self.successors.shape == self.probabilities.shape == self.rewards.shape:
            raise ValueError("successors, probabilities and rewards must share one shape (S, A, B)")
        for name, chances in [("probabilities", self.probabilities), ("start", self.start)]:
            if not (np.allclose(chances.sum(-1), 1) and (chances >= 0).all()):
                raise ValueError(f"{name} must be non-negative and sum to 1")

    @property
    def num_states(self) -> int:
        return len(self.successors)

    @property
    def num_actions(self) -> int:
        return int(self.successors.shape[1])

    def adjacency(self, directed: bool = False) -> sp.csr_array:
        """``(S, S)``, 1 where a move can lead from one state to another, for ``fit_graph``."""
        source = np.broadcast_to(np.arange(self.num_states)[:, None, None], self.successors.shape)
        moves = (self.probabilities > 0) & (self.successors != source)
        matrix = sp.csr_array((np.ones(moves.sum()), (source[moves], self.successors[moves])), (self.num_states,) * 2)
        return (matrix if directed else matrix + matrix.T).sign()

    def backup(self, values: np.ndarray, gamma: float) -> np.ndarray:
        """``(S, A)``, the expected reward plus the discounted ``values`` of what follows."""
        q = (self.probabilities * (self.rewards + gamma * values[self.successors])).sum(2)
        return np.where(self.terminal[:, None], 0.0, q)

    def policy_values(self, policy: np.ndarray, gamma: float) -> np.ndarray:
        """``(S,)``, the exact value of taking the action ``policy[s]`` in each state."""
        _check_discount(gamma)
        states = np.arange(self.num_states)
        chances = self.probabilities[states, policy] * ~self.terminal[:, None]
        where = states.repeat(chances.shape[1]), self.successors[states, policy].ravel()
        walk = sp.csc_array((chances.ravel(), where), (self.num_states,) * 2)
        reward = (chances * self.rewards[states, policy]).sum(1)
        return np.atleast_1d(spsolve(sp.eye_array(self.num_states, format="csc") - gamma * walk, reward))

    def value_iteration(self, gamma: float, tolerance: float = 1e-10) -> Optimum:
        _check_discount(gamma)
        values = np.zeros(self.num_states)
        while True:
            q = self.backup(values, gamma)
            before, values = values, q.max(1)
            if np.abs(values - before).max() <= tolerance * np.abs(values).max():
                return Optimum(values, q.argmax(1), q)

    def policy_iteration(self, gamma: float) -> Optimum:
        policy = np.zeros(self.num_states, int)
        while True:
            values = self.policy_values(policy, gamma)
            q = self.backup(values, gamma)
            better = q.max(1) > values + 1e-12 * np.abs(values).max()
            if not better.any():
                return Optimum(values, policy, q)
            policy = np.where(better, q.argmax(1), policy)


def _check_discount(gamma: float) -> None:
    if not 0 <= gamma < 1:
        raise ValueError(f"gamma={gamma} must be at least 0 and below 1")
