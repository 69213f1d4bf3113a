"""What a solver returns."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from torch import Tensor

Status = Literal["converged", "cycle", "max_iterations"]


class Solution(NamedTuple):
    weight: Tensor  # (A, k), for the actions that occur
    offset: float  # added to every Q-value
    status: Status
    iterations: int
    policy_change: float
    q: Tensor | None = None  # (M, A) at the batch's states, if the solver has them at hand

    def weight_for_all(self, seen: Tensor) -> Tensor:
        """With a row for every action. One that is not ``seen`` gets the mean of the others."""
        weight = self.weight.mean(0).repeat(len(seen), 1)
        weight[seen] = self.weight
        return weight


@dataclass(frozen=True)
class Report:
    """How a solve ended.

    Attributes:
        status: ``"converged"``; ``"cycle"`` if policy iteration came back to an earlier policy; or
            ``"max_iterations"``.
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
