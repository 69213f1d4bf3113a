"""Amarel's missionaries and cannibals."""

import numpy as np

from torchpvf.envs.finite import FiniteMDP

LOADS = [(1, 0), (2, 0), (0, 1), (0, 2), (1, 1)]  # missionaries and cannibals in the boat, by action


def missionaries_and_cannibals() -> FiniteMDP:
    """Ferry three of each across, never leaving missionaries outnumbered on either bank.

    The 16 states are numbered by their distance from the start. Each crossing costs 1, and so does one that
    is not allowed, which changes nothing.
    """
    states, successors = [(3, 3, 1)], []  # missionaries and cannibals on the near bank; the boat's side
    for here, (missionaries, cannibals, side) in enumerate(states):
        row = []
        for load in LOADS:
            m, c = missionaries - side * load[0], cannibals - side * load[1]
            allowed = 0 <= m <= 3 and 0 <= c <= 3 and (m in (0, 3) or m == c)
            if allowed and (m, c, -side) not in states:
                states.append((m, c, -side))
            row.append([states.index((m, c, -side)) if allowed else here])
        successors.append(row)
    shape = len(states), len(LOADS), 1
    terminal = np.array([state == (0, 0, -1) for state in states])
    return FiniteMDP(np.array(successors), np.ones(shape), -np.ones(shape), terminal, np.eye(len(states))[0])
