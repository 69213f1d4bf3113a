"""An exploration bonus for agents in any framework."""

import copy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from torchpvf.bases import Basis
from torchpvf.bases.base import can_update
from torchpvf.data.layout import flatten
from torchpvf.options import NonNegative, convert
from torchpvf.wrappers import _Encoder

MEMORY = 4_096  # visited states that are kept, evenly spaced in time
FIRST_UPDATE, UPDATE_GROWTH = 500, 1.5


class ExplorationBonus(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Adds ``scale · √(φᵀ A⁻¹ φ)`` for the state reached, where ``A`` sums ``φ φᵀ`` over all visits so far.

    For a table that is ``scale / √visits``. In general, states share their visits with those that are near in the
    graph. The wrapper has its own copy of the basis and, if that can be updated, keeps it covering what it has seen.
    The environment's own reward stays in ``info["unshaped_reward"]``.

    Args:
        scale: The bonus on a first visit, in units of reward.

    Example:
        >>> from torchpvf import OneHotBasis
        >>> env = ExplorationBonus(gym.make("torchpvf/Chain-v0", num_states=4), OneHotBasis(4).fit([0, 3]))
        >>> _ = env.reset(seed=0)
        >>> round(env.step(0)[-1]["bonus"], 2)
        1.0
    """

    def __init__(self, env: gym.Env[Any, Any], basis: Basis, *, scale: float = 1.0) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, basis=basis, scale=scale, _disable_deepcopy=True)
        super().__init__(env)
        self._encode, self.scale = _Encoder(env, copy.deepcopy(basis)), convert("scale", scale, NonNegative)
        self.basis, self._updates = self._encode.basis, can_update(basis)
        self._inverse: np.ndarray | None = None
        self._visited: list[np.ndarray] = []
        self._steps, self._stride, self._next_update = 0, 1, float(FIRST_UPDATE)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if self._updates:
            self._remember(flatten(obs, self._encode.layout))
        features = self._encode(obs)
        if self._inverse is None:
            self._ridge = 1e-2 * float(features @ features) or 1.0  # a hundredth of a visit
            self._inverse = np.eye(len(features)) / self._ridge
        direction = self._inverse @ features
        leverage = float(direction @ features)
        self._inverse -= np.outer(direction, direction / (1 + leverage))
        bonus = self.scale * max(leverage / (1 + leverage), 0) ** 0.5  # with this visit counted
        info = {"unshaped_reward": reward, **info, "bonus": bonus}
        return obs, float(reward) + bonus, terminated, truncated, info

    def _remember(self, row: np.ndarray) -> None:
        if self._steps % self._stride == 0:
            self._visited.append(row)
        self._steps += 1
        if len(self._visited) == MEMORY:
            self._visited, self._stride = self._visited[::2], 2 * self._stride
        if self._steps >= self._next_update:
            self._next_update *= UPDATE_GROWTH
            rows = np.stack(self._visited)
            features = self.basis.update(rows).snapshot()(rows)
            self._inverse = np.linalg.inv(
                self._stride * features.T @ features + self._ridge * np.eye(features.shape[1])
            )
