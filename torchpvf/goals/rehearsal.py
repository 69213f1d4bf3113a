"""Training in a learned model, for enumerated actions and states that have too many dimensions for cells."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv

from torchpvf.control.agent import LinearAgent
from torchpvf.control.lspi import LSPIHead
from torchpvf.data.environments import EnvPool
from torchpvf.data.transitions import Transitions
from torchpvf.estimation.simulation import Simulator, hazard
from torchpvf.rpi import RPI

STEPS, COPIES = 16_000, 32  # imagined in all, and side by side
ELSEWHERE = 0.25  # of the imagined episodes begin at any state of the data, rather than where one of its own did

Label = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Stage(VectorEnv):  # type: ignore[type-arg, unused-ignore]
    """The data's process, with a new reward. Off the data a step earns less, down to the data's worst."""

    metadata: ClassVar = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(self, data: Transitions, label: Label, gamma: float, rng: np.random.Generator) -> None:
        self.data, self.label, self.rng, self.simulator = data, label, rng, Simulator(data, rng, members=1)
        self.num_envs, self.max_episode_steps = COPIES, int(np.clip(3 / (1 - gamma), 20, 1_000))
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, (data.spaces.obs_width,), np.float64)
        self.single_action_space = gym.spaces.Discrete(len(data.spaces.labels))
        self.begins, self.worst = np.unique(data.episode.numpy(), return_index=True)[1], float(data.reward.min())

    def _starts(self, count: int) -> np.ndarray:
        rows = self.rng.choice(self.begins, count), self.rng.integers(len(self.data), size=count)
        return self.data.obs.numpy()[np.where(self.rng.random(count) < ELSEWHERE, rows[1], rows[0])].astype(float)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self.obs, self.age, self.over = self._starts(COPIES), np.zeros(COPIES, int), np.zeros(COPIES, bool)
        return self.obs, {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        simulator, obs = self.simulator, torch.from_numpy(self.obs)
        coded = simulator.coding.actions(torch.from_numpy(actions))
        like, outside = simulator.neighbors.find(simulator.coding.joined(obs, coded), torch.tensor(True), self.rng)
        after, _, going = (x.numpy() for x in simulator.members[0].step(obs, coded, like))
        reward = self.label(self.obs, self.data.spaces.enumerated[actions], after)
        reward += (self.worst - reward).clip(max=0) * hazard(outside)
        ended = (going < 0.5) & ~self.over
        after[self.over], self.age = self._starts(self.over.sum()), np.where(self.over, 0, self.age + 1)
        cut = self.age >= self.max_episode_steps
        self.obs, self.over = after, ended | cut
        return after, reward, ended, cut, {}


def rehearse(data: Transitions, label: Label, gamma: float, seed: int, device: torch.device) -> LinearAgent:
    """An agent for the data's spaces, trained on imagined steps, which it does not keep as its experience."""
    with closing(EnvPool(Stage(data, label, gamma, np.random.default_rng(seed)))) as pool:
        loop = RPI(pool, STEPS, head=LSPIHead(gamma), seed=seed, device=device)
        while not loop.done:
            loop.step()
    agent = loop.agent
    agent.bind(**{**agent.facts, "spaces": data.spaces})
    agent.experience, agent.history = None, []
    return agent
