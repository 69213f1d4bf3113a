"""The default solver: many small least-squares backups instead of a few exact solves."""

import math
from types import SimpleNamespace

import torch
from torch import Tensor

from torchpvf.control.batch import Batch
from torchpvf.control.regression import SharedRidge
from torchpvf.control.solution import Solution, Status


def damped_backups(batch: Batch, start: Tensor | None, options: SimpleNamespace) -> Solution:
    """Regress Q on λ-returns of itself, again and again, from the Q-values ``start`` ``(M, A)``::

        v(s) = (1 - softness) max Q(s, ·) + softness mean Q(s, ·),  pulled down where data is scarce
        G    = r + γ v(s') + γ λ (G' - v(s'))

    With ``trace_decay``, ``softness`` and both cautions at zero, the fixed point is LSPI's.
    """
    gamma, softness = options.gamma, options.softness
    ridge = SharedRidge(batch, options.ridge, options.advantage_ridge)
    low, high = batch.value_bounds(gamma)
    doubt = (options.caution * ridge.state_leverage()).clamp_max(1) if options.caution else None
    action_doubt = (options.action_caution * ridge.action_leverage()).clamp_max(1) if options.action_caution else None
    worst_ending = batch.ranks.min(torch.where(batch.alive > 0, high, batch.reward).min())
    discount, successor = gamma * batch.alive, batch.successor.clamp_min(0)
    trace = (batch.successor >= 0) * discount * options.trace_decay
    # Entry j of `jumps` leads 2^j rows along the trajectory; farther than this the trace is negligible.
    jumps = [successor] if options.trace_decay else []
    while jumps and (gamma * options.trace_decay) ** 2 ** len(jumps) > 0.005:
        jumps.append(jumps[-1][jumps[-1]])

    q = batch.weight.new_zeros(len(batch.states), batch.num_actions) if start is None else start.to(batch.dtype)
    status: Status = "max_iterations"
    for iteration in range(1, options.max_iterations + 1):  # noqa: B007
        safe = q if action_doubt is None else q - _penalty(batch, q, action_doubt)
        best = safe.amax(1)
        v = torch.lerp(best, safe.mean(1), softness).clamp_(low, high)
        if doubt is not None:
            v -= doubt * (v - (batch.ranks.min(v.min()) if options.offline else worst_ending)).clamp_min_(0)
        following = v.index_select(0, batch.target)
        # The return after a non-greedy action says less about the greedy policy.
        strayed = (safe[batch.source, batch.action] < best.index_select(0, batch.source)).index_select(0, successor)
        carry = torch.where(strayed, trace * CUT, trace)
        returns = torch.addcmul(batch.reward, discount - carry, following)
        for jump in jumps:
            returns = returns.addcmul_(carry, returns.index_select(0, jump))
            carry = carry * carry.index_select(0, jump)
        offset = float(batch.mean(returns))
        weight = ridge.solve(batch.project(batch.tally(returns - offset)))
        before, q = q, batch.values(weight).add_(offset)
        moved, size = batch.ranks.max(torch.stack([(q - before).abs().max(), q.abs().max()]))
        if moved <= options.tolerance * size:
            status = "converged"
            break
    if not math.isfinite(moved):
        raise ValueError("the Q-values overflowed; scale the rewards down")
    if action_doubt is not None:  # so that the linear policy avoids those actions too
        weight = weight - ridge.solve_everywhere(_penalty(batch, q, action_doubt))
    return Solution(weight, offset, status, iteration, batch.policy_change(before.max(1).indices, q.max(1).indices))


CUT = 0.55


def _penalty(batch: Batch, q: Tensor, doubt: Tensor) -> Tensor:
    """The share ``doubt`` of the way down to the worst value of any action taken."""
    return doubt * (q - batch.ranks.min(q[batch.source, batch.action].min())).clamp_min(0)
