"""Policies for any reward, from the rows that a model keeps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from torchpvf.control.agent import LinearAgent
from torchpvf.data.transitions import Transitions, column
from torchpvf.goals.agents import make_agent
from torchpvf.goals.training import train_without_steps
from torchpvf.goals.world import World
from torchpvf.models import replay

Reward = Callable[[np.ndarray, np.ndarray, np.ndarray], Any]

OF_PLACE = 0.2  # of a reward's variance: if no more is due to all else, it is a function of the place


def labels(reward: Reward, obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
    if not callable(reward):
        raise ValueError("reward must be a function of the batches obs, action and next_obs")
    values = reward(obs.copy(), action.copy(), next_obs.copy())
    return column("the reward function's result", values, len(obs)).astype(float)


def solve(world: World, reward: Reward, gamma: float, seed: int) -> LinearAgent:
    """On the cells where they suffice. Else by training."""
    rows = world.kept()
    rewards = labels(reward, rows["obs"], rows["action"], rows["next_obs"])
    if not np.ptp(rewards) and not (rewards[0] and rows["terminated"].any()):
        raise ValueError(
            f"the reward is {rewards[0]} in every step of the data; gather data that earns it, as with explore"
        )
    data = Transitions(**rows, reward=rewards, spaces=world.spaces)
    if _suits_cells(world, reward, rows, rewards):
        return _on_cells(world, reward, data, gamma)
    return train_without_steps(data, partial(labels, reward), world.motion.drifts, gamma, seed).to(world.device)


def _suits_cells(world: World, reward: Reward, rows: dict[str, np.ndarray], rewards: np.ndarray) -> bool:
    """In a table, always. Else if they are fine enough, and tell all that the reward is a function of."""
    if not world.facts["gap"]:
        return not world.spaces.continuous
    if world.doubt:
        return False
    other, unplaced = np.random.default_rng(0).permutation(len(rewards)), world.motion.scale == 0
    before, after = (np.where(unplaced, rows[name][other], rows[name]) for name in ("obs", "next_obs"))
    trials = [(before, rows["action"], after)]
    if len(world.headings):  # choices are then not actions
        trials = [(place, rows["action"][other], place) for place in (before, after)]
    return any(np.var(labels(reward, *trial) - rewards) <= 2 * OF_PLACE * rewards.var() for trial in trials)


def _on_cells(world: World, reward: Reward, data: Transitions, gamma: float) -> LinearAgent:
    """Policy iteration on the cells."""
    tried, counts, rewards = world.chain.tried, world.counts.numpy(force=True), data.reward.numpy()
    cell, size = world.nearest(data.obs.numpy())[0], world.chain.size
    worst = min(rewards.min(), 0.0 if data.terminated.any() else np.inf)

    def means(group: np.ndarray, count: int, values: np.ndarray, prior: np.ndarray | float) -> np.ndarray:
        total = np.bincount(group, counts, count)
        return np.where(total > 0, np.bincount(group, counts * values, count) / total.clip(1e-300), prior)

    mean = np.broadcast_to(means(cell, size, rewards, worst), tried.shape)
    if world.motion.drifts:
        mean = _replayed_rewards(world, reward, data)
    elif not len(world.headings):
        mean = means(data.action_index.numpy() * size + cell, tried.size, rewards, mean.ravel()).reshape(tried.shape)
    values = world.chain.optimal(mean, gamma, worst / (1 - gamma))
    wanted = world.ascent(gamma * values, 0 * values, mean)
    if len(world.headings):  # at a summit the way back to its landmark is all that is left
        wanted[values >= np.append(values, -np.inf)[world.table.numpy(force=True).round().astype(int)].max(1)] = 0
    return make_agent(world, world.spaces, world.steering(wanted), world.mended(values), gamma)


def _replayed_rewards(world: World, reward: Reward, data: Transitions) -> np.ndarray:
    """``(u, m)`` the mean reward of each choice's steps."""
    rows, spaces, shape = world.replayed_rows(), data.spaces, world.chain.tried.shape
    if not spaces.continuous:
        return np.asarray(rows @ data.reward.numpy()).reshape(shape)
    (low, high), kept, size = spaces.extent, world.kept(), shape[1]
    means = np.zeros(shape)
    for choice, level in enumerate(replay.levels(spaces.action_dim)):
        action = np.broadcast_to(low + (high - low) * (level + 1) / 2, kept["action"].shape)
        means[choice] = rows[choice * size :][:size] @ labels(reward, kept["obs"], action, kept["next_obs"])
    return means
