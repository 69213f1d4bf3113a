"""Training for a new reward with no new steps, where states have too many dimensions for cells."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, ClassVar, cast

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from scipy.stats import rankdata

from torchpvf import defaults
from torchpvf.control.actor_critic import ActorCriticHead
from torchpvf.control.agent import LinearAgent
from torchpvf.control.lspi import LSPIHead
from torchpvf.control.model_learner import ModelLearner, action_scale
from torchpvf.data.environments import EnvPool
from torchpvf.data.transitions import Transitions
from torchpvf.estimation.simulation import Simulator, hazard
from torchpvf.models.behavior import Behavior
from torchpvf.rpi import RPI

STEPS, COPIES = 16_000, 32  # imagined in all, and side by side
ELSEWHERE = 0.25  # of the imagined episodes begin at any state of the data, rather than where one of its own did
VARIED = 0.2  # of the half-range: the mean deviation of actions from the usual one, above which data is exploratory
ROUNDS, FOCUS = 8, 6  # of the learner for continuous actions; the power of a row's rank with which it is drawn again

Label = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Simulation(VectorEnv):  # type: ignore[type-arg, unused-ignore]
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


def train_without_steps(data: Transitions, label: Label, drifts: bool, gamma: float, seed: int) -> LinearAgent:
    """An agent for rows that ``label`` has given their rewards. It has no experience, as some was imagined."""
    rng, kind = np.random.default_rng(seed), defaults.head_name(data.spaces)
    with ExitStack() as stack:
        if kind == "actor_critic":
            loop = _for_continuous_actions(data, ActorCriticHead(gamma), seed, rng)
        elif drifts:
            pool = stack.enter_context(closing(EnvPool(Simulation(data, label, gamma, rng))))
            loop = RPI(pool, STEPS, head=LSPIHead(gamma), seed=seed)
        else:
            loop = RPI(None, data=data, head=LSPIHead(gamma), seed=seed)
        while not loop.done:
            loop.step()
    for note in loop.notes() if loop.offline else ():  # the others ask for more steps, which is not the user's to give
        warnings.warn(note, stacklevel=4)
    agent = loop.agent
    if not loop.offline:
        agent.bind(**{**agent.facts, "spaces": data.spaces})
    agent.experience, agent.history = None, []
    return agent


def _for_continuous_actions(data: Transitions, head: ActorCriticHead, seed: int, rng: np.random.Generator) -> RPI:
    """A controller's log gets the cautious learner. Data that has tried all actions needs no such anchor."""
    middle, half_range = action_scale(data.spaces)
    behavior = Behavior(data.obs, (data.action - middle) / half_range.clamp_min(1e-300), 0, rng)
    if behavior.usual(data.obs)[1].mean() < VARIED:
        return RPI(None, data=data, head=head, seed=seed)
    # Exploration is mostly wild. A good policy stays where the rewards are high or the moves are small.
    change = (data.next_obs - data.obs).double().numpy()
    calm = -abs(change / change.std(0).clip(1e-300)).sum(1)
    weight = sum((rankdata(score) / len(data)) ** FOCUS for score in (data.reward.numpy(), calm))
    rows = np.r_[: len(data), rng.choice(len(data), len(data), p=weight / np.sum(weight))]
    loop = RPI(None, data=data[rows], head=head, seed=seed)
    loop.learner = ModelLearner(loop.agent, cast(ActorCriticHead, loop.agent.head), loop.task)
    loop.learner.offline_rounds = ROUNDS
    return loop
