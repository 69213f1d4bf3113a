"""The translation between an environment's observations and actions and the library's rows and positions."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces

from torchpvf import limits
from torchpvf.data.categories import as_column, as_table, is_text, number_texts, row_names, to_rows
from torchpvf.data.layout import (
    KeyedRow,
    Layout,
    count_values,
    describe,
    flatten,
    layout_of,
    layout_width,
    leading_shape,
    leaf_spaces,
    leaves,
)
from torchpvf.data.matching import actions_fit, require_same_columns
from torchpvf.data.rows import nearest_rows

MOST_COMBINATIONS = 100_000  # past this, states of several whole numbers seldom recur, and are treated as points


@dataclass(frozen=True)
class Spaces:
    """What an agent must know of its environment, as plain values that can be saved with it.

    Attributes:
        layout: The structure of one observation. Observations are flattened to rows in this order.
        discrete: Whether observations are whole numbers that name the states of a table.
        labels: Discrete actions, ascending; the positions in ``action_table`` if there is one; empty if
            actions are continuous.
        action_table: For binned and other array actions, the array at each position.
        action_dtype, action_shape: The NumPy type and the shape of one action.
        action_low, action_high: The flat bounds of Box actions, binned or not.
        action_texts: For a log's text actions, the text of each label.
        action_names, obs_names: A log's columns.
        categories: The texts of each of ``obs_names`` that holds texts.
        obs_parts: The Gymnasium space of each array in an observation, if an environment declared them.
        num_states: How many states an environment's discrete observations can take.
        inferred: Whether ``discrete`` is only a guess from bare numbers.
    """

    layout: Layout
    discrete: bool
    labels: list[int]
    action_table: list[Any] | None = None
    action_dtype: str = "int64"
    action_shape: list[int] | None = None
    action_low: list[float] | None = None
    action_high: list[float] | None = None
    action_texts: list[str] | None = None
    action_names: list[str] | None = None
    obs_names: list[str] | None = None
    categories: dict[str, list[str]] | None = None
    obs_parts: list[str] | None = None
    num_states: int | None = None
    inferred: bool = False

    def __post_init__(self) -> None:
        if self.action_shape is None:
            table = self._actions
            vars(self)["action_shape"] = list(table.shape[1:])
            if table.dtype.kind == "f" and self.labels:  # bins, which reach from bound to bound
                vars(self).update(action_low=table.min(0).ravel().tolist(), action_high=table.max(0).ravel().tolist())

    @classmethod
    def of(cls, observations: spaces.Space[Any], actions: spaces.Space[Any], bins: int | None = None) -> Self:
        """Describe Gymnasium spaces. Box actions are continuous, unless cut into ``bins`` values a dimension."""
        layout, parts = layout_of(observations), leaf_spaces(observations)
        count = math.prod(map(count_values, parts))
        discrete = isinstance(observations, spaces.Discrete) or count <= MOST_COMBINATIONS
        described = cls(
            layout, discrete, [], obs_parts=list(map(describe, parts)), num_states=int(count) if discrete else None
        )
        if isinstance(actions, spaces.Discrete):
            limits.ACTIONS.check(int(actions.n))
            return replace(described, labels=list(range(actions.start, actions.start + actions.n)))
        if not isinstance(actions, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
            raise ValueError(f"{type(actions).__name__} actions are not supported; use Discrete or Box actions")
        described = replace(described, action_shape=list(map(int, actions.shape)), action_dtype=str(actions.dtype))
        if isinstance(actions, spaces.MultiBinary):
            return described._on_grid([range(2)] * described.action_dim)
        if isinstance(actions, spaces.MultiDiscrete):
            return described._on_grid(
                [range(a, a + n) for a, n in zip(actions.start.flat, actions.nvec.flat, strict=True)]
            )
        low, high = actions.low.ravel().tolist(), actions.high.ravel().tolist()
        described = replace(described, action_low=low, action_high=high)
        if bins is not None:
            return described.binned(bins)
        if actions.low.dtype.kind != "f" and np.prod(np.subtract(high, low, dtype=float) + 1) <= limits.ACTIONS.most:
            return described._on_grid([range(a, b + 1) for a, b in zip(low, high, strict=True)])
        return described

    def binned(self, bins: int | None = None) -> Self:
        """Cut continuous actions into ``bins`` values a dimension: by default 5 for one dimension, else 3."""
        if not self.continuous:
            return self
        bins = (5 if self.action_dim == 1 else 3) if bins is None else bins
        if bins < 2:
            raise ValueError(f"action_bins={bins} leaves no choice of action; use 2 or more")
        limits.ACTIONS.check(bins)
        low, high = self._finite_bounds
        axes = np.linspace(low, high, bins).astype(self.action_dtype).T
        return self._on_grid([np.unique(axis) for axis in axes])

    def _on_grid(self, axes: list[Any]) -> Self:
        limits.ACTIONS.check(math.prod(map(len, axes)))
        return self.with_table(np.array(list(itertools.product(*axes))))

    def with_table(self, actions: np.ndarray) -> Self:
        """These spaces, with just the array actions ``(count, action_dim)``."""
        table = actions.astype(self.action_dtype).reshape(-1, *self.action_shape or ())
        return replace(self, labels=list(range(len(table))), action_table=table.tolist())

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    # Observations

    @cached_property
    def obs_shape(self) -> tuple[int, ...]:
        """The shape of one observation, once any Dict or Tuple is flattened."""
        return tuple(self.layout) if isinstance(self.layout, list) else (self.obs_width,)

    @cached_property
    def obs_width(self) -> int:
        return layout_width(self.layout)

    @cached_property
    def columns(self) -> list[str]:
        """A name for each column of a row."""
        if self.obs_names:
            return row_names(self.obs_names, self.categories or {})
        sizes = [(name, math.prod(shape)) for name, shape in leaves(self.layout)]
        return [f"{name}[{place}]" if size > 1 else name for name, size in sizes for place in range(size)]

    def column_order(self, columns: list[str]) -> np.ndarray | None:
        """Where each of our columns stands among ``columns``, if those are the same ones in another order."""
        if columns == self.columns or sorted(columns) != sorted(self.columns):
            return None
        return np.argsort(columns)[np.argsort(self.columns).argsort()]

    def rows(self, obs: Any) -> tuple[np.ndarray, tuple[int, ...]]:
        """One observation or a batch, in any form, as float64 rows ``(n, width)``; and the batch's shape."""
        array = obs if type(obs) is np.ndarray and obs.dtype.kind in "biuf" else self._numbers(obs)
        lead = leading_shape(array.shape, self.obs_shape)
        rows = array.astype(np.float64).reshape(-1, self.obs_width)
        if not np.isfinite(rows).all():
            raise ValueError("obs holds NaN or infinity")
        return rows, lead

    def _numbers(self, obs: Any) -> np.ndarray:
        if isinstance(obs, torch.Tensor):
            return obs.detach().cpu().double().numpy()
        if isinstance(obs, KeyedRow):
            order = self.column_order(obs.columns or [])
            return np.asarray(obs if order is None else obs[..., order])
        structured = Mapping | tuple if isinstance(self.layout, dict) else Mapping
        if isinstance(obs, list) and obs and isinstance(obs[0], structured):
            return np.stack([self._numbers(one) for one in obs])
        if isinstance(self.layout, dict) and isinstance(obs, structured):
            return flatten(obs, self.layout)
        table = as_table(obs) if self.obs_names else None
        if table is None and self.categories and self.obs_names:
            cells = np.array(obs, object)
            if any(isinstance(cell, str) for cell in cells.flat):  # the log's columns, in their order
                cells = cells.reshape(*leading_shape(cells.shape, self.obs_shape and (len(self.obs_names),)), -1)
                table = {name: as_column(cells[..., place]) for place, name in enumerate(self.obs_names)}
        if table is not None and self.obs_names:
            rows = to_rows(table, self.obs_names, self.categories or {})
            return rows.reshape(rows.shape[:-1] + self.obs_shape)
        try:
            return np.array(obs, np.float64)
        except (TypeError, ValueError):
            raise ValueError(f"obs must be numbers of shape {self.obs_shape}, not {obs!r:.60}") from None

    # Actions

    @cached_property
    def continuous(self) -> bool:
        return not self.labels

    @cached_property
    def array_actions(self) -> bool:
        """Whether ``Transitions.action`` is ``(N, action_dim)``, rather than ``(N,)`` labels."""
        return self.continuous or self.action_table is not None

    @cached_property
    def action_dim(self) -> int:
        return math.prod(self.action_shape or ())

    @cached_property
    def _actions(self) -> np.ndarray:
        return np.array(self.labels if self.action_table is None else self.action_table, self.action_dtype)

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.array([self.action_low, self.action_high], np.float64)

    @cached_property
    def _finite_bounds(self) -> np.ndarray:
        if not np.isfinite(self._bounds).all():
            raise ValueError("Box actions need finite bounds to be binned or explored; give the action space bounds")
        return self._bounds

    @property
    def extent(self) -> np.ndarray:
        """``(2, action_dim)``: the least and the greatest action in each dimension."""
        if self.action_low:
            return self._bounds
        return np.reshape([self.enumerated.min(0), self.enumerated.max(0)], (2, -1))

    def within_bounds(self, actions: np.ndarray) -> bool:
        """Whether all ``(n, action_dim)`` are inside the Box, but for rounding."""
        return bool(np.allclose(actions, actions.clip(*self._bounds)))

    def decode(self, chosen: Any) -> Any:
        """What ``env.step`` accepts, for positions in ``labels`` or for continuous actions ``(*, action_dim)``."""
        if self.continuous:
            action = np.minimum(np.maximum(np.asarray(chosen), self._bounds[0]), self._bounds[1])
            action = action if self.action_dtype.startswith("float") else action.round()
            return action.astype(self.action_dtype).reshape((*action.shape[:-1], *(self.action_shape or ())))[()]
        action = (np.array(self.action_texts) if self.action_texts else self._actions).take(chosen, axis=0)
        return action.item() if self.action_table is None and action.ndim == 0 else action

    def encode(self, actions: Any, count: int) -> np.ndarray:
        """``count`` of the environment's actions in the form of ``Transitions.action``."""
        array = as_column(actions)
        if self.action_texts and is_text(array):
            array = number_texts("action", array, self.action_texts)
        if array.dtype.kind not in "biuf" or array.size != count * self.action_dim or array.shape[:1] != (count,):
            raise ValueError(
                f"action has shape {array.shape}; it needs {self.action_dim} numbers for each of {count} rows"
            )
        return array.reshape((count, self.action_dim) if self.array_actions else count)

    def positions(self, actions: np.ndarray) -> np.ndarray:
        """The position of each of ``actions``, which are as in ``Transitions``; for arrays, that of the nearest."""
        if self.continuous:
            raise ValueError("continuous actions have no positions; give action_bins to enumerate them")
        if self.action_table is None:
            return np.minimum(self._actions.searchsorted(actions), len(self.labels) - 1)
        return nearest_rows(actions, self.enumerated)

    @cached_property
    def enumerated(self) -> np.ndarray:
        """The action at each position, in the form of ``Transitions.action``."""
        return self.encode(self._actions, len(self.labels))

    def sample(self, count: int, rng: np.random.Generator, mask: np.ndarray | None = None) -> np.ndarray:
        """Uniformly random actions, among those that ``mask`` allows."""
        if self.continuous:
            low, high = self._finite_bounds
            return self.decode(low + (high - low) * rng.random((count, self.action_dim)))
        if mask is None:
            return self.decode((rng.random(count) * len(self.labels)).astype(int))
        return self.decode((rng.random(mask.shape) + mask).argmax(1))

    def masks(self, mask: Any, count: int) -> np.ndarray:
        """One action mask or ``count`` of them, checked, as ``(count, len(labels))`` booleans."""
        array, size = np.asarray(mask), len(self.labels)
        if array.shape[-1:] != (size,) or array.size not in (size, count * size) or (array != array.astype(bool)).any():
            raise ValueError(f"an action mask needs a 0 or 1 for each of the {size} actions, not {mask!r:.60}")
        if not array.any(-1).all():
            raise ValueError("an action mask allows no action")
        return np.broadcast_to(array.reshape(-1, size), (count, size)).astype(bool)

    def describe_actions(self) -> str:
        if self.action_low:
            low, high = self._bounds.round(4)
            return f"Box actions from {low!s:.80} to {high!s:.80}"
        kind = "Discrete" if self.action_table is None else "array"
        return f"the {kind} actions {self.action_texts or self.action_table or self.labels!s:.160}"

    def require_fit(self, other: "Spaces", mine: str) -> None:
        """Raise unless an environment with the spaces ``other`` suits these, which belong to ``mine``."""
        require_same_columns(self, other, mine, "the environment")
        if not actions_fit(self, other):
            raise ValueError(f"{mine} has {self.describe_actions()}, the environment {other.describe_actions()}")
