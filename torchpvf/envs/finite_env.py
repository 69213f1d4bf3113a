"""Finite MDPs as Gymnasium environments."""

from bisect import bisect_right
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator

from torchpvf.envs.finite import FiniteMDP
from torchpvf.options import convert

Observation = Literal["index", "position", "pixels"]


class FiniteEnv(gym.Env[Any, int]):
    """Runs a ``FiniteMDP``, which stays at hand as ``env.unwrapped.mdp``.

    Args:
        mdp: The MDP, or the ``module:function`` that builds it from the other keyword arguments.
        observation: The state's number; or, on a grid, its ``(row, column)``, or an RGB picture with a
            pixel for each cell.

    ``reset(options={"state": s})`` starts from state number ``s``.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(
        self, mdp: FiniteMDP | str, observation: Observation = "index", render_mode: str | None = None, **kwargs: Any
    ) -> None:
        self.mdp: FiniteMDP = load_env_creator(mdp)(**kwargs) if isinstance(mdp, str) else mdp  # type: ignore[assignment]
        self.observation, self.render_mode = convert("observation", observation, Observation), render_mode
        size = self.mdp.num_states
        if self.mdp.cells is None and observation != "index":
            raise ValueError(f"observation='{observation}' needs an MDP on a grid")
        self._cells = np.c_[np.zeros(size, int), np.arange(size)] if self.mdp.cells is None else self.mdp.cells
        self._floor = np.zeros((*self._cells.max(0) + self._cells.min(0) + 1, 3), np.uint8)
        self._floor[*self._cells.T] = np.where(self.mdp.terminal[:, None], [60, 200, 90], 255)
        self._cumulative = self.mdp.probabilities.cumsum(2)[..., :-1]
        self.action_space = gym.spaces.Discrete(self.mdp.num_actions)  # type: ignore[assignment, unused-ignore]
        self.observation_space = {
            "index": gym.spaces.Discrete(size),
            "position": gym.spaces.MultiDiscrete(self._floor.shape[:2]),
            "pixels": gym.spaces.Box(0, 255, self._floor.shape, np.uint8),
        }[observation]

    def observe(self, state: int) -> Any:
        """The observation of state number ``state``."""
        if self.observation == "index":
            return state
        return self._cells[state].copy() if self.observation == "position" else self._picture(state)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = int((options or {}).get("state", self.np_random.choice(self.mdp.num_states, p=self.mdp.start)))
        return self.observe(self.state), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < self.mdp.num_actions:
            raise ValueError(f"action {action} is not in {self.action_space}")
        where = (self.state, action, bisect_right(self._cumulative[self.state, action], self.np_random.random()))
        self.state = int(self.mdp.successors[where])
        return (
            self.observe(self.state),
            float(self.mdp.rewards[where]),
            bool(self.mdp.terminal[self.state]),
            False,
            {},
        )

    def render(self) -> Any:
        zoom = max(480 // max(self._floor.shape), 2)
        return self._picture(self.state).repeat(zoom, 0).repeat(zoom, 1) if self.render_mode else None

    def _picture(self, state: int) -> np.ndarray:
        picture = self._floor.copy()
        picture[*self._cells[state]] = 200, 30, 30
        return picture
