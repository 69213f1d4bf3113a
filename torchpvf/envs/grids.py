"""Grid worlds from text layouts."""

from pathlib import Path

import numpy as np

from torchpvf.envs.finite import FiniteMDP
from torchpvf.envs.layouts import ARROWS, FLOOR, MOVES, read_layout, start_cells


def grid_world(
    layout: str | Path = "open",
    goal: tuple[int, int] | None = None,
    *,
    success: float = 1.0,
    step_reward: float = -1.0,
    goal_reward: float = 0.0,
) -> FiniteMDP:
    """Free cells, numbered row by row, with the moves up, right, down and left. A blocked move stays put.

    Args:
        layout, goal: See ``layouts.read_layout``. Reaching a goal ends the episode.
        success: The chance that a move happens at all.
        step_reward, goal_reward: For every step, and in addition for reaching a goal.
    """
    grid = read_layout(layout, goal)
    cells = np.argwhere(np.isin(grid, list(FLOOR)))
    states = np.arange(len(cells))
    walled, number = np.pad(grid, 2, constant_values="X"), np.full(np.add(grid.shape, 4), -1)
    number[*(cells + 2).T] = states
    moved = []
    for move, arrow in zip(MOVES, ARROWS, strict=True):
        through = np.isin(walled[*(cells + 2 + move).T], ["+", arrow])
        reached = number[*(cells + 2 + move * (1 + through[:, None])).T]
        moved.append(np.c_[np.where(reached < 0, states, reached), states])
    successors, terminal, start = np.stack(moved, 1), grid[*cells.T] == "G", start_cells(grid)[*cells.T]
    if not start.any():
        raise ValueError("layout has no cell to start from")
    return FiniteMDP(
        successors=successors,
        probabilities=np.broadcast_to([success, 1 - success], successors.shape),
        rewards=step_reward + goal_reward * terminal[successors],
        terminal=terminal,
        start=start / start.sum(),
        cells=cells,
    )
