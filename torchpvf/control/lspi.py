"""Least-squares policy iteration."""

from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from torchpvf import limits
from torchpvf.bases import Basis
from torchpvf.control.batch import Batch
from torchpvf.control.damped import Damping, damped_backups
from torchpvf.control.exact import policy_iteration
from torchpvf.control.head import LinearHead
from torchpvf.control.solution import Solution
from torchpvf.control.table import is_complete, table_backups
from torchpvf.graph.arrays import working_dtype
from torchpvf.options import Count, Fraction, NonNegative, Positive, checked

SMOOTHING = {"ridge", "advantage_ridge", "trace_decay", "softness", "caution", "action_caution"}


class LSPIHead(LinearHead):
    """Q-values that are linear in the features, learned by least squares.

    Args:
        gamma: The discount.
        solver: ``"exact"`` is LSPI as published: policy iteration with LSTDQ. ``"damped"`` takes many small
            least-squares backups instead, and is far steadier.
        ridge: Exact: added to the diagonal; by default just enough to solve. Damped: the penalty on the
            roughness of what the actions have in common. Penalties count against sums, not means.
        max_iterations: Exact: 30. Damped: 30 from earlier Q-values, else 300; more for discrete states.
        tolerance: Exact: stop when ``‖w - w'‖²`` is at most this. Damped: when no Q-value moves by more than
            this share of their range.
        advantage_ridge: Damped: the penalty on the roughness of the differences between actions.
        trace_decay: Damped: λ of the λ-returns.
        trace_cut: Damped: the share of λ that is lost after a non-greedy action: 0 is Peng's, 1 Watkins's.
        softness: Damped: the weight of the mean over actions beside the maximum. It keeps a slope where
            values saturate. By default it fades as the data grows.
        caution: Damped: how far the values of unfamiliar states are pulled down.
        action_caution: Damped: the same for actions that are rare in a state. Online, it sets in by default
            from 10,000 steps, unless the basis is one of moves.
        recency: Damped, continuous states: a row's weight is this power of its place in the order, so that the
            fit is best where the present policy goes. By default 1 online and 0 offline.
        lookahead: Damped, continuous states: the largest share of the advantages that is taken from a one-step
            model of the actions' effects. It is used as far as the Bellman error exceeds the advantages. By
            default 0.9 online, and 0 offline or on a basis of moves.
        max_samples: Damped: a round of training solves on this many transitions, drawn anew from all there
            are. Online, the first quarter is fixed. Offline, the solution is then refined on ever more, up to all.

    Discrete states get no λ, softness or caution by default, and a complete basis gets no penalty either.

    Attributes:
        weight, bias: ``(num_actions, num_features)`` and ``(num_actions,)``.
        report: How the last solve ended.
    """

    @checked
    def __init__(
        self,
        gamma: Fraction = 0.99,
        *,
        solver: Literal["damped", "exact"] = "damped",
        ridge: NonNegative | None = None,
        max_iterations: Count | None = None,
        tolerance: NonNegative | None = None,
        advantage_ridge: Positive | None = None,
        trace_decay: Fraction | None = None,
        trace_cut: Fraction | None = None,
        softness: Fraction | None = None,
        caution: NonNegative | None = None,
        action_caution: NonNegative | None = None,
        recency: NonNegative | None = None,
        lookahead: Fraction | None = None,
        max_samples: Count = 30_000,
    ) -> None:
        super().__init__()
        if gamma == 1 and solver == "damped":
            raise ValueError("gamma=1 needs solver='exact'; the damped solver takes gamma below 1")

    def check_size(self, num_features: int, num_actions: int) -> None:
        limit = limits.EXACT_WEIGHTS if self.options.solver == "exact" else limits.WEIGHTS
        limit.check(num_features * num_actions)

    def sample_limit(self, basis: Basis) -> int | None:
        return None if self.options.solver == "exact" or basis.discrete else self.options.max_samples

    def _precision(self, basis: Basis) -> torch.dtype:
        return torch.float64 if self.options.solver == "exact" or basis.discrete else working_dtype(basis.device)

    def _solve(self, batch: Batch, start: Tensor | None, offline: bool) -> Solution:
        options, basis = self.options, batch.basis
        if options.solver == "exact":
            return policy_iteration(
                batch,
                start,
                gamma=options.gamma,
                ridge=options.ridge,
                max_iterations=options.max_iterations or 30,
                tolerance=options.tolerance or 0.0,
            )
        given = {name: value for name, value in vars(options).items() if value is not None}
        if is_complete(basis) and not given.keys() & SMOOTHING:
            return table_backups(batch, start, gamma=self.gamma, max_iterations=options.max_iterations or 50_000)
        defaults = Damping.defaults(batch, self.gamma, warm=start is not None, offline=offline)
        return damped_backups(
            batch, start, replace(defaults, **{k: v for k, v in given.items() if k in vars(defaults)})
        )
