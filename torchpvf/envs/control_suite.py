"""The DeepMind Control Suite (Tassa et al., 2018) behind Gymnasium's interface."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from torchpvf.options import Count, convert, optional_import

Observation = Literal["flat", "dict"]


def make(
    domain: str,
    task: str,
    *,
    action_repeat: int = 2,
    observation: Observation = "flat",
    render_mode: str | None = None,
    task_kwargs: Mapping[str, Any] | None = None,
) -> gym.Env[Any, Any]:
    """A task of the suite, cut off at its own time limit.

    Args:
        action_repeat: Control steps in one ``step``. Their rewards are summed.
        observation: One array in the suite's order, or a Dict of the suite's parts.
        task_kwargs: For ``suite.load``.
    """
    repeat = convert("action_repeat", action_repeat, Count)
    observation = convert("observation", observation, Observation)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="glfw")  # that there is no display
        suite = optional_import("dm_control.suite", "mujoco")
    # The LQR tasks draw their springs when loaded, and all copies must be the same plant.
    loaded = suite.load(domain, task, {"random": 0, **(task_kwargs or {})})
    env = SuiteEnv(loaded, repeat, observation == "flat", render_mode)
    limit = loaded._step_limit
    return env if math.isinf(limit) else gym.wrappers.TimeLimit(env, math.ceil(round(limit) / repeat))


class SuiteEnv(gym.Env[Any, np.ndarray]):
    """Drives the task and its physics directly, so that no observation is built between repeats of an action."""

    def __init__(self, loaded: Any, repeat: int, flat: bool, render_mode: str | None) -> None:
        self.loaded, self.physics, self.task = loaded, loaded.physics, loaded.task
        self.repeat, self.flat, self.render_mode = repeat, flat, render_mode
        self.substeps = round(loaded.control_timestep() / self.physics.timestep())
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / (repeat * loaded.control_timestep()))}
        bounds = loaded.action_spec()
        self.action_space = gym.spaces.Box(np.float32(bounds.minimum), np.float32(bounds.maximum), bounds.shape)
        sizes = {name: math.prod(part.shape) for name, part in loaded.observation_spec().items()}
        parts = [(name, gym.spaces.Box(-np.inf, np.inf, (size,))) for name, size in sizes.items()]
        self.observation_space = gym.spaces.flatten_space(gym.spaces.Dict(parts)) if flat else gym.spaces.Dict(parts)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.task.random.seed(self.np_random.integers(2**32))
        return self._observation(self.loaded.reset().observation), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        task, physics, reward, discount = self.task, self.physics, 0.0, None
        for _ in range(self.repeat):
            task.before_step(action, physics)
            physics.step(self.substeps)
            task.after_step(physics)
            reward += task.get_reward(physics)
            if (discount := task.get_termination(physics)) is not None:
                break
        return self._observation(task.get_observation(physics)), float(reward), discount == 0, bool(discount), {}

    def _observation(self, parts: Mapping[str, Any]) -> Any:
        if self.flat:
            return np.concatenate(list(parts.values()), axis=None, dtype=np.float32)
        return {name: np.array(part, np.float32).ravel() for name, part in parts.items()}

    def render(self) -> Any:
        return self.physics.render(camera_id=0) if self.render_mode else None

    def close(self) -> None:
        self.physics.free()
