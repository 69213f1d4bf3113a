"""Whether nearby whole-number states tell of each other, as measurements do and names do not."""

import numpy as np
from scipy.spatial import KDTree

from torchpvf.data.transitions import Transitions

ROWS, NEIGHBORS = 100_000, 8


def held_out_errors(data: Transitions) -> tuple[float, float]:
    """Leave-one-out errors in predicting each row's move, reward and ending: as a table does, and from neighbours.

    Both take a mean over other rows with the same action: those of the same state (of all states, if there are
    none), or those of the nearest few states too. Each is a share of the error of the mean over all states.
    A move's trend in its own column is taken out first, since among arbitrary names every move leads to the middle.
    """
    data = data.binned().sample(ROWS, np.random.default_rng(0))
    states, source, target = (part.numpy() for part in data.index)
    points = states / states.std(0).clip(1e-12)
    outcomes = np.column_stack([points[target] - points[source], data.reward, data.terminated])
    outcomes -= outcomes[0]  # so that a constant column is exactly zero
    errors, actions = np.zeros((3, outcomes.shape[1])), data.action_index.numpy()
    for action in np.unique(actions):
        y = outcomes[actions == action] - outcomes[actions == action].mean(0)
        x, moves = points[source[actions == action]], y[:, : points.shape[1]]
        x -= x.mean(0)
        moves -= x * (x * moves).sum(0) / np.square(x).sum(0).clip(1e-12)
        visited, state, counts = np.unique(source[actions == action], return_inverse=True, return_counts=True)
        sums = np.stack([np.bincount(state, column) for column in y.T], 1)
        nearest = KDTree(points[visited]).query(points[visited], range(1, min(NEIGHBORS, len(visited)) + 1), eps=0.5)[1]
        errors[0] += np.square(y).sum(0)
        for error, group in zip(errors[1:], (np.arange(len(visited))[:, None], nearest), strict=True):
            others = counts[group].sum(1)[state, None] - 1
            error += np.square(y - (sums[group].sum(1)[state] - y) / others.clip(1)).sum(0)
    varies = errors[0] > 1e-12 * np.square(outcomes).sum(0)
    alone, pooled = (errors[1:, varies] / errors[0, varies]).sum(1) / max(varies.sum(), 1)
    return float(alone), float(pooled)
