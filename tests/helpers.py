"""Small graphs, data sets and environments that several test files share."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import scipy.sparse as sp
import torch

import torchpvf as pvf

ROOT = Path(__file__).parents[1]


def uniform(*shape, seed=0):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def path_graph(n):
    return sp.diags_array([np.ones(n - 1)] * 2, offsets=[-1, 1]).tocsr()


def ring_graph(n):
    return sp.diags_array([1.0] * 4, offsets=[-1, 1, n - 1, 1 - n], shape=(n, n)).tocsr()


def grid_graph(a, b):
    return sp.csr_array(sp.kronsum(path_graph(a), path_graph(b)))


def path_spectrum(n):
    return 2 - 2 * np.cos(np.pi * np.arange(n) / n)


def same_span(a, b, tolerance=1e-6):
    a, b = (np.linalg.qr(np.asarray(x, float))[0] for x in (a, b))
    return np.linalg.svd(a.T @ b, compute_uv=False).min() > 1 - tolerance


def exact_data(mdp, repeats=10):
    """Transitions in which every outcome of a finite MDP occurs in proportion to its probability."""
    where = np.argwhere((mdp.probabilities > 0) & ~mdp.terminal[:, None, None])
    s, a, b = where.repeat(np.round(mdp.probabilities[*where.T] * repeats).astype(int), 0).T
    following = mdp.successors[s, a, b]
    return pvf.Transitions(s, a, mdp.rewards[s, a, b], following, mdp.terminal[following])


def assert_same_data(a, b):
    for field in ("obs", "action", "reward", "next_obs", "terminated", "truncated"):
        np.testing.assert_array_equal(getattr(a, field).numpy(), getattr(b, field).numpy(), field)


def python(*arguments, cwd=ROOT, **kwargs):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=200, check=False, **kwargs)


class Corridor(gym.Env):
    """Walk from 0 to ``length`` by steps of -1, 0 or 1. It has no time limit, and reuses one array."""

    steps_taken = 0

    def __init__(self, length=5, reward=-1.0):
        self.length, self.reward, self.position = length, reward, np.zeros(1, np.float32)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
        self.action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position[:] = self.np_random.random()
        return self.position, {}

    def step(self, action):
        assert self.action_space.contains(action)
        Corridor.steps_taken += 1
        self.position[:] = abs(self.position + action)
        return self.position, self.reward, bool(self.position[0] >= self.length), False, {}


def scripted(observations, actions, step):
    """Makes environments whose one number of state starts at 0. ``step(state, action)`` gives the next, a reward and
    whether that is the end."""

    class Env(gym.Env):
        observation_space, action_space = observations, actions

        def reset(self, *, seed=None, options=None):
            self.state = 0
            return self.observe(), {}

        def step(self, action):
            self.state, reward, terminated = step(self.state, action)
            return self.observe(), reward, terminated, False, {}

        def observe(self):
            return np.full(observations.shape, self.state, observations.dtype)[()]

    return Env


def observed_as(space, convert):
    """A corridor whose position is shown through another observation space."""
    return lambda: gym.wrappers.TransformObservation(Corridor(), lambda obs: convert(float(obs[0])), space)


def binned_car():
    def read(obs):
        return ((obs - [-1.2, -0.07]) / [1.8, 0.14] * 99).round().astype(int)

    return gym.wrappers.TransformObservation(gym.make("MountainCar-v0"), read, gym.spaces.MultiDiscrete([100, 100]))


gym.register("Corridor-v0", Corridor, max_episode_steps=50)
gym.register("BinnedCar-v0", binned_car)
