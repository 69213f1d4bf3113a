"""A policy's return in the finite model that a log of recurring states spells out."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from torchpvf.estimation.actions import Actor
from torchpvf.estimation.returns import Discount, Outcome, Question, Z

CALLS = 50_000  # of a policy, to learn its chances of each action in each state
FEWEST_REPEATS = 20  # of a state and action, in all, to tell whether outcomes vary
MOST_UNTRIED, MOST_LOST = 0.1, 0.05  # of a supported policy's steps, and of its return


class Solved(NamedTuple):
    values: np.ndarray  # (S,) with nothing earned once the log has no more to say
    visits: np.ndarray  # (S,) discounted, from the starts
    weight: np.ndarray  # (N,) the chance of each row in its state
    value: float
    lost: float  # the discounted chance of coming to where the log has nothing to say


class TableModel:
    """Each action leads where it led in the log. One that is rare in a state may borrow the outcomes of the others.

    Attributes:
        counts: ``(S, A + 1)``. The last column is for actions that the log does not know.
        influence: The share of the variance of a step's worth that is due to its action rather than to luck. At 1,
            as without noise or without evidence, tried actions say nothing about untried ones.
    """

    def __init__(self, question: Question) -> None:
        data, starts, discount, self.timed = question
        self.states, self.source, self.target = (part.numpy() for part in data.index)
        size, width = len(self.states), len(data.spaces.labels) + 1
        self.discount, self.starts, self.bounds = discount, self.source[starts], discount.bounds(data)
        self.reward, self.carry = data.reward.numpy(), discount.gamma * ~data.terminated.numpy()
        self.pair = self.source * width + data.action_index.numpy()
        self.counts = np.bincount(self.pair, minlength=size * width).reshape(size, width)
        self.live = np.union1d(self.source, self.target[~data.terminated.numpy()])
        self.mask = None
        if data.mask is not None and data.next_mask is not None:
            self.mask = np.ones((size, width - 1), bool)
            self.mask[self.target], self.mask[self.source] = data.next_mask.numpy(), data.mask.numpy()
        self.logged = self.counts / self.counts.sum(1, keepdims=True).clip(1)
        self.influence = 1.0
        self.influence = self._influence(self._worth(self.solve(self.logged)))

    def solve(
        self, chances: np.ndarray, *, doubt: float = 0.0, shrinkage: float = 0.0, discount: Discount | None = None
    ) -> Solved:
        """Evaluate the policy with these ``chances`` ``(S, A + 1)``.

        Args:
            doubt: The chance that an untried action is unlike the state's other actions, and so is lost.
            shrinkage: The state's other rows count for each action as so many rows of its own. They count for
                up to half a row more, or an action whose one row led back to its state would stay there for ever.
        """
        counts, size = self.counts, len(self.counts)
        each = chances / (counts + shrinkage + (1 - self.influence) / 2).clip(1e-300) * (counts > 0)
        borrowed = (chances * np.where(counts > 0, 1, 1 - doubt) - each * counts).sum(1) / counts.sum(1).clip(1)
        weight = each.ravel()[self.pair] + borrowed[self.source]
        moves = sparse.csr_array((weight * self.carry, (self.source, self.target)), shape=(size, size))
        back, ahead = moves.T, np.bincount(self.source, weight * self.reward, size)
        present = np.bincount(self.starts, minlength=size) / len(self.starts)
        values, visits = np.zeros(size), np.zeros(size)
        for _ in range((discount or self.discount).steps(1e-7)):
            values, visits = values + ahead, visits + present
            ahead, present = moves @ ahead, back @ present
            if present.sum() < 1e-9:
                break
        lost = visits @ (1 - np.bincount(self.source, weight, size))
        return Solved(values, visits, weight, float(values[self.starts].mean()), max(float(lost), 0.0))

    def _worth(self, solved: Solved) -> np.ndarray:
        return self.reward + self.carry * solved.values[self.target]

    def _influence(self, worth: np.ndarray) -> float:
        """By a one-way analysis of variance in each state, erring one standard error towards more."""
        rows, tried = self.counts.sum(1).clip(1), (self.counts > 0).sum(1).clip(1)
        within = np.bincount(self.source, _deviations(worth, self.pair) ** 2, len(rows))
        between = np.bincount(self.source, _deviations(worth, self.source) ** 2, len(rows)) - within
        contrasts = (self.counts.sum(1) - (self.counts**2).sum(1) / rows).sum()
        noise = within.sum() / max((rows - tried).sum(), 1)
        if not contrasts or noise <= 1e-20 * worth.var():
            return 1.0
        luck = np.where(rows > tried, within / (rows - tried).clip(1), noise) * (tried - 1)
        effect = (max((between - luck).sum(), 0) + noise * (2 * (tried - 1).sum()) ** 0.5) / contrasts
        return float(effect / (effect + noise)) if noise else 1.0

    def chances(self, act: Actor) -> np.ndarray:
        """``(S, A + 1)`` how often the policy takes each action. It is asked more often once it has wavered."""
        counts = np.zeros(self.counts.shape)
        for calls in (CALLS // 20, CALLS):
            asked = np.tile(self.live, min(max(calls // len(self.live), 2), 2_000))
            np.add.at(counts, (asked, act(self.states[asked], None if self.mask is None else self.mask[asked])), 1)
            if (counts > 0).sum() == len(self.live):
                break
        return counts / counts.sum(1, keepdims=True).clip(1)

    def outcome(self, chances: np.ndarray, *, fitted: bool) -> Outcome:
        """``fitted``: whether the policy is known to have been fitted to these rows."""
        plain, wary = self.solve(chances), self.solve(chances, doubt=self.influence)
        value = plain.value / max(1 - plain.lost, 0.5)  # where the log stops, as good as elsewhere
        worst, best = (wary.value + wary.lost * bound for bound in self.bounds)
        # An outcome that the log never shows may still come about once in as many steps.
        unseen = np.ptp(np.r_[plain.values, self.reward]) * plain.visits.sum() / len(self.reward)
        error, doubt = float(np.hypot(Z * self._variance(plain) ** 0.5, unseen)), None
        timed = self.solve(chances, discount=self.timed).value - plain.value
        luck = 0.0  # the winner's curse: what is left once each action's record is shrunk as far as it is noise
        if fitted or self._is_greedy(chances, plain):
            luck = max(plain.value - self.solve(chances, shrinkage=1 / self.influence - 1).value, 0)
        value, worst = value - luck * (fitted or luck > error), worst - 1.25 * luck * (fitted or luck > error)
        if luck > error:
            doubt = "the policy seems fitted to this log's luck; estimate it on episodes that it has not seen"
        untried = plain.visits @ (chances * (self.counts == 0)).sum(1) / plain.visits.sum()
        if wary.lost > MOST_LOST:
            doubt = f"the policy leaves the data: {wary.lost:.0%} of its return lies past actions that were never tried"
        if untried > MOST_UNTRIED:
            doubt = f"the policy leaves the data: {untried:.0%} of its actions were never tried in their states"
        if len(self.reward) - (self.counts > 0).sum() < FEWEST_REPEATS:
            doubt = doubt or f"{len(self.reward)} rows are too few to tell whether outcomes vary"
        low, high = min(worst, value) - error, max(best, value) + error
        charge = self.influence * min(wary.lost / MOST_LOST / 5, 1) * max(value - worst, 0)
        return Outcome(value - charge, low, high, timed, doubt)

    def _variance(self, solved: Solved) -> float:
        """Of the value, by the delta method. A row's noise leans on its state's, as one row shows none."""
        worth, repeats = self._worth(solved), self.counts.ravel()[self.pair]
        of_state = np.bincount(self.source, _deviations(worth, self.source) ** 2) / (np.bincount(self.source) - 1).clip(
            1
        )
        noise = _deviations(worth, self.pair) ** 2 + (1 - self.influence) * of_state[self.source] / repeats
        moves = (solved.visits[self.source] * solved.weight) ** 2 @ noise
        return float(moves + solved.values[self.starts].var() / len(self.starts))

    def _is_greedy(self, chances: np.ndarray, plain: Solved) -> bool:
        """Whether the policy mostly takes the actions that did best in this log."""
        sums = np.bincount(self.pair, self._worth(plain), self.counts.size).reshape(self.counts.shape)
        usual = sums.sum(1, keepdims=True) / self.counts.sum(1, keepdims=True).clip(1)
        advantage = (sums / self.counts.clip(1) - usual) * (self.counts > 0)
        return bool(plain.visits @ (chances * advantage).sum(1) > plain.visits @ advantage.max(1) / 2)


def _deviations(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    return values - (np.bincount(group, values) / np.bincount(group).clip(1))[group]
