"""A model of a log's process, in the log's own terms and with the log's own noise."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchpvf.data.transitions import Transitions
from torchpvf.defaults import Modelling
from torchpvf.estimation.columns import Columns
from torchpvf.graph.coordinates import spread
from torchpvf.models.dynamics import Dynamics, Steps
from torchpvf.regression.ridge import Ridge

UPDATES = 600
MARGIN = 5.0  # spreads past the log's range, to which states and low rewards may go before they are held


class Coding:
    """A log as models take it: actions about as large as 1, or one-hot, and every move by the short way round.

    Attributes:
        inputs: ``(N, n)`` each row's state and action, in units of their spread.
    """

    def __init__(self, data: Transitions) -> None:
        self.columns, self.count = Columns(data), len(data.spaces.labels)
        obs, action = data.obs.double(), data.action_index if self.count else data.action.double()
        self.center, self.spread = obs.mean(0), spread(obs, np.inf)
        self.middle, self.reach = action.double().mean(0), 1.5 * spread(action.double())
        after = obs + torch.from_numpy(self.columns.unwrapped((data.next_obs - obs).numpy()))
        self.steps = Steps(
            obs, self.actions(action), data.reward, after, data.terminated, torch.zeros_like(data.episode)
        )
        self.inputs = self.joined(obs, self.steps.action)

    def actions(self, action: Tensor) -> Tensor:
        return torch.eye(self.count + 1).double()[action, :-1] if self.count else (action - self.middle) / self.reach

    def joined(self, obs: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([(obs - self.center) / self.spread, 1.5 * actions], 1).float()


class Member:
    """``Dynamics`` that are fitted to some ``rows``, and whose moves borrow the residuals of logged ones.

    Each column's prediction leans towards a linear one, as far as that does better on the other rows. A network that
    has learned the noise of a column such as the weather would otherwise let it wander off.

    Args:
        rescaling: From 0 to 1, how far a borrowed residual is scaled to the error that is expected in its new place.
            Below 1, rewards borrow residuals too, which mends what the network rounds off, such as a kink.
    """

    def __init__(self, coding: Coding, rows: Tensor, rescaling: float, rng: np.random.Generator) -> None:
        self.columns, self.rescaling, steps = coding.columns, rescaling, coding.steps
        self.model = model = Dynamics(Modelling(imagined=0))  # imagined next states would blur the rewards
        model.periods = {place: period for place, period in enumerate(self.columns.period.tolist()) if period}
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        model.fit(Steps(*(column[rows] for column in steps)), min(UPDATES, 50 + len(rows) // 5), generator)
        model.low, model.high = model.low - MARGIN, model.high + MARGIN
        low, high = model.reward_range  # a reward may be worse than any in the log, but is not credited with more
        model.reward_range = low - MARGIN * (high - low), high
        states, actions, after = self._scaled(steps.obs), steps.action.float(), self._scaled(steps.next_obs)
        inputs, unseen = self._linear_inputs(states, actions), rows.bincount(minlength=len(states)) == 0
        ridge = Ridge(inputs[rows].double(), torch.full((inputs.shape[1],), 1e-3, dtype=torch.float64))
        self.linear, self.lean = ridge.solve(after[rows].double()).T.float(), torch.zeros(states.shape[1])
        predicted, self.log_errors = model.step(states, actions)
        if unseen.any():
            missed, towards = (after - predicted)[unseen], (inputs @ self.linear - predicted)[unseen]
            self.lean = ((missed * towards).sum(0) / towards.square().sum(0).clamp_min(1e-30)).clamp(0, 1)
        self.residuals = after - self._predict(states, actions)[0]
        reward, going = self._outcome(states, actions, after)
        self.reward_residuals = (steps.reward - reward) * (~steps.terminated & (going > 0.99) & (rescaling < 1))

    def _linear_inputs(self, states: Tensor, actions: Tensor) -> Tensor:
        return pad(torch.cat([states, self.model.coordinates.lift(states), actions], 1), (0, 1), value=1.0)

    def _predict(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        predicted, log_errors = self.model.step(states, actions)
        return predicted.lerp_(self._linear_inputs(states, actions) @ self.linear, self.lean), log_errors

    def _outcome(self, states: Tensor, actions: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        reward, going = self.model.outcome(states, actions, after)
        return reward.double() * self.model.unit + self.model.level, going * self.model.alive.any()

    def _scaled(self, obs: Tensor) -> Tensor:
        return self.model.coordinates.scale(obs).float()

    def step(self, obs: Tensor, actions: Tensor, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Next states, rewards and chances of going on, with the noise of the logged rows ``like``."""
        model, states, actions = self.model, self._scaled(obs), actions.float()
        predicted, log_errors = self._predict(states, actions)
        ratio = (log_errors - self.log_errors[like]).clamp_max(0.7).mul(self.rescaling).exp()
        after = self.columns.settled(model.coordinates.unscale(predicted + ratio * self.residuals[like]).numpy())
        reached = obs + torch.from_numpy(self.columns.unwrapped(after - obs.numpy()))
        reward, going = self._outcome(states, actions, self._scaled(reached))
        return torch.from_numpy(after), reward + self.reward_residuals[like], going
