"""Ridge regression that is factored once, and then solved for any number of targets."""

from functools import cached_property

import torch
from torch import Tensor

from torchpvf.regression.batch import Batch
from torchpvf.regression.features import Features
from torchpvf.regression.ranks import ALONE, Ranks


class Ridge:
    """``argmin_w Σᵢ weightᵢ (φᵢ·w - yᵢ)² + Σⱼ penaltyⱼ wⱼ²``, over the rows of all ranks.

    Args:
        features: ``(N, k)``, this rank's rows.
        penalty: ``(k,)``.
        weight: ``(N,)``; by default ones.
        gram: ``(k, k)``, the weighted Gram matrix over all ranks, if it is at hand.

    Example:
        >>> ridge = Ridge(torch.ones(3, 1), penalty=torch.ones(1))
        >>> round(ridge.solve(torch.tensor([1.0, 2.0, 5.0])).item(), 4), round(ridge.leverage()[0].item(), 4)
        (2.0, 0.25)
    """

    def __init__(
        self,
        features: Tensor | Features,
        penalty: Tensor,
        weight: Tensor | None = None,
        ranks: Ranks = ALONE,
        *,
        gram: Tensor | None = None,
    ) -> None:
        self.features, self.ranks = Features.of(features), ranks
        self.weight = (penalty.new_ones(self.features.size) if weight is None else weight).to(self.features.dtype)
        self.gram = ranks.sum(self.features.grams(self.weight[:, None])[0]) if gram is None else gram
        self.inverse = _inverse(self.gram + penalty.diag())

    def solve(self, targets: Tensor) -> Tensor:
        """Float64 weights ``(c, k)``, as ``nn.Linear`` keeps them, for targets ``(N, c)``; ``(k,)`` for ``(N,)``."""
        sums = self.features.project(targets.reshape(len(targets), -1) * self.weight[:, None])
        return (self.ranks.sum(sums) @ self.inverse).view(*targets.shape[1:], -1)

    def leverage(self, features: Tensor | None = None) -> Tensor:
        """``(n,)`` how far rows ``(n, k)``, by default its own, are from the data: one over the rows like each."""
        return (self.features if features is None else Features.of(features)).quadratic([self.inverse])[:, 0]


class ActionRidge:
    """A ridge regression for each action, in which the actions lean on each other.

    Action ``a`` has the weights ``m + dₐ``, and with ``R`` the basis's roughness the penalty is::

        ridge · mᵀRm + advantage_ridge · Σₐ dₐᵀRdₐ

    Each ``dₐ`` is eliminated on its own, so the cost is linear in the number of actions.
    """

    def __init__(self, batch: Batch, ridge: float, advantage_ridge: float) -> None:
        self.batch = batch
        self.shared_penalty, self.own_penalty = ridge * batch.basis.roughness, advantage_ridge * batch.basis.roughness
        self.own = _inverse(batch.grams + self.own_penalty.diag())
        pull = self.own_penalty[:, None] * (self.own @ batch.grams).sum(0)
        self.shared = _inverse(self.shared_penalty.diag() + (pull + pull.T) / 2)

    def solve(self, targets: Tensor) -> Tensor:
        """The weights ``(A, c, k)`` for the rows' targets ``(N, c)``; ``(A, k)`` for ``(N,)``."""
        sums = self.batch.sums(targets)
        alone = sums.view(len(sums), -1, sums.shape[-1]) @ self.own
        shared = (self.own_penalty * alone.sum(0)) @ self.shared
        return (alone + (self.own_penalty * shared) @ self.own).view_as(sums)

    def leverage(self) -> tuple[Tensor, Tensor]:
        """``(M,)`` of each state, and ``(M, A)`` of each action in it."""
        both = self.batch.features.quadratic([self.pooled.inverse, *self.own])
        return both[:, 0], both[:, 1:]

    @cached_property
    def pooled(self) -> Ridge:
        return state_ridge(self.batch, self.shared_penalty)


def state_ridge(batch: Batch, penalty: Tensor) -> Ridge:
    """The regression of functions of the state ``(M, c)``, each state counting as much as the rows that leave it."""
    return Ridge(batch.features, penalty, batch.counts.sum(1), batch.ranks, gram=batch.grams.sum(0))


def _inverse(matrix: Tensor) -> Tensor:
    """Of positive definite matrices. Rounding in a float32 Gram matrix is met with a larger diagonal."""
    diagonal = torch.diag_embed(matrix.diagonal(dim1=-2, dim2=-1))
    for jitter in (1e-7, 1e-5, 1e-3):
        factor, failed = torch.linalg.cholesky_ex(matrix + jitter * diagonal)
        if not failed.any():
            return torch.cholesky_inverse(factor)
    raise ValueError("the features' Gram matrix is singular; raise ridge")
