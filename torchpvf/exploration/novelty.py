"""A policy that heads for the continuous states that the data has seen least of."""

from torch import Tensor

from torchpvf import defaults
from torchpvf.control.fitted_q import fitted_q_iteration
from torchpvf.control.policies import Greedy
from torchpvf.control.solution import Problem
from torchpvf.regression.batch import Batch
from torchpvf.regression.ridge import state_ridge


def novelty_weights(batch: Batch, gamma: float) -> Tensor:
    """Weights ``(actions, k)`` of Q-values whose reward is the root of the leverage, which is like 1 / visits."""
    settings = defaults.novelty_backups(batch.basis, batch.size)
    novelty = state_ridge(batch, settings.ridge * batch.basis.roughness).leverage().clamp_max(1).sqrt()
    problem = Problem(batch.rewarded(novelty[batch.target]), Greedy(batch.allowed), gamma)
    return fitted_q_iteration(problem, settings).weight_for_all(batch.seen)
