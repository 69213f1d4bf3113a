"""A least-squares model of what each action does, and the advantages that one step of it implies.

Where values are rough, the differences between actions drown in the error of fitting them. What an action does
to the state is smooth and easy to fit, so the value of where each action would have led is a steadier guide.
"""

import torch
from torch import Tensor

from torchpvf.regression.ridge import ActionRidge


class Effects:
    """How the rows' ``outcomes`` ``(N, c)`` under each action differ from their mean over the actions.

    Attributes:
        error: The root mean square of the fit's residuals, as a share of each column's spread.
    """

    def __init__(self, ridge: ActionRidge, outcomes: Tensor) -> None:
        self.batch = batch = ridge.batch
        outcomes = outcomes.double() - batch.mean(outcomes.double())
        self.spread = batch.mean(outcomes.square()).sqrt().clamp_min(1e-300)
        scaled = (outcomes / self.spread).to(batch.dtype)
        weight = ridge.solve(scaled)
        common = batch.features.times(weight.mean(0))[batch.source]
        self.weight = weight - weight.mean(0)
        self.taken = torch.zeros_like(outcomes)  # the effect of each row's own action
        for action in range(batch.num_actions):
            self.taken = torch.where(batch.action[:, None] == action, self.of(action), self.taken)
        self.error = float(batch.mean((scaled - common - self.taken / self.spread).square()).mean().sqrt())

    def of(self, action: int) -> Tensor:
        """``(N, c)`` the effect that this action would have had in each row."""
        return self.batch.features.times(self.weight[action])[self.batch.source] * self.spread


def modelled_advantages(ridge: ActionRidge, v: Tensor, gamma: float) -> tuple[Tensor, float]:
    """``(N, A)`` each row's ``r + γ v(s')`` had each action been taken, less their mean; and the model's error."""
    batch, actions = ridge.batch, range(ridge.batch.num_actions)
    after = batch.states[batch.target].double()
    moves = Effects(ridge, after - batch.states[batch.source])
    level = float(batch.mean(v[batch.source]))
    value = ridge.pooled.solve(v[:, None] - level)
    landings = (after - moves.taken + moves.of(action) for action in actions)
    ahead = gamma * (torch.cat([batch.basis.approximate(states, value) for states in landings], 1) + level)
    # What the move does not account for: the reward, and losing the future when the episode ends.
    rest = batch.reward - (1 - batch.alive) * ahead.gather(1, batch.action[:, None])[:, 0]
    ahead += batch.features.times(ridge.solve((rest - batch.mean(rest)).to(batch.dtype)))[batch.source]
    return (ahead - ahead.mean(1, keepdim=True)).to(batch.dtype), moves.error
