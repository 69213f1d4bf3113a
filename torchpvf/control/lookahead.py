"""Advantages from one step of a least-squares model of what each action does.

Where values are rough, the differences between actions drown in the error of fitting them. What an action does
to the state is smooth and easy to fit, so the value of where each action would have led is a steadier guide.
"""

import torch
from torch import Tensor

from torchpvf.control.regression import SharedRidge

# The model gets no share while the Bellman error is under the first of these times the advantages' spread, and
# all that it may have from the second.
QUIET, NOISY = 0.45, 0.85


def look_ahead(ridge: SharedRidge, weight: Tensor, v: Tensor, error: Tensor, gamma: float, most: float) -> Tensor:
    """``weight`` ``(A, k)`` with up to the share ``most`` of its advantages replaced by the model's.

    Args:
        v: ``(M,)`` the states' values.
        error: ``(N,)`` the rows' Bellman errors.
    """
    batch = ridge.batch
    advantages = _advantages(ridge, v, gamma)
    noise = float(batch.mean(error.abs()) / batch.mean(advantages.std(1)))
    if not QUIET < noise < torch.inf:
        return weight
    modelled = ridge.solve_rows(advantages, ridge.own_penalty / 10)
    shift = most * min((noise - QUIET) / (NOISY - QUIET), 1) * (modelled - (weight - weight.mean(0)))
    # The actions that were taken keep their values, for the next solve to start from.
    return weight + shift - ridge.solve_rows(batch.taken(batch.values(shift))[:, None])


def _advantages(ridge: SharedRidge, v: Tensor, gamma: float) -> Tensor:
    """``(N, A)``: each row's ``r + γ v(s')`` had each action been taken, less the mean over the actions."""
    batch = ridge.batch
    after = batch.states[batch.target].double()
    change = after - batch.states[batch.source]
    unit = batch.ranks.max(change.abs().amax(0)).clamp_min(1e-300)
    effects = torch.stack([_effect(ridge, column) for column in (change / unit).T.to(batch.dtype)], 1)
    undone = after.clone()  # the next state, without the effect of the action that was taken
    for action, effect in enumerate(effects):
        rows = batch.action == action
        undone[rows] -= batch.values(effect)[batch.source[rows]] * unit
    level = float(batch.mean(v[batch.source]))
    value = ridge.solve_everywhere(v[:, None] - level)
    landings = (undone + batch.values(effect)[batch.source] * unit for effect in effects)
    ahead = gamma * (torch.cat([batch.basis.approximate(states, value) for states in landings], 1) + level)
    # What the move does not account for: the reward, and losing the future when the episode ends.
    rest = batch.reward - (1 - batch.alive) * ahead.gather(1, batch.action[:, None])[:, 0]
    ahead += batch.values(_effect(ridge, rest.to(batch.dtype)))[batch.source]
    return (ahead - ahead.mean(1, keepdim=True)).to(batch.dtype)


def _effect(ridge: SharedRidge, outcome: Tensor) -> Tensor:
    """Weights ``(A, k)`` for how ``outcome`` ``(N,)`` under each action differs from the mean over the actions."""
    batch = ridge.batch
    weight = ridge.solve(batch.project(batch.tally(outcome - float(batch.mean(outcome)))))
    return weight - weight.mean(0)
