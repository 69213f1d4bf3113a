"""A policy that heads for what the data has seen least of."""

from dataclasses import replace

from torch import Tensor

from torchpvf import defaults
from torchpvf.control.fitted_q import fitted_q_iteration
from torchpvf.control.policies import Greedy
from torchpvf.control.solution import Problem
from torchpvf.control.table import value_iteration
from torchpvf.regression.batch import Batch
from torchpvf.regression.ridge import state_ridge


def novelty_weights(batch: Batch, gamma: float) -> Tensor:
    """Weights ``(actions, k)`` of Q-values whose reward is the root of the leverage: in a table, of 1 / visits."""
    settings, problem = defaults.novelty_backups(batch.basis, batch.size), Problem(batch, Greedy(batch.allowed), gamma)
    if settings.plain:
        novelty = batch.taken(batch.counts).rsqrt()
        solution = value_iteration(replace(problem, batch=batch.rewarded(novelty)), settings, optimistic=True)
    else:
        novelty = state_ridge(batch, settings.ridge * batch.basis.roughness).leverage().clamp_max(1).sqrt()
        solution = fitted_q_iteration(replace(problem, batch=batch.rewarded(novelty[batch.target])), settings)
    return solution.weight_for_all(batch.seen)
