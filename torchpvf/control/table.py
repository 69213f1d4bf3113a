"""The damped solver when the basis can express any function of the states, so that each fit is exact."""

import torch
from torch import Tensor

from torchpvf import defaults
from torchpvf.control.solution import Problem, Solution, Status


def value_iteration(problem: Problem, settings: defaults.Backups, *, optimistic: bool = False) -> Solution:
    """Value iteration on the observed model, written in a complete ``TableBasis`` at the end.

    An action that was never tried in a state is ranked below those that were or, if ``optimistic``, far above.
    """
    batch, gamma, basis = problem.batch, problem.gamma, problem.batch.basis
    row = basis.index(batch.states)

    def total(columns: Tensor) -> Tensor:
        """From the batch's states to the basis's, over all ranks. A last row gathers any unknown states."""
        return batch.sum(columns.new_zeros(len(basis.states) + 1, batch.num_actions).index_add_(0, row, columns))

    counts = total(batch.counts)
    tried, (low, high) = counts > 0, batch.value_bounds(gamma)
    counts, discount = counts.clamp_min(1), gamma * batch.alive
    q = torch.zeros_like(counts)
    if problem.start is not None:
        q = total(problem.start) / total(torch.ones_like(problem.start)).clamp_min(1)
    status: Status = "max_iterations"
    for iteration in range(1, settings.max_iterations + 1):  # noqa: B007
        returns = torch.addcmul(batch.reward, discount, problem.policy.values(q[row])[batch.target])
        before, q = q, torch.where(tried, total(batch.tally(returns)) / counts, 3 * high if optimistic else low)
        if (q - before).abs().max() <= settings.tolerance * (high - low) * (1 - gamma):
            status = "converged"
            break
    change = problem.policy_change(before[row], q[row])
    if not optimistic:  # just below the state's worst, since the bound itself would dwarf the real values
        worst = q.masked_fill(~tried, torch.inf).amin(1, keepdim=True).nan_to_num(posinf=float(q[tried].min()))
        q = torch.where(tried, q, worst - 1e-3 * (float(q[tried].abs().max()) or 1))
    weight = torch.linalg.solve(basis(basis.states)[:, : len(basis.states)], q[:-1]).T
    weight = torch.nn.functional.pad(weight, (0, basis.num_features - len(basis.states)))
    return Solution(weight, 0.0, status, iteration, change)
