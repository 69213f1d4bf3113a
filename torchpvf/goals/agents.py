"""From what each control gains in each cell to an ordinary agent."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import pad

from torchpvf.bases import OneHotBasis
from torchpvf.bases.cells import CellBasis
from torchpvf.bases.tabular import COMPLETE
from torchpvf.control.actor_critic import ActorCriticHead
from torchpvf.control.agent import LinearAgent
from torchpvf.control.lspi import LSPIHead
from torchpvf.data.spaces import Spaces
from torchpvf.models.motion import Motion

RESPONSE = 2.0  # steps in which the feedback law would bring a velocity to the one that is wanted
WORTH_ROWS = 5_000  # of experience, beside which an agent's policy counts when it goes on training


class Steering(NamedTuple):
    """A policy on the cells: ``table[cell] + obs @ slope`` scores the actions, or is the action before its tanh."""

    table: np.ndarray  # (m, n)
    slope: np.ndarray  # (width, n)
    details: np.ndarray  # (anchors, n), added at each anchor; or empty

    def through(self, motion: Motion, spaces: Spaces) -> "Steering":
        """If this gives rates, as shares of their top speed, the feedback law on the actions that brings them about."""
        if not len(motion.rates):
            return self
        if spaces.continuous:
            gain, offset = np.linalg.pinv(motion.push) / RESPONSE, 0.0
        else:  # minus the squared miss, less what all actions share
            push = motion.push / motion.speed
            gain, offset = (push / motion.speed).T, -np.square(push).sum(1) / 2
        slope = (self.slope * motion.speed) @ gain
        slope[motion.rates] -= gain
        return Steering((self.table * motion.speed) @ gain + offset, slope, (self.details * motion.speed) @ gain)


def make_agent(cells: CellBasis, spaces: Spaces, steering: Steering, values: np.ndarray, gamma: float) -> LinearAgent:
    """An agent on the eigenfunctions and, after them, the few features that are its own policy and values."""
    table, slope, details = map(torch.from_numpy, steering)
    table, value = table + cells.center.cpu() @ slope, torch.from_numpy(values)[:, None]
    if spaces.continuous:
        table, slope, details = torch.cat([table, value], 1), pad(slope, (0, 1)), pad(details, (0, 1))
    else:
        table = value + table - table.amax(1, keepdim=True)
    if spaces.discrete and not cells.facts["gap"] and len(table) <= COMPLETE:  # a table can learn any value later
        basis = OneHotBasis().to(cells.device).fit(cells.landmarks.round().view(-1, *spaces.obs_shape))
        agent, weight = LinearAgent(basis), table.T[:, basis.index(cells.landmarks.round()).argsort().cpu()]
    else:
        agent = LinearAgent(cells.extended(table, slope, details))
        weight = torch.eye(agent.basis.num_features, dtype=torch.float64)[cells.num_features :]
    if spaces.continuous:
        agent.head = ActorCriticHead().to(cells.device)
        agent.head.assign(weight, weight[:, 0] * 0, spaces, gamma)
    else:
        agent.head = LSPIHead().to(cells.device).take(weight, spaces, gamma)
    agent.bind(spaces, informed=True, keep_basis=isinstance(agent.basis, CellBasis), rows=WORTH_ROWS)
    return agent
