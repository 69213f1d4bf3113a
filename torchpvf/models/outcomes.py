"""What the choices in each cell lead to: counted from the rows or, where controls set the direction, laid out."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import cKDTree

from torchpvf.graph.walls import JUMP
from torchpvf.models.motion import Motion
from torchpvf.models.obstacles import Obstacles, unit

TILT, DIRECTIONS = 3.0, 16  # a choice of continuous controls weighs a cell's rows by exp(TILT · direction · control)
DOUBTED = 0.002  # the chance of a step that may be a leak through a wall
BACKWARDS = 0.002  # the chance of a step that the data only shows the other way round, so that any other route wins
UNSEEN = 0.5  # the same as a share of the usual pace, if the controls set the direction and nothing stopped them
BRUSHING = 0.4  # the same into a cell with a wall, so that paths do not cut corners
FATAL = 0.3  # of the entries into a cell, that end there
BESIDE, PARTED = 2.5, 0.001  # cells this many gaps apart are near; if more than this share is parted, walls are thin
POOL, POOL_GAPS = 32, 8.0  # a jump shares its luck with this many others, from up to this far away


@dataclass
class Steps:
    """The ``N`` rows of the data, on ``m`` cells.

    Attributes:
        before, after: ``(N, d)``, in the graph's coordinates.
        source, target: ``(N,)``, their cells.
        points: ``(m, d)``, the landmarks.
        gap: The usual distance between neighbouring landmarks; zero if each state is a cell.
        apart: ``(m, m)``, whether a wall parts two cells, if that is known.
        motion, controls: What moves the states, and ``(N, c)`` the controls of each row.
    """

    before: np.ndarray
    after: np.ndarray
    source: np.ndarray
    target: np.ndarray
    ended: np.ndarray
    points: np.ndarray
    gap: float
    apart: np.ndarray | None
    motion: Motion
    controls: np.ndarray

    def __post_init__(self) -> None:
        """Endings that most who come to the same place escape, as at goals that move, are no part of the world."""
        if self.gap and self.ended.any() and not self.motion.drifts:
            entries = np.bincount(self.target[self.ended | (self.source != self.target)])
            places = self.target[self.ended]
            self.ended = self.ended & (np.median(np.bincount(places)[places] / entries[places]) >= FATAL)

    @property
    def size(self) -> int:
        return len(self.points)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.asarray(np.linalg.norm(self.after - self.before, axis=1))

    @cached_property
    def jumped(self) -> np.ndarray:
        """Whether each row is far longer than most, as through a teleport."""
        return np.asarray((self.lengths > JUMP * np.quantile(self.lengths[self.lengths > 0], 0.9)) & (self.gap > 0))

    @cached_property
    def obstacles(self) -> Obstacles | None:
        """If the controls set the direction of a move."""
        stride, plain = self.motion.stride, self.plain
        if not len(stride):
            return None
        directions = np.r_[stride, -stride] if self.motion.continuous or len(self.motion.rates) else stride
        return Obstacles(self.before[plain], self.after[plain], self.controls[plain] @ stride, directions, 2 * self.gap)

    @cached_property
    def bumps(self) -> np.ndarray:
        """``(m,)`` the steps from each cell that a wall stopped."""
        failed = self.obstacles.failed if self.obstacles else np.zeros(self.plain.sum())
        return np.bincount(self.source[self.plain], failed, self.size)

    @cached_property
    def walled(self) -> np.ndarray:
        """``(m, m)`` whether a wall stands in the way from a landmark to one that a move joins it with."""
        walled = np.zeros((self.size, self.size), bool)
        if self.obstacles is not None:
            bumpy = self.bumps > 0
            a, b = ((moves := self.flows(1.0 * self.plain)) + moves.T).nonzero()
            a, b = a[bumpy[a] | bumpy[b]], b[bumpy[a] | bumpy[b]]
            walled[a, b] = self.obstacles.between(self.points[a], self.points[b])
        return walled

    @cached_property
    def barred(self) -> np.ndarray:
        """``walled``, or ``apart``. What is parted only one way may be the data's habit, unless a move was stopped."""
        if self.apart is None:
            return self.walled
        return self.walled | (self.apart & (self.apart.T | (self.bumps > 0)[:, None]))

    @cached_property
    def weight(self) -> np.ndarray:
        """Of each row. Doubted is a step through a wall, or a rare one between cells that no busy route joins."""
        if not self.gap or self.motion.drifts:
            return np.ones(len(self.source))
        counts = self.flows(1.0).tocoo()
        busy = (counts.sum(0) + counts.sum(1)) / 2
        common = counts.data >= (0.02 * np.sqrt(busy[counts.row] * busy[counts.col])).clip(max=3)
        roads = sp.csr_array((1.0 * common, counts.coords), counts.shape) + sp.eye_array(self.size)
        joined = ((roads @ roads @ roads).toarray() > 0) & ~self.barred
        return np.where(joined[self.source, self.target] | ~self.plain, 1, DOUBTED)

    def flows(self, weight: np.ndarray | float) -> sp.csr_array:
        """``(m, m)`` the weight of the moves from each cell to each other one."""
        matrix = sp.csr_array(((self.source != self.target) * weight, (self.source, self.target)), (self.size,) * 2)
        matrix.eliminate_zeros()
        return matrix

    @cached_property
    def plain(self) -> np.ndarray:
        return ~(self.jumped | self.ended)

    @cached_property
    def walked(self) -> sp.csr_array:
        """The ``flows`` of the plain steps."""
        return self.flows(self.weight * self.plain)

    @cached_property
    def links(self) -> sp.csr_array:
        """``(m, m)`` the plain steps between two cells, either way.

        Thin data leaves gaps between its trails. Near cells count as joined by one step unless near cells are parted
        even where the data is thick, as by thin walls.
        """
        links = self.walked + self.walked.T
        a, b = cKDTree(self.points).query_pairs(BESIDE * self.gap, output_type="ndarray").T
        if self.motion.drifts:  # there are no walls, but trails seldom meet
            return sp.csr_array((np.ones(2 * len(a)), (np.r_[a, b], np.r_[b, a])), links.shape)
        traffic, (i, j) = links.sum(1), (links >= 1).nonzero()
        roads = sp.csr_array((np.linalg.norm(self.points[i] - self.points[j], axis=1), (i, j)), links.shape)
        busy = np.minimum(traffic[a], traffic[b]) >= np.median(traffic)
        parted = np.isinf(dijkstra(roads, limit=3 * BESIDE * self.gap)[a[busy], b[busy]])
        if parted.sum() > PARTED * len(parted):
            return links
        calm = (links + sp.eye_array(self.size)) @ (self.bumps + np.bincount(self.source, ~self.plain, self.size)) == 0
        guesses = sp.csr_array((1.0 * (calm[a] & calm[b] & ~self.barred[a, b]), (a, b)), links.shape)
        return links + guesses + guesses.T

    @cached_property
    def members(self) -> sp.csr_array:
        """``(m, N)``, the mean over the rows that leave each cell."""
        rows = np.arange(len(self.source))
        return normalized(sp.csr_array((np.ones(len(rows)), (self.source, rows)), (self.size, len(rows))))

    @cached_property
    def arrivals(self) -> sp.csr_array:
        """``(N, 2m)`` where each row led, as in a ``Chain``. One lucky jump must not pass for a safe way."""
        rows, jumps = np.arange(len(self.source)), self.jumped.nonzero()[0]
        columns = self.target + self.size * self.ended
        places = rows[~self.jumped], columns[~self.jumped]
        stays = sp.csr_array((1 - self.weight, (rows, self.source)), (len(rows), 2 * self.size))
        if len(jumps):
            tree = cKDTree(self.before[jumps])
            _, peers = tree.query(tree.data, POOL, distance_upper_bound=POOL_GAPS * self.gap)
            own, rank = (peers < len(jumps)).nonzero()
            places = np.r_[places[0], jumps[own]], np.r_[places[1], columns[jumps[peers[own, rank]]]]
        return normalized(sp.csr_array((self.weight[places[0]], places), stays.shape) + stays)


class Choices(NamedTuple):
    """How the rows of each cell add up to the outcome of a choice.

    Attributes:
        means: ``(u·m, N)``: over an action's rows, or leaning towards one direction of control.
        levers: ``(c·m, N)``. For enumerated actions the same; else the slope of a regression on each control.
    """

    means: sp.csr_array
    levers: sp.csr_array


def enumerated_choices(cell: np.ndarray, size: int, action: np.ndarray, count: int) -> Choices:
    places = action * size + cell, np.arange(len(cell))
    means = normalized(sp.csr_array((np.ones(len(cell)), places), (count * size, len(cell))))
    return Choices(means, means)


def continuous_choices(steps: Steps) -> Choices:
    """The choices lean along each axis both ways, then between neighbouring axes, and last nowhere."""
    members, cell, controls, axes = steps.members, steps.source, steps.controls, np.eye(steps.controls.shape[1])
    pairs = np.r_[axes[1:] + axes[:-1], axes[1:] - axes[:-1]][: max(DIRECTIONS // 2 - len(axes), 0)] / 2**0.5
    tilts = np.exp(TILT * np.r_[axes, -axes, pairs, -pairs, axes[:1] * 0] @ controls.clip(-1, 1).T)
    centred = controls - (members @ controls)[cell]
    spread = np.stack([members @ (centred * column[:, None]) for column in centred.T], 1)
    inverse = np.linalg.inv(spread + (0.05 * controls.var(0).mean() + 1e-12) * axes)
    slopes = [members * (inverse[:, k][cell] * centred).sum(1) for k in range(len(axes))]
    return Choices(normalized(sp.vstack([members * tilt for tilt in tilts], "csr")), sp.vstack(slopes, "csr"))


def counted_moves(steps: Steps, choices: Choices) -> sp.csr_array:
    """``Chain.moves``. A cell that the data only leaves, or only stops in, may be where an episode began or was cut.

    So between cells of many states, every choice may also undo a step that has no way back, though very seldom.
    """
    moves, size = choices.means @ steps.arrivals, steps.size
    if not steps.gap:
        return moves
    part, (a, b) = connected_components(steps.walked, connection="strong")[1], steps.walked.nonzero()
    back, tried = sp.csr_array((1.0 * (part[a] != part[b]), (b, a)), (size, size)), moves.sum(1).reshape(-1, size) > 0
    back.resize(size, 2 * size)
    chance = BACKWARDS * (tried | ~tried.any(0)).reshape(-1, 1)
    return normalized(moves + sp.vstack([normalized(back)] * len(tried), "csr") * chance)


def steered_moves(steps: Steps) -> tuple[sp.csr_array, np.ndarray]:
    """``Chain.moves`` for controls that set the direction, and the unit control ``(u·m, controls)`` of each choice.

    A choice is to walk to a neighbouring cell, at the controls' own pace rather than the data's, or last to seek the
    cell's jumps and endings. Those also befall the other choices, as often as the cell's rows.
    """
    size, walked, controls, stride = steps.size, steps.walked, steps.controls, steps.motion.stride
    both, points, around = steps.links.tocoo(), steps.points, (walked + walked.T + sp.eye_array(size)).sign()
    (a, b), line = both.coords, points[both.col] - points[both.row]
    ways, ahead = line @ np.linalg.pinv(stride), walked[a, b]
    pace = (1 / abs(ways).max(1).clip(1)) * both.data / (both.data + 1)  # well-trodden ways are the surer
    pace *= np.where(steps.walled[a, b], BACKWARDS, np.where(ahead >= 1, 1, UNSEEN))
    pace *= np.where(steps.bumps[b] > 0, BRUSHING, 1)

    slot = np.arange(len(a)) - a.searchsorted(a)
    count, cells = slot.max(initial=0) + 2, np.arange(size)
    own = (steps.members * ~steps.plain) @ steps.arrivals
    hazards = (own + normalized(around) @ own) / 2  # a cell beside a hazard may only have been lucky
    risk, waits = hazards.sum(1), cells[hazards.sum(1) > 0]
    rows, safe, shape = slot * size + a, (1 - risk[a]).clip(0), (count * size, 2 * size)
    moves = sp.csr_array((np.r_[pace * safe, (1 - pace) * safe], (np.r_[rows, rows], np.r_[b, a])), shape)
    rows, a = np.r_[rows, (count - 1) * size + waits], np.r_[a, waits]
    moves += sp.csr_array((np.ones(len(a)), (rows, a)), (count * size, size)) @ hazards
    headings = np.zeros((count * size, controls.shape[1]))
    headings[rows] = unit(np.r_[ways, (around @ (steps.members @ (controls * ~steps.plain[:, None])))[waits]])
    return normalized(moves), headings


def normalized(matrix: sp.sparray) -> sp.csr_array:
    """With rows that sum to one, unless they are empty."""
    result = sp.csr_array(sp.diags_array(1 / matrix.sum(1).clip(1e-300)) @ matrix)
    result.eliminate_zeros()
    return result
