"""The damped solver: fitted Q-iteration, which takes many small least-squares backups."""

import math

import torch
from torch import Tensor

from torchpvf import defaults
from torchpvf.control.solution import Problem, Solution, Status
from torchpvf.control.targets import lambda_returns, pessimism
from torchpvf.models.effects import modelled_advantages
from torchpvf.regression.ridge import ActionRidge, state_ridge

NEGLIGIBLE = 0.005  # a trace is followed until it has decayed to this


class Pessimism:
    """Lowers the values of states and actions by their leverage: how little the data says about them."""

    def __init__(self, ridge: ActionRidge, settings: defaults.Backups, offline: bool) -> None:
        self.batch, self.offline = batch, _ = ridge.batch, offline
        self.worst_ending = batch.min(torch.where(batch.alive > 0, torch.inf, batch.reward).min())
        self.of_states = self.of_actions = leverage = None
        if settings.action_caution:
            leverage, of_actions = ridge.leverage()
            self.of_actions = of_actions.mul_(settings.action_caution).clamp_max_(1)
        if settings.caution and (offline or self.worst_ending.isfinite()):
            leverage = ridge.pooled.leverage() if leverage is None else leverage
            self.of_states = leverage.mul_(settings.caution).clamp_max_(1)

    def states(self, v: Tensor) -> Tensor:
        """``v`` ``(M,)``, pulled towards the worst ending that has been seen or, offline, the worst value."""
        if self.of_states is None:
            return v
        return v - pessimism(v, self.of_states, self.batch.min(v.min()) if self.offline else self.worst_ending)

    def actions(self, q: Tensor) -> Tensor:
        """``q`` ``(M, A)``, pulled towards an action that was taken: in that state or, offline, the worst of all."""
        if self.of_actions is None:
            return q
        batch, taken = self.batch, self.batch.taken(q)
        if self.offline:
            floor = batch.min(taken.min())
        else:
            floor = q.mean(1).scatter_reduce_(0, batch.source, taken, "amax", include_self=False)[:, None]
        return pessimism(q, self.of_actions, floor).neg_().add_(q)


def fitted_q_iteration(problem: Problem, settings: defaults.Backups) -> Solution:
    """Regress Q on pessimistic λ-returns of itself, again and again (Ernst, Geurts and Wehenkel, 2005)."""
    batch, policy, gamma = problem.batch, problem.policy, problem.gamma
    if settings.recency:
        batch = batch.reweighted(
            torch.linspace(defaults.OLDEST, 1, len(batch.weight)).to(batch.weight) ** settings.recency
        )
    ridge = ActionRidge(batch, settings.ridge, settings.advantage_ridge)
    cautious = Pessimism(ridge, settings, problem.offline)
    low, high = batch.value_bounds(gamma)
    discount, following = gamma * batch.alive, batch.successor.clamp_min(0)
    horizon = math.log(NEGLIGIBLE, gamma * settings.trace_decay) if gamma * settings.trace_decay else 1

    def backup(q: Tensor) -> tuple[Tensor, Tensor]:
        """The states' values ``(M,)`` and the rows' returns ``(N,)``."""
        q = cautious.actions(q)
        v = cautious.states(policy.values(q, settings.softness).clamp_(low, high))
        # The return after an action that the policy would not take says less about the policy.
        strayed = (batch.taken(q) != policy.values(q).index_select(0, batch.source)).index_select(0, following)
        decay = strayed.to(v.dtype).mul_(-settings.trace_cut).add_(1).mul_(settings.trace_decay)
        return v, lambda_returns(
            batch.reward, discount, v.index_select(0, batch.target), decay, batch.successor, horizon
        )

    q = torch.zeros_like(batch.counts) if problem.start is None else problem.start.to(batch.dtype)
    status: Status = "max_iterations"
    for iteration in range(1, settings.max_iterations + 1):
        v, returns = backup(q)
        offset = float(batch.mean(returns))
        weight = ridge.solve(returns.sub_(offset))
        before, q = q, batch.features.times(weight).add_(offset)
        if iteration % defaults.CHECK_EVERY and iteration < settings.max_iterations:
            continue
        moved, top, minus_bottom = batch.max(torch.stack([(q - before).abs_().max(), q.max(), -q.min()]))
        if moved <= settings.tolerance * (top + minus_bottom):
            status = "converged"
            break
    if not math.isfinite(moved):
        raise ValueError("the Q-values overflowed; scale the rewards down")
    change, model_error = problem.policy_change(before, q), None
    del before  # what follows needs the room
    if settings.lookahead and batch.num_actions > 1:
        advantages, model_error = modelled_advantages(ridge, v, gamma)
        weight = look_ahead(ridge, weight, advantages, problem.td_errors(q, v), settings.lookahead)
    if settings.action_caution and problem.offline:  # so that the linear policy avoids those actions too
        weight = weight + ridge.pooled.solve(cautious.actions(q).sub_(q))
    return Solution(weight, offset, status, iteration, change, model_error=model_error)


def look_ahead(ridge: ActionRidge, weight: Tensor, advantages: Tensor, errors: Tensor, most: float) -> Tensor:
    """``weight`` ``(A, k)`` with up to the share ``most`` of its advantages replaced by a model's ``(N, A)``.

    The share grows with the rows' Bellman ``errors`` ``(N,)``, measured against the spread of the advantages.
    """
    batch = ridge.batch
    noise = float(batch.mean(errors.abs()) / batch.mean(advantages.std(1)))
    if not defaults.QUIET < noise < torch.inf:
        return weight
    share = most * min((noise - defaults.QUIET) / (defaults.NOISY - defaults.QUIET), 1)
    modelled = state_ridge(batch, defaults.LOOKAHEAD_PENALTY * ridge.own_penalty).solve(batch.by_state(advantages))
    shift = share * (modelled - (weight - weight.mean(0)))
    # The actions that were taken keep their values, for the next solve to start from.
    return weight + shift - ridge.pooled.solve(batch.by_state(batch.taken(batch.features.times(shift))[:, None]))
