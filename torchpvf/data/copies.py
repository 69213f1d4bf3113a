"""Copies of an environment that are stepped side by side, and whose outputs are checked and flattened."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from torchpvf.data.layout import flatten
from torchpvf.data.spaces import Spaces

OLD_API = (
    "the environment follows the old Gym interface: reset(seed=, options=) must return (obs, info), "
    "and step (obs, reward, terminated, truncated, info)"
)


class Step(NamedTuple):
    next_obs: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    next_mask: np.ndarray | None


class Copies:
    """What single and vector environments share. ``which`` is always an ascending array of copies.

    Attributes:
        spaces: The environment's own.
        order: The order in which to give the columns of an observation, if not the environment's.
        lockstep: Whether every copy moves in every step.
        restarts_singly: Whether an episode can be cut short at no cost to the other copies.
    """

    lockstep, restarts_singly = False, True

    def __init__(self, observations: gym.Space[Any], actions: gym.Space[Any]) -> None:
        self.spaces, self.action_space = Spaces.of(observations, actions), actions
        self.order: np.ndarray | None = None
        self._checked_mask = lru_cache(4096)(self._check_mask)  # masks recur, and checking one takes long

    def grow(self, size: int, seconds: float = math.inf) -> int:
        """Have ``size`` copies, as far as they can be made in about ``seconds``. Returns how many can be used."""
        raise NotImplementedError

    def reset(self, count: int, rng: np.random.Generator) -> None:
        """Start a freshly seeded episode in the first ``count`` copies."""
        raise NotImplementedError

    def restart(self, which: np.ndarray) -> None:
        """Leave the present episodes of these copies, whether or not they have ended."""
        raise NotImplementedError

    def ready(self, which: np.ndarray) -> np.ndarray:
        """Those of ``which`` that can take an action now."""
        return which

    def observe(self, which: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The present observations ``(n, width)``, and action masks if there are any."""
        raise NotImplementedError

    def step(self, which: np.ndarray, actions: np.ndarray) -> Step:
        raise NotImplementedError

    def _rows(self, rows: np.ndarray, count: int) -> np.ndarray:
        if rows.shape != (count, self.spaces.obs_width) or rows.dtype.kind not in "biuf":
            raise ValueError(f"the environment returned an observation that is not of its space: {rows[0]!r:.80}")
        if rows.dtype.kind == "f" and np.count_nonzero(np.isfinite(rows)) < rows.size:
            row, column = np.argwhere(~np.isfinite(rows))[0]
            raise ValueError(f"the environment returned {_named(rows[row, column])} in {self.spaces.columns[column]}")
        return rows if self.order is None else rows.take(self.order, 1)

    def _mask(self, mask: Any, ended: bool = False) -> np.ndarray | None:
        """An ``info["action_mask"]`` by position."""
        if mask is None or isinstance(self.action_space, gym.spaces.Box):
            return None
        if isinstance(self.action_space, gym.spaces.MultiDiscrete):  # Gymnasium masks each dimension by itself
            mask = np.hstack(list(mask))
        flat = tuple(np.asarray(mask).ravel().tolist())
        return None if ended and not any(flat) else self._checked_mask(flat)

    def _check_mask(self, flat: tuple[Any, ...]) -> np.ndarray:
        mask, space = np.array(flat), self.action_space
        if isinstance(space, gym.spaces.MultiDiscrete) and len(mask) == (sizes := space.nvec.ravel()).sum():
            mask = mask[self.spaces.enumerated - space.start.ravel() + sizes.cumsum() - sizes].all(1)
        return self.spaces.masks(mask, 1)[0]

    def _stack(self, masks: Sequence[np.ndarray | None]) -> np.ndarray | None:
        for mask in masks:
            if mask is not None:
                return np.array([np.ones_like(mask) if each is None else each for each in masks])
        return None

    def _own(self, actions: np.ndarray) -> np.ndarray:
        """A copy of ``actions`` in the environment's type and shape, which it may change."""
        return np.array(actions, self.spaces.action_dtype).reshape(-1, *self.spaces.action_shape or ())


class SingleCopies(Copies):
    """Plain environments, made as they are needed. Only those that are asked for are stepped.

    Args:
        make: Returns another environment, or ``None`` if there can be no more.
        seconds: How long the first took to make.
    """

    def __init__(self, first: gym.Env[Any, Any], make: Callable[[], Any], seconds: float) -> None:
        super().__init__(first.observation_space, first.action_space)
        self.envs, self._make, self._seconds = [first], make, seconds
        self._obs: dict[int, np.ndarray] = {}
        self._masks: dict[int, np.ndarray | None] = {}
        self._last: tuple[list[int], np.ndarray, np.ndarray | None] | None = None

    def grow(self, size: int, seconds: float = math.inf) -> int:
        while len(self.envs) < size and self._seconds <= seconds:
            began, made = time.perf_counter(), self._make()
            if made is None:
                break
            self.envs.append(made)
            self._seconds = time.perf_counter() - began
            seconds -= self._seconds
        return min(size, len(self.envs))

    def reset(self, count: int, rng: np.random.Generator) -> None:
        for copy in range(count):
            self._start(copy, int(rng.integers(2**31)))

    def restart(self, which: np.ndarray) -> None:
        for copy in which.tolist():
            self._start(copy, None)

    def _start(self, copy: int, seed: int | None) -> None:
        try:
            result = self.envs[copy].reset(seed=seed)
        except (TypeError, ValueError) as error:
            raise _explained(error) from error.__cause__
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1] or {}, dict)):
            raise ValueError(OLD_API)
        self._spread()
        self._obs[copy] = self._rows(flatten(result[0], self.spaces.layout)[None], 1)[0]
        self._masks[copy] = self._mask((result[1] or {}).get("action_mask"))

    def observe(self, which: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        copies = which.tolist()
        if self._last and self._last[0] == copies:
            return self._last[1:]
        self._spread()
        return np.array([self._obs[copy] for copy in copies]), self._stack([self._masks[copy] for copy in copies])

    def _spread(self) -> None:
        """Hand the last step's batch out to its copies. Until one of them parts from the rest, there is no need."""
        if self._last:
            copies, rows, masks = self._last
            self._obs.update(zip(copies, rows, strict=True))
            self._masks.update(zip(copies, [None] * len(copies) if masks is None else masks, strict=True))
            self._last = None

    def step(self, which: np.ndarray, actions: np.ndarray) -> Step:
        copies, layout, outcomes = which.tolist(), self.spaces.layout, []
        own = self._own(actions) if self.spaces.array_actions else actions.tolist()
        for place, copy in enumerate(copies):
            try:
                obs, reward, terminated, truncated, info = self.envs[copy].step(own[place])
            except ValueError as error:
                raise _explained(error) from error.__cause__
            terminated, truncated = bool(terminated), bool(truncated)
            mask = self._mask(info.get("action_mask"), terminated or truncated) if info else None
            outcomes.append((flatten(obs, layout), checked_reward(reward), terminated, truncated, mask))
        obs, rewards, ended, cut, masks = zip(*outcomes, strict=True)
        if self._last and self._last[0] != copies:
            self._spread()
        self._last = _, rows, next_mask = copies, self._rows(np.array(obs), len(copies)), self._stack(masks)
        return Step(rows, np.array(rewards), np.array(ended), np.array(cut), next_mask)


def layers(env: Any) -> Iterator[Any]:
    """An environment's wrappers, from the outside in, and then the environment."""
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield env
        env = env.env
    yield env


def checked_reward(reward: Any) -> float:
    try:
        number = float(reward if isinstance(reward, (float, int, np.number)) else np.asarray(reward).item())
    except (TypeError, ValueError):
        raise ValueError(f"the environment returned the reward {reward!r:.60}; it must be one number") from None
    if not math.isfinite(number):
        raise ValueError(f"the environment returned {_named(number)} as a reward")
    return number


def _named(number: float) -> str:
    return "NaN" if math.isnan(number) else "infinity"


def _explained(error: Exception) -> Exception:
    """The old interface fails inside Gymnasium's wrappers, with errors that do not name it."""
    signs = ("(expected 5, got 4)", "reset() got an unexpected keyword")
    return ValueError(OLD_API) if any(sign in str(error) for sign in signs) else error
