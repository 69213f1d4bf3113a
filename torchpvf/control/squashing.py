"""From a linear policy's outputs to actions in the model's terms, in ``[-1, 1]``, and back for gradients."""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from torchpvf.data.spaces import Spaces
from torchpvf.data.transitions import Transitions


class Squash(Protocol):
    def __call__(self, outputs: Tensor) -> Tensor: ...

    def pull(self, gradient: Tensor, outputs: Tensor) -> Tensor:
        """Where a ``gradient`` in the action would move the outputs.

        It takes the root of the slope, as the whole of it would leave a wrongly saturated action where it is.
        """


class Tanh:
    """For continuous actions."""

    def __call__(self, outputs: Tensor) -> Tensor:
        return outputs.tanh()

    def pull(self, gradient: Tensor, outputs: Tensor) -> Tensor:
        return gradient / outputs.clamp(-20, 20).cosh()


class Argmax:
    """For enumerated actions: 1 for the largest output and -1 for the rest, pulled as a softmax would be."""

    def __call__(self, outputs: Tensor) -> Tensor:
        return 2.0 * one_hot(outputs.argmax(-1), outputs.shape[-1]) - 1

    def pull(self, gradient: Tensor, outputs: Tensor) -> Tensor:
        soft = outputs.softmax(-1)
        pull = (gradient - (soft * gradient).sum(-1, keepdim=True)) * soft.sqrt()
        return pull - pull.mean(-1, keepdim=True)


def action_scale(spaces: Spaces) -> tuple[Tensor, Tensor]:
    """The middle and the half-range ``(action_dim,)`` of continuous actions; empty for enumerated ones."""
    bounds = [spaces.action_low, spaces.action_high] if spaces.continuous else [[], []]
    low, high = torch.tensor(bounds, dtype=torch.float64)
    return (low + high) / 2, (high - low) / 2


def squashed_actions(data: Transitions) -> Tensor:
    """``(N, A)`` the actions that were taken, as a ``Squash`` gives them."""
    if not data.spaces.continuous:
        return 2.0 * one_hot(data.action_index, len(data.spaces.labels)) - 1
    middle, half_range = action_scale(data.spaces)
    return (data.action.reshape(len(data), -1) - middle) / half_range.clamp_min(1e-300)
