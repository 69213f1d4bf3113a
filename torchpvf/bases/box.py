"""Hand-designed bases, which live on the box that holds the data."""

import heapq
import math

import torch
from torch import Tensor

from torchpvf import limits
from torchpvf.bases.base import Basis, Sample, rank_roughness


class BoxBasis(Basis):
    """Maps the box from ``low`` to ``high`` onto ``[-1, 1]`` in every dimension."""

    middle: Tensor
    factor: Tensor

    def __init__(self, *buffers: str) -> None:
        super().__init__("middle", "factor", *buffers)
        limits.FEATURES.check(self.options.num_features or 0)

    def _fit_box(self, sample: Sample) -> tuple[Tensor, Tensor]:
        states, options = sample.states.double(), self.options
        limits.OBSERVATION_WIDTH.check(states.shape[1])
        low = states.amin(0) if options.low is None else states.new_tensor(options.low)
        high = states.amax(0) if options.high is None else states.new_tensor(options.high)
        if not low.shape == high.shape == states.shape[1:] or not (high >= low).all():
            raise ValueError(f"low and high need {states.shape[1]} values each, with low below high")
        return (low + high) / 2, torch.where(high > low, 2 / (high - low), 0)

    def _unit(self, rows: Tensor) -> Tensor:
        return (rows - self.middle) * self.factor


class SeriesBasis(BoxBasis):
    """A basis with one feature for each vector of whole-number orders, the lowest first."""

    orders: Tensor  # (num_features, width)

    def __init__(self) -> None:
        super().__init__("orders")

    def _fit_series(self, sample: Sample, power: int, default_count: int, most: int | None = None) -> None:
        """Take order vectors by ascending ``power``-norm, with no entry above ``most``."""
        middle, factor = self._fit_box(sample)
        varying = factor.nonzero()[:, 0].tolist() or [0]
        count = self.options.num_features or default_count
        limits.FEATURES.check(count)
        heap = [(0, (0,) * len(factor), 0)]
        orders: list[tuple[int, ...]] = []
        while heap and len(orders) < count:
            _, order, first = heapq.heappop(heap)
            orders.append(order)
            for place, axis in enumerate(varying[first:], first):  # each vector is reached by one path
                raised = (*order[:axis], order[axis] + 1, *order[axis + 1 :])
                if raised[axis] <= (math.inf if most is None else most):
                    heapq.heappush(heap, (sum(n**power for n in raised), raised, place))
        facts = {"highest": max(map(max, orders))}
        self._finish(
            sample, rank_roughness(len(orders)), facts, middle=middle, factor=factor, orders=torch.tensor(orders)
        )
