"""Levels of abstraction: options along the eigenfunctions, regions, and plans on the graph of regions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from torchpvf import defaults
from torchpvf.control.agent import LinearAgent
from torchpvf.data.spaces import Spaces
from torchpvf.goals.agents import make_agent
from torchpvf.goals.reaching import Goal, agent_for, descent, head_for, plan
from torchpvf.goals.world import World
from torchpvf.graph.landmarks import kmeans

SUMMIT = 0.02  # of an eigenfunction's range: between cells of many states, less than this is not worth climbing


@dataclass(frozen=True, eq=False)
class Option:
    """A policy with a place to stop (Sutton, Precup and Singh, 1999).

    Attributes:
        agent: An ordinary agent.
        stops: ``(m,)``, a mask of the model's cells.
    """

    agent: LinearAgent
    model: World
    stops: np.ndarray

    @property
    def spaces(self) -> Spaces:
        return self.agent.spaces

    def act(self, obs: Any, mask: Any = None) -> Any:
        return self.agent.act(obs, mask)

    def terminates(self, obs: Any) -> Any:
        """Whether the option is over, for one observation or a batch."""
        return self.stops[self.model.locate(obs)]


def eigenoptions(world: World, count: int) -> list[Option]:
    """Up and down each eigenfunction in turn: the reward is its change, and the option stops where none is left."""
    chain, gamma, options = world.chain, defaults.GAMMA, []
    vectors = world.eigenvectors.numpy(force=True)[:, world.facts["num_parts"] :]
    if count > 2 * vectors.shape[1]:
        raise ValueError(f"this model has {2 * vectors.shape[1]} eigenoptions, not {count}; raise its num_features")
    for number in range(count):
        height = (-1) ** number * vectors[:, number // 2]
        values = chain.optimal(chain.expected(height, height) - height, gamma, 0.0, may_rest=True)
        steering = world.steering(world.ascent(height + gamma * values, height))
        stops = values <= (SUMMIT if world.facts["gap"] else 1e-9) * np.ptp(height)
        options.append(Option(make_agent(world, world.spaces, steering, values, gamma), world, stops))
    return options


class Regions:
    """The states, cut where the walk seldom crosses, by k-means on the first eigenfunctions.

    Attributes:
        labels: ``(m,)``, the region of each of the model's cells.
        steps: ``(count, count)``, the mean steps from a region into each that borders it; infinity for all others.
    """

    def __init__(self, world: World, count: int) -> None:
        if not 2 <= count <= world.num_features:
            raise ValueError(f"count={count} must be from 2 to the model's num_features, {world.num_features}")
        self.model, self.labels = world, kmeans(world.eigenvectors[:, :count], count)[1].numpy(force=True)
        self.steps, self._crossings = np.full((count, count), np.inf), {}
        flow = sp.coo_array(world.flow >= 1)
        for a, b in np.unique(self.labels[np.stack(flow.coords, 1)], axis=0).tolist():
            if a != b:
                steps, _ = self._crossings[a, b] = self._within(a, np.where(self.labels == b, 0.0, np.inf))
                self.steps[a, b] = steps[(self.labels == a) & np.isfinite(steps)].mean()

    def _within(self, region: int, left: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The steps to where ``left`` is finite, and the controls, without leaving the region if that can be done."""
        inside = self.labels == region
        steps = plan(self.model, left, inside)
        if np.isinf(steps[inside]).any():
            steps = plan(self.model, left)
        fenced = np.where(np.isinf(steps) & ~inside, steps[np.isfinite(steps)].max() + 1, steps)
        return steps, descent(self.model, fenced, left)

    def of(self, obs: Any) -> Any:
        """The region of one observation, or of each in a batch."""
        return self.labels[self.model.locate(obs)]

    def option(self, start: int, end: int) -> Option:
        """From the region ``start`` into its neighbour ``end``. It stops on leaving ``start``."""
        if (start, end) not in self._crossings:
            raise ValueError(f"no move leads from region {start} to region {end}; route gives the regions between")
        return Option(agent_for(self.model, *self._crossings[start, end]), self.model, self.labels != start)

    def route(self, start: int, end: int) -> list[int]:
        """The regions on the quickest way from one to another, both included."""
        (_, following), way = self._towards(end), [int(start)]
        while way[-1] != end:
            if following[way[-1]] < 0:
                raise ValueError(f"the data shows no way from region {start} to region {end}")
            way.append(int(following[way[-1]]))
        return way

    def _towards(self, end: int) -> tuple[np.ndarray, np.ndarray]:
        return dijkstra(self.steps.T, indices=end, return_predecessors=True)

    def reach(self, goal: Any, dims: Any = None) -> LinearAgent:
        """As ``SpectralModel.reach``, but by the options. Only the goal's own region is planned in anew."""
        target = Goal(self.model, goal, dims)
        home = int(self.labels[target.left.argmin()])
        (remaining, following), (steps, wanted) = self._towards(home), self._within(home, target.left)
        last = steps[(self.labels == home) & np.isfinite(steps)].mean()
        for region in np.flatnonzero(following >= 0).tolist():
            inside, (own, controls) = self.labels == region, self._crossings[region, following[region]]
            steps[inside], wanted[inside] = own[inside] + remaining[following[region]] + last, controls[inside]
        return head_for(self.model, target, steps, wanted)
