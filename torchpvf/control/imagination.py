"""Rollouts of a linear policy in the model, with their λ-returns and those returns' gradients in the actions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torchpvf.bases.span import Span
from torchpvf.control.squashing import Squash
from torchpvf.defaults import Imagining
from torchpvf.models.dynamics import Dynamics

# An addition to the reward ``(n,)``, from states, actions in [-1, 1] and next states, in the model's terms.
Bonus = Callable[[Tensor, Tensor, Tensor], Tensor]


class Rollouts(NamedTuple):
    """``H`` steps from each of ``B`` starts. ``A`` is the number of action dimensions."""

    states: Tensor  # (H + 1, B, width)
    policy: Tensor  # (H, B, A), before the squash
    gradient: Tensor  # (H, B, A), of the λ-return in the action
    error: Tensor  # (H, B), the λ-return less the value
    weight: Tensor  # (H, B), how much each state counts: it is alive, and the model can be trusted so far
    survival: Tensor  # (H, B), the chance that the state after each step is alive and right


def traced_returns(reward: Tensor, discount: Tensor, trace: Tensor, next_value: Tensor) -> Tensor:
    """``Gₜ = rₜ + γₜ ((1 - λₜ) vₜ₊₁ + λₜ Gₜ₊₁)`` along the first dimension (Sutton and Barto, 2018, eq. 12.18).

    Example:
        >>> half = torch.full((2,), 0.5)
        >>> traced_returns(torch.tensor([1.0, 2.0]), half, half, torch.tensor([4.0, 8.0]))
        tensor([3.5000, 6.0000])
    """
    own, carried = (reward + discount * (1 - trace) * next_value).unbind(), (discount * trace).unbind()
    returns = [next_value[-1]]
    for step in reversed(range(len(own))):
        returns.append(torch.addcmul(own[step], carried[step], returns[-1]))
    return torch.stack(returns[:0:-1])


@dataclass(frozen=True)
class Imagination:
    """A model, the features that policy and value are linear in, and the objective.

    The functions in use in ``span`` are the policy's ``A``, the value, and a bonus on arriving in a state.
    """

    model: Dynamics
    span: Span
    squash: Squash
    gamma: float
    bonuses: list[Bonus]
    settings: Imagining
    generator: torch.Generator

    def trace(self, log_errors: Tensor) -> Tensor:
        """λ for each step: where the model is unsure, the value is believed instead."""
        return self.settings.trace_decay * (-self.settings.distrust * self.model.uncertainty(log_errors)).exp()

    def roll_out(self, starts: Tensor, residuals: Tensor, horizon: int) -> Rollouts:
        """The first step adds ``residuals`` to the model's, so that from a real state only the action's effect is
        modelled (Fröhlich and others, 2022). Later steps draw noise of the size of the model's likely error."""
        model, count, width = self.model, len(starts), self.model.actions.shape[1]
        levels = 1.5 * self.settings.noise * torch.rand(count, 1, generator=self.generator)
        shakes = torch.randn(horizon, count, width, generator=self.generator) * levels
        noise = torch.randn(horizon, *starts.shape, generator=self.generator)
        noise[0] = 0
        nudges = torch.zeros_like(shakes, requires_grad=True)
        with torch.enable_grad():
            visited, outputs, actions, logs = [starts], [self.span(starts)], [], []
            for step, nudge in enumerate(nudges.unbind()):
                actions.append(self.squash(outputs[-1][:, :width] + shakes[step]) + nudge)
                state, log_errors = model.step(visited[-1], actions[-1], noise[step])
                state = state if step else state + residuals
                state.register_hook(_without_outliers)
                visited.append(state)
                outputs.append(self.span(state))
                logs.append(log_errors)
            states, output, trace = torch.stack(visited), torch.stack(outputs), self.trace(torch.stack(logs))
            reward, going = self._outcome(states, torch.stack(actions))
            value = output[..., width].clamp(*self._value_bounds())
            returns = traced_returns(reward + output[1:, :, -1], self.gamma * going, trace, value[1:])
            (gradient,) = torch.autograd.grad(returns[0].sum(), nudges)
        output, going = output.detach()[:-1], going.detach()
        alive, reach = (torch.cat([torch.ones_like(x[:1]), x[:-1]]).cumprod(0) for x in (going, self.gamma * trace))
        gradient = self.squash.pull(gradient, output[..., :width] + shakes) / (reach[..., None] + 1e-12).sqrt()
        survival = (going * trace / self.settings.trace_decay).cumprod(0)
        error = returns.detach() - output[..., width]
        return Rollouts(states.detach(), output[..., :width], gradient, error, alive * reach.sqrt(), survival)

    def long_returns(self, policies: Tensor, value: Tensor, starts: Tensor, length: int) -> Tensor:
        """``(P,)`` for the policies ``(P, k + 1, A)`` on the same noise: the undiscounted rewards, then ``value``."""
        self.span.use(policies.permute(1, 0, 2).flatten(1))
        states, actions, each = [starts.repeat(len(policies), 1)], [], torch.arange(len(policies))
        for _ in range(length):
            every = self.span(states[-1]).view(len(policies), len(starts), len(policies), -1)
            actions.append(self.squash(every[each, :, each].flatten(0, 1)))
            noise = torch.randn(starts.shape, generator=self.generator).repeat(len(policies), 1)
            states.append(self.model.step(states[-1], actions[-1], noise)[0])
        self.span.use(value)
        rest = self.span(states[-1])[:, 0].clamp(*self._value_bounds())
        reward, going = self._outcome(torch.stack(states), torch.stack(actions))
        alive = torch.cat([torch.ones_like(going[:1]), going]).cumprod(0)
        rewards = reward * alive[:-1] + (1 - self.gamma) * self._end_value * (1 - alive[:-1])
        return (rewards.sum(0) + alive[-1] * rest).view(len(policies), -1).mean(1)

    @property
    def _end_value(self) -> float:
        """An end state's value of zero, in the model's rewards, which have a level taken off."""
        return -self.model.level / self.model.unit / (1 - self.gamma)

    def _outcome(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """``(H, B)`` each: the reward, with the bonuses and the value of an ending, and the chance of going on."""
        move = states[:-1].flatten(0, 1), actions.flatten(0, 1), states[1:].flatten(0, 1)
        reward, going = self.model.outcome(*move)
        reward = reward + sum(bonus(*move) for bonus in self.bonuses) + self.gamma * self._end_value * (1 - going)
        return reward.view(len(actions), -1), going.view(len(actions), -1)

    def _value_bounds(self) -> tuple[float, float]:
        """No return lies outside these, with bonuses as large as the rewards' range."""
        low, high = self.model.reward_range
        width = (high - low) or 1.0
        ends = [end + self.gamma * self._end_value for end in self.model.ending_range or ()]
        return min([(low - width) / (1 - self.gamma), *ends]), max([(high + width) / (1 - self.gamma), *ends])


def _without_outliers(gradient: Tensor) -> Tensor:
    """Cut each rollout's gradient to four times the mean length, as chaos makes a few of them explode."""
    length = gradient.norm(dim=1, keepdim=True) + 1e-30
    return gradient * (4 * length.mean() / length).clamp_max(1)
