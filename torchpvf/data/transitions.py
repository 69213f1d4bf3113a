"""A table of experience."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from torchpvf.data.categories import to_table
from torchpvf.data.episodes import join_episodes, number_episodes
from torchpvf.data.inference import action_array, infer_actions, infer_observations, observation_arrays, unite
from torchpvf.data.matching import require_same_columns
from torchpvf.data.rows import as_numbers, distinct_rows, refuse_rows
from torchpvf.data.spaces import Spaces
from torchpvf.files import PathLike, replacing

FORMAT_VERSION = 2
HEADER = "torchpvf"  # the entry that marks an `.npz` file as ours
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
SAVED_NAMES = {**D4RL_NAMES, "episode": "episodes", "mask": "action_masks", "next_mask": "next_action_masks"}


class StateIndex(NamedTuple):
    """The distinct states of some transitions, and the two that each transition joins."""

    states: Tensor
    source: Tensor
    target: Tensor


class Transitions:
    """``N`` steps of experience, as CPU tensors. The arguments may be arrays, tensors or lists.

    Args:
        obs, next_obs: ``(N, *obs_shape)``, or ``{name: column}`` with numbers or texts. Stored as ``(N, width)``.
        action: The environment's own actions: ``(N,)`` labels or texts, or ``(N, action_dim)`` numbers. Floats
            that are not labels are continuous actions, within the ranges that they show.
        reward: ``(N,)``.
        terminated: ``(N,)``, true where the episode reached an end state, whose value is zero.
        truncated: ``(N,)``, true where the episode was cut short. Learning bootstraps through these.
        episode: ``(N,)`` labels. By default an episode lasts until a flag, or until a row does not start where
            the one before it led.
        mask, next_mask: ``(N, actions)``, true for the actions that are allowed in ``obs`` and ``next_obs``.
        spaces: The environment's spaces. By default they are inferred from the data.
        dropped: How many rows of the source file had no next observation.
        report: What a reader used and left of that file.

    Example:
        >>> data = Transitions(obs=[[0.5], [1.5]], action=[0, 2], reward=[0, 1],
        ...                    next_obs=[[1.5], [2.5]], terminated=[False, True])
        >>> len(data), data.spaces.labels
        (2, [0, 2])
    """

    report = ""

    def __init__(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any = None,
        *,
        episode: Any = None,
        mask: Any = None,
        next_mask: Any = None,
        spaces: Spaces | None = None,
        dropped: int = 0,
        report: str = "",
    ) -> None:
        obs, next_obs, named = _observations(obs, next_obs, spaces)
        size = len(obs)
        action, names = action_array(action, spaces.action_names if spaces else None)
        if action.shape[:1] != (size,) or not action.size:
            raise ValueError(f"action has shape {action.shape}; it needs one for each of the {size} rows")
        self.reward = torch.from_numpy(column("reward", reward, size).astype(np.float64))
        self.terminated = torch.from_numpy(flags("terminated", terminated, size))
        self.truncated = torch.from_numpy(flags("truncated", truncated, size))
        self.spaces = spaces or Spaces(
            **infer_observations(obs, next_obs, named), **infer_actions(action), action_names=names
        )
        obs, next_obs = obs.reshape(size, -1), next_obs.reshape(size, -1)
        if obs.shape[1] != self.spaces.obs_width:
            raise ValueError(f"obs has width {obs.shape[1]}, but its space has {self.spaces.obs_width}")
        self.obs, self.next_obs = torch.from_numpy(obs), torch.from_numpy(next_obs)
        self.action = torch.from_numpy(_actions(self.spaces.encode(action, size), self.spaces))
        self.episode = torch.from_numpy(number_episodes(episode, obs, next_obs, self.ended.numpy()))
        self.mask, self.next_mask = _masks(mask, next_mask, self.spaces, self.ended.numpy())
        self.dropped, self.report = dropped, report

    def __len__(self) -> int:
        return len(self.action)

    def __repr__(self) -> str:
        return f"Transitions({len(self):,} steps, obs_shape={self.spaces.obs_shape}, {self.spaces.describe_actions()})"

    def __getitem__(self, rows: Any) -> Self:
        """The transitions at a slice, a mask or an array of row numbers."""
        chosen = torch.arange(len(self))[rows].reshape(-1).numpy()
        if not len(chosen):
            raise ValueError("the selection has 0 rows; at least 1 transition is needed")
        return self._of({name: array.take(chosen, 0) for name, array in self._arrays().items()}, self.spaces)

    def _arrays(self) -> dict[str, Any]:
        return {name: value.numpy() for name in SAVED_NAMES if (value := getattr(self, name)) is not None}

    @classmethod
    def _of(cls, arrays: Mapping[str, np.ndarray], spaces: Spaces, dropped: int = 0) -> Self:
        """Transitions from arrays that have been checked already."""
        data = cls.__new__(cls)
        vars(data).update(dict.fromkeys(SAVED_NAMES), spaces=spaces, dropped=dropped)
        vars(data).update({name: torch.from_numpy(array) for name, array in arrays.items()})
        return data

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
    def ended(self) -> Tensor:
        return self.terminated | self.truncated

    @property
    def action_index(self) -> Tensor:
        """Each action's position in ``spaces.labels``."""
        return torch.from_numpy(self.spaces.positions(self.action.numpy()))

    def binned(self, bins: int | None = None) -> Self:
        """These steps, with each continuous action moved to the nearest of ``spaces.binned(bins)``."""
        if not self.spaces.continuous:
            return self
        spaces = self.spaces.binned(bins)
        action = _actions(spaces.enumerated[spaces.positions(self.action.numpy())], spaces)
        return self._of({**self._arrays(), "action": action}, spaces, self.dropped)

    def in_spaces(self, spaces: Spaces) -> Self:
        """The same steps, for an environment or an agent: columns are matched by name, and actions must be its own."""
        ours, arrays = self.spaces, self._arrays()
        if ours is spaces or (ours == spaces and ours.columns == spaces.columns):
            return self
        if ours.categories and set(ours.categories) == set(spaces.categories or ()):
            for name in ("obs", "next_obs"):
                arrays[name] = to_table(arrays[name], ours.obs_names or [], ours.categories)
        else:
            require_same_columns(ours, spaces, "the data", "the environment")
            if (order := spaces.column_order(ours.columns)) is not None:
                arrays.update(obs=arrays["obs"].take(order, 1), next_obs=arrays["next_obs"].take(order, 1))
        # A log does not say whether its whole numbers are labels or quantities, but an environment does.
        unlike = ours.array_actions != spaces.array_actions and bool(ours.obs_parts)
        unlike = unlike or (ours.action_dim, bool(ours.action_texts)) != (spaces.action_dim, bool(spaces.action_texts))
        if unlike or (spaces.action_low and not spaces.within_bounds(ours.extent)):
            raise ValueError(f"the data has {ours.describe_actions()}, the environment {spaces.describe_actions()}")
        if ours.action_texts:
            arrays["action"] = ours.decode(arrays["action"])
        for name in {"mask", "next_mask"} & set(arrays):
            mask = np.zeros((len(self), len(spaces.labels)), bool)
            mask[:, spaces.positions(spaces.encode(ours.decode(range(len(ours.labels))), len(ours.labels)))] = arrays[
                name
            ]
            arrays[name] = mask
        return type(self)(**arrays, spaces=spaces, dropped=self.dropped, report=self.report)

    @classmethod
    def concatenate(cls, parts: Sequence["Transitions"]) -> Self:
        """All the steps of ``parts``. An episode that goes on in a later part stays one episode."""
        if not parts:
            raise ValueError("parts must be one or more Transitions")
        spaces = unite([part.spaces for part in parts])
        tables = [part.in_spaces(spaces)._arrays() for part in parts]
        if any("mask" in table for table in tables):
            everything = [np.ones((len(part), len(spaces.labels)), bool) for part in parts]
            tables = [
                {"mask": ones, "next_mask": ones, **table} for ones, table in zip(everything, tables, strict=True)
            ]
        arrays = {name: np.concatenate([table[name] for table in tables]) for name in tables[0] if name != "episode"}
        ended = arrays["terminated"] | arrays["truncated"]
        arrays["episode"] = join_episodes([t["episode"] for t in tables], arrays["obs"], arrays["next_obs"], ended)
        return cls._of(arrays, spaces, sum(part.dropped for part in parts))

    @cached_property
    def index(self) -> StateIndex:
        """The distinct states, in order of first appearance, so that each is worked on once."""
        both = torch.stack([self.obs, self.next_obs], 1).flatten(0, 1)
        first, number = map(torch.from_numpy, distinct_rows(both.numpy()))
        return StateIndex(both[first], number[0::2].contiguous(), number[1::2].contiguous())

    def save(self, path: PathLike) -> None:
        """Write an ``.npz`` file with D4RL's field names, which ``read_transitions`` reads back."""
        arrays: dict[str, Any] = {SAVED_NAMES[name]: array for name, array in self._arrays().items()}
        header = {"version": FORMAT_VERSION, "spaces": self.spaces.to_dict(), "dropped": self.dropped}
        with replacing(path) as file:
            np.savez(file, **{HEADER: json.dumps(header), **arrays})

    @classmethod
    def from_saved(cls, archive: Mapping[str, np.ndarray]) -> Self:
        """The transitions in the arrays of a file that ``save`` wrote, in this format or an earlier one."""
        try:
            header = json.loads(str(archive[HEADER]))
            if header["version"] > FORMAT_VERSION:
                raise ValueError(f"is of the newer format {header['version']}; upgrade torchpvf")
            spaces = Spaces(**header["spaces"])
            arrays: dict[str, Any] = {ours: archive[saved] for ours, saved in SAVED_NAMES.items() if saved in archive}
            if header["version"] == 1:  # it kept the positions of array actions, and not where its spaces came from
                arrays["action"] = spaces.decode(arrays["action"]) if spaces.array_actions else arrays["action"]
                spaces = replace(spaces, inferred=isinstance(spaces.layout, list) and not spaces.array_actions)
            return cls(**arrays, spaces=spaces, dropped=int(header["dropped"]))
        except (KeyError, IndexError, TypeError, json.JSONDecodeError) as error:
            raise ValueError(f"is not whole, or has a damaged header ({error!r})") from None


def _observations(obs: Any, next_obs: Any, spaces: Spaces | None) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """Both as fresh arrays of one type, and what ``observation_arrays`` says of their names."""
    obs, next_obs, named = observation_arrays(obs, next_obs, spaces)
    obs, next_obs = as_numbers("obs", obs), as_numbers("next_obs", next_obs)
    if len(obs) == 0:
        raise ValueError("obs has 0 rows; at least 1 transition is needed")
    if len(next_obs) != len(obs) or next_obs.size != obs.size:
        raise ValueError(f"next_obs has shape {next_obs.shape}, but obs has {obs.shape}")
    dtype = _storage_type(np.result_type(obs, next_obs))
    return obs.astype(dtype, order="C"), next_obs.astype(dtype, order="C"), named


def _actions(action: np.ndarray, spaces: Spaces) -> np.ndarray:
    """Encoded actions in their storage type, refused unless they are among those enumerated."""
    if not spaces.array_actions:
        refuse_rows("action", action, ~np.isin(action, spaces.labels), f"is not one of the actions {spaces.labels}")
    elif not spaces.continuous:
        nearest = spaces.enumerated[spaces.positions(action)]
        # Bins that have been through a text file are off in their last digits.
        slack = 1e-5 * np.ptp(spaces.enumerated, axis=0) if nearest.dtype.kind == "f" else 0
        listed = spaces.action_table
        refuse_rows("action", action, abs(action - nearest) > slack, f"is not one of the actions {listed!s:.200}")
        action = nearest
    floats = spaces.action_dtype.startswith("float")
    return action.astype(_storage_type(np.dtype(spaces.action_dtype)) if floats else np.int64)


def _masks(mask: Any, next_mask: Any, spaces: Spaces, ended: np.ndarray) -> tuple[Tensor | None, Tensor | None]:
    if mask is None and next_mask is None:
        return None, None
    if mask is None or next_mask is None or np.shape(next_mask) != (len(ended), len(spaces.labels)):
        raise ValueError(f"mask and next_mask must both have shape ({len(ended)}, {len(spaces.labels)})")
    following = np.array(next_mask)
    following[ended & ~following.any(1)] = True  # nothing need be allowed once an episode is over
    return torch.from_numpy(spaces.masks(mask, len(ended))), torch.from_numpy(spaces.masks(following, len(ended)))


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
