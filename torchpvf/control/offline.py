"""Continuous actions from a log: start as its controller, stray from it by stages, and keep the stage that is best."""

import copy
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from torchpvf.control.head import Task
from torchpvf.control.imagination import Bonus
from torchpvf.control.imitation import ROWS, Judge, logged_values, written_in
from torchpvf.control.model_learner import SAMPLE, ModelLearner
from torchpvf.data.spaces import Spaces
from torchpvf.data.transitions import Transitions
from torchpvf.defaults import Modelling
from torchpvf.estimation.neighbors import Neighbors
from torchpvf.models.behavior import Behavior
from torchpvf.models.dynamics import Dynamics, Steps
from torchpvf.regression.ranks import Ranks

if TYPE_CHECKING:
    from torchpvf.control.actor_critic import ActorCriticHead
    from torchpvf.control.agent import LinearAgent

# Both penalties are in spreads of the reward.
ANCHORS = (0.1, 0.03, 0.01, 0.003, 0.001, 0.0003)  # in each stage, for an action one deviation from the usual one
OUTSIDE = 2.0  # for a step that is twice as far from the log as its own steps are
PATIENCE = 3  # stages in a row that are no better than the best, before the rest are left out


class _Dynamics(Dynamics):
    """Keeps its weights while ``settled``, as the rows do not change from stage to stage."""

    settled = False

    def fit(self, steps: Steps, updates: int, generator: torch.Generator) -> None:
        if not (self.settled and self.rows):
            super().fit(steps, updates, generator)


class CautiousLearner(ModelLearner):
    """A ``ModelLearner`` that is pessimistic about a log which it gets before any step of its own."""

    def __init__(self, agent: "LinearAgent", head: "ActorCriticHead", task: Task) -> None:
        super().__init__(agent, head, task)
        self.model: _Dynamics = _Dynamics(Modelling())
        self._log: Transitions | None = None
        self._penalties: list[Bonus] = []
        self._imitation = 0.0  # 1 if no stage beat the clone

    def learn(
        self, data: Transitions, rng: np.random.Generator, ranks: Ranks, *, progress: float, offline: bool
    ) -> dict[str, float]:
        if not offline or self.model.rows:
            return super().learn(data, rng, ranks, progress=progress, offline=offline)
        self._log, self._rng = data, rng
        try:
            scalars = super().learn(data, rng, ranks, progress=progress, offline=offline)
        finally:
            self._log, self._penalties, self.model.settled = None, [], False
        if self.agent.fitted:
            self.agent.bind(
                **{**self.agent.facts, "spaces": data.spaces, "imitation": ranks.from_first(self._imitation)}
            )
        return scalars

    def bonuses(self, offline: bool) -> list[Bonus]:
        return [*super().bonuses(offline), *self._penalties]

    def _round(self, steps: Steps, spaces: Spaces, share: float, progress: float, offline: bool) -> dict[str, float]:
        if self._log is None:
            return super()._round(steps, spaces, share, progress, offline)
        agent, model, rng, usable = self.agent, self.model, self._rng, steps.without_runaways()
        model.look_for_angles(usable)
        model.fit(usable, self.head.options.model_updates * min(1 + len(usable.obs) // 2_000, 4), self.generator)
        model.settled, behavior = True, Behavior(usable.obs, usable.action, 0, rng)
        if not self.going_on:
            self._clone(behavior, self._log, rng)
        judge = Judge(self._log, self.head, rng)
        rows = torch.cat([model.states, 1.5 * model.actions], 1)
        neighbors = Neighbors(rows[:: max(len(rows) // SAMPLE, 1)], 0, rng)
        best, kept, waited = judge(agent), copy.deepcopy(agent.state_dict()), 0
        self._imitation = float(not self.going_on)
        for anchor in ANCHORS:
            self._penalties = [_Penalty(model, behavior, neighbors, anchor)]
            scalars = super()._round(steps, spaces, share, progress, offline)
            if (score := judge(agent)) > best:
                best, kept, waited, self._imitation = score, copy.deepcopy(agent.state_dict()), 0, 0.0
            elif (waited := waited + 1) == PATIENCE:
                break
        agent.load_state_dict(kept)
        return {**scalars, "basis/num_features": agent.basis.num_features}

    def _clone(self, behavior: Behavior, data: Transitions, rng: np.random.Generator) -> None:
        """Make the agent the logged controller, on a basis that is stretched where its action changes."""
        rows = torch.from_numpy(rng.permutation(len(data))[:ROWS])
        states, values = behavior.around(data.obs[rows], rng), logged_values(data, self.gamma)[rows].repeat(2)
        action = behavior.usual(states)[0].clamp(-0.98, 0.98)
        for _ in range(1 if self.keep_basis else 3):
            if not self.keep_basis:
                self._refit_basis(states[: min(SAMPLE, len(rows))], curious=False)
            policy = written_in(self.agent.basis, states, action.atanh(), 1.1 - action.square().mean(1))
            weight = torch.cat([policy, written_in(self.agent.basis, states, values[:, None])])
            self.head.assign(weight[:, :-1].clone(), weight[:, -1].clone(), data.spaces, self.gamma)
            self.agent.bind(data.spaces)


class _Penalty:
    """For actions unlike the logged controller's, unless it acted at random, and for steps unlike any in the log."""

    def __init__(self, model: Dynamics, behavior: Behavior, neighbors: Neighbors, anchor: float) -> None:
        self.model, self.behavior, self.neighbors, self.anchor = model, behavior, neighbors, anchor

    def __call__(self, states: Tensor, actions: Tensor, next_states: Tensor) -> Tensor:
        usual, deviation = (x.detach() for x in self.behavior.usual(self.model.coordinates.unscale(states.detach())))
        straying = ((actions - usual) / (deviation + 0.1)).square() * (1 - 2 * deviation).clamp_min(0)
        outside = self.neighbors.excess(torch.cat([states, 1.5 * actions], 1))
        return -self.anchor * straying.mean(1) - OUTSIDE * outside.tanh()
