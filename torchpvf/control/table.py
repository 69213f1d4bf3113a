"""Solving when the basis can express any function of the states, so that each fit is exact."""

from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from torchpvf import defaults
from torchpvf.bases.state_table import TableBasis
from torchpvf.control.policies import Fixed, Greedy
from torchpvf.control.solution import Problem, Solution, Status
from torchpvf.regression.batch import Batch


class Table:
    """A batch's sums over all ranks, with a row for each state of a ``TableBasis`` and a last one for unknown states.

    Attributes:
        row: ``(M,)`` of each of the batch's states.
        counts, tried: How often each action was taken in each state, and whether it ever was.
    """

    def __init__(self, batch: Batch) -> None:
        basis = cast(TableBasis, batch.basis)
        self.batch, self.states, self.row = batch, basis.states, basis.index(batch.states)
        self.counts = self.total(batch.counts)
        self.tried = self.counts > 0

    def total(self, columns: Tensor) -> Tensor:
        return self.batch.sum(
            columns.new_zeros(len(self.states) + 1, columns.shape[1]).index_add_(0, self.row, columns)
        )

    def mean(self, q: Tensor) -> Tensor:
        return self.total(q) / self.total(torch.ones_like(q)).clamp_min(1)

    def untried_last(self, q: Tensor) -> Tensor:
        """With untried actions just below the state's worst, since the lower bound would dwarf the real values."""
        known = q[self.tried]
        worst = q.masked_fill(~self.tried, torch.inf).amin(1, keepdim=True).nan_to_num(posinf=float(known.min()))
        return torch.where(self.tried, q, worst - 1e-3 * (float(known.abs().max()) or 1))

    def weights(self, q: Tensor) -> Tensor:
        """``(A, k)`` that give the Q-values ``q`` in a complete basis."""
        return cast(TableBasis, self.batch.basis).weights_for(q[:-1])


def value_iteration(problem: Problem, settings: defaults.Backups) -> Solution:
    """Value iteration on the observed model (Bellman, 1957), written in a complete basis at the end.

    An action that was never tried in a state has the prior's value if there is one. Else it ranks last.
    """
    batch, table = problem.batch, Table(problem.batch)
    untried = torch.full_like(table.counts, batch.value_bounds(problem.gamma)[0])
    if problem.prior is not None:
        untried[:-1] = problem.prior(table.states)
    q, status, iterations, change = table_values(problem, table, untried, settings)
    if problem.offline and isinstance(problem.policy, Greedy):
        q = _without_luck(problem, table, untried, settings, q)
    ranked = q if problem.prior is not None else table.untried_last(q)
    return Solution(table.weights(ranked), 0.0, status, iterations, change, ranked[table.row])


def _without_luck(problem: Problem, table: Table, untried: Tensor, settings: defaults.Backups, q: Tensor) -> Tensor:
    """The Q-values of a policy that leaves a state's most tried action only for one that is better beyond doubt.

    An action is charged for the amount by which its standard error exceeds that of the most tried one, so the policy
    is no worse in the observed model than the log's usual one. Where outcomes never vary, nothing is charged.
    """
    batch, counts = problem.batch, table.counts.clamp_min(1)
    usual, rough = Fixed(table.counts.argmax(1)[table.row]), replace(settings, tolerance=1e-3)
    values = table_values(replace(problem, policy=usual), table, untried, rough)[0]
    spare, variance = (counts - 1).sum(1, keepdim=True), torch.zeros_like(counts)
    for v in (usual.values(values[table.row]), problem.policy.values(q[table.row])):
        worth = batch.reward + problem.gamma * batch.alive * v[batch.target]
        mean = table.total(batch.tally(worth)) / counts
        squares = table.total(batch.tally((worth - batch.taken(mean[table.row])).square())).sum(1, keepdim=True)
        variance = variance.maximum((squares + squares.sum() / spare.sum().clamp_min(1)) / (spare + 1))
    if variance.max().sqrt() <= 1e-9 * q[table.tried].abs().max():
        return q
    error = (variance / counts).sqrt()
    rivals = table.tried.sum(1, keepdim=True).clamp_min(1).to(error)
    charge = (2 * rivals.log()).sqrt() * (error - error.amin(1, keepdim=True))  # the luckiest of so many
    charged = table_values(replace(problem, start=q[table.row]), table, untried, rough, charge)[0]
    chosen = (
        table.untried_last(charged).argmax(1, keepdim=True) if problem.prior is None else charged.argmax(1)[:, None]
    )
    fixed = replace(problem, policy=Fixed(chosen[table.row, 0]), start=charged[table.row])
    q = table_values(fixed, table, untried, settings)[0]
    own = q.gather(1, chosen)
    return torch.where(q > own, own - charged.gather(1, chosen) + charged, q)


def table_values(
    problem: Problem, table: Table, untried: Tensor, settings: defaults.Backups, charge: Tensor | float = 0.0
) -> tuple[Tensor, Status, int, float]:
    """The table's Q-values, and how the iteration ended, after how many backups, and with what change of policy."""
    batch, gamma, row = problem.batch, problem.gamma, table.row
    low, high = batch.value_bounds(gamma)
    pair = row[batch.source] * batch.num_actions + batch.action
    share = batch.weight / table.counts.view(-1)[pair]

    def expected(values: Tensor) -> Tensor:
        return batch.sum(values.new_zeros(untried.numel()).index_add_(0, pair, values)).view(untried.shape)

    reward, carry = (expected(share * batch.reward) - charge).where(table.tried, untried), gamma * batch.alive * share
    q = torch.zeros_like(reward) if problem.start is None else table.mean(problem.start).clamp_(low, high)
    tolerance = settings.tolerance * (max(high - low, abs(high)) or 1) * (1 - gamma)
    status: Status = "max_iterations"
    for iteration in range(1, settings.max_iterations + 1):
        v = problem.policy.values(q.index_select(0, row))
        before, q = q, expected(v.index_select(0, batch.target).mul_(carry)).add_(reward)
        if iteration % defaults.CHECK_EVERY == 0 and (q - before).abs().max() <= tolerance:
            status = "converged"
            break
    return q, status, iteration, problem.policy_change(before[row], q[row])
