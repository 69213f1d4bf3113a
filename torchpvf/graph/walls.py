"""Finding thin walls in the plane. Two moves that cross each other are on the same side of every wall."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import cKDTree

ENDS = 64  # of chords, that are compared with each other in one cell
CHORD, LONGEST = 1.5, 32  # a chord spans this many gaps between landmarks, if this many steps do
SHORT = 0.7  # of a gap, or of a long chord: a shorter one is not compared
JUMP = 4.0  # a move this many times as long as most did not pass through the space between its ends
SLACK = 1.5  # a route up to this many times the straight line, and two chords, is no detour
CYCLIC = 0.7  # of the bundles: if less lies on cycles, the moves follow habits, and show no one-way doors
ISLAND = 12  # cells: fewer that are cut off from the rest are a place where the data lingers, and no room
ROUNDS = 4


class Sides(NamedTuple):
    cell: np.ndarray  # (n,)
    apart: np.ndarray  # (m, m), whether the way from one landmark to another is a long detour


def cells_by_side(
    points: np.ndarray, landmarks: np.ndarray, near: np.ndarray, moves: np.ndarray, gap: float
) -> Sides | None:
    """For each of ``points`` ``(n, d)``, the first of its ``near`` landmarks ``(n, k)`` with no wall in between.

    A cell that straddles a wall holds two bundles of moves that never cross. Moves between the cells' largest bundles
    give a map that cannot leak, and every other state joins a cell from which its own moves take no detour on it.

    Args:
        moves: ``(2, N)``, the points that each step left and reached.

    Returns:
        ``None`` if ``d`` is not 2, or if too few moves cross to tell, as in a phase plane.
    """
    if points.shape[1] != 2 or not moves.size:
        return None
    lengths = np.hypot(*(points[moves[0]] - points[moves[1]]).T)
    moves = moves[:, lengths <= JUMP * np.quantile(lengths, 0.9)]
    cell, size = near[:, 0].copy(), len(landmarks)
    chords = _chords(points, moves, np.unique(cell[moves[0]], return_index=True)[1], CHORD * gap)
    spans = np.hypot(*(points[chords[0]] - points[chords[1]]).T)
    long = np.flatnonzero(spans >= min(gap, np.quantile(spans, 0.9)) * SHORT)  # lingering would crowd out the rest
    sample = chords[:, np.random.default_rng(0).permutation(long)[: 4 * ENDS * size]]
    tried, core, cyclic = _cores(points, cell, sample, size)
    if core.sum() <= 0.4 * tried.sum() or not np.diff(cell[sample[:, core.all(0)]], axis=0).any():
        return None
    a, b = np.divmod(np.unique([size, 1] @ cell[sample[:, core.all(0)]]), size)
    a, b = a[a != b], b[a != b]
    both = ~(np.isin(b, a) & np.isin(a, b) & cyclic)  # a cell that is only entered or only left shows no door either
    a, b = np.divmod(np.unique(np.r_[a * size + b, (b * size + a)[both]]), size)
    roads = sp.csr_array((np.hypot(*(landmarks[a] - landmarks[b]).T), (a, b)), (size, size))
    straight = np.hypot(*(landmarks[:, None] - landmarks).transpose(2, 0, 1))
    reach = 3 * (straight[a, b].max(initial=0) + gap)
    apart = dijkstra(roads, limit=reach).clip(max=reach) > SLACK * straight + 2 * max(gap, np.median(straight[a, b]))
    part = connected_components(roads, connection="strong")[1]
    mapped = np.bincount(part)[part] >= min(ISLAND, size // 4 + 2)
    apart &= mapped & mapped[:, None]
    unsure = (apart | apart.T)[near[:, :1], near].any(1) | (
        ~mapped[cell] & (apart | apart.T)[near[:, 1:2], near].any(1)
    )
    if not unsure.any():
        return Sides(cell, apart)

    # Min-sum belief propagation along the moves, among the states that have a landmark across a wall.
    links = np.concatenate([chords, moves], 1) if chords is not moves else moves
    backwards, links = np.arange(2).repeat(links.shape[1]), np.concatenate([links, links[::-1]], 1)
    place, (mine, other), backwards = unsure.cumsum() - 1, links[:, unsure[links[0]]], backwards[unsure[links[0]]]
    choices, both, barred = near[unsure], unsure[other], np.stack([apart, apart.T])
    own = (np.linalg.norm(points[unsure, None] - landmarks[choices], axis=2) / gap).astype(np.float32)
    own += 200 * ~mapped[choices] * (own > 1e-6)  # a cell that is off the map might join any two sides
    inner = sample[core][unsure[sample[core]]]
    own[place[inner], 1:] += 4  # a core is on its own cell's side
    certain = barred[backwards[~both, None], near[mine[~both]], cell[other[~both], None]]
    np.add.at(own, place[mine[~both]], np.float32(20) * certain)
    mine, other, cost = place[mine[both]], place[other[both]], own
    walls = barred[backwards[both, None, None], choices[mine][:, :, None], choices[other][:, None]]
    gather = sp.csr_array((np.ones(len(mine), np.float32), (mine, np.arange(len(mine)))), (len(own), len(mine)))
    message = np.zeros((len(mine), choices.shape[1]), np.float32)
    for _ in range(ROUNDS):
        theirs = cost[other] - np.roll(message, len(message) // 2, 0)  # less what came the other way along the link
        theirs, message = theirs - theirs.min(1, keepdims=True), np.full_like(theirs, 50)
        for k in range(choices.shape[1]):
            np.minimum(message, theirs[:, k, None] + np.float32(50) * walls[:, :, k], out=message)
        cost = own + gather @ message
    cell[unsure] = choices[np.arange(len(choices)), cost.argmin(1)]

    # A state that never moved is on the side of the nearest one that did.
    still = np.ones(len(points), bool)
    still[moves] = False
    if (lost := still & unsure).any():
        beside = cell[~still][cKDTree(points[~still], balanced_tree=False).query(points[lost])[1]]
        cell[lost] = near[lost, barred[:, near[lost], beside[:, None]].any(0).argmin(1)]
    return Sides(cell, apart)


def _chords(points: np.ndarray, moves: np.ndarray, probes: np.ndarray, length: float) -> np.ndarray:
    """``(2, N)``: the moves, each carried on along its trajectory until the ``probes`` typically have this length."""
    following = np.arange(len(points))
    following[moves[0]] = moves[1]
    chords = moves
    for _ in range(LONGEST.bit_length() - 1):
        if np.median(np.hypot(*(points[chords[0, probes]] - points[chords[1, probes]]).T)) >= length / 1.4:
            break
        chords, following = np.stack([chords[0], following[chords[1]]]), following[following]
    return chords


def _cores(points: np.ndarray, cell: np.ndarray, chords: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """Masks ``(2, N)`` of the ends compared and of those in their cell's largest bundle; whether bundles cycle."""
    home = cell[chords].T.ravel()
    order = home.argsort(kind="stable")
    rank = np.arange(len(order)) - home[order].searchsorted(home[order])
    table = np.full((size, ENDS), -1)
    table[home[order[rank < ENDS]], rank[rank < ENDS]] = order[rank < ENDS]
    bundles = np.concatenate(
        [_bundles(points[chords[:, part // 2]], part) for part in np.array_split(table, size // 32 + 1)], 1
    )
    same = (bundles[..., None] == bundles[..., None, :]) & (bundles[..., None] >= 0)
    largest = np.take_along_axis(same, same.sum(3).argmax(2)[..., None, None], 2)[:, :, 0]
    cyclic = bool(largest[0].sum() >= CYCLIC * largest[1].sum())
    core = np.zeros(len(home), bool)
    core[table[largest[0 if cyclic else 1]]] = True
    tried = np.zeros(len(home), bool)
    tried[table[table >= 0]] = True
    return tried.reshape(-1, 2).T, core.reshape(-1, 2).T, cyclic


def _bundles(segments: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """``(2, cells, ENDS)``: for each end, the strong and the weak component of the nearest crossing on its chord.

    Crossings are joined in their order along each chord. No path passes a wall, and no cycle a one-way door.

    Args:
        segments, ends: ``(2, cells, ENDS, 2)`` the chords, and the ends' numbers: even for starts, -1 for none.
    """
    start, step = (segments[0] - segments[0, :, :1]).astype(np.float32), (segments[1] - segments[0]).astype(np.float32)
    normal = step[..., ::-1] * np.array([1, -1], np.float32)
    before = start @ normal.swapaxes(1, 2) - (normal * start).sum(2)[:, None]
    after = before + step @ normal.swapaxes(1, 2)
    splits = (before * after < 0) & (ends >= 0)[:, None] & (ends[:, None] // 2 != ends[..., None] // 2)
    found = np.flatnonzero(splits & splits.swapaxes(1, 2))
    before, after, labels = before.ravel()[found], after.ravel()[found], np.full((2, ends.size), -1)
    if len(found):
        chord, other = np.divmod(
            found[(found // ENDS + 0.999 * (before / (before - after)).astype(float)).argsort()], ENDS
        )
        mine = chord % ENDS
        node = (chord - mine + np.minimum(mine, other)) * ENDS + np.maximum(mine, other)
        onward = chord[1:] == chord[:-1]
        graph = sp.csr_array((np.ones(onward.sum()), (node[:-1][onward], node[1:][onward])), (ends.size * ENDS,) * 2)
        nearest = np.where(ends.ravel()[chord] % 2, np.r_[~onward, True], np.r_[True, ~onward])
        for row, connection in zip(labels, ("strong", "weak"), strict=True):
            row[chord[nearest]] = connected_components(graph, connection=connection)[1][node[nearest]]
    return labels.reshape(2, *ends.shape)
