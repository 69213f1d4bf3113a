"""A heated room, and the untidy table that its thermostat leaves behind. docs/trust.md works from them."""

from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

COLUMNS = ["t_in", "t_out", "hour", "occupied"]


class Room(gym.Env[np.ndarray, np.ndarray]):
    """Hourly steps, with no end. Heat costs 0.2 a kWh, and each degree under 20 costs 1 while someone is home."""

    observation_space = gym.spaces.Box(-50, 50, (4,), np.float64)
    action_space = gym.spaces.Box(0, 6, (1,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.inside, self.weather, self.hour = 20.0, 0.0, 0
        return self._obs(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        heat = float(action[0])
        self.inside += 0.1 * (self._obs()[1] - self.inside) + 0.6 * heat + self.np_random.normal(0, 0.1)
        self.weather, self.hour = 0.9 * self.weather + self.np_random.normal(0, 0.5), (self.hour + 1) % 24
        obs = self._obs()
        return obs, -0.2 * heat - obs[3] * max(20 - self.inside, 0), False, False, {}

    def _obs(self) -> np.ndarray:
        outside = 5 + self.weather - 3 * np.cos(self.hour * np.pi / 12)
        return np.array([self.inside, outside, self.hour, not 8 <= self.hour < 18])


def thermostat_log(days: int, seed: int = 0) -> pd.DataFrame:
    """Of a thermostat that overheats, and that people adjust. Newest first, with empty cells and two days lost."""
    room, rng, rows = Room(), np.random.default_rng(seed), []
    obs = room.reset(seed=seed)[0]
    for time in pd.date_range("2026-01-05", periods=24 * days, freq="h"):
        heat = round(float(np.clip(2.5 + 0.6 * (22 - obs[0]) + rng.normal(0, 1.5), 0, 6)), 2)
        after, reward, *_ = room.step(np.array([heat]))
        rows.append([str(time), *obs[:2].round(2), time.hour, bool(obs[3]), heat, reward, "ok"])
        obs = after
    table = pd.DataFrame(rows, columns=["timestamp", *COLUMNS, "heat_kw", "reward", "status"])
    table.loc[rng.random(len(table)) < 0.01, "t_out"] = None
    return table.drop(range(240, 288)).iloc[::-1].reset_index(drop=True)
