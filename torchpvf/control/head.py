"""The linear head's shared part: Q-values from features."""

from dataclasses import asdict
from typing import Self

import torch
from torch import Tensor, nn

from torchpvf import limits
from torchpvf.bases import Basis
from torchpvf.control.batch import Batch
from torchpvf.control.ranks import ALONE, Ranks
from torchpvf.control.solution import Report, Solution
from torchpvf.data.transitions import Transitions
from torchpvf.fitted import Fitted


class LinearHead(Fitted):
    """``Q(s, ·) = weight · φ(s) + bias``, with a row of weights for each action.

    An action that the data lacks is given the other actions' mean value less a margin, so it is never the
    best. A subclass implements ``_solve``.

    Shapes:
        Input ``(*, num_features)``; output ``(*, num_actions)``.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self) -> None:
        super().__init__("weight", "bias")

    @property
    def gamma(self) -> float:
        return float(self.options.gamma)

    @property
    def report(self) -> Report:
        """How the last solve ended."""
        self.require_fitted()
        return Report(**{**self.facts.report, "action_counts": dict(self.facts.report["action_counts"])})

    def forward(self, features: Tensor) -> Tensor:
        self.require_fitted()
        return nn.functional.linear(features.double(), self.weight, self.bias).to(features.dtype)

    def to_linear(self) -> nn.Linear:
        """A trainable ``nn.Linear`` with these weights, to warm-start a gradient-based agent."""
        self.require_fitted()
        linear = nn.utils.skip_init(nn.Linear, *self.weight.shape[::-1], device=self.device)
        linear.load_state_dict({"weight": self.weight, "bias": self.bias})
        return linear

    def check_size(self, num_features: int, num_actions: int) -> None:
        limits.WEIGHTS.check(num_features * num_actions)

    def sample_limit(self, basis: Basis) -> int | None:
        """How many transitions a round of training should solve on, or ``None`` for all."""
        return None

    def batch(self, basis: Basis, data: Transitions, ranks: Ranks = ALONE) -> Batch:
        """``data`` on a fitted basis, ready for ``fit``."""
        basis.check_width(data.spaces.obs_width)
        self.check_size(basis.num_features, len(data.spaces.labels))
        return Batch(basis, data, self._precision(basis), ranks)

    @torch.no_grad()
    def fit(self, batch: Batch, start: Tensor | None = None, *, offline: bool = True) -> Self:
        """Solve for the weights. ``LinearAgent.fit`` is the usual way to call this.

        Args:
            start: Q-values ``(states, actions)`` at ``batch.states`` to continue from.
            offline: Whether this is all the data there will be, so that no mistake can be found by trying it.
        """
        solution = self._solve(batch, start if start is None or batch.seen.all() else start[:, batch.seen], offline)
        q = batch.values(solution.weight).add_(solution.offset) if solution.q is None else solution.q
        report = Report(
            solution.status, solution.iterations, solution.policy_change, batch.bellman_error(q, self.gamma)
        )
        counts = list(zip(batch.spaces.labels, batch.action_counts.long().tolist(), strict=True))
        weight = solution.weight_for_all(batch.seen)
        margin = 0.1 * (float(batch.ranks.max(q.abs().max())) or 1)
        bias = solution.offset - margin * (~batch.seen).double()
        self.to(weight.device)._store({"report": {**asdict(report), "action_counts": counts}}, weight=weight, bias=bias)
        return self

    def _precision(self, basis: Basis) -> torch.dtype:
        return torch.float64

    def _solve(self, batch: Batch, start: Tensor | None, offline: bool) -> Solution:
        raise NotImplementedError
