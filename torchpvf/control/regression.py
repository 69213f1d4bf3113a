"""Least-squares fits on a basis."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torchpvf.bases import Basis
from torchpvf.control.batch import BLOCK, Batch
from torchpvf.data.transitions import column
from torchpvf.options import Count, NonNegative, convert


class SharedRidge:
    """Ridge regression of Q-values in which the actions lean on each other. It is factored once.

    Action ``a`` has the weights ``m + dₐ``, and with ``R`` the basis's roughness the penalty is::

        ridge · mᵀRm + advantage_ridge · Σₐ dₐᵀRdₐ

    Each ``dₐ`` is eliminated on its own, so the cost is linear in the number of actions.
    """

    def __init__(self, batch: Batch, ridge: float, advantage_ridge: float) -> None:
        self.batch = batch
        roughness = batch.basis.roughness
        self.shared_penalty, self.own_penalty = ridge * roughness, advantage_ridge * roughness
        self.own = _inverse(batch.grams + self.own_penalty.diag())
        pull = self.own_penalty[:, None] * (self.own @ batch.grams).sum(0)
        self.shared = _inverse(self.shared_penalty.diag() + (pull + pull.T) / 2)

    def solve(self, sums: Tensor) -> Tensor:
        """The weights ``(A, k)`` for ``sums[a] = Σ φ(s) y`` over each action's rows."""
        alone = torch.stack([inverse @ part for inverse, part in zip(self.own, sums, strict=True)])
        shared = self.shared @ (self.own_penalty * alone.sum(0))
        return alone + self.own @ (self.own_penalty * shared)

    def leverage(self, *, of_actions: bool = False) -> Tensor:
        """``(M, 1)`` how far each state is from the data: about one over the number of rows like it.

        With ``of_actions``, ``(M, 1 + A)``: the same for each action in that state follows.
        """
        matrices = [self._pooled, *self.own] if of_actions else [self._pooled]
        roots = [torch.linalg.cholesky(matrix).to(self.batch.dtype) for matrix in matrices]
        result = self.batch.weight.new_empty(len(self.batch.states), len(roots))
        for rows, features in self.batch.blocks(BLOCK // 4):
            for place, root in enumerate(roots):
                result[rows, place] = (features @ root).square_().sum(1)
        return result

    def solve_everywhere(self, table: Tensor) -> Tensor:
        """The weights ``(A, k)`` that fit ``table`` ``(M, A)`` for every action at every state."""
        return self.batch.project(table * self.batch.counts.sum(1, keepdim=True)) @ self._pooled

    def solve_rows(self, columns: Tensor, penalty: Tensor | None = None) -> Tensor:
        """The weights ``(c, k)`` that fit ``columns`` ``(N, c)`` on all rows, by default under the shared penalty."""
        batch = self.batch
        table = columns.new_zeros(len(batch.states), columns.shape[1])
        sums = batch.project(table.index_add_(0, batch.source, columns * batch.weight[:, None]))
        return sums @ (self._pooled if penalty is None else _inverse(batch.grams.sum(0) + penalty.diag()))

    @cached_property
    def _pooled(self) -> Tensor:
        return _inverse(self.batch.grams.sum(0) + self.shared_penalty.diag())


def _inverse(matrix: Tensor) -> Tensor:
    """Of positive definite matrices. Rounding in a float32 Gram matrix is met with a larger diagonal."""
    diagonal = torch.diag_embed(matrix.diagonal(dim1=-2, dim2=-1))
    for jitter in (1e-7, 1e-5, 1e-3):
        factor, failed = torch.linalg.cholesky_ex(matrix + jitter * diagonal)
        if not failed.any():
            return torch.cholesky_inverse(factor)
    raise ValueError("the features' Gram matrix is singular; raise ridge")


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
