"""What continuous actions do: the next state with its likely error, the reward, and the chance of an ending."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchpvf.defaults import RUNAWAY, WILD, Modelling
from torchpvf.graph.coordinates import Coordinates, find_periods, spread
from torchpvf.models.network import Network, Soap

ACTION_GAIN, MOVE_GAIN = 1.5, 0.3  # bring actions to unit spread, and make the reward prefer the state to the move
LOG_ERROR, LOGIT_GAIN, LOGIT = -2.0, 3.0, -4.0  # an untrained network predicts a middling error, and few endings
ANGLE_ROWS = 1_000  # the fewest on which angles are looked for


class Steps(NamedTuple):
    """Transitions as a model sees them: float64, with actions in ``[-1, 1]``."""

    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor
    terminated: Tensor
    episode: Tensor  # numbered from 0

    @property
    def first(self) -> Tensor:
        """The row with which each episode starts."""
        return self._of_episodes(torch.arange(len(self.episode)), "amin")

    def _of_episodes(self, rows: Tensor, reduce: str) -> Tensor:
        return rows.new_zeros(int(self.episode.max()) + 1).scatter_reduce_(
            0, self.episode, rows, reduce, include_self=False
        )

    def without_runaways(self) -> "Steps":
        """Without the end of each episode that fell far below any start's reward and never came back.

        An unstable plant's first episodes reach states a thousand times too large, which would set every scale.
        The first rows of such a fall stay, so that the model knows what it costs.
        """
        best = self.reward.max()
        depth = torch.maximum(best - self.reward[self.first].quantile(0.1), best - self.reward.quantile(0.9))
        if not 0 < WILD * depth < best - self.reward[~self.terminated | (self.reward == best)].min():
            return self
        rows = torch.arange(len(self.reward))
        last_fine = self._of_episodes(rows * (self.reward >= best - RUNAWAY * depth), "amax").maximum(self.first)
        keep = rows <= last_fine[self.episode] + 1
        return Steps(*(column[keep] for column in self))


class Dynamics:
    """Two small networks: from a state and an action to the move, and from those and its end to the reward.

    It works in float32, on states in ``coordinates``, and on rewards less ``level`` and in units of ``unit``.
    Each ``fit`` goes on from the last one's weights.

    Attributes:
        states, actions, next_states, rewards, alive: The rows of the last fit, in those terms.
        residuals: ``(N, width)`` what the model misses of each row's next state.
        error: The mean absolute residual, as a share of the moves' spread.
    """

    def __init__(self, settings: Modelling) -> None:
        self.settings = settings
        self.periods: dict[int, float] = {}
        self.mover, self.rewarder = (Network([1, 1], np.random.default_rng(0)) for _ in range(2))  # sized by a fit
        self.rows = 0  # that the networks have been trained on

    def look_for_angles(self, steps: Steps) -> None:
        """A new angle changes the networks' inputs, so they start afresh."""
        if len(steps.obs) >= ANGLE_ROWS:
            some = slice(None, None, len(steps.obs) // 3_000 + 1)
            found = find_periods(steps.obs[some], steps.action[some], (steps.next_obs - steps.obs)[some])
            if found.keys() - self.periods.keys():
                self.periods, self.rows = {**found, **self.periods}, 0

    def fit(self, steps: Steps, updates: int, generator: torch.Generator) -> None:
        self._take(steps)
        settings, width = self.settings, self.states.shape[1]
        inputs = self._move_inputs(self.states, self.actions)
        targets = self._move(self.states, self.next_states)
        reward_inputs = self._reward_inputs(self.states, self.actions, self.next_states)
        if not self.rows:
            rng = np.random.default_rng(generator.initial_seed())
            self.mover = Network([inputs.shape[1], *settings.hidden, 2 * width], rng)
            self.rewarder = Network([reward_inputs.shape[1], *settings.reward_hidden, 3], rng)
        self.rows = len(inputs)
        emphasis = self.predictable.clamp_min(0.05).repeat(2)
        moves, rewards = (Soap(network.weights, settings.weight_decay) for network in (self.mover, self.rewarder))
        for update in range(updates):
            rate = settings.learning_rate * (1 - update / updates) * min((update + 1) / 10, 1)
            rows = torch.randint(self.rows, (settings.batch_size,), generator=generator)
            tape: list[tuple[Tensor, Tensor]] = []
            slope = self._move_slope(self.mover(inputs[rows], tape), targets[rows]) * emphasis
            moves.step(self.mover.gradients(tape, slope), rate)
            if update % 200 == 0:  # rare rewards and endings are drawn more often, and count for less
                if update:
                    reward_inputs = self._reward_inputs(self.states, self.actions, self._some_imagined(generator))
                need = self._reward_slope(self.rewarder(reward_inputs), slice(None)).norm(dim=1)
                need = 1 + need / need.mean().clamp_min(1e-30)
                draws = need.multinomial(100 * settings.batch_size, True, generator=generator).view(100, -1)
                weight = need.rsqrt()[:, None]
            if update % 2:
                rows, tape = draws[update % 200 // 2], []
                slope = self._reward_slope(self.rewarder(reward_inputs[rows], tape), rows) * weight[rows]
                rewards.step(self.rewarder.gradients(tape, slope), rate)
                for first in (self.rewarder.weights[0][:-1], self.mover.weights[0][: -1 - self.actions.shape[1]]):
                    first *= (1 - rate * settings.lasso / first.norm(dim=1, keepdim=True)).clamp_min(0.5)
        outputs = self.mover(inputs)
        missed = targets - outputs[:, :width]
        self.residuals, self.log_errors = missed * self.move_unit, outputs[:, width:] + LOG_ERROR
        self.error = float((missed.abs().mean(0) @ self.predictable) / self.predictable.sum().clamp_min(1))

    def step(self, states: Tensor, actions: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The next states, with ``noise`` times their likely errors, and the logs of those errors in moves' spreads."""
        move, logs = self.mover(self._move_inputs(states, actions)).chunk(2, 1)
        logs = logs.detach() + LOG_ERROR
        move = move if noise is None else torch.addcmul(move, noise, logs.clamp_max(0).exp_())
        following = torch.addcmul(torch.addcmul(self.mean_move, states, self.predictable), move, self.move_unit)
        return following.clamp(self.low, self.high), logs

    def _some_imagined(self, generator: torch.Generator) -> Tensor:
        """The next states, some of them the model's: those blur a crash, which must still be told from them."""
        imagined = self.step(self.states, self.actions, torch.randn(self.states.shape, generator=generator))[0]
        return imagined.where(torch.rand(self.rows, 1, generator=generator) < self.settings.imagined, self.next_states)

    def known(self, states: Tensor) -> Tensor:
        """The lifted coordinates of ``states``, without those that are noise from outside or constant."""
        moving = (self.predictable > 0) & (self.high > self.low)
        return self.coordinates.lift(states)[
            :, pad(moving | ~moving.any(), (0, len(self.coordinates.angles)), value=True)
        ]

    def uncertainty(self, log_errors: Tensor) -> Tensor:
        """``(*,)`` the root mean square likely error of a next state, in the states' spreads."""
        squares = (log_errors.clamp_max(1).exp() * self.move_unit).square()
        return (squares @ self.predictable / self.predictable.sum().clamp_min(1)).sqrt()

    def outcome(self, states: Tensor, actions: Tensor, next_states: Tensor) -> tuple[Tensor, Tensor]:
        """``(n,)`` each: the mean reward, and the chance that the episode goes on."""
        going, ending, logit = self.rewarder(self._reward_inputs(states, actions, next_states)).unbind(1)
        going = going.clamp(self.reward_range[0] - 0.2, self.reward_range[1] + 0.2)
        if self.ending_range is None:
            return going, torch.ones_like(going)
        ending = (ending * self.ending_unit + self.ending_level).clamp(*self.ending_range)
        chance = (logit * LOGIT_GAIN + LOGIT).sigmoid()
        return torch.lerp(going, ending, chance), 1 - chance

    def influence(self, generator: torch.Generator) -> Tensor:
        """``(width,)`` how much shuffling each column changes the prediction of anything else, in its spreads."""
        rows, others = torch.randint(self.rows, (2, 500), generator=generator)

        def predictions(states: Tensor, next_states: Tensor) -> Tensor:
            moves = self.mover(self._move_inputs(states, self.actions[rows])).chunk(2, 1)[0]
            reward, going = self.outcome(states, self.actions[rows], next_states)
            return torch.cat([moves * self.predictable, reward[:, None], 10 * going[:, None]], 1)

        plain, found = predictions(self.states[rows], self.next_states[rows]), []
        for column, own in enumerate(torch.eye(self.states.shape[1], dtype=torch.bool)):
            pair = (torch.where(own, x[others], x[rows]) for x in (self.states, self.next_states))
            change = (predictions(*pair) - plain).square().mean(0).sqrt()
            change[column] = 0
            found.append(change.max())
        return torch.stack(found)

    def state_dict(self) -> dict[str, Any]:
        weights = [[x.clone() for x in network.weights] for network in (self.mover, self.rewarder)]
        return {"weights": weights, "periods": dict(self.periods), "rows": self.rows}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.mover.weights, self.rewarder.weights = ([x.cpu().clone() for x in part] for part in state["weights"])
        self.periods, self.rows = dict(state["periods"]), int(state["rows"])

    def _take(self, steps: Steps) -> None:
        """Hold these rows, and take every scale from them."""
        self.coordinates = coordinates = Coordinates.fit(torch.cat([steps.obs, steps.next_obs]), self.periods)
        states, next_states = coordinates.scale(steps.obs), coordinates.scale(steps.next_obs)
        inputs = pad(torch.cat([states, steps.action], 1), (0, 1), value=1.0)
        gram = inputs.T @ inputs + 1e-6 * torch.eye(inputs.shape[1]).to(inputs)
        rest = (next_states - inputs @ torch.linalg.solve(gram, inputs.T @ next_states)).square().mean(0)
        share = 1 - self.settings.predictable - 3 * inputs.shape[1] / len(inputs)  # less what chance explains
        predictable = (rest <= max(share, 0.5) * next_states.var(0, correction=0) + 1e-12).double()
        moves = next_states - predictable * states  # noise from outside does not move on from where it was
        still = moves.amax(0) == moves.amin(0)
        both = torch.cat([states, next_states])
        margin = (0.1 * both.std(0)).masked_fill(coordinates.is_angle, torch.inf)
        self.states, self.actions, self.next_states = states.float(), steps.action.float(), next_states.float()
        self.predictable, self.mean_move = predictable.float(), moves.mean(0).float()
        self.move_unit = spread(moves, 20).masked_fill(still, 1e-9).float()
        self.low, self.high = (both.amin(0) - margin).float(), (both.amax(0) + margin).float()

        self.alive, self.first, self.episode = ~steps.terminated, steps.first, steps.episode
        usual = steps.reward[self.alive] if self.alive.any() else steps.reward
        varied = usual if usual.max() > usual.min() else pad(steps.reward, (0, int(steps.terminated.any())))
        self.level, self.unit = float(usual.mean()), float(spread(varied, 10))
        self.rewards = ((steps.reward - self.level) / self.unit).float()
        self.reward_range = (float(usual.min()) - self.level) / self.unit, (float(usual.max()) - self.level) / self.unit
        endings, self.ending_range = self.rewards[~self.alive], None
        self.ending_level, self.ending_unit = 0.0, 1.0
        if len(endings):
            self.ending_range = float(endings.min()), float(endings.max())
            self.ending_level, self.ending_unit = float(endings.mean()), float(endings.std(correction=0)) + 1
        ended, ending = (~self.alive).float(), (self.rewards - self.ending_level) / self.ending_unit
        self._reward_targets = torch.stack([self.rewards, ending, ended], 1)
        self._reward_weights = torch.stack([1 - ended, ended, torch.full_like(ended, LOGIT_GAIN)], 1)

    def _move(self, states: Tensor, next_states: Tensor) -> Tensor:
        return (next_states - self.predictable * states - self.mean_move) / self.move_unit

    def _move_inputs(self, states: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([self.coordinates.lift(states), actions * ACTION_GAIN], 1)

    def _reward_inputs(self, states: Tensor, actions: Tensor, next_states: Tensor) -> Tensor:
        move = (next_states - states).clamp(-1e6, 1e6) / self.move_unit.clamp_min(1e-4)
        return torch.cat([self._move_inputs(next_states, actions), move * MOVE_GAIN], 1)

    def _move_slope(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Of Huber's loss on the move, bent at a few likely errors, and of Laplace's likelihood on those errors."""
        move, logs = outputs.chunk(2, 1)
        missed, likely = move - targets, (logs + LOG_ERROR).clamp_(-12, 4).exp_()
        slope = missed / torch.hypot(missed, self.settings.huber * (likely + 0.01))
        return torch.cat([slope, 0.1 * (1 - (missed.abs() + 1e-3) / likely).clamp_min_(-20)], 1)

    def _reward_slope(self, outputs: Tensor, rows: Tensor | slice) -> Tensor:
        """Of the squared error of the reward, whether the episode went on or not, and the ending's cross-entropy."""
        outputs = torch.cat([outputs[:, :2], (outputs[:, 2:] * LOGIT_GAIN + LOGIT).clamp_min(-30).sigmoid()], 1)
        return (outputs - self._reward_targets[rows]) * self._reward_weights[rows]
