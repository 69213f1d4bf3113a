"""What the values of a time or a step counter say about the order of rows."""

import re
from functools import cached_property

import numpy as np

from torchpvf.data.logs.cells import is_number, number
from torchpvf.data.logs.columns import SAMPLE, Column
from torchpvf.data.logs.evidence import Pairs
from torchpvf.data.logs.roles import words

# A name never makes a clock. It only settles that a column which behaves as one may be followed without asking.
_CLOCK_NAME = re.compile(r"((date|wall|sim|unix|global|env|episode)_?)?(t|time|date|step|tick|frame)_?(stamp|step)?s?")


def times_of(column: Column) -> np.ndarray | None:
    """``column.times``, if it has them for most rows. Dates that cannot be put in order are an error."""
    try:
        times = column.times
    except ValueError:
        if column.is_time and 2 * len(column.texts or ()) > len(column):
            raise
        if column.texts is None or column.is_text or not any(map(is_number, column.texts[:SAMPLE])):
            return None
        # A bad cell must not hide a clock.
        times = np.array([*(number(text, column.mark or ".") for text in column.texts), None], float)[column.values]
    return times if 2 * np.isnan(times).sum() < len(times) else None


def is_known_clock(column: Column) -> bool:
    return column.is_time or bool(_CLOCK_NAME.fullmatch(words(column.name)))


class Trend:
    """How a column changes over some pairs of rows."""

    def __init__(self, times: np.ndarray, pairs: Pairs) -> None:
        self.times, self.pairs = times, pairs
        self.steps = times[pairs.target] - times[pairs.source]
        signs = self.steps > 0, self.steps < 0, self.steps == 0
        self.ups, self.downs, self.ties = (int(np.count_nonzero(sign)) for sign in signs)

    def backwards(self) -> "Trend":
        return Trend(self.times, Pairs(self.pairs.target, self.pairs.source))

    @cached_property
    def _quartiles(self) -> np.ndarray:
        return np.quantile(self.steps[self.steps > 0], [0.25, 0.5, 0.75], method="lower")

    @cached_property
    def period(self) -> float | None:
        """The step of a clock that ticks evenly, though it may miss many ticks."""
        if not self.ups:
            return None
        step = self._quartiles[0]
        even = int(np.count_nonzero(abs(self.steps - step) <= step * (0.02 if self.ups > 10 else 1e-4)))
        return float(step) if even >= max(0.4 * self.ups, min(2, self.ups)) else None

    @property
    def usual_step(self) -> float:
        return self.period or float(self._quartiles[1])

    @cached_property
    def restarts(self) -> bool:
        """Whether nearly every fall goes back to the start, as a step counter's does."""
        if not 0 < self.downs <= self.ups:
            return False
        landings = self.times[self.pairs.target[self.steps < 0]] - np.nanmin(self.times)
        return bool((landings < 0.9 * self.usual_step).mean() >= 0.8)

    @property
    def counts_steps(self) -> bool:
        """Whether it restarts too tidily for a reading that happens to: in equal steps, or in long runs."""
        if not self.restarts or 10 * self.ties > self.ups or self.ups < 2:
            return False
        return self.ups > 30 or bool(5 * np.isclose(self.steps, self.usual_step, 0.02).sum() >= 4 * self.ups)

    @property
    def rises(self) -> bool:
        return self.ups > 0 and (10 * self.downs <= self.ups or self.restarts)

    @property
    def gaps(self) -> np.ndarray:
        """The steps that are too long for this clock. The less evenly it ticks, the longer they must be."""
        if not self.ups:
            return self.steps > 0
        low, middle, high = self._quartiles
        factor = 1.5 if self.period else np.clip(max(middle / low, high / middle) ** 6, 1.5 + 20 / self.ups, 50)
        return self.steps > factor * self.usual_step


def is_even(times: np.ndarray) -> bool:
    """Whether the distinct values are those of a clock that ticks evenly."""
    distinct = np.unique(times)
    return len(distinct) > 2 and bool(Trend(distinct, Pairs.of(np.arange(len(distinct)))).period)
