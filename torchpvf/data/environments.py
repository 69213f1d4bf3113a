"""Making environments, and stepping several side by side."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from torchpvf.data.layout import flatten
from torchpvf.data.spaces import Spaces

EnvLike = str | Callable[[], gym.Env[Any, Any]]
Step = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # next_obs, reward, terminated, truncated


def make_env(env: EnvLike, kwargs: Mapping[str, Any] | None = None) -> gym.Env[Any, Any]:
    """Make one environment from an id (``"CartPole-v1"``, ``"module:Id"``) or a callable."""
    if not isinstance(env, str):
        made = env(**kwargs or {}) if callable(env) else None
        if not isinstance(made, gym.Env):
            raise ValueError("env must be a Gymnasium id, or a callable that returns a new environment")
        return made
    try:
        return gym.make(env, **{"disable_env_checker": True, **(kwargs or {})})
    except (gym.error.Error, ImportError, TypeError) as error:
        hint = "use a registered id such as CartPole-v1, or module:Id for your own"
        hint = f" ({hint})" if isinstance(error, gym.error.UnregisteredEnv) else ""
        raise ValueError(f"cannot make the environment '{env}': {error}{hint}") from None


class EnvPool:
    """Copies of an environment, made as they are needed, whose observations are flattened to rows.

    Unlike Gymnasium's vector environments it steps only the copies that are asked for and never resets by
    itself, so no step is wasted and no false transition follows the end of an episode.
    """

    def __init__(
        self, env: EnvLike, env_kwargs: Mapping[str, Any] | None = None, action_bins: int | None = None
    ) -> None:
        self.env, self.env_kwargs = env, dict(env_kwargs or {})
        self.envs = [make_env(env, env_kwargs)]
        first = self.envs[0]
        self.spaces = Spaces.of(first.observation_space, first.action_space, action_bins).binned()
        limited = first.has_wrapper_attr("_max_episode_steps")  # an environment from a callable may have no spec
        self.time_limit: int | None = first.get_wrapper_attr("_max_episode_steps") if limited else None

    def grow(self, size: int) -> int:
        """Hold up to ``size`` copies and return how many can be used."""
        while len(self.envs) < size:
            made = make_env(self.env, self.env_kwargs)
            if made.unwrapped is self.envs[0].unwrapped:  # a callable that always returns one object
                break
            self.envs.append(made)
        return min(size, len(self.envs))

    def reset(self, which: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Start an episode in each of the copies ``which``; with ``rng``, seed them afresh."""
        seeds = [None if rng is None else int(rng.integers(2**31)) for _ in which]
        layout = self.spaces.layout
        starts = zip(which, seeds, strict=True)
        return np.array([flatten(self.envs[i].reset(seed=seed)[0], layout) for i, seed in starts])

    def step(self, which: np.ndarray, actions: np.ndarray) -> Step:
        rows = []
        for i, action in zip(which.tolist(), actions.tolist() if actions.ndim == 1 else actions, strict=True):
            obs, reward, terminated, truncated, _ = self.envs[i].step(action)
            rows.append((flatten(obs, self.spaces.layout), reward, bool(terminated), bool(truncated)))
        obs, reward, ended, cut = map(np.array, zip(*rows, strict=True))
        return obs, reward.reshape(len(rows)), ended, cut

    def for_episodes(self, num_episodes: int) -> "EnvPool | NativePool":
        """The fastest way to run one episode in each of many copies."""
        spec = self.envs[0].spec
        # Gymnasium's own vectorised CartPole and ours are known to match their single versions.
        known = spec and str(spec.vector_entry_point).startswith(("torchpvf.", "gymnasium.envs.classic_control."))
        if known and isinstance(self.env, str) and num_episodes >= 4:
            return NativePool(self.env, self.env_kwargs)
        return self

    def close(self) -> None:
        for env in self.envs:
            env.close()


class NativePool:
    """An environment's own vectorised version, for one episode a copy. Finished copies are ignored."""

    def __init__(self, env_id: str, env_kwargs: Mapping[str, Any]) -> None:
        self.env_id, self.env_kwargs = env_id, env_kwargs

    def grow(self, size: int) -> int:
        return size

    def reset(self, which: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        self.vector = gym.make_vec(self.env_id, len(which), **self.env_kwargs)
        return np.array(self.vector.reset(seed=int(rng.integers(2**31)))[0])

    def step(self, which: np.ndarray, actions: np.ndarray) -> Step:
        every = np.zeros(self.vector.num_envs, actions.dtype)
        every[which] = actions
        obs, reward, terminated, truncated, _ = self.vector.step(every)
        return obs[which], reward[which], terminated[which], truncated[which]
