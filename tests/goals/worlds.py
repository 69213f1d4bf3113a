"""Worlds whose shortest paths are known, and scattered data from them."""

import gymnasium as gym
import numpy as np

import torchpvf as pvf
from torchpvf.data.spaces import Spaces
from torchpvf.envs.grids import grid_world
from torchpvf.envs.layouts import MOVES
from torchpvf.envs.rooms import ContinuousRooms

# A thin wall from the top to two thirds of the way down; in the second, the wall is a door from left to right.
WALL = "XXXXXXX\nX  X  X\nX  X  X\nX  X  X\nX  X  X\nX     X\nXXXXXXX"
DOOR = "XXXXXXX\nX  X  X\nX  >  X\nX  >  X\nX  X  X\nX     X\nXXXXXXX"


class Point:
    """A point among thin walls, moved by four ``"steps"``, by a ``"velocity"``, or by a ``"force"``."""

    def __init__(self, layout, control):
        self.rooms, self.control, self.rng = ContinuousRooms(layout), control, np.random.default_rng(0)
        self.width = 4 if control == "force" else 2
        self.actions = gym.spaces.Discrete(4) if control == "steps" else gym.spaces.Box(-1, 1, (2,))

    def step(self, state, action):
        if self.control == "force":
            move = 0.8 * state[:, 2:] + 0.1 * action
        else:
            move = 0.4 * (MOVES[action] if self.control == "steps" else action) + self.rng.normal(0, 0.04, state.shape)
        free = ~self.rooms.blocked(state[:, :2], state[:, :2] + move)[:, None]
        return np.c_[state[:, :2] + free * move, np.where(free, move, -0.3 * move)][:, : self.width]

    def at(self, places):
        return np.pad(np.array(places, float), [(0, 0), (0, self.width - 2)])

    def data(self, walks=300, length=40):
        states = [self.at(self.rng.uniform(0, 6, (walks, 2)))]
        shape = length, walks
        actions = self.rng.integers(4, size=shape) if self.control == "steps" else self.rng.uniform(-1, 1, (*shape, 2))
        for action in actions:
            states.append(self.step(states[-1], action))
        obs, action, after = (np.concatenate(np.swapaxes(x, 0, 1)) for x in (states[:-1], actions, states[1:]))
        spaces = Spaces.of(gym.spaces.Box(-np.inf, np.inf, (self.width,), float), self.actions)
        return pvf.Transitions(obs, action, 0 * obs[:, 0], after, 0 * obs[:, 0], spaces=spaces)

    def lengths(self, agent, start, goal, count=10):
        """Of ``count`` paths to within 0.4 of the goal; infinity for those that do not arrive."""
        state = self.at(start + self.rng.normal(0, 0.1, (count, 2)))
        walked, lengths = np.zeros(count), np.full(count, np.inf)
        for _ in range(60):
            before, state = state, self.step(state, agent.act(state))
            walked += np.linalg.norm((state - before)[:, :2], axis=1)
            there = np.linalg.norm(state[:, :2] - goal, axis=1) < 0.4
            lengths[there] = np.minimum(lengths, walked)[there]
        return lengths


def table(layout):
    """A grid without chance or ends: its MDP, each state's successors, and every step once."""
    mdp = grid_world(layout, success=1.0)
    following = np.take_along_axis(mdp.successors, mdp.probabilities.argmax(2)[..., None], 2)[..., 0]
    state, action = np.indices(following.shape).reshape(2, -1)
    spaces = Spaces.of(gym.spaces.Discrete(mdp.num_states), gym.spaces.Discrete(4))
    return mdp, following, pvf.Transitions(state, action, 0 * state, following.ravel(), 0 * state, spaces=spaces)


def steps_to(following, policy, goal):
    state, steps = np.arange(len(following)), np.full(len(following), np.inf)
    for step in range(len(following)):
        steps[(state == goal) & np.isinf(steps)] = step
        state = following[state, policy[state]]
    return steps


def fewest_steps(following, goal):
    steps = np.where(np.arange(len(following)) == goal, 0, np.inf)
    for _ in following:
        steps = np.minimum(steps, 1 + steps[following].min(1))
    return steps
