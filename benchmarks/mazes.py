"""Mazes for the benchmark of goals: their data, and episodes towards given goals."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import scipy.sparse as sp
from scipy.ndimage import binary_dilation
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import cKDTree

import torchpvf as pvf
from torchpvf.data.logs.read import read_transitions
from torchpvf.envs.layouts import LAYOUTS, MOVES
from torchpvf.envs.rooms import ContinuousRooms


def cached(path: Path, make: Callable[[], pvf.Transitions]) -> pvf.Transitions:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        make().save(path)
    return read_transitions(path)


def pointmaze(maze: str, **kwargs: Any) -> Any:
    return gym.make(f"ogbench:pointmaze-{maze}-v0", **kwargs)


def pointmaze_data(maze: str, kind: str, steps: int, seed: int = 0) -> pvf.Transitions:
    """OGBench's recipe: a noisy unit step towards the oracle's next cell.

    "navigate" has episodes of 1,000 steps and a new goal on arrival; "stitch", of 200 to a goal four cells away.
    """
    env, rng, length = pointmaze(maze).unwrapped, np.random.default_rng(seed), 1_000 if kind == "navigate" else 200
    np.random.seed(seed)  # noqa: NPY002 (OGBench draws from it)
    wall = env.maze_map == 1
    cells = [tuple(cell) for cell in np.argwhere(~wall).tolist()]
    straight = ([True, True, False, False], [False, False, True, True])
    corners = [(i, j) for i, j in cells if wall[[i - 1, i + 1, i, i], [j, j, j - 1, j + 1]].tolist() not in straight]
    oracle = functools.cache(lambda a, b: env.get_oracle_subgoal(env.ij_to_xy(a), env.ij_to_xy(b)))
    rows = []
    for episode in range(steps // length):
        start = cells[rng.integers(len(cells))]
        goals = corners if kind == "navigate" else [c for c in cells if oracle(start, start)[1][c] == 4] or [start]
        goal = goals[rng.integers(len(goals))]
        obs, _ = env.reset(seed=seed + episode, options={"task_info": {"init_ij": start, "goal_ij": goal}})
        for noise in rng.normal(0, 0.5, (length, 2)):
            way = oracle(env.xy_to_ij(obs), goal)[0] - obs
            action = (way / (np.hypot(*way) + 1e-6) + noise).clip(-1, 1)
            after, _, _, _, info = env.step(action)
            rows.append((obs, action, after, episode))
            obs = after
            if info["success"] and kind == "navigate":
                env.set_goal(goal := goals[rng.integers(len(goals))])
    obs, action, after, episodes = map(np.array, zip(*rows, strict=True))
    nothing, spaces = np.zeros(len(obs)), pvf.collect(pointmaze(maze), 1).spaces
    return pvf.Transitions(obs, action, nothing, after, nothing, episode=episodes, spaces=spaces)


class SlantedWall:
    """The unit square with a wall of no thickness, from its rim through the centre and a quarter beyond."""

    def __init__(self, degrees: float) -> None:
        self.along = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
        self.normal = self.along[::-1] * [1, -1]
        self.goal = 0.5 - 0.3 * self.along + 0.15 * self.normal

    def blocked(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        first, second = (before - 0.5) @ self.normal, (after - 0.5) @ self.normal
        where = before + (first / (first - second + 1e-300)).clip(0, 1)[:, None] * (after - before)
        return ((first * second <= 0) & ((where - 0.5) @ self.along < 0.25)) | (abs(after - 0.5) > 0.5).any(1)

    def data(self, walks: int, length: int, seed: int, step: float = 0.05) -> pvf.Transitions:
        rng = np.random.default_rng(seed)
        states, actions = [rng.random((walks, 2))], rng.integers(4, size=(length, walks))
        for action in actions:
            after = states[-1] + step * (MOVES[action] + rng.normal(0, 0.2, (walks, 2)))
            states.append(np.where(self.blocked(states[-1], after)[:, None], states[-1], after))
        path, nothing = np.stack(states, 1), np.zeros(walks * length)
        return pvf.Transitions(
            path[:, :-1].reshape(-1, 2), actions.T.ravel(), nothing, path[:, 1:].reshape(-1, 2), nothing
        )

    def distance(self, points: np.ndarray) -> np.ndarray:
        """To the goal: straight, or around the wall's end."""
        end = 0.5 + 0.25 * self.along
        around = np.linalg.norm(points - end, axis=1) + np.linalg.norm(self.goal - end)
        hidden = self.blocked(points, np.broadcast_to(self.goal, points.shape))
        return np.where(hidden, around, np.linalg.norm(points - self.goal, axis=1))


def pointmaze_trials(reach: Callable[[np.ndarray], Any], maze: str, repeats: int, seed: int) -> np.ndarray:
    """``(episodes, 2)``: for the five standard tasks, success and the path's length over the shortest."""
    env, results = pointmaze(maze), []
    np.random.seed(seed)  # noqa: NPY002
    shortest = Geodesics(env.unwrapped.maze_map == 1, 4.0, 0.5, lambda xy: (xy[::-1] + 4) / 4)
    for task in range(5 * repeats):
        obs, info = env.reset(seed=seed + task, options={"task_id": task % 5 + 1})
        results.append(trial(env, reach(info["goal"]), obs, shortest(obs, info["goal"]) - 1.0))
    return np.array(results)


def trial(env: Any, agent: Any, obs: Any, shortest: float) -> tuple[bool, float]:
    path, done = [obs], False
    while not done:
        obs, _, arrived, cut, _ = env.step(agent.act(obs))
        path.append(obs)
        done = arrived or cut
    places = np.array([obs["achieved_goal"] if isinstance(obs, dict) else obs for obs in path])
    return arrived, np.linalg.norm(np.diff(places, axis=0), axis=1).sum() / shortest


class Geodesics:
    """The lengths of the shortest paths of a ball among square blocks, from a lattice with 16 directions."""

    FINE = 10

    def __init__(self, wall: np.ndarray, unit: float, radius: float, to_grid: Callable[[np.ndarray], Any]) -> None:
        solid = wall.repeat(self.FINE, 0).repeat(self.FINE, 1)
        self.free = np.argwhere(~binary_dilation(solid, iterations=round(radius / unit * self.FINE)))
        self.tree, self.to_grid, self.unit = cKDTree(self.free), to_grid, unit / self.FINE
        self.graph = self.tree.sparse_distance_matrix(self.tree, 2.3).tocsr()

    def __call__(self, start: np.ndarray, goal: np.ndarray) -> float:
        a, b = self.tree.query([(self.to_grid(place) + 0.5) * self.FINE - 0.5 for place in (start, goal)])[1]
        return float(dijkstra(self.graph, indices=a)[b] * self.unit)


def momentum_maze(name: str) -> Any:
    return gym.make(f"gymnasium_robotics:PointMaze_{name}-v3", continuing_task=False)


def momentum_trials(reach: Callable[[np.ndarray], Any], name: str, count: int, seed: int) -> np.ndarray:
    """Success and the path's length over the shortest, between random places at least a cell apart."""
    env, results = momentum_maze(name), []
    wall = np.array([[cell == 1 for cell in row] for row in env.unwrapped.maze.maze_map])
    shortest = Geodesics(wall, 1.0, 0.1, lambda xy: np.array(wall.shape) / 2 - 0.5 + xy[::-1] * [-1, 1])
    while len(results) < count:
        obs, _ = env.reset(seed=(seed := seed + 1_000))
        if (length := shortest(obs["achieved_goal"], obs["desired_goal"]) - 0.45) > 1:
            results.append(trial(env, reach(obs["desired_goal"]), obs, length))
    return np.array(results)


def room_trials(reach: Callable[[np.ndarray], Any], layout: str, count: int, seed: int, starts: int = 10) -> np.ndarray:
    """Success, and the steps over the fewest without noise, to within 0.5 of random goals that no wall hides."""
    rooms, rng, results = ContinuousRooms(anywhere(layout)), np.random.default_rng(seed), []
    points, graph = room_lattice(rooms)
    tree = cKDTree(points)
    for goal in rooms.start(rng, count).T:
        if rooms.at_goal(goal):  # the layout's own, where episodes end
            continue
        agent, state = reach(goal), rooms.start(rng, starts)

        def there(places: np.ndarray, goal: np.ndarray = goal) -> np.ndarray:
            near = np.linalg.norm(places - goal, axis=1) < 0.5
            near[near] = ~rooms.blocked(places[near], goal + 0 * places[near])
            return near

        fewest = dijkstra(graph.T, True, np.flatnonzero(there(points)), min_only=True)[tree.query(state.T)[1]]
        steps = np.full(starts, np.inf)
        for step in range(1, 301):
            state, _, _ = rooms.advance(state, agent.act(state.T), rng)
            steps[there(state.T) & np.isinf(steps)] = step
            if np.isfinite(steps).all():
                break
        results += [
            (np.isfinite(n), n / best) for n, best in zip(steps, np.ceil(fewest), strict=True) if 2 < best < 200
        ]
    return np.array(results)


def room_data(layout: str, steps: int, seed: int) -> pvf.Transitions:
    return pvf.explore("torchpvf/ContinuousRooms-v0", steps, seed=seed, env_kwargs={"layout": anywhere(layout)})


def anywhere(layout: str) -> str:
    """The layout with every free cell as a start."""
    return LAYOUTS[layout].replace("S", " ")


def room_lattice(rooms: ContinuousRooms) -> tuple[np.ndarray, sp.csr_array]:
    """Points on a fine lattice, and the steps between those that no wall parts."""
    axes = [np.arange(low + 0.05, high, 0.1) for low, high in zip(rooms.low, rooms.high, strict=True)]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2)
    pairs = cKDTree(points).query_pairs(0.11, output_type="ndarray").T
    pairs = np.c_[pairs, pairs[::-1]]
    pairs = pairs[:, ~rooms.blocked(*points[pairs])]
    return points, sp.csr_array((np.full(pairs.shape[1], 0.1 / rooms.step_size), tuple(pairs)), (len(points),) * 2)


def coverage(gather: Callable[..., pvf.Transitions], steps: int, seed: int) -> np.ndarray:
    """The step at which each of pointmaze-large's cells is first entered, with every episode from one corner."""
    env = pointmaze("large", reward_task_id=1, terminate_at_goal=False)
    np.random.seed(seed)  # noqa: NPY002
    cells = ((gather(env, steps, seed=seed).next_obs.numpy() + 6) // 4).astype(int)
    first, free = np.unique(cells, axis=0, return_index=True)[1] + 1.0, (env.unwrapped.maze_map == 0).sum()
    return np.r_[np.sort(first), np.full(free - len(first), np.inf)]


def relative_error(features: Any, values: np.ndarray) -> float:
    """The least-squares fit's root mean square error, over the values' standard deviation."""
    features = np.asarray(features, float)
    return float(np.std(features @ np.linalg.lstsq(features, values, rcond=None)[0] - values) / values.std())
