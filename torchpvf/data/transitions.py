"""A table of experience."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from torchpvf import limits
from torchpvf.data.rows import as_numbers, distinct_rows, is_whole, refuse_rows
from torchpvf.data.spaces import Spaces
from torchpvf.files import PathLike, replacing

FORMAT_VERSION = 1
RUN = 50

# Each field's name in D4RL, which is its name in our `.npz` files.
D4RL_NAMES = {
    "obs": "observations",
    "action": "actions",
    "reward": "rewards",
    "next_obs": "next_observations",
    "terminated": "terminals",
    "truncated": "timeouts",
}


class StateIndex(NamedTuple):
    """The distinct states of some transitions, and the two that each transition joins."""

    states: Tensor
    source: Tensor
    target: Tensor


class Transitions:
    """``N`` steps of experience, as CPU tensors. The arguments may be arrays, tensors or lists.

    Args:
        obs, next_obs: ``(N, *obs_shape)``, stored flat as ``(N, width)``.
        action: ``(N,)`` whole-number labels.
        reward: ``(N,)``.
        terminated: ``(N,)``, true where the episode reached an end state, whose value is zero.
        truncated: ``(N,)``, true where the episode was cut short. Learning bootstraps through these.
        spaces: The environment's spaces. By default they are inferred from the data.
        dropped: How many rows of the source file had no next observation.

    Example:
        >>> data = Transitions(obs=[[0.5], [1.5]], action=[0, 2], reward=[0, 1],
        ...                    next_obs=[[1.5], [2.5]], terminated=[False, True])
        >>> len(data), data.spaces.labels
        (2, [0, 2])
    """

    def __init__(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any = None,
        *,
        spaces: Spaces | None = None,
        dropped: int = 0,
    ) -> None:
        obs, next_obs = as_numbers("obs", obs), as_numbers("next_obs", next_obs)
        size = len(obs)
        if size == 0:
            raise ValueError("obs has 0 rows; at least 1 transition is needed")
        if len(next_obs) != size or next_obs.size != obs.size:
            raise ValueError(f"next_obs has shape {next_obs.shape}, but obs has {obs.shape}")
        action = column("action", action, size)
        if action.dtype.kind == "f":
            refuse_rows("action", action, action != action.round(), "is not a whole number; bin the actions")
        self.action = torch.from_numpy(action.astype(np.int64))
        self.reward = torch.from_numpy(column("reward", reward, size).astype(np.float64))
        self.terminated = torch.from_numpy(flags("terminated", terminated, size))
        self.truncated = torch.from_numpy(flags("truncated", truncated, size))
        dtype = _storage_type(np.result_type(obs, next_obs))
        self.obs = torch.from_numpy(obs.reshape(size, -1).astype(dtype))
        self.next_obs = torch.from_numpy(next_obs.reshape(size, -1).astype(dtype))
        self.dropped = dropped
        self.spaces = spaces or self._infer_spaces(obs.shape[1:])
        unknown = ~np.isin(action, self.spaces.labels)
        refuse_rows("action", action, unknown, f"is not one of the actions {self.spaces.labels}")

    def _infer_spaces(self, shape: tuple[int, ...]) -> Spaces:
        labels = np.unique(self.action.numpy()).tolist()
        limits.ACTIONS.check(len(labels))
        whole = is_whole(self.obs.numpy()) and is_whole(self.next_obs.numpy())
        # Whole numbers that seldom recur are readings from a sensor, not the names of states.
        discrete = whole and len(shape) < 2 and len(self.index.states) <= max(len(self) // 2, 64)
        scalar = not shape and not self.obs.is_floating_point()
        return Spaces([] if scalar else list(shape or (1,)), discrete, labels)

    def __len__(self) -> int:
        return len(self.action)

    def __repr__(self) -> str:
        return f"Transitions({len(self):,} steps, obs_shape={self.spaces.obs_shape}, {self.spaces.labels=})"

    def __getitem__(self, rows: Any) -> Self:
        """The transitions at a slice, a mask or an array of row numbers."""
        fields = {name: getattr(self, name)[rows] for name in D4RL_NAMES}
        return type(self)(**fields, spaces=self.spaces)

    def sample(self, size: int | None, rng: np.random.Generator, first: float = 0.0) -> Self:
        """About ``size`` rows, in random runs of consecutive ones; all of them if there are no more.

        The share ``first`` of them is not drawn, but taken from the start.
        """
        if size is None or len(self) <= size:
            return self
        available, wanted = -(-len(self) // RUN), -(-size // RUN)
        fixed = int(first * wanted)
        drawn = fixed + np.sort(rng.choice(available - fixed, wanted - fixed, replace=False))
        starts = np.r_[:fixed, drawn] * RUN
        rows = (starts[:, None] + np.arange(RUN)).ravel()
        return self[rows[rows < len(self)]]

    @property
    def action_index(self) -> Tensor:
        """Each action's position in ``spaces.labels``."""
        return torch.searchsorted(torch.tensor(self.spaces.labels), self.action)

    @classmethod
    def concatenate(cls, parts: Sequence["Transitions"]) -> Self:
        if len({part.spaces.obs_width for part in parts}) != 1:
            raise ValueError("parts must be one or more Transitions with observations of the same width")
        fields = {name: np.concatenate([getattr(part, name).numpy() for part in parts]) for name in D4RL_NAMES}
        spaces = replace(
            parts[0].spaces,
            labels=sorted({label for part in parts for label in part.spaces.labels}),
            discrete=all(part.spaces.discrete for part in parts),
        )
        return cls(**fields, spaces=spaces, dropped=sum(part.dropped for part in parts))

    @cached_property
    def index(self) -> StateIndex:
        """The distinct states, in order of first appearance, so that each is worked on once."""
        both = torch.stack([self.obs, self.next_obs], 1).flatten(0, 1)
        first, number = map(torch.from_numpy, distinct_rows(both.numpy()))
        return StateIndex(both[first], number[0::2].contiguous(), number[1::2].contiguous())

    def save(self, path: PathLike) -> None:
        """Write an ``.npz`` file with D4RL's field names, which ``read_transitions`` reads back."""
        arrays = {theirs: getattr(self, ours).numpy() for ours, theirs in D4RL_NAMES.items()}
        header = json.dumps({"version": FORMAT_VERSION, "spaces": self.spaces.to_dict(), "dropped": self.dropped})
        with replacing(path) as file:
            np.savez(file, torchpvf=header, **arrays)


def column(name: str, values: Any, size: int) -> np.ndarray:
    array = as_numbers(name, values)
    if len(array) != size or array.size != size:
        raise ValueError(f"{name} has shape {array.shape}; it needs one value for each of the {size} rows")
    return array.reshape(size)


def flags(name: str, values: Any, size: int) -> np.ndarray:
    if values is None:
        return np.zeros(size, bool)
    array = column(name, values, size)
    refuse_rows(name, array, (array != 0) & (array != 1), "is neither true (1) nor false (0)")
    return array.astype(bool)


def _storage_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return dtype if dtype == np.uint8 else np.dtype(np.int64)  # pixels stay small
