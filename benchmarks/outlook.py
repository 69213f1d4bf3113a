"""When the papers' proposals help: options, regions, the shaping potential, graphs of rewards, and drawn landmarks."""

import argparse
import itertools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from scipy.sparse.csgraph import dijkstra

import torchpvf as pvf
from benchmarks import harness, mazes
from torchpvf.envs.finite_env import FiniteEnv
from torchpvf.envs.grids import grid_world
from torchpvf.envs.layouts import read_layout, rooms_in_a_row


def complete_data(mdp: Any, rng: np.random.Generator, repeats: int = 1) -> pvf.Transitions:
    """Every action in every state, with no end to episodes."""
    state, action = np.divmod(np.arange(mdp.num_states * 4).repeat(repeats), 4)
    outcome = (rng.random((len(state), 1)) > mdp.probabilities[state, action].cumsum(1)[:, :-1]).sum(1)
    after, reward = mdp.successors[state, action, outcome], mdp.rewards[state, action, outcome]
    spaces = pvf.collect(FiniteEnv(mdp), 1).spaces
    return pvf.Transitions(state, action, reward, after, 0 * state, spaces=spaces)


def endless(layout: str) -> Any:
    return grid_world(layout.replace("G", " "), success=1.0)


def wander(count: int, seed: int) -> list[float]:
    """Of five large rooms: the share of states, and of rooms, that 2,000 steps of random choices visit."""
    mdp, rng, seen = endless(rooms_in_a_row(5, 11, 10)), np.random.default_rng(seed), set()
    options = pvf.SpectralModel().fit(complete_data(mdp, rng)).eigenoptions(count) if count else []
    inner = gym.wrappers.TransformObservation(FiniteEnv(mdp), lambda s: seen.add(s) or s, None)
    env, steps = pvf.OptionActions(inner, options), 0
    env.reset(seed=seed, options={"state": 0})
    while steps < 2_000:  # an option one time in twenty
        steps += env.step(4 + rng.integers(count) if count and rng.random() < 0.05 else rng.integers(4))[4]["num_steps"]
    return [len(seen) / mdp.num_states, len({mdp.cells[state, 1] // 11 for state in seen}) / 5]


def walk_lengths(mdp: Any, policy: np.ndarray, goal: int) -> np.ndarray:
    """``(states,)`` the steps to the goal, or infinity."""
    state, steps = np.arange(mdp.num_states), np.full(mdp.num_states, np.inf)
    for step in range(400):
        steps[(state == goal) & np.isinf(steps)] = step
        state = mdp.successors[state, policy[state], mdp.probabilities[state, policy[state]].argmax(1)]
    return steps


def plan_by_regions(side: int, count: int, seed: int) -> list[float]:
    """Of five square rooms: the milliseconds for a goal, and its paths' length over that of the shortest."""
    mdp, rng = endless(rooms_in_a_row(5, side, side)), np.random.default_rng(seed)
    model, states, results = pvf.SpectralModel().fit(complete_data(mdp, rng)), np.arange(mdp.num_states), []
    planner = model.regions(count) if count else model
    for goal in rng.choice(states, 2).tolist():
        start, agent = time.process_time(), planner.reach(goal)
        seconds = time.process_time() - start
        ours, best = (
            walk_lengths(mdp, agent.act(states), goal),
            dijkstra(mdp.adjacency(), indices=goal, unweighted=True),
        )
        results.append([1000 * seconds, ours.sum() / best.sum()])
    return list(np.mean(results, 0))


def climb(zoom: int, features: int, seed: int) -> list[float]:
    """The share of starts from which climbing a potential leads to a random goal: ours, and the commute distance."""
    layout = "\n".join(map("".join, read_layout(mazes.anywhere("maze")).repeat(zoom, 0).repeat(zoom, 1)))
    mdp, rng, shares = endless(layout), np.random.default_rng(seed), []
    basis, states = pvf.TabularSpectralBasis(features or None).fit_graph(mdp.adjacency()), np.arange(mdp.num_states)
    for goal in rng.choice(states, 10).tolist():
        shaped = pvf.PotentialShaping(FiniteEnv(mdp), basis, goal)
        potentials = (
            np.array([shaped.potential(s) for s in states]),
            -pvf.spectral_distance(basis, states, goal).numpy(),
        )
        ahead = [(each[mdp.successors] * mdp.probabilities).sum(2) for each in potentials]
        shares.append([np.isfinite(walk_lengths(mdp, each.argmax(1), goal)).mean() for each in ahead])
    return list(np.mean(shares, 0))


def compare(function: Callable[..., Any], jobs: list[dict[str, Any]], header: list[str], style: str) -> Any:
    """A part that prints each job's settings, and the spread of each of its figures."""

    def part(args: argparse.Namespace, seeds: range) -> None:
        results = zip(jobs, harness.run_seeds(function, jobs, seeds, args), strict=True)
        harness.table(
            header, [[*job.values(), *(harness.spread(x, style) for x in np.transpose(runs))] for job, runs in results]
        )

    part.__name__ = function.__name__
    return part


def reward_graph(task: str, gamma: float, seed: int) -> list[float]:
    """The error of 20 features in V* of an open room, with plain edges and with edges that follow the reward."""
    mdp, rng = endless(rooms_in_a_row(1, 20, 20)), np.random.default_rng(seed)
    corner = rng.integers(3, 10, 2)
    inside = ((mdp.cells >= corner) & (mdp.cells < corner + (1 if task == "goal" else 8))).all(1)
    paid = inside * (-1.0 if task == "swamp" else 1.0)
    mdp = replace(mdp, rewards=paid[mdp.successors])
    data, values, states = complete_data(mdp, rng), mdp.value_iteration(gamma).values, np.arange(mdp.num_states)
    bases = [pvf.TabularSpectralBasis(20, weights=weights).fit(data) for weights in ("binary", "reward")]
    return [mazes.relative_error(basis(states), values) for basis in bases]


SAMPLINGS = ["farthest", "random", "kmeans", "norm", "leverage"]


def landmarks(states: str, seed: int) -> list[float]:
    """The error of 60 features on 100 landmarks in a smooth function, over fresh states like those of the fit."""
    rng = np.random.default_rng(seed)
    points = rng.uniform(-2, 2, (8_000, 2)) if states == "even" else rng.standard_t(3, (8_000, 2)).clip(-6, 6)
    values = np.sin(points[4_000:, 0]) * np.cos(points[4_000:, 1])
    bases = [pvf.SpectralBasis(60, num_landmarks=100, sampling=how, seed=seed).fit(points[:4_000]) for how in SAMPLINGS]
    return [mazes.relative_error(basis(torch.from_numpy(points[4_000:])), values) for basis in bases]


def grid(**values: list[Any]) -> list[dict[str, Any]]:
    return [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]


PARTS = [
    compare(wander, grid(count=[0, 2, 8, 32]), ["eigenoptions", "share of states seen", "of rooms"], ".0%"),
    compare(
        plan_by_regions, grid(side=[20, 40], count=[0, 5, 20]), ["side", "regions", "ms", "path / shortest"], ".2f"
    ),
    compare(
        climb, grid(zoom=[3], features=[20, 60, 0]), ["zoom", "features (0: all)", "ours", "commute distance"], ".0%"
    ),
    compare(
        reward_graph,
        grid(task=["swamp", "plateau", "goal"], gamma=[0.5, 0.99]),
        ["error in V*", "gamma", "binary", "reward"],
        ".2f",
    ),
    compare(landmarks, grid(states=["even", "heavy-tailed"]), ["states", *SAMPLINGS], ".3f"),
]
