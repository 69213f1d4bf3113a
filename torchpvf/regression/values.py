"""Fitting known values on a basis."""

from typing import Any

import torch
from torch import Tensor

from torchpvf.bases import Basis
from torchpvf.data.transitions import column
from torchpvf.options import Count, NonNegative, convert


@torch.no_grad()
def fit_values(basis: Basis, states: Any, values: Any, *, ridge: float = 0.0, num_terms: int | None = None) -> Tensor:
    """Weights ``(num_features,)`` such that ``basis(states) @ weights`` approximates ``values``.

    The values may be noisy and cover only some of the states (Mahadevan, 2005).

    Args:
        ridge: A penalty on rough features. Use one when there are about as many features as values.
        num_terms: Use only this many features, picked greedily (orthogonal least squares).

    Example:
        >>> from torchpvf import PolynomialBasis
        >>> x = torch.linspace(0, 1, 9)[:, None]
        >>> basis = PolynomialBasis(degree=2).fit(x)
        >>> weights = fit_values(basis, x[::2], x[::2] ** 2)
        >>> round(float(basis(x[3]) @ weights), 4)
        0.1406
    """
    states = torch.as_tensor(states, device=basis.device)
    features = basis(states.double()).reshape(-1, basis.num_features)
    y = torch.as_tensor(column("values", values, len(features))).to(features)
    penalty = (convert("ridge", ridge, NonNegative) * basis.roughness).sqrt().diag()
    features, y = torch.cat([features, penalty]), torch.cat([y, y.new_zeros(len(penalty))])
    used = list(range(len(penalty)))
    if convert("num_terms", num_terms, Count | None) is not None:
        used = _greedy_columns(features, y, min(num_terms or 0, len(used)))
    weights = y.new_zeros(len(penalty))
    weights[used] = torch.linalg.pinv(features[:, used], rtol=1e-10) @ y
    return weights.to(states.dtype if states.is_floating_point() else torch.get_default_dtype())


def _greedy_columns(features: Tensor, y: Tensor, count: int) -> list[int]:
    """Repeatedly take the column that most reduces the residual, and project it out of the others."""
    gram, fit, used = features.T @ features, features.T @ y, []
    floor = 1e-10 * gram.diagonal().max()
    for _ in range(count):
        gain = torch.where(gram.diagonal() > floor, fit.square() / gram.diagonal(), 0)
        if gain.max() <= 0:
            break
        best = int(gain.argmax())
        share = gram[best] / gram[best, best]
        gram, fit = gram - share[:, None] * gram[best], fit - share * fit[best]
        used.append(best)
    return used
