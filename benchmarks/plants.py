"""Plants with odd units, bounds and time steps, and a wrapper that adds columns of noise."""

from typing import Any

import gymnasium as gym
import numpy as np
from scipy.linalg import solve_discrete_are


class LinearQuadratic(gym.Env[np.ndarray, np.ndarray]):
    """A chain of ``masses`` joined by springs, of which the first is unstable, with a force on each.

    The readings are in units from 10⁻³ to 10³ with offsets, and each force's range is off centre.
    """

    def __init__(self, masses: int = 2, step: float = 0.1) -> None:
        springs = np.eye(masses, k=1) + np.eye(masses, k=-1) - np.eye(masses)
        springs[0, 0] = 0.5
        zero, one = np.zeros((masses, masses)), np.eye(masses)
        self.a = np.eye(2 * masses) + step * np.block([[zero, one], [springs, -0.1 * one]])
        self.b = step * np.vstack([zero, one])
        self.q, self.r = np.diag([1.0] * masses + [0.1] * masses), 0.1 * one
        self.unit, self.offset = np.logspace(-3, 3, 2 * masses), np.linspace(300, -20, 2 * masses)
        self.gain, self.rest = np.logspace(2, -2, masses), np.linspace(150, 0.02, masses)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2 * masses,), np.float64)
        self.action_space = gym.spaces.Box(self.rest - 4 * self.gain, self.rest + 7 * self.gain, dtype=np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, len(self.a))
        return self.state * self.unit + self.offset, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        force = (action - self.rest) / self.gain
        cost = self.state @ self.q @ self.state + force @ self.r @ force
        self.state = self.a @ self.state + self.b @ force + self.np_random.normal(0, 0.01, len(self.a))
        return self.state * self.unit + self.offset, -40 * float(cost), False, False, {}

    def riccati(self) -> Any:
        """The optimal policy, but for the bounds, which it seldom meets."""
        p = solve_discrete_are(self.a, self.b, self.q, self.r)
        feedback = np.linalg.solve(self.r + self.b.T @ p @ self.b, self.b.T @ p @ self.a)
        return lambda obs: self.rest - self.gain * (feedback @ ((obs - self.offset) / self.unit))


class NoiseColumns(gym.ObservationWrapper[np.ndarray, Any, Any]):
    """Appends columns of white noise, each in units of its own."""

    def __init__(self, env: gym.Env[Any, Any], count: int) -> None:
        super().__init__(env)
        self.units = np.logspace(-2, 2, count)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (env.observation_space.shape[0] + count,), np.float64)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return np.r_[observation, self.np_random.normal(0, self.units)]


def make(name: str) -> gym.Env[Any, Any]:
    """An environment by id, ``"linear-quadratic"``, or either followed by ``" + noise"`` for ten more columns."""
    plain = name.removesuffix(" + noise")
    env = gym.wrappers.TimeLimit(LinearQuadratic(), 100) if plain == "linear-quadratic" else gym.make(plain)
    return env if plain == name else NoiseColumns(env, 10)
