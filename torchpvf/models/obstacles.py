"""Walls and one-way doors, as the moves that they stopped show them.

Before a wall lies a strip in which moves towards it fail, and beyond it they succeed again. So a straight way that
leaves such a strip, other than by turning back, passes through the wall.
"""

import numpy as np
from scipy.spatial import cKDTree

from torchpvf.data.rows import distinct_rows

STOPPED = 0.3  # of the move that was meant: a step that makes less way has failed
PEERS, PEERS_A_SLIP = 3, 60  # steps that vote on whether a place is blocked; more by the share that fail anywhere
PROBES = 6  # places along a way
BACK = -0.25  # the cosine with a blocked direction, below which a way turns back


class Obstacles:
    """Where each of a few directions is blocked.

    Args:
        before, after, meant: ``(N, d)``, the ends of each step, and the move that its controls usually make.
        directions: ``(u, d)``. A step tells of the one that is most like what it meant.
        reach: How far off it tells.
    """

    def __init__(
        self, before: np.ndarray, after: np.ndarray, meant: np.ndarray, directions: np.ndarray, reach: float
    ) -> None:
        self.directions, self.reach, squares = unit(directions), reach, np.square(meant).sum(1)
        firm, group = squares > STOPPED**2 * squares.mean(), (meant @ self.directions.T).argmax(1)
        self.failed = firm & (((after - before) * meant).sum(1) < STOPPED * squares)
        self._votes = {}
        for direction in np.unique(group[self.failed]).tolist():
            rows = np.flatnonzero(firm & (group == direction))
            way = meant[rows] @ self.directions[direction]
            rows = rows[self.failed[rows] | (way >= 0.99 * np.median(way))]  # a short step says little by succeeding
            first, start = distinct_rows(before[rows])  # pushing at a wall again is no new evidence
            shares = np.bincount(start, self.failed[rows]) / np.bincount(start)
            tree, shares = cKDTree(before[rows[first]], balanced_tree=False), np.append(shares, 0)
            slips = np.median(shares[tree.query(tree.data[:: tree.n // 200 + 1], 16)[1]].mean(1))
            self._votes[direction] = tree, shares, PEERS + round(PEERS_A_SLIP * min(slips, 0.3))

    def at(self, points: np.ndarray, *, surely: bool = False) -> np.ndarray:
        """``(n, u)`` whether each direction is blocked at each point.

        Args:
            surely: Only if a step also failed from further on, so that the point is not just beyond the wall.
        """
        blocked = np.zeros((len(points), len(self.directions)), bool)
        for place, (tree, shares, count) in self._votes.items():
            peers = tree.query(points, count * (1 + 2 * surely), distance_upper_bound=self.reach)[1]
            blocked[:, place] = shares[peers[:, :count]].mean(1) > 0.5
            if surely:
                ahead = (tree.data[peers.clip(max=tree.n - 1)] - points[:, None]) @ self.directions[place] >= 0
                blocked[:, place] &= (ahead * shares[peers] > 0.5).any(1)
        return blocked

    def between(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """``(n,)`` whether each straight way passes through a wall."""
        met = np.any([self.at(start + share * (end - start)) for share in np.arange(PROBES) / PROBES], 0)
        onward = unit(end - start) @ self.directions.T > BACK
        return np.asarray((met & onward & ~self.at(end, surely=True)).any(1))


def unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-300))
