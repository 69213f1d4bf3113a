"""Whether a table has seen enough for its policy to be trusted."""

from dataclasses import replace

import numpy as np
import torch

from torchpvf import defaults
from torchpvf.control.policies import Fixed, Greedy
from torchpvf.control.solution import Problem
from torchpvf.control.table import Table, table_values
from torchpvf.regression.batch import Batch


def untried_share(batch: Batch) -> float:
    """Of the allowed actions in the states where an episode went on, those that were never tried there."""
    table, live = Table(batch), torch.zeros_like(batch.counts)
    live[batch.source], live[batch.target[batch.alive > 0]] = 1, 1
    wanted = table.total(live if batch.allowed is None else live * batch.allowed) > 0
    return float((wanted & ~table.tried).sum() / wanted.sum())


def expected_regret(problem: Problem) -> float:
    """What the policy that is greedy in ``problem.start`` loses in other models that could have given the same data.

    Those are drawn by the Bayesian bootstrap (Rubin, 1981). The loss is a mean over the rows' states, as a share of
    the range of the values.
    """
    batch, rng = problem.batch, np.random.default_rng(0)
    assert problem.start is not None
    table = Table(batch)
    if (table.total(batch.tally(1 / batch.weight)) < 1.5).all():  # every action has one outcome
        return 0.0
    best = Greedy(table.tried[table.row])
    chosen, v = Fixed(best.actions(problem.start)), best.values(problem.start)[batch.source]
    floor, spread = batch.min(v.min()), float(batch.max(v.max()) - batch.min(v.min()))
    settings, regret = defaults.Backups(2_000, tolerance=defaults.UNSETTLED_REGRET), 0.0
    for _ in range(defaults.BOOTSTRAPS):
        other = batch.reweighted(torch.from_numpy(rng.gamma(batch.weight.numpy(force=True))).to(batch.weight))
        sums, untried = Table(other), floor.expand_as(table.counts)
        for sign, policy in ((1, best), (-1, chosen)):
            q = table_values(replace(problem, batch=other, policy=policy), sums, untried, settings)[0]
            regret += sign * float(batch.mean(policy.values(q[table.row])[batch.source]))
    return regret / defaults.BOOTSTRAPS / spread if spread else 0.0
