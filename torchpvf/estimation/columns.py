"""What values a log's columns can take, so that simulated states stay of their kind."""

import numpy as np

from torchpvf.data.categories import to_rows, to_table
from torchpvf.data.transitions import Transitions

AT_BOUND = 0.005  # the share of a column's values that marks its extreme as a wall
LEVELS = 400  # the most distinct values of a column that is kept to them


class Columns:
    """Walls, levels and periods of the observations' columns.

    Attributes:
        period: ``(width,)``. An hour or an angle wraps around after this; 0 for other columns.
    """

    def __init__(self, data: Transitions) -> None:
        self.spaces = data.spaces
        states = np.concatenate([data.obs, data.next_obs], dtype=float)
        self.low, self.high = states.min(0), states.max(0)
        span = self.high - self.low
        walls = [(abs(states - edge) <= 1e-3 * span).mean(0) >= AT_BOUND for edge in (self.low, self.high)]
        self.floor, self.ceiling = self.low - span * ~walls[0], self.high + span * ~walls[1]
        distinct = [np.unique(column) for column in states.T]
        self.levels = {
            place: values for place, values in enumerate(distinct) if 1 < len(values) <= min(LEVELS, len(data) / 10)
        }
        self.period = span + [np.median(np.diff(values)) if len(values) > 1 else 0 for values in distinct]
        moves = states[len(data) :] - states[: len(data)]
        self.period *= np.square(self.unwrapped(moves)).mean(0) < np.square(moves).mean(0) / 3

    def unwrapped(self, moves: np.ndarray) -> np.ndarray:
        """Moves ``(n, width)`` by the short way round."""
        return moves - self.period * np.round(moves / np.where(self.period > 0, self.period, np.inf))

    def settled(self, states: np.ndarray) -> np.ndarray:
        """The nearest states that the columns allow."""
        middle = (self.low + self.high) / 2
        states = np.where(self.period > 0, middle + self.unwrapped(states - middle), states)
        states = states.clip(self.floor, self.ceiling)
        if self.spaces.categories and len(self.spaces.obs_names or ()) < states.shape[1]:  # one text of each column
            names, texts = self.spaces.obs_names or [], self.spaces.categories
            states = to_rows(to_table(states, names, texts), names, texts).astype(float)
        for place, values in self.levels.items():
            column = states[:, place]
            nearest = values[((values[1:] + values[:-1]) / 2).searchsorted(column)]
            states[:, place] = np.where(abs(column - nearest) <= np.diff(values).max(), nearest, column)
        return states
