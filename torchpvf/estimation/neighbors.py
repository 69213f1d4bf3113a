"""Which logged step a state and an action resemble, and whether any does."""

import numpy as np
import torch
from torch import Tensor

from torchpvf.data.transitions import RUN

BLOCK = 1_500  # rows among which a neighbour is sought, drawn anew each time, so that it varies as noise does
USUAL = 0.99  # the share of the log's own steps that are no farther from the rest than the radius
THINNEST = 0.03  # of a column's spread: a direction in which the log varies less is not stretched further


class Neighbors:
    """Distances between inputs ``(N, n)``, whitened, so that a controller's habit is as narrow as it really is.

    Args:
        count: The last so many columns are a one-hot action, and only rows with the same one are near.
    """

    def __init__(self, inputs: Tensor, count: int, rng: np.random.Generator) -> None:
        numbers = inputs[:, : inputs.shape[1] - count].double()
        spread, axes = torch.linalg.eigh(numbers.T @ numbers / len(numbers))
        self.frame = torch.block_diag(axes / (spread + THINNEST**2).sqrt(), 10 * torch.eye(count)).float()
        self.order = torch.from_numpy(rng.permutation(len(inputs)))
        self.points = inputs[self.order] @ self.frame
        self.norms, self.low, self.high = self.points.square().sum(1), inputs.amin(0), inputs.amax(0)
        run = self.order // min(RUN, max(len(inputs) // 20, 1))  # a step's own run is always near
        squares = self._squares(self.points[:500], slice(None)).masked_fill_(run[:500, None] == run, torch.inf)
        gaps = squares.amin(1).add_(self.norms[:500]).clamp_(0, 100).sqrt()
        self.radius = max(float(gaps.quantile(USUAL)), 0.25)

    def _squares(self, points: Tensor, rows: slice) -> Tensor:
        return torch.addmm(self.norms[rows], points, self.points[rows].T, alpha=-2)

    def _nearest(self, points: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
        found = torch.from_numpy(self._squares(points, rows).numpy().argmin(1)) + rows.start
        return found, (points - self.points[found]).norm(dim=1)

    def excess(self, inputs: Tensor) -> Tensor:
        """By how many radii each input lies outside the data, with a gradient."""
        points = inputs @ self.frame
        found = torch.cat([self._nearest(part, slice(0, None))[0] for part in points.detach().split(256)])
        return (((points - self.points[found]).square().sum(1) + 1e-12).sqrt() / self.radius - 1).clamp_min(0)

    def find(self, inputs: Tensor, matters: Tensor, rng: np.random.Generator) -> tuple[Tensor, np.ndarray]:
        """A near row for each input and, where it ``matters``, by how many radii it lies outside the data."""
        points, size = inputs @ self.frame, min(BLOCK, -(-len(self.points) // 8))
        start = int(rng.integers(-(-len(self.points) // size))) * size
        start = min(start, len(self.points) - size)
        found, gap = self._nearest(points, slice(start, start + size))
        for far in ((gap > self.radius) & matters).nonzero()[:, 0].split(256):
            found[far], gap[far] = self._nearest(points[far], slice(0, None))
        beyond = torch.maximum(self.low - inputs, inputs - self.high).amax(1) / 0.25
        return self.order[found], (torch.maximum(gap / self.radius - 1, beyond).clamp_min(0) * matters).numpy()
