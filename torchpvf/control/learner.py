"""The learn phase for Q-values: refit the basis, then solve on it."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from torchpvf import defaults
from torchpvf.bases.base import TooFewStatesError
from torchpvf.control.head import Task
from torchpvf.control.policies import Greedy
from torchpvf.control.solution import Problem
from torchpvf.data.transitions import Transitions
from torchpvf.graph.laplacian import DisconnectedGraphWarning
from torchpvf.regression.batch import Batch
from torchpvf.regression.ranks import Ranks

if TYPE_CHECKING:
    from torchpvf.control.agent import LinearAgent
    from torchpvf.control.linear import LinearHead


SOLVER_SCALARS = ("bellman_error", "policy_change", "iterations")


class QLearner:
    """Fits the basis anew as the data and the policy change, and solves from the last round's Q-values.

    Attributes:
        informed: Whether the Q-values say anything about the task; ``None`` before there are any.
        ended: Whether any episode has terminated.
        batch: What the last round solved on.
    """

    def __init__(self, agent: "LinearAgent", head: "LinearHead", task: Task) -> None:
        basis, spaces = agent.basis, task.spaces
        if spaces.continuous:
            raise ValueError(f"{type(head).__name__} needs enumerated actions; give action_bins")
        limit = head.weight_limit(basis)
        limit.check(basis.planned_features(spaces.obs_width) * len(spaces.labels))
        basis.max_features = limit.most // len(spaces.labels)
        self.agent, self.head, self.gamma, self.keep_basis = agent, head, head.gamma, task.keep_basis
        adapts = basis.adapts and not task.keep_basis and head.sample_limit(basis)
        self.offline_rounds = defaults.OFFLINE_ROUNDS if adapts else 1
        self.informed: bool | None = agent.facts.get("informed", True) if task.going_on else None
        self.ended, self._basis_notes = False, list[str]()
        self.batch: Batch | None = None

    @property
    def needs_random_walk(self) -> bool:
        """Whether the basis is still waiting for uniformly random steps to be fitted on."""
        return self.agent.basis.needs_random_walk and not self.keep_basis

    def learn(
        self, data: Transitions, rng: np.random.Generator, ranks: Ranks, *, progress: float, offline: bool
    ) -> dict[str, float]:
        agent, head, self.batch = self.agent, self.head, None
        if self.needs_random_walk and not offline and progress < defaults.RANDOM_WALK_SHARE:
            return {}
        limit = head.sample_limit(agent.basis)
        working = data.sample(limit and ranks.share(limit), rng, 0.0 if offline else defaults.EARLIEST_SHARE)
        start = None if self.informed is None else self._q_values(working.index.states)
        once = self.needs_random_walk or (offline and self.offline_rounds == 1)  # then the basis sees every row
        if not self.keep_basis and not self._refit(data if once else working, ranks, last=progress >= 1):
            return {}
        batch = self._solve(head.batch(agent.basis, working, ranks), start, offline)
        size = int(ranks.sum(torch.tensor(len(data))))
        while offline and progress >= 1 and limit and limit < size:  # carry the solution over to ever more rows
            limit = size if 12 * limit > size else 6 * limit
            del batch  # before the next one is made
            batch = head.batch(agent.basis, data if limit == size else data.sample(ranks.share(limit), rng), ranks)
            self._solve(batch, batch.features.times(head.weight).add_(head.bias), offline)
        self.batch, self.ended = None if offline else batch, bool(ranks.sum(data.terminated.sum()))
        self.informed = offline or has_signal(data, ranks)
        agent.bind(data.spaces, informed=self.informed, keep_basis=self.keep_basis)
        scalars = {f"solver/{name}": head.facts["report"][name] for name in SOLVER_SCALARS}
        scalars |= {"basis/num_features": agent.basis.num_features, "model/error": head.facts["model_error"]}
        return {tag: value for tag, value in scalars.items() if value is not None}

    @torch.no_grad()
    def _q_values(self, states: Tensor) -> Tensor:
        if not self.informed:  # they hold only rounding and the penalty's pull
            return self.head.bias.new_zeros(len(states), len(self.head.bias))
        return self.agent.basis.approximate(states.to(self.head.device), self.head.weight) + self.head.bias

    def _solve(self, batch: Batch, start: Tensor | None, offline: bool) -> Batch:
        start = start if start is None or batch.seen.all() else start[:, batch.seen]
        self.head.fit(Problem(batch, Greedy(), self.gamma, start, offline))
        return batch

    def _refit(self, data: Transitions, ranks: Ranks, *, last: bool) -> bool:
        """Fit the basis on rank 0 and share it. Returns whether there is a basis to solve on."""
        basis, refusal = self.agent.basis, None
        if ranks.rank == 0:
            try:
                with warnings.catch_warnings(record=True) as caught:  # only the last round's matter
                    warnings.simplefilter("always", DisconnectedGraphWarning)
                    basis.refit(data, self.head.weight) if self.informed else basis.fit(data)
                self._basis_notes = [str(warning.message) for warning in caught]
            except TooFewStatesError as error:
                refusal = str(error)
        if refusal := ranks.from_first(refusal):
            if last and not basis.fitted:
                raise TooFewStatesError(refusal)
            self._basis_notes = [f"the basis is that of an earlier round, as it could not be fitted again: {refusal}"]
            return basis.fitted
        ranks.share_state(basis)
        self.keep_basis = basis.needs_random_walk
        return True

    def notes(self, data: Transitions, ranks: Ranks) -> list[str]:
        notes = []
        if missing := self.head.report.missing_actions:
            notes.append(f"the actions {missing} never occur in the data, and will never be chosen")
        if not has_signal(data, ranks) and len(data.spaces.labels) > 1:
            notes.append(
                "found nothing to learn from: no episode reached an end state and the reward never depended "
                "on the state; gather more steps, or check the rewards"
            )
        return notes + self._basis_notes

    def state_dict(self) -> dict[str, Any]:
        return {"agent": self.agent.state_dict(), "keep_basis": self.keep_basis, "informed": self.informed}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.agent.load_state_dict(state["agent"])
        self.keep_basis, self.batch = bool(state["keep_basis"]), None
        in_version_1 = state.get("scout_share", 0) < 1 if self.agent.fitted else None
        self.informed = state.get("informed", in_version_1)


def has_signal(data: Transitions, ranks: Ranks) -> bool:
    """Whether any state differs from another in what follows it: an ending, or another reward."""
    action = data.action_index
    empty = torch.full((len(data.spaces.labels),), torch.inf, dtype=torch.float64)
    low = ranks.min(empty.scatter_reduce(0, action, data.reward, "amin"))
    high = ranks.max((-empty).scatter_reduce(0, action, data.reward, "amax"))
    return bool(ranks.sum(data.terminated.sum()) > 0) or bool((high > low).any())
