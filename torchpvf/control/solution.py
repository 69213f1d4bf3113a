"""What a solver is given, and what it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from torch import Tensor

from torchpvf.control.policies import Policy
from torchpvf.control.targets import td_errors
from torchpvf.regression.batch import Batch

Status = Literal["converged", "cycle", "max_iterations", "diverged"]


@dataclass(frozen=True)
class Problem:
    """Find the Q-values of ``policy`` on ``batch``.

    Attributes:
        start: Q-values ``(M, A)`` to continue from.
        offline: Whether this is all the data there will be, so that no mistake can be found by trying it.
        prior: From states to Q-values ``(n, A)`` that were learned elsewhere, for the actions that a table lacks.
    """

    batch: Batch
    policy: Policy
    gamma: float
    start: Tensor | None = None
    offline: bool = True
    prior: Callable[[Tensor], Tensor] | None = None

    def relative_to(self, level: float) -> "Problem":
        """The same problem, with ``level`` taken off every Q-value."""
        start, prior = None if self.start is None else self.start - level, self.prior
        shifted = None if prior is None else lambda states: prior(states) - level
        return replace(self, batch=self.batch.relative_to(level, self.gamma), start=start, prior=shifted)

    def td_errors(self, q: Tensor, v: Tensor) -> Tensor:
        batch = self.batch
        return td_errors(batch.reward, self.gamma * batch.alive, v.index_select(0, batch.target), batch.taken(q))

    def bellman_error(self, q: Tensor) -> float:
        return float(self.batch.mean(self.td_errors(q, self.policy.values(q)).double().square()).sqrt())

    def policy_change(self, before: Tensor, after: Tensor) -> float:
        return self.batch.policy_change(self.policy.actions(before).short(), self.policy.actions(after).short())


@dataclass(frozen=True)
class Solution:
    weight: Tensor  # (A, k), for the actions that occur
    offset: float = 0.0  # added to every Q-value
    status: Status = "converged"
    iterations: int = 1
    policy_change: float = 0.0
    q: Tensor | None = None  # (M, A) at the batch's states, if the solver has them at hand
    model_error: float | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # the values used, where options left them open

    def weight_for_all(self, seen: Tensor) -> Tensor:
        """With a row for every action. One that is not ``seen`` gets the mean of the others."""
        weight = self.weight.mean(0).repeat(len(seen), 1)
        weight[seen] = self.weight
        return weight


@dataclass(frozen=True)
class Report:
    """How a solve ended.

    Attributes:
        status: ``"converged"``; ``"cycle"`` if policy iteration came back to an earlier policy;
            ``"max_iterations"``; or ``"diverged"`` if the values had to be scaled back into their bounds.
        policy_change: The share of greedy actions that the last iteration changed.
        bellman_error: The root mean square temporal-difference error, in units of reward.
        action_counts: Rows in the data for each action label.
    """

    status: Status
    iterations: int
    policy_change: float
    bellman_error: float
    action_counts: dict[int, int] = field(default_factory=dict)

    @property
    def missing_actions(self) -> list[int]:
        """Actions that never occur in the data. The agent never chooses them."""
        return [label for label, count in self.action_counts.items() if count == 0]
