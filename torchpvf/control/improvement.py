"""Least-squares policy iteration on imagined rollouts, in small steps."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchpvf.control.imagination import Imagination, Rollouts
from torchpvf.regression.ridge import Ridge


class Improved(NamedTuple):
    weight: Tensor  # (k + 1, A + 2), as `Imagination` uses them
    states: Tensor  # a sample of those that the last iterations imagined
    horizon: int
    bellman_error: float


def improve(
    world: Imagination, weight: Tensor, ridge: Ridge, penalty: Tensor, imagined: Tensor, iterations: int, longest: int
) -> Improved:
    """Each iteration imagines rollouts, and regresses on the features of their states::

        value  ← the λ-returns
        policy ← policy + step · the λ-returns' gradient in the action

    The regressions share the Gram matrix of ``ridge``, from states like these, so each costs one product. The
    policy's is then a natural gradient step (Kakade, 2001), and the value's is sized by a line search.

    Args:
        penalty: ``(k + 1,)`` each feature's roughness.
        imagined: States that the last round imagined, to start some rollouts from.
    """
    settings, span, weight = world.settings, world.span, weight.clone()
    width = weight.shape[1] - 2
    to_value, to_policy = (
        Ridge(ridge.features, damping * penalty, gram=ridge.gram).inverse
        for damping in (settings.value_damping, settings.policy_damping)
    )
    horizon = int(min(max(2 / (1 - float(world.trace(world.model.log_errors).mean())), 2), longest))
    starts = _Starts(world, imagined, settings.states // horizon)
    momentum, last, sample, iterates = torch.zeros_like(weight[:, :width]), None, [], []
    for iteration in range(iterations):
        span.use(weight)
        last = world.roll_out(*starts.after(last), horizon)
        raw, counts = span.seen(horizon), last.weight.flatten() / last.weight.sum()
        pull = (
            _compressed(last.gradient) - settings.saturation * last.policy * last.policy.abs() * last.weight[..., None]
        )
        targets = torch.cat([pull, (last.error * last.weight)[..., None]], -1).flatten(0, 1) / last.weight.sum()
        sums = span.unfold.T @ (targets.T @ raw).T.double()
        slope = sums[:, width] - settings.value_ridge * penalty * weight[:, width]
        policy_step, value_step = to_policy @ sums[:, :width], to_value @ slope
        squares = counts @ (raw @ (span.unfold @ torch.cat([policy_step, value_step[:, None]], 1)).float()).square()
        curvature = squares[width] + settings.value_damping * (penalty @ value_step.square())
        weight[:, width] += value_step * min(settings.value_step * float(slope @ value_step / (curvature + 1e-30)), 1.5)
        momentum.lerp_(policy_step / (squares[:width].mean().sqrt() + 1e-30), 1 - settings.momentum)
        weight[:, :width] += settings.step * min(1.5 * (1 - iteration / iterations), 1) * momentum
        iterates.append(weight[:, :width].clone())
        if iteration >= iterations - 8:
            sample.append(
                last.states[1:][torch.rand(last.survival.shape, generator=world.generator) < 0.4 * last.survival]
            )
    assert last is not None
    if horizon == longest and settings.candidates > 1:  # the model is good enough to judge
        candidates = torch.stack(iterates[:: -max(iterations // settings.candidates, 1)])
        length = int(min(3 / (1 - world.gamma), 300))
        returns = world.long_returns(candidates, weight[:, width, None], starts.of_episodes(12), length)
        weight[:, :width] = candidates[returns.argmax()]
    return Improved(weight, torch.cat(sample), horizon, float((counts @ last.error.flatten().square()).sqrt()))


def _compressed(gradient: Tensor) -> Tensor:
    """Divided by the root of its length, so that steep places do not drown the rest; of unit root mean square."""
    length = gradient.norm(dim=-1, keepdim=True)
    gradient = gradient / (length + 0.3 * length.mean() + 1e-30).sqrt()
    return gradient / (gradient.square().mean().sqrt() + 1e-30)


class _Starts:
    """Where rollouts begin: at real states, where the last ones ended, and among the best rewarded states."""

    def __init__(self, world: Imagination, imagined: Tensor, count: int) -> None:
        self.world, self.count, model = world, count, world.model
        self.imagined = imagined if len(imagined) else model.states
        self.following, self.rewarding = int(world.settings.following * count), int(world.settings.rewarding * count)
        reward = model.rewards + sum(bonus(model.states, model.actions, model.next_states) for bonus in world.bonuses)
        self.best = model.states[reward.topk(min(max(model.rows // 30, 10), model.rows)).indices]
        self.first = model.states[model.first]

    def of_episodes(self, count: int) -> Tensor:
        return self._draw(self.first, count)

    def after(self, last: Rollouts | None) -> tuple[Tensor, Tensor]:
        """The starts, and the model's residuals at those that are real."""
        model, generator, count = self.world.model, self.world.generator, self.following
        rows = torch.randint(model.rows, (self.count - count - self.rewarding,), generator=generator)
        following = self._draw(self.imagined, count)
        if last is not None:
            goes_on, restarts = torch.rand(2, count, 1, generator=generator)
            fresh = torch.where(restarts < 0.5, self.of_episodes(count), self._draw(model.states, count))
            chance = last.survival[-1, :count, None] * self.world.gamma ** (len(last.survival) / 2)
            following = torch.where(goes_on < chance, last.states[-1, :count], fresh)
        share = torch.rand(self.rewarding, 1, generator=generator) * ~model.coordinates.is_angle
        between = torch.lerp(self._draw(self.best, self.rewarding), self._draw(self.best, self.rewarding), share)
        made_up = torch.cat([following, between])
        return torch.cat([made_up, model.states[rows]]), torch.cat([torch.zeros_like(made_up), model.residuals[rows]])

    def _draw(self, states: Tensor, count: int) -> Tensor:
        return states[torch.randint(len(states), (count,), generator=self.world.generator)]
