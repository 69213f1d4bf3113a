"""The Fourier cosine basis."""

import math

from torch import Tensor

from torchpvf.bases.base import Sample
from torchpvf.bases.box import SeriesBasis
from torchpvf.options import Count, Natural, checked


class FourierBasis(SeriesBasis):
    """``cos(π c·x)`` for whole-number vectors ``c``, with ``x`` scaled to the unit box and held inside it.

    Args:
        num_features: Take this many of the lowest frequencies. By default 200.
        order: Instead, take every ``c`` in ``{0, …, order}ᵈ``.
        low, high: The box. By default the range of the data.

    Example:
        >>> FourierBasis(order=3).fit([[0.0, 0.0], [1.0, 2.0]]).num_features
        16
    """

    @checked
    def __init__(
        self,
        num_features: Count | None = None,
        *,
        order: Natural | None = None,
        low: list[float] | None = None,
        high: list[float] | None = None,
    ) -> None:
        super().__init__()
        if num_features and order is not None:
            raise ValueError("order and num_features both set the width; give one of them")

    def _fit(self, sample: Sample) -> None:
        order = self.options.order
        self._fit_series(sample, 2, 200 if order is None else (order + 1) ** sample.states.shape[1], order)

    def _features(self, rows: Tensor) -> Tensor:
        return ((self._unit(rows).clamp(-1, 1) + 1) * (math.pi / 2) @ self.orders.T).cos()
