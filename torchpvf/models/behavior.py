"""The controller that made a log, cloned."""

import numpy as np
import torch
from torch import Tensor

from torchpvf.graph.coordinates import spread
from torchpvf.models.network import Network, Soap

UPDATES, BATCH, RATE, HIDDEN = 500, 256, 0.01, [64, 64]
JITTER = 0.25  # of each column's spread, on average


class Behavior:
    """A network from states to the logged actions.

    Args:
        actions: Positions ``(N,)`` among ``count`` actions; or, with no ``count``, ``(N, A)`` numbers in [-1, 1].
    """

    def __init__(self, states: Tensor, actions: Tensor, count: int, rng: np.random.Generator) -> None:
        self.center, self.spread = states.double().mean(0), spread(states.double())
        inputs, targets = self._inputs(states), torch.eye(count)[actions].float() if count else actions.float()
        self.network = Network([inputs.shape[1], *HIDDEN, count or 2 * targets.shape[1]], rng)
        optimizer, updates = Soap(self.network.weights, 0.03), min(UPDATES, 50 + len(inputs) // 10)
        for update, rows in enumerate(torch.from_numpy(rng.integers(len(inputs), size=(updates, BATCH)))):
            tape: list[tuple[Tensor, Tensor]] = []
            output = self.network(inputs[rows], tape)
            slope = output.softmax(1) - targets[rows] if count else _laplace_slope(output, targets[rows])
            optimizer.step(self.network.gradients(tape, slope), RATE * min((update + 1) / 10, 1 - update / updates))

    def _inputs(self, states: Tensor) -> Tensor:
        return ((states - self.center) / self.spread).float()

    def log_chances(self, states: Tensor) -> Tensor:
        """``(n, count)`` of enumerated actions."""
        return self.network(self._inputs(states)).log_softmax(1)

    def usual(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """``(n, A)`` each: the median continuous action, which rare trials do not move, and the mean deviation."""
        median, logs = self.network(self._inputs(states)).chunk(2, 1)
        return median.clamp(-1, 1), (logs.clamp_max(2) - 1).exp()

    def around(self, states: Tensor, rng: np.random.Generator) -> Tensor:
        """The states, then each a little off: a copy of the controller will stray there, and must find its way back."""
        noise = torch.from_numpy(rng.normal(0, rng.exponential(JITTER, (len(states), 1)), states.shape)) * self.spread
        return torch.cat([states.double(), states + noise])


def _laplace_slope(output: Tensor, targets: Tensor) -> Tensor:
    median, logs = output.chunk(2, 1)
    missed = torch.where((targets.abs() >= 1) & (median * targets > 1), 0, median - targets)  # saturated, rightly
    of_scale = 1 - (missed.abs() + 0.01) * (1 - logs).exp()
    return torch.cat([missed / (missed.square() + 0.03**2).sqrt(), 0.1 * of_scale.clamp_min(-20)], 1)
