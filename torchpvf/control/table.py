"""The damped solver when the basis can express any function of the states, so that each fit is exact."""

import torch
from torch import Tensor

from torchpvf.bases import Basis
from torchpvf.bases.state_table import TableBasis
from torchpvf.control.batch import Batch
from torchpvf.control.solution import Solution, Status


def is_complete(basis: Basis) -> bool:
    """Whether the basis has a feature for each of its discrete states."""
    return isinstance(basis, TableBasis) and basis.num_features >= len(basis.states)


def table_backups(
    batch: Batch, start: Tensor | None, *, gamma: float, max_iterations: int, optimistic: bool = False
) -> Solution:
    """Value iteration on the observed model, written in the basis at the end. No smoothing is left in it.

    An action that was never tried in a state is ranked below those that were or, if ``optimistic``, far above.
    """
    assert isinstance(batch.basis, TableBasis)
    states, row = batch.basis.states, batch.basis.index(batch.states)
    known, num_actions = len(states) + 1, batch.num_actions  # a last row gathers any unknown states
    pair, target = row[batch.source] * num_actions + batch.action, row[batch.target]

    def total(values: Tensor) -> Tensor:
        table = values.new_zeros(known * num_actions).index_add_(0, pair, values * batch.weight)
        return batch.ranks.sum(table).view(known, num_actions)

    counts = total(torch.ones_like(batch.weight))
    tried, (low, high) = counts > 0, batch.value_bounds(gamma)
    counts, discount = counts.clamp_min(1), gamma * batch.alive
    q = torch.zeros_like(counts)
    if start is not None and batch.ranks.size == 1:
        q[row] = start
    status: Status = "max_iterations"
    for iteration in range(1, max_iterations + 1):  # noqa: B007
        returns = torch.addcmul(batch.reward, discount, q.amax(1)[target])
        before, q = q, torch.where(tried, total(returns) / counts, 3 * high if optimistic else low)
        if (q - before).abs().max() <= 1e-10 * (high - low) * (1 - gamma):
            status = "converged"
            break
    change = batch.policy_change(before.argmax(1)[row], q.argmax(1)[row])
    if not optimistic:  # just below the state's worst, since the bound itself would dwarf the real values
        worst = q.masked_fill(~tried, torch.inf).amin(1, keepdim=True).nan_to_num(posinf=float(q[tried].min()))
        q = torch.where(tried, q, worst - 1e-3 * (float(q[tried].abs().max()) or 1))
    weight = torch.linalg.solve(batch.basis(states)[:, : len(states)], q[:-1]).T
    weight = torch.nn.functional.pad(weight, (0, batch.basis.num_features - len(states)))
    return Solution(weight, 0.0, status, iteration, change)
