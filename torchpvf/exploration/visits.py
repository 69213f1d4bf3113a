"""Count-based exploration of discrete states, planned anew as the steps come in."""

import numpy as np

from torchpvf import defaults
from torchpvf.control.linear import best_actions
from torchpvf.data.transitions import Transitions
from torchpvf.exploration.explorer import Pick

RESTART = 0  # the state that every ending leads to, and whose actions lead to the episodes' starts


class Visits:
    """Value iteration on the observed model, with ``1 / √visits`` as the reward (Strehl and Littman, 2008).

    An untried action is worth more than any tried one, as in R-max (Brafman and Tennenholtz, 2002). The model takes
    in each step at once, since a plan that is a round old keeps returning to actions that have been tried since.
    """

    def __init__(self, data: Transitions, gamma: float, rng: np.random.Generator) -> None:
        states, source, target = (part.numpy() for part in data.index)
        self.gamma, self.rng, self.width = gamma, rng, len(data.spaces.labels)
        self.numbers = {state.tobytes(): number for number, state in enumerate(states.astype(float), 1)}
        shape, alive = (1 + len(states), self.width), ~data.terminated.numpy()
        self.allowed, self.q = np.full(shape, data.mask is None), np.zeros(shape)
        if data.mask is not None and data.next_mask is not None:
            np.logical_or.at(self.allowed, source + 1, data.mask.numpy())
            np.logical_or.at(self.allowed, target[alive] + 1, data.next_mask.numpy()[alive])
        self.allowed[RESTART] = np.arange(self.width) == 0
        starts = source[np.unique(data.episode.numpy(), return_index=True)[1]] + 1
        pairs = np.r_[(source + 1) * self.width + data.action_index.numpy(), 0 * starts]
        moves, self.repeats = np.unique(pairs * len(self.q) + np.r_[(target + 1) * alive, starts], return_counts=True)
        self.pair, self.target = np.divmod(moves, len(self.q))
        self.rows = {move: row for row, move in enumerate(zip(self.pair.tolist(), self.target.tolist(), strict=True))}
        self.counts = np.bincount(pairs, minlength=self.q.size).reshape(shape)
        self._last: dict[int, int] = {}  # the pair of a state and an action that each copy has just left
        self._here, self._owed = list[int](), 0.0
        self._back_up(defaults.VISIT_BACKUPS)

    def __call__(self, obs: np.ndarray, which: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """The actions that lead to the most novelty, from the states that ``watching`` has just seen."""
        q = np.where(self.counts[self._here] > 0, self.q[self._here], 4 / (1 - self.gamma))
        return best_actions(q + 1e-6 * self.rng.random(q.shape), mask)

    def watching(self, pick: Pick) -> Pick:
        """``pick``, with every copy's steps added to the model, whatever chose them."""

        def behave(obs: np.ndarray, which: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
            self._see(obs, which, mask)
            actions = pick(obs, which, mask)
            for copy, state, action in zip(which.tolist(), self._here, actions.tolist(), strict=True):
                self._last[copy] = state * self.width + action
            return actions

        return behave

    def _see(self, obs: np.ndarray, which: np.ndarray, mask: np.ndarray | None) -> None:
        """Note where the copies ``which`` have arrived. After an ending that is the next episode's start."""
        self._here = [self.numbers.setdefault(row.tobytes(), len(self.numbers) + 1) for row in obs.astype(float)]
        if len(self.numbers) >= len(self.q):
            self.q, self.counts, self.allowed = (_grown(x, len(obs)) for x in (self.q, self.counts, self.allowed))
        if len(self.rows) + len(obs) > len(self.pair):
            self.pair, self.target, self.repeats = (_grown(x, len(obs)) for x in (self.pair, self.target, self.repeats))
        for place, (copy, state) in enumerate(zip(which.tolist(), self._here, strict=True)):
            self.allowed[state] |= True if mask is None else mask[place].astype(bool)
            if (pair := self._last.get(copy)) is not None:
                row = self.rows.setdefault((pair, state), len(self.rows))
                self.pair[row], self.target[row] = pair, state
                self.repeats[row] += 1
                self.counts.flat[pair] += 1
        self._owed += min(defaults.VISIT_WORK * len(obs) / (len(self.rows) + self.width * len(self.numbers)), 1)
        if self._owed >= 1:
            self._owed -= 1
            self._back_up(1)

    def _back_up(self, times: int) -> None:
        size, rows = (len(self.numbers) + 1) * self.width, slice(len(self.rows))
        q, counts, allowed = (table.reshape(-1)[:size] for table in (self.q, self.counts, self.allowed))
        pair, target = self.pair[rows], self.target[rows]
        reward = np.where(counts > 0, counts.clip(1) ** -0.5, 3 / (1 - self.gamma)) * allowed
        carry = self.gamma * self.repeats[rows] / counts[pair]
        for _ in range(times):
            values = np.ascontiguousarray(q.reshape(-1, self.width).T).max(0)
            q[:] = reward + np.bincount(pair, carry * values[target], size)


def _grown(array: np.ndarray, least: int) -> np.ndarray:
    return np.concatenate([array, np.zeros((len(array) + least, *array.shape[1:]), array.dtype)])
