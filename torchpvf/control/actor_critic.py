"""The head for continuous actions, and for enumerated ones with many columns of state."""

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from torchpvf.bases import Basis
from torchpvf.control.head import Head, HeadOptions, Task
from torchpvf.control.linear import best_actions, labelled_actions, lost_values
from torchpvf.control.model_learner import ModelLearner
from torchpvf.control.offline import CautiousLearner
from torchpvf.control.squashing import action_scale
from torchpvf.data.spaces import Spaces
from torchpvf.options import Count, NonNegative, takes

if TYPE_CHECKING:
    from torchpvf.control.agent import LinearAgent


class ActorCriticOptions(HeadOptions):
    _: KW_ONLY
    iterations: Count = 34
    model_updates: Count = 400
    horizon: Count = 24
    novelty: NonNegative = 1.0
    shaping: bool = True


class ActorCriticHead(Head):
    """A policy and its value, both linear in the features and learned by least squares::

        action = middle + half_range · tanh(weight[:-1] · φ(s) + bias[:-1]),    V(s) = weight[-1] · φ(s) + bias[-1]

    They are improved on rollouts in a small learned model of the dynamics, which only training needs. Of enumerated
    actions, the policy takes the one whose row of weights gives the most.

    Args:
        gamma: The discount. By default ``1 - 5 / time limit``, from 0.95 to 0.995; 0.99 with no limit.
            It rises as episodes come to end at a rewarded goal.
        iterations: Of policy iteration, in each round.
        model_updates: Gradient steps of the model, in each round.
        horizon: The most steps in an imagined rollout. Where the model is unsure they are fewer.
        novelty: The bonus for unfamiliar states, as a share of the rewards' range. It fades as rewards are found.
        shaping: Whether to spread a rare reward to the states around it, until it is common.

    Shapes:
        Input ``(*, num_features)``; output ``(*, action_dim + 1)``: the actions, then the value. For enumerated actions
        ``(*, num_actions)``: the value for the chosen one, and less for the others in the policy's order.
    """

    options: ActorCriticOptions
    weight: Tensor
    bias: Tensor
    middle: Tensor
    half_range: Tensor

    @takes(ActorCriticOptions)
    def __init__(self, options: ActorCriticOptions) -> None:
        super().__init__("weight", "bias", "middle", "half_range")
        self.options = options
        if options.gamma == 1:
            raise ValueError("gamma must be below 1 for ActorCriticHead")

    def assign(
        self, weight: Tensor, bias: Tensor, spaces: Spaces, gamma: float, gap: float = 1.0, **settings: float
    ) -> None:
        """Take on a solution, and the ``settings`` that it was found with. ``gap`` is a unit of policy, in values."""
        middle, half_range = action_scale(spaces)
        facts = {"gamma": gamma, "gap": gap, "settings": settings}
        self._store(facts, weight=weight, bias=bias, middle=middle, half_range=half_range)

    @property
    def continuous(self) -> bool:
        return len(self.middle) > 0

    @property
    def output_name(self) -> str:  # type: ignore[override, unused-ignore]
        return "action_and_value" if self.continuous else "q_values"

    def linear(self, features: Tensor) -> Tensor:
        """``(*, action_dim + 1)`` in float64: the policy before its squash, then the value."""
        self.require_fitted()
        return nn.functional.linear(features.double(), self.weight, self.bias)

    def forward(self, features: Tensor) -> Tensor:
        linear = self.linear(features)
        if not self.continuous:
            behind = linear[..., :-1] - linear[..., :-1].amax(-1, keepdim=True)
            return (linear[..., -1:] + float(self.facts["gap"]) * behind).to(features.dtype)
        actions = self.middle + self.half_range * linear[..., :-1].tanh()
        return torch.cat([actions, linear[..., -1:]], -1).to(features.dtype)

    def fits(self, basis: Basis, spaces: Spaces) -> bool:
        shape = (len(spaces.labels) or spaces.action_dim) + 1, basis.num_features
        if spaces.continuous != self.continuous or self.weight.shape != shape:
            return False
        return all(map(torch.allclose, (self.middle.cpu(), self.half_range.cpu()), action_scale(spaces)))

    def actions(self, output: Tensor, spaces: Spaces) -> Tensor:
        if not self.continuous:
            return labelled_actions(output, spaces)
        return output[:, :-1].reshape(-1, *spaces.action_shape or ()).to(getattr(torch, spaces.action_dtype))

    def values(self, output: Tensor) -> Tensor:
        return output[..., -1] if self.continuous else output.amax(-1)

    def regret(self, output: Tensor, other: Tensor) -> Tensor:
        if not self.continuous:
            return lost_values(output, other)
        return ((output - other)[:, :-1] / self.half_range.clamp_min(1e-300)).square().sum(1)

    def choose(self, features: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        weight, bias, middle, half_range = self._arrays
        outputs = features @ weight + bias
        return middle + half_range * np.tanh(outputs) if len(middle) else best_actions(outputs, mask)

    def learner(self, agent: "LinearAgent", task: Task) -> ModelLearner:
        return CautiousLearner(agent, self, task)

    def _restore(self) -> None:
        self._arrays = [x.numpy(force=True) for x in (self.weight[:-1].T, self.bias[:-1], self.middle, self.half_range)]
