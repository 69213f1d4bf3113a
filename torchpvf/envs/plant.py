"""Continuous tasks whose dynamics are written once, for any number of states, and run singly or vectorised."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from PIL import Image, ImageDraw

FRAME = 360


class Plant:
    """A task's rules. States have the shape ``(width, *batch)`` and actions ``batch``."""

    num_actions: int
    low: list[float]
    high: list[float]

    def start(self, rng: np.random.Generator, count: int) -> np.ndarray:
        raise NotImplementedError

    def advance(self, state: np.ndarray, action: Any, rng: np.random.Generator) -> tuple[np.ndarray, Any, Any]:
        """The next state, the reward and whether the episode has ended."""
        raise NotImplementedError

    def draw(self, state: np.ndarray, canvas: ImageDraw.ImageDraw) -> None:
        raise NotImplementedError

    def spaces(self) -> tuple[gym.spaces.Box, gym.spaces.Discrete]:
        bounds = np.array([self.low, self.high], np.float32)
        return gym.spaces.Box(bounds[0], bounds[1]), gym.spaces.Discrete(self.num_actions)

    def frame(self, state: np.ndarray) -> np.ndarray:
        image = Image.new("RGB", (FRAME, FRAME), "white")
        self.draw(state, ImageDraw.Draw(image))
        return np.array(image)


class PlantEnv(gym.Env[np.ndarray, int]):
    """One copy of a plant. ``reset(options={"state": ...})`` starts from a given state."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, plant: str, render_mode: str | None = None, **kwargs: Any) -> None:
        self.plant: Plant = load_env_creator(plant)(**kwargs)  # type: ignore[assignment]
        self.observation_space, self.action_space = self.plant.spaces()  # type: ignore[assignment]
        self.render_mode = render_mode

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = np.asarray((options or {}).get("state", self.plant.start(self.np_random, 1)[:, 0])).astype(float)
        return self.state.astype(np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < self.plant.num_actions:
            raise ValueError(f"action {action} is not in {self.action_space}")
        self.state, reward, ended = self.plant.advance(self.state, int(action), self.np_random)
        return self.state.astype(np.float32), float(reward), bool(ended), False, {}

    def render(self) -> Any:
        return self.plant.frame(self.state) if self.render_mode else None


class PlantVectorEnv(VectorEnv):  # type: ignore[type-arg, unused-ignore]
    """Many copies of a plant, stepped by array operations."""

    metadata: ClassVar = {**PlantEnv.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(
        self,
        plant: str,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.plant: Plant = load_env_creator(plant)(**kwargs)  # type: ignore[assignment]
        self.num_envs, self.render_mode = num_envs, render_mode
        self.max_episode_steps = None if max_episode_steps == -1 else max_episode_steps  # as in `make`
        self.single_observation_space, self.single_action_space = self.plant.spaces()
        self.observation_space, self.action_space = (batch_space(s, num_envs) for s in self.plant.spaces())

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.plant.start(self.np_random, self.num_envs)
        self.age, self.ended = np.zeros(self.num_envs, int), np.zeros(self.num_envs, bool)
        return self.state.T.astype(np.float32), {}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        self.state, reward, terminated = self.plant.advance(self.state, np.asarray(actions), self.np_random)
        self.age += 1
        if self.ended.any():
            self.state[:, self.ended] = self.plant.start(self.np_random, int(self.ended.sum()))
            self.age[self.ended] = reward[self.ended] = terminated[self.ended] = 0
        truncated = self.age >= (self.max_episode_steps or np.inf)
        self.ended = terminated | truncated
        return self.state.T.astype(np.float32), reward, terminated, truncated, {}

    def render(self) -> Any:
        return tuple(map(self.plant.frame, self.state.T)) if self.render_mode else None
