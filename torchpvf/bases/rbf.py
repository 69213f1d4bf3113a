"""Gaussian radial basis functions."""

import numpy as np
import torch
from torch import Tensor

from torchpvf import limits
from torchpvf.bases.base import Sample, require_states
from torchpvf.bases.box import BoxBasis
from torchpvf.graph.landmarks import candidate_pool, farthest_points
from torchpvf.graph.neighbors import Locator, squared_distances
from torchpvf.options import Count, Natural, Positive, checked


class RBFBasis(BoxBasis):
    """A constant and ``exp(-‖x - c‖² / 2σ²)`` for each centre ``c``, with ``x`` scaled to ``[-1, 1]ᵈ``.

    Args:
        num_features: The output width, with centres spread over the data. By default up to 200.
        centers_per_dim: Instead, put the centres on an even grid, as in the 2006 paper's Table 2.
        sigma: In the scaled units. By default the typical distance between neighbouring centres.
        low, high: The box. By default the range of the data.
        seed: For the choice of centres.

    Example:
        >>> RBFBasis(centers_per_dim=3, sigma=1).fit([[0.0, 0.0], [1.0, 2.0]]).num_features
        10
    """

    centers: Tensor

    @checked
    def __init__(
        self,
        num_features: Count | None = None,
        *,
        centers_per_dim: Count | None = None,
        sigma: Positive | None = None,
        low: list[float] | None = None,
        high: list[float] | None = None,
        seed: Natural = 0,
    ) -> None:
        super().__init__("centers")
        if num_features and centers_per_dim:
            raise ValueError("centers_per_dim and num_features both set the width; give one of them")

    def _fit(self, sample: Sample) -> None:
        options, (size, width) = self.options, sample.states.shape
        middle, factor = self._fit_box(sample)
        if options.centers_per_dim:
            limits.FEATURES.check(options.centers_per_dim**width + 1)
            axis = torch.linspace(-1, 1, options.centers_per_dim, dtype=torch.float64)
            centers = torch.cartesian_prod(*[axis - axis.mean()] * width).view(-1, width)
        else:
            count = options.num_features or min(size, 200)
            require_states(size, count)
            pool = candidate_pool(sample.states, max(4000, 5 * count), np.random.default_rng(options.seed))
            points = (pool - middle) * factor
            centers = points[farthest_points(points, count)[: count - 1]]
        gap = float(Locator(centers).own_nearest(2)[0][:, 1].median().sqrt()) if len(centers) > 1 else 1
        roughness = torch.ones(len(centers) + 1)
        facts = {"sigma": options.sigma or gap or 1.0}
        self._finish(sample, roughness, facts, middle=middle, factor=factor, centers=centers)

    def _features(self, rows: Tensor) -> Tensor:
        unit = self._unit(rows)
        bumps = (squared_distances(unit, self.centers) * (-0.5 / self.facts.sigma**2)).exp()
        return torch.cat([torch.ones_like(unit[:, :1]), bumps], 1)
