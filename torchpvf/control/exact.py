"""LSPI as published: policy iteration in which LSTDQ evaluates each policy exactly."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchpvf.control.batch import Batch
from torchpvf.control.solution import Solution


class _Iterate(NamedTuple):
    policy_key: int
    weight: Tensor


def policy_iteration(
    batch: Batch, start: Tensor | None, *, gamma: float, ridge: float | None, max_iterations: int, tolerance: float
) -> Solution:
    """Repeat ``A w = b`` for the greedy policy ``π`` of the last weights::

        A = Σ φ(s, a) (φ(s, a) - γ φ(s', π(s')))ᵀ + ridge·I,    b = Σ φ(s, a) r

    ``A`` has a block for each pair of actions, and only the rows whose greedy action changed are updated.
    The first policy is greedy in the Q-values ``start``, or in random weights. If the policies cycle or the
    cap is reached, the late iterate with the least Bellman error is returned.
    """
    num_actions, size = batch.num_actions, batch.basis.num_features
    fixed = torch.block_diag(*batch.grams)
    fixed.diagonal().add_(1e-10 * fixed.diagonal().mean() if ridge is None else ridge)
    b = batch.project(batch.tally(batch.reward)).flatten()
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(num_actions, size, generator=generator, dtype=torch.float64).to(b.device)
    salt = torch.randint(2**62, (len(batch.states),), generator=generator).to(b.device)

    cross = b.new_zeros(num_actions, size, num_actions, size)
    policy = (batch.values(weight) if start is None else start).max(1).indices
    evaluated = torch.full_like(policy, -1)
    history: list[_Iterate] = []
    key = int(batch.ranks.sum((salt * policy).sum()))
    while True:
        _move_rows(batch, cross, evaluated, policy)
        solved, singular = torch.linalg.solve_ex(
            torch.add(fixed, batch.ranks.sum(cross).view_as(fixed), alpha=-gamma), b
        )
        if singular or not solved.isfinite().all():
            raise ValueError("the LSTDQ system is singular; raise ridge, or use fewer features")
        moved = float((solved - weight.flatten()).square().sum())
        weight, evaluated = solved.view(num_actions, size), policy
        q = batch.values(weight)
        best, greedy = q.max(1)
        # Rounding must not flip a tie back and forth.
        policy = torch.where(best - q.gather(1, policy[:, None])[:, 0] > 1e-9 * best.abs(), greedy, policy)
        change = batch.policy_change(evaluated, policy)
        history.append(_Iterate(key, weight))
        if change == 0 or (len(history) > 1 and moved <= tolerance):
            return Solution(weight, 0.0, "converged", len(history), change, q)
        key = int(batch.ranks.sum((salt * policy).sum()))
        keys = [iterate.policy_key for iterate in history]
        if key in keys or len(history) == max_iterations:
            late = history[keys.index(key) if key in keys else len(history) // 2 :]
            chosen = min(late, key=lambda iterate: batch.bellman_error(batch.values(iterate.weight), gamma))
            return Solution(chosen.weight, 0.0, "cycle" if key in keys else "max_iterations", len(history), change)


def _move_rows(batch: Batch, cross: Tensor, old: Tensor, new: Tensor) -> None:
    """Update ``cross[a, :, a', :] = Σ φ(s) φ(s')ᵀ`` for a change of policy. An ``old`` of -1 is none."""
    rows = ((old != new).index_select(0, batch.target) * batch.alive).nonzero()[:, 0]
    base, step = batch.num_actions + 1, batch.cache_rows
    moves = ((old + 1) * base + new).index_select(0, batch.target.index_select(0, rows))
    kinds, order = moves.add_(batch.action.index_select(0, rows), alpha=base**2).sort(stable=True)
    kinds, counts = kinds.unique_consecutive(return_counts=True)
    rows = rows.index_select(0, order)
    source, target, weight = (column.index_select(0, rows) for column in (batch.source, batch.target, batch.weight))
    blocks, merged, end = [part.unbind(1) for part in cross], bool((weight != 1).any()), 0
    product = torch.empty_like(blocks[0][0])
    for kind, count in zip(kinds.tolist(), counts.tolist(), strict=True):
        action, was, now = kind // base**2, kind // base % base - 1, kind % base
        first, end = end, end + count
        for start in range(first, end, step):
            part = slice(start, min(start + step, end))
            features = batch.features(source[part])
            features = features.mul_(weight[part, None]) if merged else features
            product.addmm_(features.T, batch.features(target[part]), beta=int(start > first))
        blocks[action][now].add_(product)
        if was >= 0:
            blocks[action][was].sub_(product)
