"""The mathematics of the solvers, as pure functions of tensors."""

import torch
from torch import Tensor


def td_errors(reward: Tensor, discount: Tensor, next_value: Tensor, value: Tensor) -> Tensor:
    """``r + γ v(s') - Q(s, a)`` (Sutton, 1988). All are ``(N,)``; ``discount`` is 0 where the episode terminated."""
    return torch.addcmul(reward - value, discount, next_value)


def lambda_returns(
    reward: Tensor, discount: Tensor, next_value: Tensor, decay: Tensor, successor: Tensor, horizon: float
) -> Tensor:
    """``G = r + γ ((1 - λ) v(s') + λ G')`` (Peng and Williams, 1996), followed for at least ``horizon`` rows.

    All tensors are ``(N,)``. ``decay`` is each row's λ, and ``successor`` the row that continues it, or -1.
    """
    carry, jump = discount * decay * (successor >= 0), successor.clamp_min(0)
    returns, reach = torch.addcmul(reward, discount - carry, next_value), 1
    while reach < horizon:  # each pass doubles the rows that a return takes in
        returns.addcmul_(carry, returns.index_select(0, jump))
        carry, jump, reach = carry * carry.index_select(0, jump), jump.index_select(0, jump), 2 * reach
    return returns


def pessimism(value: Tensor, uncertainty: Tensor, floor: Tensor) -> Tensor:
    """What to subtract from ``value``: the share ``uncertainty``, in [0, 1], of its height above ``floor``.

    With leverage as the uncertainty, this is a bounded form of the penalty of Jin, Yang and Wang (2021).
    """
    return (value - floor).clamp_min_(0).mul_(uncertainty)


def lstdq(gram: Tensor, cross: Tensor, rewards: Tensor, gamma: float, ridge: float) -> Tensor:
    """The weights ``(n,)`` of a policy's Q-values (Lagoudakis and Parr, 2003), from sums over the rows.

    Args:
        gram: ``(n, n)``, ``Σ φ(s, a) φ(s, a)ᵀ``.
        cross: ``(n, n)``, ``Σ φ(s, a) φ(s', π(s'))ᵀ`` over the rows that did not terminate.
        rewards: ``(n,)``, ``Σ φ(s, a) r``.
    """
    matrix = torch.add(gram, cross, alpha=-gamma)
    matrix.diagonal().add_(ridge)
    weight, singular = torch.linalg.solve_ex(matrix, rewards)
    if singular or not weight.isfinite().all():
        raise ValueError("the LSTDQ system is singular; raise ridge, or use fewer features")
    return weight
