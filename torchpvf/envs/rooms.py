"""Continuous rooms with thin walls."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageDraw

from torchpvf.envs.layouts import ARROWS, MOVES, read_layout, start_cells
from torchpvf.envs.plant import FRAME, Plant
from torchpvf.options import NonNegative, Positive, convert

GOAL_RADIUS = 0.75


class ContinuousRooms(Plant):
    """``torchpvf/ContinuousRooms-v0``: walk to a goal among walls that have no thickness.

    A wall is the line that joins the centres of neighbouring wall cells of a text layout.

    Observation: ``(x, y)``, where a cell's centre is its ``(column, row)``.
    Actions: up, right, down, left, by ``step_size`` plus Gaussian ``noise``. A move that would cross a
        wall, or pass a one-way door the wrong way, does not happen.
    Reward: ``step_reward`` each step, plus ``goal_reward`` within 0.75 of a goal, which ends the episode.
    Start: uniform over the cells marked ``S``, or over all free cells.
    Time limit: 300 steps.
    """

    num_actions = 4

    def __init__(
        self,
        layout: str | Path = "four_rooms",
        goal: tuple[int, int] | None = None,
        step_size: float = 0.5,
        noise: float = 0.1,
        step_reward: float = -1.0,
        goal_reward: float = 0.0,
    ) -> None:
        grid = read_layout(convert("layout", layout, str | Path), convert("goal", goal, tuple[int, int] | None))
        self.step_size, self.noise = convert("step_size", step_size, Positive), convert("noise", noise, NonNegative)
        self.rewards = convert("step_reward", step_reward, float), convert("goal_reward", goal_reward, float)
        wall = grid == "X"
        framed = wall[[0, -1]].all() and wall[:, [0, -1]].all()
        margin = 0.0 if framed else 0.5
        self.low, self.high = [-margin] * 2, [size - 1 + margin for size in grid.shape[::-1]]
        self.starts, self.goals = (np.argwhere(mask)[:, ::-1] for mask in (start_cells(grid), grid == "G"))
        # Each row: the axis that the wall stops motion along, its place on that axis, its extent on the
        # other, and the sign of the motion that passes all the same.
        walls: list[tuple[float, ...]] = []
        for axis, cells in enumerate([grid.T, grid]):
            solid = cells == "X"
            walls += [(axis, at, start, start + 1, 0) for at, start in np.argwhere(solid[:, :-1] & solid[:, 1:])]
            for arrow, sign in zip(ARROWS, MOVES[:, 1 - axis], strict=True):
                walls += [(axis, at, mid - 1, mid + 1, sign) for at, mid in np.argwhere(cells == arrow) if sign]
        self.walls = np.array(walls, float).reshape(-1, 5)
        self._axis = self.walls[:, 0].astype(int)

    def start(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return (rng.choice(self.starts, count) + rng.uniform(-0.5, 0.5, (count, 2))).T

    def blocked(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Whether each straight move between points ``(*batch, 2)`` is stopped."""
        _, at, start, end, passes = self.walls.T
        gap, step = at - before[..., self._axis], (after - before)[..., self._axis]
        share = gap / np.where(step == 0, 1e-300, step)
        where = before[..., 1 - self._axis] + share.clip(0, 1) * (after - before)[..., 1 - self._axis]
        crosses = (share >= 0) & (share <= 1) & (where >= start) & (where <= end) & (step * passes <= 0)
        return crosses.any(-1) | ((after < self.low) | (after > self.high)).any(-1)  # type: ignore[no-any-return, unused-ignore]

    def at_goal(self, points: np.ndarray) -> Any:
        return (np.square(points[..., None, :] - self.goals).sum(-1) <= GOAL_RADIUS**2).any(-1)

    def advance(self, state: np.ndarray, action: Any, rng: np.random.Generator) -> tuple[np.ndarray, Any, Any]:
        before = state.T
        after = before + self.step_size * MOVES[action, ::-1] + rng.normal(0, self.noise, before.shape)
        after = np.where(self.blocked(before, after)[..., None], before, after)
        arrived = self.at_goal(after)
        return after.T, self.rewards[0] + self.rewards[1] * arrived, arrived

    def draw(self, state: np.ndarray, canvas: ImageDraw.ImageDraw) -> None:
        scale = FRAME / (max(self.high) + 1)
        for points, radius, color in [(self.goals, GOAL_RADIUS, "palegreen"), ([state], 0.2, "firebrick")]:
            for point in np.array(points) + 0.5:
                canvas.ellipse([*(point - radius) * scale, *(point + radius) * scale], color)
        for axis, at, start, end, passes in self.walls:
            ends = np.array([[at, start], [at, end]])[:, :: -1 if axis else 1]
            canvas.line(((ends + 0.5) * scale).ravel().tolist(), "silver" if passes else "black", 3)
