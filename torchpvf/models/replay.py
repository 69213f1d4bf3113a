"""What choices lead to where the state moves on by itself, as a pendulum's does.

There one step is much shorter than a cell, and an action changes it little. Counting steps between cells would drown
that change. So each choice is held from each landmark until the state has left the cell, on steps that are put together
from the nearest rows of the data.
"""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from torchpvf.models.outcomes import Steps
from torchpvf.models.partition import blends

HOP, LONGEST = 1.5, 12  # a choice is held until the state has moved this many gaps, or for this many steps
PEERS, FITTED = 6, 48  # rows that a step is the mean of, and that a cell's slopes are fitted on
KNOWN = 2.0  # gaps: an action with no row this near to a landmark was not tried there
SHRINK = 0.3  # rows' worth of pull from a cell's slopes towards those of all the data


class Replay(NamedTuple):
    moves: sp.csr_array  # as in a Chain
    rows: sp.csr_array  # (u·m, N), the share of each row in the steps of a choice


def levels(width: int) -> np.ndarray:
    """``(u, width)`` the choices among continuous controls: a grid within ±1 or, for many, each axis both ways."""
    if width > 2:
        return np.r_[np.eye(width), -np.eye(width), np.zeros((1, width))]
    return np.array(list(itertools.product(np.linspace(-1, 1, 5 if width == 1 else 3), repeat=width)))


def replayed_moves(steps: Steps, table: Tensor) -> Replay:
    """Hold each choice from each landmark. An enumerated action is replayed on its own rows alone."""
    controls, named = steps.controls, not steps.motion.continuous
    choices = np.eye(controls.shape[1]) if named else levels(controls.shape[1])
    size, gap, change = steps.size, steps.gap, steps.after - steps.before
    inputs, slopes, cells = np.c_[steps.before, controls], _slopes(steps), cKDTree(steps.points)
    apart = 1e6 * gap * named * np.arange(controls.shape[1])
    tree = cKDTree(np.c_[steps.before, controls @ apart], balanced_tree=False)
    place, control = np.tile(steps.points, (len(choices), 1)), choices.repeat(size, 0)
    going = tried = np.flatnonzero(tree.query(np.c_[place, control @ apart])[0] <= KNOWN * gap)
    landed, used, ended = np.full(len(place), -1), [], np.zeros(len(place), bool)
    for _ in range(LONGEST):
        here = place[going]
        distance, peers = tree.query(np.c_[here, control[going] @ apart], range(1, min(PEERS, len(change)) + 1))
        close = distance <= distance[:, :1] + gap
        weight = (steps.plain[peers] & close)[..., None]
        offset = np.c_[here, control[going]][:, None] - inputs[peers]
        step = change[peers] + offset @ slopes[steps.source[peers[:, 0]]]
        row = peers[np.arange(len(peers)), (steps.ended[peers] & close).argmax(1)]  # a near miss counts as an ending
        plain = steps.plain[row]
        place[going] = np.where(plain[:, None], here + (weight * step).sum(1) / weight.sum(1).clip(1), steps.after[row])
        landed[going[~plain]], ended[going] = steps.target[row[~plain]], steps.ended[row]
        used.append(np.stack([going, row]))
        going = going[plain & (np.linalg.norm(place[going] - steps.points[going % size], axis=1) < HOP * gap)]
        if not len(going):
            break
    (held, row), shape = np.concatenate(used, 1), (len(place), 2 * size)
    pace = 1 / np.bincount(held, minlength=len(place)).clip(1)
    landed = np.where(landed < 0, cells.query(place)[1], landed)
    onward = blends(place, landed, torch.from_numpy(steps.points), table, gap).tocoo()
    live, over = np.isin(onward.row, tried) & ~ended[onward.row], np.flatnonzero(ended)
    entries = [
        (pace[onward.row[live]] * onward.data[live], onward.row[live], onward.col[live]),
        (pace[over], over, size + landed[over]),
        (1 - pace[tried], tried, tried % size),
    ]
    values, *places = map(np.concatenate, zip(*entries, strict=True))
    return Replay(
        sp.csr_array((values, places), shape), sp.csr_array((pace[held], (held, row)), (len(place), len(change)))
    )


def _slopes(steps: Steps) -> np.ndarray:
    """``(m, d + c, d)``: how a step changes with its start and its controls, near each landmark."""
    rows, controls = np.flatnonzero(~steps.jumped), steps.controls
    inputs, change = np.c_[steps.before, controls][rows], (steps.after - steps.before)[rows]
    overall = np.linalg.lstsq(inputs - inputs.mean(0), change - change.mean(0), rcond=1e-9)[0]
    near = cKDTree(steps.before[rows], balanced_tree=False).query(steps.points, range(1, min(FITTED, len(rows)) + 1))[1]
    x, y = (each[near] - each[near].mean(1, keepdims=True) for each in (inputs, change - inputs @ overall))
    ridge = SHRINK * np.diag(np.r_[np.full(change.shape[1], steps.gap**2 / 4), np.ones(controls.shape[1])])
    return np.asarray(overall + np.linalg.solve(x.swapaxes(1, 2) @ x + ridge, x.swapaxes(1, 2) @ y))
