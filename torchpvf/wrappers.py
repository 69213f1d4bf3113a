"""Gymnasium wrappers that bring a basis to agents in any framework."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
import torch

from torchpvf.bases import Basis
from torchpvf.bases.distance import distance_scales, walk_functions
from torchpvf.data.layout import flatten, has_keys, layout_of, layout_width, leaves
from torchpvf.options import Fraction, NonNegative, convert


class _Encoder:
    """From an environment's observations to features."""

    def __init__(self, env: gym.Env[Any, Any], basis: Basis) -> None:
        self.basis, self.layout = basis, layout_of(env.observation_space)
        basis.prepare(layout_width(self.layout))
        if has_keys(self.layout) and has_keys(basis.layout):  # the same keys may come in another order
            if dict(leaves(self.layout)) != dict(leaves(basis.layout)):
                raise ValueError(
                    f"the basis was fitted on {dict(leaves(basis.layout))}, not {dict(leaves(self.layout))}"
                )
            self.layout = basis.layout

    def __call__(self, obs: Any) -> np.ndarray:
        return self.basis.snapshot()(flatten(obs, self.layout)[None])[0]


class FeatureObservation(gym.ObservationWrapper[np.ndarray, Any, Any], gym.utils.RecordConstructorArgs):
    """Replaces each observation by its features under a fitted basis, as a float32 array.

    Example:
        >>> from torchpvf import SpectralBasis, collect
        >>> basis = SpectralBasis(8).fit(collect("CartPole-v1", num_steps=200))
        >>> FeatureObservation(gym.make("CartPole-v1"), basis).reset(seed=0)[0].shape
        (8,)
    """

    def __init__(self, env: gym.Env[Any, Any], basis: Basis) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, basis=basis, _disable_deepcopy=True)
        super().__init__(env)
        self._encode = _Encoder(env, basis)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (basis.num_features,), np.float32)

    def observation(self, observation: Any) -> np.ndarray:
        return self._encode(observation).astype(np.float32)


class PotentialShaping(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Adds ``γ Φ(s') - Φ(s)`` to the reward, where ``Φ`` is minus the ``spectral_distance`` to a goal.

    ``Φ`` is zero once the episode terminates, so the optimal policy is kept (Ng, Harada and Russell, 1999).
    The environment's own reward stays in ``info["unshaped_reward"]``.

    Args:
        goal: An observation.
        gamma: The agent's discount. The guarantee needs the two to be equal.
        scale: ``-Φ`` at a typical distance from the goal, in units of reward. Much less than the default is
            drowned by a value network's initial noise.
        time: As in ``spectral_distance``.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        basis: Basis,
        goal: Any,
        *,
        gamma: float = 0.99,
        scale: float = 20.0,
        time: float | None = None,
    ) -> None:
        arguments = {"basis": basis, "goal": goal, "gamma": gamma, "scale": scale, "time": time}
        gym.utils.RecordConstructorArgs.__init__(self, **arguments, _disable_deepcopy=True)
        super().__init__(env)
        self._encode, self.gamma = _Encoder(env, basis), convert("gamma", gamma, Fraction)
        goal = goal.cpu().numpy() if isinstance(goal, torch.Tensor) else goal
        if basis.coverage(torch.from_numpy(flatten(goal, self._encode.layout)[None])) == 0:
            raise ValueError("goal is outside the states that the basis was fitted on; gather data that reaches it")
        scales = distance_scales(basis, time).cpu().numpy()
        self._goal = walk_functions(self._encode(goal))
        typical = np.sqrt(scales[1:] ** 2 @ (1 + self._goal[1:] ** 2)) or 1.0  # features have unit mean square
        self._scales = scales * convert("scale", scale, NonNegative) / typical

    def potential(self, obs: Any) -> float:
        return -float(np.linalg.norm((walk_functions(self._encode(obs)) - self._goal) * self._scales))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._potential = self.potential(obs)
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        before, self._potential = self._potential, 0.0 if terminated else self.potential(obs)
        shaped = float(reward) + self.gamma * self._potential - before
        return obs, shaped, terminated, truncated, {**info, "unshaped_reward": reward}
