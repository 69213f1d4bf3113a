"""Discounted returns of episodes, logged or simulated, some of which were cut short."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from torchpvf.data.transitions import Transitions

Z = 1.645  # the normal quantile of a 90% interval
RARE = 0.01  # the share of the steps at either extreme whose rewards no policy is taken to keep up


@dataclass(frozen=True)
class Discount:
    """A return counts ``horizon`` steps, or all, and each by ``gamma`` times the one before."""

    gamma: float
    horizon: int | None = None

    def steps(self, rest: float) -> int:
        """How many steps leave out no more than the share ``rest`` of the weight."""
        faded = math.inf if self.gamma == 1 else math.log(rest) / math.log(max(self.gamma, 1e-300))
        return max(math.ceil(min(faded, self.horizon or math.inf)), 1)

    def total(self, start: int = 0, survival: float = 1.0) -> float:
        """The value at step ``start`` of earning 1 a step, with the chance ``survival`` of another step."""
        rate, left = self.gamma * survival, (self.horizon or math.inf) - start
        return left if rate == 1 else (1 - rate**left) / (1 - rate)

    def bounds(self, data: Transitions) -> tuple[float, float]:
        """The worst and the best return that the log's rewards suggest. An ending that it lacks is worth 0."""
        reward, ended = data.reward.numpy(), data.terminated.numpy()
        lasting = np.quantile(reward[~ended], [RARE, 1 - RARE]) * self.total() if not ended.all() else []
        ends = np.r_[0, lasting, reward[ended]]
        return float(ends.min()), float(ends.max())


class Question(NamedTuple):
    """What return is asked for: from the rows ``starts`` of ``data``. ``timed`` is the other way to count it."""

    data: Transitions
    starts: np.ndarray
    discount: Discount
    timed: Discount


class Outcome(NamedTuple):
    """What a model of the log says of a policy.

    Attributes:
        timed: What is added to the value if it is counted the other way.
        doubt: Why the log cannot support the value, if it cannot.
    """

    value: float
    low: float
    high: float
    timed: float
    doubt: str | None


class Steps(NamedTuple):
    """``(N,)`` for each step: its episode, numbered from 0, its time in it, its reward, and whether it terminated."""

    episode: np.ndarray
    time: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray

    @classmethod
    def of(cls, data: Transitions, length: int | None = None) -> "Steps":
        """A log's steps, in its order. With ``length``, longer episodes are cut into stretches of so many steps."""
        order = data.episode.numpy().argsort(kind="stable")
        rows = np.arange(len(data))
        first = (
            np.r_[True, np.diff(data.episode.numpy()[order]) != 0] | np.r_[False, data.terminated.numpy()[order][:-1]]
        )
        time = (rows - np.maximum.accumulate(rows * first)) % (length or len(data))
        back = order.argsort()
        return cls((time == 0).cumsum()[back] - 1, time[back], data.reward.numpy(), data.terminated.numpy())

    def returns(self, discount: Discount) -> np.ndarray:
        """Each episode's return. One that was cut short goes on as the others did from that time.

        Past the longest, rewards and endings keep the rates of its last third.
        """
        episode, time, reward, ended = (column[self.time < discount.steps(1e-6)] for column in self)
        count, late = np.bincount(time), time >= 2 * time.max() // 3
        earned, survival = np.bincount(time, reward) / count, 1 - np.bincount(time, ended) / count
        ahead = np.full(len(count) + 1, reward[late].mean() * discount.total(len(count), 1 - ended[late].mean()))
        for step in reversed(range(len(count))):
            ahead[step] = earned[step] + discount.gamma * survival[step] * ahead[step + 1]
        length = np.bincount(episode)
        tails = (np.bincount(episode, ended) == 0) * discount.gamma**length * ahead[length]
        return np.bincount(episode, reward * discount.gamma**time) + tails
