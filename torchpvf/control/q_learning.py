"""Q-learning on any basis."""

import torch
from torch import Tensor

from torchpvf.control.batch import Batch
from torchpvf.control.head import LinearHead
from torchpvf.control.regression import SharedRidge
from torchpvf.control.solution import Solution
from torchpvf.options import Count, Fraction, Natural, Positive, checked


class QLearningHead(LinearHead):
    """Watkins's Q-learning with linear features, replayed over the data in random minibatches::

        wₐ ← wₐ + α (r + γ max Q(s', ·) - Q(s, a)) φ(s)

    Args:
        gamma: The discount.
        learning_rate: ``α``, as a share of the largest stable step for these features. It falls linearly to
            zero over a fit.
        num_updates: Minibatches in each fit.
        batch_size: Transitions in each minibatch.
        seed: For the minibatches.
    """

    @checked
    def __init__(
        self,
        gamma: Fraction = 0.99,
        *,
        learning_rate: Positive = 1.0,
        num_updates: Count = 5_000,
        batch_size: Count = 128,
        seed: Natural = 0,
    ) -> None:
        super().__init__()

    def _solve(self, batch: Batch, start: Tensor | None, offline: bool) -> Solution:
        options, generator = self.options, torch.Generator().manual_seed(self.options.seed)
        curvature = torch.linalg.eigvalsh(batch.grams).max() / batch.size
        curvature += batch.grams.diagonal(dim1=1, dim2=2).sum() / batch.size / options.batch_size
        weight = batch.grams.new_zeros(batch.grams.shape[:2])
        if start is not None:
            weight = SharedRidge(batch, 1e-3, 1e-3).solve_everywhere(start)
        low, high = batch.value_bounds(min(self.gamma, 1 - 1e-6))
        cumulative = batch.weight.cumsum(0)
        for update in range(options.num_updates):
            draws = torch.rand(options.batch_size, generator=generator, dtype=torch.float64).to(cumulative)
            rows = torch.searchsorted(cumulative, draws * cumulative[-1])
            features, action = batch.features(batch.source[rows]), batch.action[rows]
            following = (batch.features(batch.target[rows]) @ weight.T).amax(1).clamp(low, high)
            error = batch.reward[rows] + self.gamma * batch.alive[rows] * following - (features * weight[action]).sum(1)
            gradient = batch.ranks.sum(torch.zeros_like(weight).index_add_(0, action, error[:, None] * features))
            rate = options.learning_rate * (1 - update / options.num_updates) / curvature
            before, weight = weight, weight + gradient * rate / (options.batch_size * batch.ranks.size)
        if not weight.isfinite().all():
            raise ValueError("Q-learning diverged; lower learning_rate")
        change = batch.policy_change(batch.values(before).argmax(1), batch.values(weight).argmax(1))
        return Solution(weight, 0.0, "max_iterations", options.num_updates, change)
