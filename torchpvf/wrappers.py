"""Gymnasium wrappers that bring a basis or options to agents in any framework."""

from collections.abc import Sequence
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
import torch

from torchpvf.bases import Basis
from torchpvf.bases.distance import distance_scales, walk_functions
from torchpvf.data.layout import flatten, has_keys, layout_of, layout_width, leaves
from torchpvf.data.spaces import Spaces
from torchpvf.goals.options import Option
from torchpvf.options import Count, Fraction, NonNegative, convert

PEAK, PEAK_WIDTH = 0.5, 1 / 3  # in typical hitting times, and in typical commute distances
MARGIN = 0.001  # keeps the potential's slope finite at the farthest state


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
    """Adds ``γ Φ(s') - Φ(s)`` to the reward, where ``Φ`` is minus a random walk's hitting time of a goal.

    In the eigenfunctions that time is ``Σ (ψ(goal) - ψ(s)) ψ(goal) / λ``. With all of them, it has no other minimum.
    With few its minimum is blurred, so a narrow peak of the commute distance is put on the goal. The sum is
    rescaled to keep its slope far from the goal.

    ``Φ`` is zero once the episode terminates, so the optimal policy is kept (Ng, Harada and Russell, 1999).
    The environment's own reward stays in ``info["unshaped_reward"]``.

    Args:
        basis: A spectral basis, or a ``SpectralModel``.
        goal: An observation.
        gamma: The agent's discount. The guarantee needs the two to be equal.
        scale: ``-Φ`` at a typical distance from the goal, in units of reward. Much less than the default is
            drowned by a value network's initial noise.
        time: Use the diffusion distance of ``spectral_distance`` instead, at this time.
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
        typical = np.sqrt(scales[1:] ** 2 @ (1 + self._goal[1:] ** 2))  # features have unit mean square
        self._scales, self.scale = scales / (typical or 1.0), convert("scale", scale, NonNegative)
        green = scales**2 * self._goal
        self._green = None if time is not None else green / (green[1:] @ self._goal[1:] or 1.0)  # and mean zero
        self._farthest = None
        if self._green is not None and (landmarks := getattr(basis, "landmarks", None)) is not None:
            costs = self._costs(basis.snapshot()(landmarks[:: len(landmarks) // 5_000 + 1].numpy(force=True)))
            if costs.max() > 0:
                self._farthest = costs.max()
                self.scale /= self._straightened(costs.clip(0)).mean()

    def _costs(self, features: np.ndarray) -> Any:
        offsets = walk_functions(features) - self._goal
        distance = np.linalg.norm(offsets * self._scales, axis=-1)
        if self._green is None:
            return distance
        return (PEAK * np.tanh(distance / PEAK_WIDTH) - offsets @ self._green) / (1 + PEAK)

    def _straightened(self, costs: Any) -> Any:
        """A hitting time levels off far from its goal, along a corridor as ``1 - (1 - x)²``. This undoes that."""
        if self._farthest is None:
            return costs
        rest = 1 + MARGIN - costs / self._farthest
        return np.sqrt(1 + MARGIN) - np.sqrt(np.maximum(rest, MARGIN)) + np.maximum(MARGIN - rest, 0)

    def potential(self, obs: Any) -> float:
        return float(-self.scale * self._straightened(self._costs(self._encode(obs))))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._potential = self.potential(obs)
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        before, self._potential = self._potential, 0.0 if terminated else self.potential(obs)
        shaped = float(reward) + self.gamma * self._potential - before
        return obs, shaped, terminated, truncated, {**info, "unshaped_reward": reward}


class OptionActions(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Offers options as extra Discrete actions, numbered after the environment's own.

    An option runs for at least a step, and until it terminates or the episode ends. The rewards on the way are
    summed, and ``info["num_steps"]`` says how many steps they took.

    Args:
        options: As from ``SpectralModel.eigenoptions`` or ``Regions.option``.
        gamma: The discount within that sum.
        max_steps: Of one option.
    """

    def __init__(
        self, env: gym.Env[Any, Any], options: Sequence[Option], *, gamma: float = 1.0, max_steps: int = 100
    ) -> None:
        arguments = {"options": options, "gamma": gamma, "max_steps": max_steps}
        gym.utils.RecordConstructorArgs.__init__(self, **arguments, _disable_deepcopy=True)
        super().__init__(env)
        if not isinstance(actions := env.action_space, gym.spaces.Discrete):
            raise ValueError(f"options can be added to Discrete actions only, not to {actions}")
        self.options, self._first = list(options), int(actions.start + actions.n)
        for option in self.options:
            option.spaces.require_fit(Spaces.of(env.observation_space, actions), "the option")
        self.gamma, self.max_steps = convert("gamma", gamma, Fraction), convert("max_steps", max_steps, Count)
        self.action_space = gym.spaces.Discrete(actions.n + len(self.options), start=actions.start)

    def _seen(self, obs: Any, info: dict[str, Any]) -> dict[str, Any]:
        self._obs, self._mask = obs, info.get("action_mask")
        if self._mask is None:
            return info
        return {**info, "action_mask": np.pad(self._mask, (0, len(self.options)), constant_values=1)}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        return obs, self._seen(obs, info)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        option, total = self.options[action - self._first] if action >= self._first else None, 0.0
        for count in range(self.max_steps):
            if option is not None:
                action = option.act(self._obs, None if self._mask is None else self._mask[self._known(option)])
            obs, reward, terminated, truncated, info = self.env.step(action)
            total, info = total + self.gamma**count * float(reward), self._seen(obs, info)
            if option is None or terminated or truncated or option.terminates(obs):
                break
        return obs, total, terminated, truncated, {**info, "num_steps": count + 1}

    def _known(self, option: Option) -> np.ndarray:
        """The places in a mask of the option's own actions."""
        return np.array(option.spaces.labels) - self._first + len(self._mask)  # type: ignore[arg-type]
