"""Policies that go to a goal."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse.csgraph import dijkstra

from torchpvf import defaults
from torchpvf.control.agent import LinearAgent
from torchpvf.data.rows import as_numbers
from torchpvf.goals.agents import make_agent
from torchpvf.goals.world import NEAR, STALL, World
from torchpvf.models.chain import HORIZON

ASIDE, OUTSIDE = 2.5, 4.0  # gaps from the data: a goal gets a warning, or is refused
FAR = 0.15  # of the states' spread: no nearer goal is refused, however fine the cells
CUT_OFF = 0.1  # of the episodes' starts: a warning is given if more have no way to the goal


class Goal:
    """A goal, found among the cells.

    Attributes:
        left: ``(m,)``, the steps that remain on arriving in each of its cells; infinity in all others.
        offsets: ``(m, d)`` from each landmark to it in the graph's coordinates, if it is one point there.
    """

    def __init__(self, world: World, goal: Any, dims: Any = None) -> None:
        values, columns = _read(world, goal, dims)
        motion, gap, size = world.motion, world.facts["gap"], len(world.landmarks)
        placed = motion.scale[columns] > 0
        if not placed.any():
            names = [world.spaces.columns[column] for column in columns]
            raise ValueError(f"{names} do not say where a state is, being velocities or settings; use solve for them")
        twins, first = np.unique(motion.twin[columns[placed]], return_index=True)
        columns, values = columns[placed][first], values[placed][first]
        offsets = (values - world.anchors.numpy(force=True)[:, columns]) * motion.scale[columns]
        misses, homes = np.linalg.norm(offsets, axis=1), world.anchor_cells.numpy(force=True).round().astype(int)
        if (miss := misses.min()) > (ASIDE * gap or 1e-6 * abs(values).max()):
            nearest = world.anchors[int(misses.argmin())].numpy(force=True)[columns].round(4).tolist()
            message = f"the data does not reach the goal {values.tolist()}: its nearest state is {nearest}"
            if not gap or miss > max(OUTSIDE * gap, FAR * world.radius):
                raise ValueError(f"{message}; gather data that does, as with explore")
            warnings.warn(f"{message}; the agent heads straight on from there", stacklevel=3)
        self.left, self.offsets = np.full(size, np.inf), None
        if not gap:
            self.left[misses == misses.min()] = 0
        elif len(twins) < np.count_nonzero(motion.factor) or not len(motion.stride):
            cells = homes[misses <= miss + gap / 4]  # all that hold a state about as near as can be
            self.left[cells] = misses[cells] / world.facts["step"]
        else:
            around = world.table[homes[misses.argmin()]].numpy(force=True).round().astype(int)
            around = around[(around < size) & ((misses[around] < miss + NEAR * gap) | (around == around[0]))]
            self.left[around], self.offsets = misses[around] / world.facts["step"], offsets[:size]


def _read(world: World, goal: Any, dims: Any) -> tuple[np.ndarray, np.ndarray]:
    """The goal's values and their columns."""
    spaces = world.spaces
    if dims is None:
        try:
            rows, _ = spaces.rows(goal)
        except ValueError as error:
            raise ValueError(f"goal must be one observation, or come with dims: {error}") from None
        if len(rows) != 1:
            raise ValueError(f"goal must be one observation, not {len(rows)}")
        return rows[0], np.arange(spaces.obs_width)
    places = []
    for dim in np.ravel(np.array(dims, object)):  # a Dict's key stands for all its columns
        places += [place for place, name in enumerate(spaces.columns) if dim in (name, name.partition("[")[0])] or [dim]
    width = spaces.obs_width
    known = all(isinstance(place, int | np.integer) and -width <= place < width for place in places)
    if not (places and known) or len({place % width for place in places}) < len(places):
        raise ValueError(f"dims={dims!r:.60} must be distinct numbers below {width}, or among {spaces.columns!s:.200}")
    values = as_numbers("goal", [np.asarray(goal).tolist()]).ravel().astype(float)
    if len(values) != len(places):
        raise ValueError(f"goal has {len(values)} values, but dims names {len(places)} columns")
    return values, np.array(places) % width


def hitting_time(world: World, cells: np.ndarray) -> np.ndarray:
    """``(m,)`` a random walk's time to a mask of cells, ``-Σ φᵢ(s) φᵢ(goal) / λᵢ``, up to a constant and a factor."""
    vectors = (world.eigenvectors / world.norms).numpy(force=True)[:, 1:]
    return np.asarray(-vectors @ (vectors[cells].mean(0) / world.eigenvalues.numpy(force=True)[1:].clip(1e-12)))


def plan(world: World, left: np.ndarray, within: np.ndarray | None = None) -> np.ndarray:
    """``(m,)`` the steps to the cells in which ``left`` is finite."""
    return world.chain.steps_to(left, hitting_time(world, np.isfinite(left)), within)


def descent(world: World, steps: np.ndarray, left: np.ndarray) -> np.ndarray:
    """``(m, controls)``: the controls that shorten ``steps``. Ending an episode is a failure, except at the goal."""
    worst = steps[np.isfinite(steps)].max() + HORIZON
    return world.ascent(-steps.clip(max=worst), -left.clip(max=worst))


def agent_for(world: World, steps: np.ndarray, wanted: np.ndarray) -> LinearAgent:
    """Its values are those of a cost of 1 a step."""
    values = (defaults.GAMMA**steps - 1) / (1 - defaults.GAMMA)
    return make_agent(world, world.spaces, world.steering(wanted), world.mended(values), defaults.GAMMA)


def head_for(world: World, goal: Goal, steps: np.ndarray, wanted: np.ndarray) -> LinearAgent:
    """The agent that takes the ``wanted`` controls until it is near the goal. Says if it is not to be trusted."""
    starts, gap, near = world.starts.numpy(force=True), world.facts["gap"], np.isfinite(goal.left)
    hops = dijkstra(world.routes.T, indices=np.flatnonzero(near), min_only=True, unweighted=True)
    if (share := starts[np.isinf(hops)].sum() / starts.sum()) > CUT_OFF:
        warnings.warn(f"the data shows no way to the goal from {share:.0%} of its episodes' starts", stacklevel=3)
    if world.doubt:
        advice = "give more data, or use solve with a reward for being near the goal"
        warnings.warn(f"{world.doubt}, so the policy may be poor; {advice}", stacklevel=3)
    if goal.offsets is not None:  # in proportion to the offset, so that the blend is right between landmarks too
        stride, offsets = world.motion.stride, goal.offsets[near] / (NEAR * gap)
        if len(world.headings):
            wanted[near] = goal.offsets[near] @ world.pull
        else:
            gains = offsets @ stride.T / (2 * abs(stride).max()) - STALL / 2 * world.stalls.numpy(force=True)[near]
            wanted[near] = gains * np.median(np.ptp(wanted, axis=1))
    return agent_for(world, steps, wanted)
