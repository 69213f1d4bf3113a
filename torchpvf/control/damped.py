"""The default solver: many small least-squares backups instead of a few exact solves."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from torchpvf.control.batch import Batch
from torchpvf.control.lookahead import look_ahead
from torchpvf.control.regression import SharedRidge
from torchpvf.control.solution import Solution, Status

CHECK_EVERY = 5  # backups between tests for convergence, each of which is a pass over Q and an exchange between ranks


@dataclass(frozen=True)
class Damping:
    """The damped solver's settings. ``LSPIHead`` describes them."""

    gamma: float
    max_iterations: int
    offline: bool
    tolerance: float = 1e-7
    ridge: float = 1e-4
    advantage_ridge: float = 1e-3
    trace_decay: float = 0.0
    trace_cut: float = 0.45
    softness: float = 0.0
    caution: float = 0.0
    action_caution: float = 0.0
    recency: float = 0.0
    lookahead: float = 0.0

    @classmethod
    def defaults(cls, batch: Batch, gamma: float, *, warm: bool, offline: bool) -> Self:
        if batch.basis.discrete:  # nothing that would leave a bias behind
            return cls(gamma, 200 if warm else 2_000, offline)
        size = batch.size
        # A pass over very many rows is costly, and only refines what fewer rows have found.
        iterations = min(max(round(6e6 / size), 2), 30) if warm else 300
        common = cls(gamma, iterations, offline, tolerance=1e-4, trace_decay=0.6, softness=0.3 / (1 + size / 1_500))
        if offline:
            growth = (size / 5_000) ** 0.25
            # In a small log every state has a high leverage, and full caution would drown the rewards.
            caution = min(max((size / 20_000) ** 0.5, 0.25), 1.0)
            return replace(
                common, ridge=0.018 * growth, advantage_ridge=4 * growth, caution=caution, action_caution=0.05
            )
        late = min(max(size / 10_000, 1), 3)
        online = replace(common, ridge=0.04 / late**0.5, advantage_ridge=7.5 / late**0.5, caution=0.25, recency=1.0)
        if batch.basis.needs_random_walk:  # that walk tried every action, and a modelled move could cross a wall
            return online
        # Hopes for untried actions drive exploration at first. Once ε is small, they feed on each other.
        return replace(online, action_caution=late - 1, lookahead=0.9)


def damped_backups(batch: Batch, start: Tensor | None, options: Damping) -> Solution:
    """Regress Q on λ-returns of itself, again and again, from the Q-values ``start`` ``(M, A)``::

        v(s) = (1 - softness) max Q(s, ·) + softness mean Q(s, ·)
        G    = r + γ v(s') + γ λ (G' - v(s'))

    Where data is scarce, ``v`` is pulled down by ``caution`` times the leverage: online towards the worst
    ending that has been seen, and offline towards the worst value. ``action_caution`` does the same for an
    action that is rare in a state: online towards the action that was taken there. With ``trace_decay``,
    ``softness``, ``recency``, ``lookahead`` and both cautions at zero, the fixed point is LSPI's.
    """
    gamma, softness = options.gamma, options.softness
    if options.recency and not batch.basis.discrete:
        batch = batch.favoring_recent(options.recency)
    ridge = SharedRidge(batch, options.ridge, options.advantage_ridge)
    low, high = batch.value_bounds(gamma)
    worst_ending = batch.ranks.min(torch.where(batch.alive > 0, high, batch.reward).min())
    cautious = options.caution and (options.offline or worst_ending < high)
    doubt = action_doubt = None
    if cautious or options.action_caution:
        leverage = ridge.leverage(of_actions=bool(options.action_caution))
        doubt = leverage[:, 0].mul_(options.caution).clamp_max_(1) if cautious else None
        action_doubt = leverage[:, 1:].mul_(options.action_caution).clamp_max_(1) if options.action_caution else None
    discount, successor = gamma * batch.alive, batch.successor.clamp_min(0)
    trace = (batch.successor >= 0) * discount * options.trace_decay
    # Entry j of `jumps` leads 2^j rows along the trajectory; farther than this the trace is negligible.
    jumps = [successor] if options.trace_decay else []
    while jumps and (gamma * options.trace_decay) ** 2 ** len(jumps) > 0.005:
        jumps.append(jumps[-1][jumps[-1]])

    def state_values(q: Tensor) -> tuple[Tensor, Tensor]:
        """``v`` ``(M,)``, and ``(N,)`` whether the action that follows each row is not the greedy one."""
        safe = q if action_doubt is None else _penalty(batch, q, action_doubt, options.offline).neg_().add_(q)
        best = safe.amax(1)
        v = torch.lerp(best, safe.mean(1), softness).clamp_(low, high)
        if doubt is not None:
            v -= doubt * (v - (batch.ranks.min(v.min()) if options.offline else worst_ending)).clamp_min_(0)
        return v, (batch.taken(safe) < best.index_select(0, batch.source)).index_select(0, successor)

    def regress(v: Tensor, strayed: Tensor) -> tuple[Tensor, float]:
        """The weights and the offset that fit the returns."""
        # The return after a non-greedy action says less about the greedy policy.
        carry = torch.where(strayed, trace * (1 - options.trace_cut), trace)
        returns = torch.addcmul(batch.reward, discount - carry, v.index_select(0, batch.target))
        for jump in jumps:
            returns = returns.addcmul_(carry, returns.index_select(0, jump))
            carry = carry * carry.index_select(0, jump)
        offset = float(batch.mean(returns))
        return ridge.solve(batch.project(batch.tally(returns.sub_(offset)))), offset

    q = batch.weight.new_zeros(len(batch.states), batch.num_actions) if start is None else start.to(batch.dtype)
    status: Status = "max_iterations"
    for iteration in range(1, options.max_iterations + 1):
        before = q
        v, strayed = state_values(before)
        weight, offset = regress(v, strayed)
        q = batch.values(weight).add_(offset)
        if iteration % CHECK_EVERY and iteration < options.max_iterations:
            continue
        moved, top, minus_bottom = batch.ranks.max(torch.stack([(q - before).abs_().max(), q.max(), -q.min()]))
        if moved <= options.tolerance * (top + minus_bottom):
            status = "converged"
            break
    if not math.isfinite(moved):
        raise ValueError("the Q-values overflowed; scale the rewards down")
    change = batch.policy_change(before.max(1).indices.short(), q.max(1).indices.short())
    del before  # the penalty below needs the room
    if options.lookahead and batch.num_actions > 1 and not batch.basis.discrete:
        error = batch.reward + discount * v[batch.target] - batch.taken(q)
        weight = look_ahead(ridge, weight, v, error, gamma, options.lookahead)
    if action_doubt is not None and options.offline:  # so that the linear policy avoids those actions too
        weight = weight - ridge.solve_everywhere(_penalty(batch, q, action_doubt, offline=True))
    return Solution(weight, offset, status, iteration, change)


def _penalty(batch: Batch, q: Tensor, doubt: Tensor, offline: bool) -> Tensor:
    """The share ``doubt`` of the way down to the value of an action taken: in that state, or offline the worst."""
    taken = batch.taken(q)
    if offline:
        return (q - batch.ranks.min(taken.min())).clamp_min_(0).mul_(doubt)
    known = q.mean(1).scatter_reduce_(0, batch.source, taken, "amax", include_self=False)
    return (q - known[:, None]).clamp_min_(0).mul_(doubt)
