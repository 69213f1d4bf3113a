"""Q-learning on any basis."""

from dataclasses import KW_ONLY

import torch

from torchpvf.control.head import HeadOptions
from torchpvf.control.linear import LinearHead
from torchpvf.control.solution import Problem, Solution
from torchpvf.control.targets import td_errors
from torchpvf.options import Count, Natural, Positive, takes
from torchpvf.regression.ridge import state_ridge


class QLearningOptions(HeadOptions):
    _: KW_ONLY
    learning_rate: Positive = 1.0
    num_updates: Count = 5_000
    batch_size: Count = 128
    seed: Natural = 0


class QLearningHead(LinearHead):
    """Watkins's Q-learning with linear features, replayed over the data in random minibatches::

        wₐ ← wₐ + α (r + γ max Q(s', ·) - Q(s, a)) φ(s)

    Args:
        gamma: The discount. By default 0.99.
        learning_rate: ``α``, as a share of the largest stable step for these features. It falls linearly to
            zero over a fit.
        num_updates: Minibatches in each fit.
        batch_size: Transitions in each minibatch.
        seed: For the minibatches.
    """

    options: QLearningOptions

    @takes(QLearningOptions)
    def __init__(self, options: QLearningOptions) -> None:
        super().__init__()
        self.options = options

    def solve(self, problem: Problem) -> Solution:
        batch, options, generator = problem.batch, self.options, torch.Generator().manual_seed(self.options.seed)
        curvature = torch.linalg.eigvalsh(batch.grams).max() / batch.size
        curvature += batch.grams.diagonal(dim1=1, dim2=2).sum() / batch.size / options.batch_size
        weight = batch.grams.new_zeros(batch.grams.shape[:2])
        if problem.start is not None:
            weight = state_ridge(batch, 1e-3 * batch.basis.roughness).solve(problem.start)
        low, high = batch.value_bounds(min(problem.gamma, 1 - 1e-6))
        cumulative, drawn = batch.weight.cumsum(0), batch.sum(curvature.new_tensor(options.batch_size))
        for update in range(options.num_updates):
            draws = torch.rand(options.batch_size, generator=generator, dtype=torch.float64).to(cumulative)
            rows = torch.searchsorted(cumulative, draws * cumulative[-1])
            features, action, target = batch.features[batch.source[rows]], batch.action[rows], batch.target[rows]
            following = problem.policy.at(target).values(batch.features[target] @ weight.T).clamp(low, high)
            value = (features * weight[action]).sum(1)
            error = td_errors(batch.reward[rows], problem.gamma * batch.alive[rows], following, value)
            gradient = batch.sum(torch.zeros_like(weight).index_add_(0, action, error[:, None] * features))
            rate = options.learning_rate * (1 - update / options.num_updates) / curvature
            before, weight = weight, weight + gradient * rate / drawn
        if not weight.isfinite().all():
            raise ValueError("Q-learning diverged; lower learning_rate")
        change = problem.policy_change(batch.features.times(before), batch.features.times(weight))
        return Solution(weight, 0.0, "max_iterations", options.num_updates, change)
