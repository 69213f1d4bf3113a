"""The polynomial basis."""

import math

import torch
from torch import Tensor

from torchpvf.bases.base import Sample
from torchpvf.bases.box import SeriesBasis
from torchpvf.options import Count, Natural, checked


class PolynomialBasis(SeriesBasis):
    """Polynomials up to a total degree, as products of Chebyshev polynomials on the data's box.

    They span the same functions as ``1, s, s², …`` and stay well conditioned at high degrees. Outside the
    box each feature keeps its value at the edge.

    Args:
        num_features: Take this many of the lowest degrees.
        degree: Instead, take all up to this total degree. By default 3.
        low, high: The box. By default the range of the data.

    Example:
        >>> PolynomialBasis(degree=2).fit([[0.0, 0.0], [1.0, 2.0]]).num_features
        6
    """

    @checked
    def __init__(
        self,
        num_features: Count | None = None,
        *,
        degree: Natural | None = None,
        low: list[float] | None = None,
        high: list[float] | None = None,
    ) -> None:
        super().__init__()
        if num_features and degree is not None:
            raise ValueError("degree and num_features both set the width; give one of them")

    def _fit(self, sample: Sample) -> None:
        degree = 3 if self.options.degree is None else self.options.degree
        width = max(int(self._fit_box(sample)[1].count_nonzero()), 1)
        self._fit_series(sample, 1, math.comb(width + degree, degree))

    def _features(self, rows: Tensor) -> Tensor:
        unit = self._unit(rows).clamp(-1, 1)
        terms = [torch.ones_like(unit), unit]
        for _ in range(self.facts.highest - 1):
            terms.append(2 * unit * terms[-1] - terms[-2])
        table, orders = torch.stack(terms, 2), self.orders.round().long()
        features = table[:, 0].index_select(1, orders[:, 0])
        for axis in range(1, orders.shape[1]):
            features = features * table[:, axis].index_select(1, orders[:, axis])
        return features
