"""LSPI as published: policy iteration in which LSTDQ evaluates each policy exactly."""

import torch
from torch import Tensor

from torchpvf.control.solution import Problem, Solution, Status
from torchpvf.control.targets import lstdq
from torchpvf.regression.batch import Batch


def policy_iteration(problem: Problem, *, ridge: float | None, max_iterations: int, tolerance: float) -> Solution:
    """Repeat LSTDQ for the actions that the policy takes under the last weights (Lagoudakis and Parr, 2003).

    Its matrix has a block for each pair of actions, and only the rows whose next action changed are updated.
    The first actions follow from the Q-values ``start``, or from random weights. If the policies cycle or the
    cap is reached, the late iterate with the least Bellman error is returned.
    """
    batch, shape = problem.batch, (problem.batch.num_actions, problem.batch.features.width)
    gram, rewards = torch.block_diag(*batch.grams), batch.sums(batch.reward).flatten()
    ridge = 1e-10 * float(gram.diagonal().mean()) if ridge is None else ridge
    settings = {"ridge": ridge, "max_iterations": max_iterations, "tolerance": tolerance}
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(shape, generator=generator, dtype=torch.float64).to(gram.device)
    salt = torch.randint(2**62, (len(batch.states),), generator=generator).to(gram.device)

    cross = gram.new_zeros(*shape, *shape)
    actions = problem.policy.actions(batch.features.times(weight) if problem.start is None else problem.start)
    evaluated = torch.full_like(actions, -1)
    keys: list[int] = []  # a hash of each policy that was evaluated
    weights: list[Tensor] = []
    change = 0.0
    while (key := int(batch.sum((salt * actions).sum()))) not in keys and len(keys) < max_iterations:
        _move_rows(batch, cross, evaluated, actions)
        before, weight = weight, lstdq(gram, batch.sum(cross).view_as(gram), rewards, problem.gamma, ridge).view(shape)
        keys, weights, evaluated = [*keys, key], [*weights, weight], actions
        q = batch.features.times(weight)
        actions = problem.policy.actions(q)
        new, old = (q.gather(1, column[:, None])[:, 0] for column in (actions, evaluated))
        actions = torch.where(new - old > 1e-9 * new.abs(), actions, evaluated)  # rounding must not flip a tie
        change = batch.policy_change(evaluated, actions)
        if change == 0 or (len(keys) > 1 and (weight - before).square().sum() <= tolerance):
            return Solution(weight, 0.0, "converged", len(keys), change, q, settings=settings)
    status: Status = "cycle" if key in keys else "max_iterations"
    late = weights[keys.index(key) if key in keys else len(keys) // 2 :]
    weight = min(late, key=lambda weight: problem.bellman_error(batch.features.times(weight)))
    return Solution(weight, 0.0, status, len(keys), change, settings=settings)


def _move_rows(batch: Batch, cross: Tensor, old: Tensor, new: Tensor) -> None:
    """Update ``cross[a, :, a', :] = Σ φ(s) φ(s')ᵀ`` for a change of policy. An ``old`` of -1 is none."""
    rows = ((old != new).index_select(0, batch.target) * batch.alive).nonzero()[:, 0]
    base, step = batch.num_actions + 1, batch.features.cache_rows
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
            features = batch.features[source[part]]
            features = features.mul_(weight[part, None]) if merged else features
            product.addmm_(features.T, batch.features[target[part]], beta=int(start > first))
        blocks[action][now].add_(product)
        if was >= 0:
            blocks[action][was].sub_(product)
