"""Networks that have learned from a log what each action does, earns and ends."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchpvf.data.transitions import Transitions
from torchpvf.estimation.columns import Columns
from torchpvf.models.network import Network, Soap

UPDATES, BATCH, RATE, DECAY = 500, 256, 0.015, 0.03
MOVE_LAYERS, REWARD_LAYERS = [64, 64, 64], [48, 48]


class Scale(NamedTuple):
    mean: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Scale":
        if not len(values):
            return cls(np.zeros(values.shape[1:]), np.zeros(values.shape[1:]))
        return cls(values.mean(0), values.std(0) * (np.ptp(values, axis=0) > 0))

    def to(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy((values - self.mean) / np.where(self.spread > 0, self.spread, 1)).float()

    def back(self, values: Tensor) -> np.ndarray:
        return values.numpy() * self.spread + self.mean


class Coding:
    """A log's rows as the networks see them: in units of their spread, and enumerated actions one-hot."""

    def __init__(self, data: Transitions) -> None:
        self.columns, self.count = Columns(data), len(data.spaces.labels)
        obs, after = data.obs.double().numpy(), data.next_obs.double().numpy()
        action = (data.action_index if self.count else data.action.double()).numpy()
        moves, reward, ended = self.columns.unwrapped(after - obs), data.reward.numpy(), data.terminated.numpy()
        self.state, self.action, self.move = Scale.of(obs), Scale.of(action), Scale.of(moves)
        self.rewards = [Scale.of(reward[~ended]), Scale.of(reward[ended])]
        # A reward may be worse than any in the log, but is never credited with being better.
        parts = (reward[~ended], reward[ended])
        self.limits = [(part.min() - 3 * np.ptp(part), part.max()) if len(part) else (0, 0) for part in parts]
        self.inputs, self.moves, self.ended = self.encode(obs, action), self.move.to(moves), data.terminated
        self.steps, self.can_end, self.must_end = self.extend(self.inputs, obs, after), ended.any(), ended.all()
        self.earned = torch.where(self.ended, self.rewards[1].to(reward), self.rewards[0].to(reward))

    def encode(self, obs: np.ndarray, action: np.ndarray) -> Tensor:
        coded = 2 * torch.eye(self.count + 1)[action, :-1] if self.count else self.action.to(action)
        return torch.cat([self.state.to(obs), coded], 1)

    def extend(self, inputs: Tensor, obs: np.ndarray, after: np.ndarray) -> Tensor:
        """What a reward or an ending may depend on."""
        return torch.cat([inputs, self.state.to(after), 0.3 * self.move.to(self.columns.unwrapped(after - obs))], 1)


class Dynamics:
    """One network for the move, and one for the reward and the chance of ending.

    Args:
        weight: ``(N,)`` how much each row counts.
        rescaling: From 0 to 1, how far a borrowed residual is scaled to the error that is expected in its new place.

    Attributes:
        residuals: ``(N, width)`` what the first misses of each logged move.
    """

    def __init__(self, coding: Coding, weight: Tensor, rescaling: float, rng: np.random.Generator) -> None:
        self.coding, self.width, self.rescaling = coding, coding.moves.shape[1], rescaling
        self.mover = Network([coding.inputs.shape[1], *MOVE_LAYERS, 2 * self.width], rng)
        self.judge = Network([coding.steps.shape[1], *REWARD_LAYERS, 3], rng)
        optimizers = [Soap(network.weights, DECAY) for network in (self.mover, self.judge)]
        updates = min(UPDATES, 100 + len(weight) // 2)
        for part in np.array_split(np.arange(updates), 3):
            # Rare rewards and endings are drawn as often as they are missed, and weighted down to match.
            missed = self._judge_slope(self.judge(coding.steps), slice(None)).norm(dim=1)
            boost = 1 + missed / (missed.mean() + 1e-30)
            draws = [_draw(chances, len(part), rng) for chances in (weight, weight * boost)]
            for update, rows, rare in zip(part.tolist(), *draws, strict=True):
                rate, tape = RATE * min((update + 1) / 10, 1 - update / updates), list[tuple[Tensor, Tensor]]()
                slope = self._move_slope(self.mover(coding.inputs[rows], tape), rows)
                optimizers[0].step(self.mover.gradients(tape, slope), rate)
                tape = []
                slope = self._judge_slope(self.judge(coding.steps[rare], tape), rare) / boost[rare, None]
                optimizers[1].step(self.judge.gradients(tape, slope), rate)
        move, self.scales = self._predict(coding.inputs)
        self.residuals = coding.moves - move

    def _predict(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The moves, and the size of their errors."""
        output = self.mover(inputs)
        return output[:, : self.width], (output[:, self.width :] - 2).clamp(-20, 5).exp()

    def _move_slope(self, output: Tensor, rows: Tensor) -> Tensor:
        """Of a Huber loss at the scale of the error that the network itself predicts, so that jumps do not blur it."""
        error, scale = output[:, : self.width] - self.coding.moves[rows], (output[:, self.width :] - 2).exp()
        of_scale = 0.1 * (1 - (error.abs() + 1e-3) / scale).clamp_min(-20)
        return torch.cat([error / error.hypot(3 * scale + 0.03), of_scale], 1)

    def _judge_slope(self, output: Tensor, rows: Tensor | slice) -> Tensor:
        ended, error = self.coding.ended[rows].float(), output[:, :2] - self.coding.earned[rows, None]
        return torch.stack([error[:, 0] * (1 - ended), error[:, 1] * ended, 3 * (_ending(output) - ended)], 1)

    def step(
        self, obs: np.ndarray, inputs: Tensor, like: Tensor, luck: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Next states, rewards and endings. Each move gets the residual of the logged row that it is ``like``."""
        coding = self.coding
        move, scale = self._predict(inputs)
        noise = self.residuals[like] * (scale / self.scales[like]).clamp_max(2) ** self.rescaling
        after = coding.columns.settled(obs + coding.move.back(move + noise))
        output = self.judge(coding.extend(inputs, obs, after))
        ended = (luck < _ending(output).numpy()) & coding.can_end | coding.must_end
        going, last = (coding.rewards[kind].back(output[:, kind]).clip(*coding.limits[kind]) for kind in (0, 1))
        return after, np.where(ended, last, going), ended


def _ending(output: Tensor) -> Tensor:
    return (3 * output[:, 2] - 4).sigmoid()


def _draw(chances: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    total = chances.double().cumsum(0)
    return torch.searchsorted(total, torch.from_numpy(rng.random((count, BATCH))) * total[-1])
