"""The translation between an environment's observations and actions and the library's rows and labels."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from torchpvf import limits

DEFAULT_ACTION_BINS = {1: 5}  # by the number of action dimensions; 3 for more
MOST_COMBINATIONS = 100_000  # past this, states of several whole numbers seldom recur, and are treated as points

# An array's shape, {"dict": {key: layout}} or {"tuple": [layout]}.
Layout = list[int] | dict[str, Any]


@dataclass(frozen=True)
class Spaces:
    """What an agent must know of its environment, as plain values that can be saved with it.

    Attributes:
        layout: The structure of one observation. Observations are flattened to rows in this order.
        discrete: Whether observations are whole numbers that name the states of a table.
        labels: The actions as they appear in ``Transitions.action``, ascending.
        action_table: For Box and other array actions, the array that each label stands for.
        action_dtype: The NumPy type of those arrays.
    """

    layout: Layout
    discrete: bool
    labels: list[int]
    action_table: list[Any] | None = None
    action_dtype: str = "int64"

    @classmethod
    def of(cls, observations: spaces.Space[Any], actions: spaces.Space[Any], bins: int | None = None) -> Self:
        """Describe Gymnasium spaces. Each dimension of a Box action is cut into ``bins`` values."""
        layout = layout_of(observations)
        discrete = isinstance(observations, spaces.Discrete) or _count_states(observations) <= MOST_COMBINATIONS
        if isinstance(actions, spaces.Discrete):
            limits.ACTIONS.check(int(actions.n))
            return cls(layout, discrete, list(range(actions.start, actions.start + actions.n)))
        axes = _action_axes(actions, bins)
        limits.ACTIONS.check(math.prod(map(len, axes)))
        table = np.array(list(itertools.product(*axes)), actions.dtype).reshape(-1, *actions.shape or ())
        return cls(layout, discrete, list(range(len(table))), table.tolist(), table.dtype.name)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def obs_shape(self) -> tuple[int, ...]:
        """The shape of one observation, once any Dict or Tuple is flattened."""
        return tuple(self.layout) if isinstance(self.layout, list) else (layout_width(self.layout),)

    @property
    def obs_width(self) -> int:
        return layout_width(self.layout)

    @cached_property
    def _actions(self) -> np.ndarray:
        return np.array(self.labels if self.action_table is None else self.action_table, self.action_dtype)

    def decode(self, index: Any) -> Any:
        """The action that ``env.step`` accepts, for each position in ``labels``."""
        action = self._actions.take(index, axis=0)
        return action.item() if self.action_table is None and action.ndim == 0 else action

    def require_fit(self, other: "Spaces", mine: str) -> None:
        """Raise unless an environment with the spaces ``other`` suits these, which belong to ``mine``."""
        if self.obs_width != other.obs_width:
            raise ValueError(f"{mine} has observations of width {self.obs_width}, the environment of {other.obs_width}")
        if self.action_table is None and not set(self.labels) <= set(other.labels):
            raise ValueError(f"{mine} has the actions {self.labels}, the environment {other.labels}")


def layout_of(space: spaces.Space[Any]) -> Layout:
    if isinstance(space, spaces.Dict):
        return {"dict": {str(key): layout_of(part) for key, part in space.items()}}
    if isinstance(space, spaces.Tuple):
        return {"tuple": [layout_of(part) for part in space]}
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return [int(size) for size in space.shape or ()]
    raise ValueError(f"{type(space).__name__} observations are not supported; wrap the env to give numbers")


def _count_states(space: spaces.Space[Any]) -> float:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return math.prod(map(_count_states, space.values() if isinstance(space, spaces.Dict) else space))
    if isinstance(space, spaces.MultiBinary):
        return 2.0 ** min(math.prod(space.shape), 64)
    if isinstance(space, spaces.MultiDiscrete):
        return math.prod(map(float, space.nvec.flat))
    return float(space.n) if isinstance(space, spaces.Discrete) else math.inf


def layout_width(layout: Layout) -> int:
    if isinstance(layout, list):
        return math.prod(layout)
    return sum(map(layout_width, layout["dict"].values() if "dict" in layout else layout["tuple"]))


def flatten(obs: Any, layout: Layout) -> np.ndarray:
    """Copy one observation, or a batch in Gymnasium's form, to an array of shape ``(*, width)``."""
    if isinstance(layout, list):
        array = np.array(obs)
        lead = array.shape[: array.ndim - len(layout)]
        if array.shape[len(lead) :] != tuple(layout):
            raise ValueError(f"obs has shape {array.shape}, which does not end in {tuple(layout)}")
        return array.reshape(*lead, math.prod(layout))
    if "dict" in layout:
        named = {str(key): value for key, value in obs.items()} if isinstance(obs, Mapping) else {}
        if missing := layout["dict"].keys() - named.keys():
            raise ValueError(f"obs lacks the keys {sorted(missing)}")
        parts = [flatten(named[key], part) for key, part in layout["dict"].items()]
    else:
        parts = [flatten(value, part) for value, part in zip(obs, layout["tuple"], strict=True)]
    return np.concatenate(parts, axis=-1)


def _action_axes(space: spaces.Space[Any], bins: int | None) -> list[np.ndarray]:
    if isinstance(space, spaces.MultiDiscrete):
        return [start + np.arange(n) for start, n in zip(space.start.flat, space.nvec.flat, strict=True)]
    if isinstance(space, spaces.MultiBinary):
        return [np.arange(2)] * math.prod(space.shape)
    if not isinstance(space, spaces.Box):
        raise ValueError(f"{type(space).__name__} actions are not supported; use Discrete or Box actions")
    if not space.is_bounded():
        raise ValueError("Box actions need finite bounds to be cut into bins; give the action space bounds")
    bins = bins or DEFAULT_ACTION_BINS.get(space.low.size, 3)
    if bins < 2:
        raise ValueError(f"action_bins={bins} leaves no choice of action; use 2 or more")
    bounds = zip(space.low.flat, space.high.flat, strict=True)
    return [np.unique(np.linspace(low, high, bins).astype(space.dtype)) for low, high in bounds]
