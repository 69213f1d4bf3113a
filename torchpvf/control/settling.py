"""Whether a run has seen enough for its policy to be trusted."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from torchpvf import defaults
from torchpvf.bases.state_table import TableBasis
from torchpvf.control.policies import Fixed, Greedy, Policy
from torchpvf.control.solution import Problem
from torchpvf.control.table import Table, table_values
from torchpvf.data.transitions import Transitions
from torchpvf.regression.batch import Batch


def unsettled(reason: str) -> str:
    return f"the policy has not settled: {reason}; more steps are needed"


def reshaping(batch: Batch, before: Tensor, after: Tensor) -> float:
    """How unevenly the rows' Q-values moved between two tables ``(M, actions)``, as a share of their range."""
    old, new = (batch.taken(q[:, batch.seen]) for q in (before, after))
    spread = float(batch.max(torch.stack([new.max(), -new.min()])).sum())
    return float(batch.mean((new - old - batch.mean(new - old)).square()).sqrt()) / spread if spread else 0.0


def table_warning(problem: Problem, data: Transitions) -> str | None:
    """Why the policy that is greedy in ``problem.start`` may be poor, on the discrete states of ``data``."""
    batch, basis = problem.batch, problem.batch.basis
    if not isinstance(basis, TableBasis):
        return None
    table, reasons = Table(batch), []
    states = data.index.target  # numbered in order of first appearance
    growing = batch.max((states.argmax() >= defaults.LATE_STATES * len(states)).to(table.counts))
    if not problem.offline and (share := untried_share(table)) > (0 if growing else defaults.UNSETTLED_UNTRIED):
        reasons.append(unsettled(f"{share:.1%} of the actions in the states seen so far were never tried"))
    if not basis.complete and (loss := regret(problem, table, [batch])) > defaults.UNSETTLED_REGRET:
        reasons.append(
            f"{basis.num_features} features are too few for {len(basis.states):,} states: on the same steps a "
            f"table does better by {loss:.0%} of the values' range; raise num_features, or leave the basis out"
        )
    elif not reasons and (loss := regret(problem, table, resamples(table))) > defaults.UNSETTLED_REGRET:
        luck = f"with the luck of other steps, another policy would be better by {loss:.0%} of the values' range"
        reasons.append(unsettled(luck))
    return "; and ".join(reasons) or None


def untried_share(table: Table) -> float:
    """Of the allowed actions in the states where an episode went on, those that were never tried there."""
    batch, live = table.batch, torch.zeros_like(table.batch.counts)
    live[batch.source], live[batch.target[batch.alive > 0]] = 1, 1
    wanted = table.total(live if batch.allowed is None else live * batch.allowed) > 0
    return float((wanted & ~table.tried).sum() / wanted.sum())


def resamples(table: Table) -> list[Batch]:
    """Other models that could have given the same data, by the Bayesian bootstrap (Rubin, 1981)."""
    batch, rng = table.batch, np.random.default_rng(0)
    if (table.total(batch.tally(1 / batch.weight)) < 1.5).all():  # every action has one outcome
        return []
    draws = (rng.gamma(batch.weight.numpy(force=True)) for _ in range(defaults.BOOTSTRAPS))
    return [batch.reweighted(torch.from_numpy(draw).to(batch.weight)) for draw in draws]


def regret(problem: Problem, table: Table, models: list[Batch]) -> float:
    """What the policy that is greedy in ``problem.start`` loses in these models, against the best one in each.

    It is a mean over the models and the rows' states, as a share of the range of the best policy's values.
    """
    batch, best = problem.batch, Greedy(table.tried[table.row])
    assert problem.start is not None
    chosen, floor = Fixed(best.actions(problem.start)), batch.min(best.values(problem.start)[batch.source].min())
    settings, share = defaults.Backups(2_000, tolerance=defaults.UNSETTLED_REGRET), 0.0

    def value(policy: Policy, model: Batch) -> Tensor:
        other, untried = replace(problem, batch=model, policy=policy), floor.expand_as(table.counts)
        return policy.values(table_values(other, Table(model), untried, settings)[0][table.row])[batch.source]

    for model in models:
        most, own = value(best, model), value(chosen, model)
        if spread := float(batch.max(most.max()) - batch.min(most.min())):
            share += float(batch.mean(most - own)) / spread / len(models)
    return min(share, 1.0)
