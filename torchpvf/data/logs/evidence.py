"""Whether rows follow each other, as far as their observations show it.

Where one row leads to another, its observation and action tell much about the other's observation. Where it does
not, they tell no more than those of any row. Errors here are in standard deviations, so that is an error of about 1.
"""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from torchpvf.data.logs.columns import Column

PAIRS = 4_000  # that are looked at for one judgement
WIDTH = 24  # observation columns, likewise
TELLING = 0.6  # a column tells something if its error is lower
ROWS_PER_WEIGHT = 15  # with fewer, no model is fitted


class Pairs(NamedTuple):
    """Rows, and the rows that they would lead to."""

    source: np.ndarray
    target: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "Pairs":
        return cls(rows[:-1], rows[1:])

    @property
    def size(self) -> int:
        return len(self.source)

    def where(self, chosen: np.ndarray) -> "Pairs":
        return Pairs(self.source[chosen], self.target[chosen])

    def sample(self, most: int = PAIRS) -> "Pairs":
        return self if self.size <= most else self.where(np.random.default_rng(0).choice(self.size, most, False))


class Evidence:
    def __init__(self, obs: list[Column], action: list[Column]) -> None:
        self.size = len(obs[0])
        self._obs, self._action = _Standardized(obs), _Standardized(action)
        self._complete = ~np.logical_or.reduce([column.missing for column in obs + action])
        self._fits = self.size >= ROWS_PER_WEIGHT * (1 + self._obs.width + self._action.width)

    def _usable(self, pairs: Pairs, most: int = PAIRS) -> Pairs:
        pairs = pairs.sample(most)
        return pairs.where(self._complete[pairs.source] & self._complete[pairs.target])

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(rows)), self._obs[rows], self._action[rows]])

    def _errors(self, known: Pairs, *others: Pairs) -> list[np.ndarray]:
        """``(pairs, columns)`` errors of a linear model of the change over ``known``, there and on the others."""
        changes = [self._obs[pairs.target] - self._obs[pairs.source] for pairs in (known, *others)]
        if self._fits:
            weights = np.linalg.lstsq(self._inputs(known.source), changes[0])[0]
            expected = [self._inputs(pairs.source) @ weights for pairs in (known, *others)]
        else:
            expected = [np.median(changes[0], axis=0)] * len(changes)
        # Of two changes that are as easy to foresee, the smaller is more likely a step.
        return [abs(change - guess) + abs(change) / 4 for change, guess in zip(changes, expected, strict=True)]

    def _error(self, pairs: Pairs) -> np.ndarray:
        pairs = self._usable(pairs)
        return self._errors(pairs)[0].mean(0) if pairs.size else np.ones(self._obs.width)

    def _moves(self, pairs: Pairs) -> np.ndarray:
        """A number that stands for each pair of states."""
        return self._obs.keys(pairs.source) + 1j * self._obs.keys(pairs.target)

    @cached_property
    def states_recur(self) -> bool:
        """Whether observations may be names of states, whose differences mean nothing."""
        rows = np.arange(0, self.size, max(1, self.size // (5 * PAIRS)))
        return 4 * len(np.unique(self._obs.keys(rows))) <= len(rows)

    def restates(self, labels: np.ndarray, marked: Pairs | None = None) -> bool:
        """Whether ``labels`` only say again what the action or the state says.

        An id also follows from the state where episodes share no states. But it is coarser than a coordinate, and
        unlike the doors between rooms, the pairs that it has ``marked`` do not recur.
        """
        rows = np.arange(min(self.size, 5 * PAIRS))
        if _values_of_key(self._action.keys(rows), labels[rows]):
            return True
        if not (states := _values_of_key(self._obs.keys(rows), labels[rows])):
            return False
        if marked is None:
            count = len(np.unique(labels[rows]))
            return count * max(count, 8) >= states
        moves = self._moves(marked.sample())
        return len(np.unique(moves)) < max(3, 0.8 * len(moves))

    def follows(self, pairs: Pairs) -> bool:
        """Whether the pairs are clearly more alike than rows that are paired at random."""
        pairs = pairs.sample(5 * PAIRS)
        shuffled = Pairs(pairs.source, pairs.target[np.random.default_rng(0).permutation(pairs.size)])
        return bool((self._error(pairs) < TELLING).any()) or self._fewer_moves(pairs, shuffled) > 0.2

    def _fewer_moves(self, pairs: Pairs, others: Pairs) -> float:
        if not self.states_recur or (count := min(pairs.size, others.size, 5 * PAIRS)) < 30:
            return 0.0
        few, many = (len(np.unique(self._moves(some.sample(count)))) for some in (pairs, others))
        return float(np.log(many / few))

    def gain(self, pairs: Pairs, over: Pairs) -> float:
        """How much better ``pairs`` follow each other than ``over`` do. Past 1, it is no accident."""
        if min(pairs.size, over.size) == 0:
            return 0.0
        new, old = self._error(pairs), self._error(over)
        telling = np.minimum(new, old) < TELLING
        ratio = np.log((old[telling].sum() + 0.01) / (new[telling].sum() + 0.01))
        ratio = max(ratio, 2 * self._fewer_moves(pairs, over), key=abs)  # a count is the steadier of the two
        return float(ratio / (0.4 + 2 / np.sqrt(min(pairs.size, over.size))))

    def verdict(self, suspects: Pairs, ordinary: Pairs, *, likely: bool) -> Literal["jump", "smooth", "unknown"]:
        """Whether observations jump between the ``suspects``, as they do at a reset, or go on as elsewhere.

        It takes less to show a jump where one is ``likely``.
        """
        if self.states_recur and min(suspects.size, ordinary.size) and self._unheard_of(suspects, ordinary):
            return "jump"
        suspects, ordinary = self._usable(suspects), self._usable(ordinary)
        if not suspects.size or ordinary.size < (1 if likely else 3):
            return "unknown"
        usual, there = self._errors(ordinary, suspects)
        level, spread, there = (
            usual.mean(0),
            usual.std(0),
            there.mean(0) if likely else np.quantile(there, 2 / 3, axis=0),
        )
        bar = 1.25 * level + 3 * spread / np.sqrt(suspects.size) + 1e-6
        bar += 0 if likely else 30 * level / ordinary.size  # a few rows may be alike by chance
        telling = level < TELLING
        if suspects.size > 2:  # an hour that always goes from 23 to 0 does not jump
            telling &= np.ptp(self._obs[suspects.source], axis=0) + np.ptp(self._obs[suspects.target], axis=0) > 0
        # A disturbance is a few times the usual error. A reset is of the size of the spread, or far past the usual.
        jumps = telling & (there > bar) & (likely | (there > np.minimum(0.7, 5 * level)))
        if 3 * jumps.sum() >= telling.sum() > 0:
            return "jump"
        return "smooth" if (telling & (bar < 0.9)).any() else "unknown"

    def _unheard_of(self, suspects: Pairs, ordinary: Pairs) -> bool:
        """Whether the suspects hold many more moves that occur nowhere else than other pairs do."""
        known, counts = np.unique(self._moves(ordinary.sample(5 * PAIRS)), return_counts=True)
        moves = self._moves(suspects.sample())
        new = (~np.isin(moves, known) & (moves.real != moves.imag)).mean()
        chance = (counts == 1).sum() / counts.sum()
        return bool(new > chance + 0.25 + 2 * np.sqrt(chance / len(moves)))

    def runs_forward(self, pairs: Pairs) -> bool:
        """Whether actions plainly explain the observation after them, and not the one before."""
        pairs = self._usable(pairs)
        if not self._fits or pairs.size < self.size // 4 < PAIRS:
            return False

        def explained(source: np.ndarray, target: np.ndarray) -> float:
            inputs, wanted = self._inputs(source), self._obs[target]
            parts = (inputs[:, : 1 + self._obs.width], inputs)
            without, given = (abs(wanted - x @ np.linalg.lstsq(x, wanted)[0]).mean(0) + 1e-6 for x in parts)
            return float((without / given).max(initial=1.0))

        return explained(*pairs) > 1.25 * explained(pairs.target, pairs.source)


def _values_of_key(keys: np.ndarray, labels: np.ndarray) -> int:
    """How many distinct ``keys`` there are, if they recur and each has one label; else 0."""
    count = len(np.unique(keys))
    return count if 4 * count <= len(keys) and len(np.unique(keys + 1j * labels)) == count else 0


class _Standardized:
    """Some of the columns that vary, with unit spread. Rows are gathered only when they are asked for."""

    def __init__(self, columns: list[Column]) -> None:
        tables = [(c.values if c.is_text else c.numbers).reshape(len(c), -1) for c in columns]
        found = []
        for table in tables:
            some = np.ma.masked_invalid(table[:: max(1, table.size // (50 * PAIRS))].astype(float))
            mean, spread = some.mean(0).filled(0), some.std(0).filled(0)
            found += [(table[:, place], mean[place], spread[place]) for place in np.flatnonzero(spread > 0)]
        self._columns = found[:: -(-len(found) // WIDTH) or 1]
        self.width = len(self._columns)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        scaled = [(values[rows] - mean) / spread for values, mean, spread in self._columns]
        return np.array(scaled).reshape(self.width, len(rows)).T

    def keys(self, rows: np.ndarray) -> np.ndarray:
        """A number for each row that is the same for equal rows only."""
        return (self[rows] * np.random.default_rng(0).random(self.width)).sum(1)
