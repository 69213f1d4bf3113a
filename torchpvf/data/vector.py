"""A Gymnasium vector environment as ``Copies``, in any autoreset mode."""

import math
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers.vector import NormalizeObservation

from torchpvf.data.copies import Copies, Step, checked_reward, layers
from torchpvf.data.layout import flatten


class VectorCopies(Copies):
    """All copies move in one call. Those that are not asked for get some allowed action, and are not reported.

    That covers the step in which a copy only resets itself, which would otherwise pass for a transition.
    """

    lockstep = True

    def __init__(self, env: VectorEnv) -> None:  # type: ignore[type-arg, unused-ignore]
        super().__init__(env.single_observation_space, env.single_action_space)
        self.env, self.size, base = env, env.num_envs, env.unwrapped
        # Environments of one class can share their metadata, so the attribute comes first.
        declared = getattr(base, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self.mode = AutoresetMode(declared or AutoresetMode.NEXT_STEP)
        self.restarts_singly = self.mode == AutoresetMode.DISABLED or (
            isinstance(base, SyncVectorEnv | AsyncVectorEnv)
            and not any(isinstance(layer, NormalizeObservation) for layer in layers(env))
        )
        self._any = self.spaces.decode(
            np.zeros((self.size, self.spaces.action_dim) if self.spaces.continuous else self.size, int)
        )

    def grow(self, size: int, seconds: float = math.inf) -> int:
        return self.size

    def reset(self, count: int, rng: np.random.Generator) -> None:
        self._reset_all(int(rng.integers(2**31)))

    def _reset_all(self, seed: int | None) -> None:
        self._masks: np.ndarray | None = None
        self._ended = np.zeros(self.size, bool)  # in the last step
        self._abandoned = np.zeros(self.size, bool)  # cut short, and waiting for the environment to end it
        self._take(*self.env.reset(seed=seed), range(self.size))
        if self.mode == AutoresetMode.NEXT_STEP and not getattr(self.env.unwrapped, "shared_memory", True):
            # These workers do not forget an autoreset that is due when they are reset. One step shows which are.
            self.step(np.arange(0), self._any[:0])
            self._take(*self.env.reset(seed=seed), range(self.size))

    def _take(self, obs: Any, info: Any, which: Any) -> None:
        self._obs = flatten(obs, self.spaces.layout)
        if isinstance(info, list) or "action_mask" in info or self._masks is not None:
            masks: list[np.ndarray | None] = [None] * self.size if self._masks is None else list(self._masks)
            for copy in which:
                masks[copy] = self._mask(_entry(info, "action_mask", copy), self._ended[copy])
            self._masks = self._stack(masks)

    def _reset_some(self, which: np.ndarray) -> None:
        self._take(*self.env.reset(options={"reset_mask": np.isin(np.arange(self.size), which)}), which)

    def restart(self, which: np.ndarray) -> None:
        cut = which[~self._ended[which]]  # the others restart by themselves, or have been restarted
        if len(cut) and self.restarts_singly:
            self._reset_some(cut)
        elif len(cut):
            self._abandoned[cut] = True
            if self._abandoned.all():
                self._reset_all(None)

    def ready(self, which: np.ndarray) -> np.ndarray:
        busy = self._abandoned | self._ended if self.mode == AutoresetMode.NEXT_STEP else self._abandoned
        return which[~busy[which]] if np.count_nonzero(busy) else which

    def observe(self, which: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        return self._rows(self._obs.take(which, 0), len(which)), self._masks_of(which)

    def _masks_of(self, which: np.ndarray) -> np.ndarray | None:
        return None if self._masks is None else self._masks[which]

    def step(self, which: np.ndarray, actions: np.ndarray) -> Step:
        every = self._any.copy() if self._masks is None else self.spaces.decode(self._masks.argmax(1))
        every[which] = self._own(actions)
        obs, reward, terminated, truncated, info = self.env.step(every)
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        self._ended = terminated | truncated
        self._abandoned &= ~self._ended
        self._take(obs, info, range(self.size))
        rows, next_mask = self._obs.take(which, 0), self._masks_of(which)
        if self.mode == AutoresetMode.SAME_STEP:  # what came back belongs to the next episode
            for place in self._ended[which].nonzero()[0]:
                rows[place], last = self._final(info, which[place])
                if next_mask is not None:
                    next_mask[place] = True if last is None else last
        elif self.mode == AutoresetMode.DISABLED and self._ended.any():
            self._reset_some(self._ended.nonzero()[0])
        reward = np.asarray(reward, float).reshape(self.size)[which]
        checked_reward(reward.sum())
        return Step(self._rows(rows, len(which)), reward, terminated[which], truncated[which], next_mask)

    def _final(self, info: Any, copy: int) -> tuple[np.ndarray, np.ndarray | None]:
        obs, last = _entry(info, "final_obs", copy), _entry(info, "final_info", copy) or {}
        if obs is None:
            raise ValueError("a vector environment that resets in the same step must give info['final_obs']")
        return flatten(obs, self.spaces.layout), self._mask(last.get("action_mask"), True)


def _entry(info: Any, key: str, copy: int) -> Any:
    """One copy's part of a vector environment's ``info``, or ``None``."""
    if isinstance(info, list):
        return info[copy].get(key)
    if key not in info or (f"_{key}" in info and not info[f"_{key}"][copy]):
        return None
    value = info[key]
    if isinstance(value, dict):
        return {name: _entry(value, name, copy) for name in value if not str(name).startswith("_")}
    return value[copy]
