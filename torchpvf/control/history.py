"""The record of a round of training."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import torch

from torchpvf.control.targets import lambda_returns
from torchpvf.data.transitions import Transitions

if TYPE_CHECKING:
    from torchpvf.control.agent import LinearAgent

SAMPLE = 64  # rows of a round at which the promise is looked up


def _scalar(tag: str) -> property:
    return property(lambda self: self.scalars.get(tag))


@dataclass(frozen=True)
class Round:
    """One round. A figure that it could not measure is ``None``.

    Attributes:
        steps: Environment steps so far, the agent's earlier training included. Offline, the rows of the data.
        returns: Of the episodes that ended in the round (in this process), exploration included.
        scalars: Every figure, by TensorBoard tag.
        agent: For a callback, the agent as it is now.
        mean_return, episode_length: Means over those episodes.
        promised, earned: The discounted return that the policy expected in the round's states, and what it got.
        action_spread: Of the round's actions: 0 if they were all alike, 1 if as spread as uniformly random ones.
        model_error: Of the model of what actions do, as a share of the spread of the moves.
    """

    steps: int
    returns: list[float] = field(repr=False)
    scalars: Mapping[str, float]
    agent: "LinearAgent | None" = field(default=None, repr=False, compare=False)

    mean_return, episode_length = _scalar("explore/return"), _scalar("explore/episode_length")
    promised, earned = _scalar("value/promised"), _scalar("value/earned")
    action_spread, model_error = _scalar("explore/action_spread"), _scalar("model/error")


def promised_and_earned(agent: "LinearAgent", data: Transitions) -> tuple[float, float]:
    """The agent's mean value in steps that it took, and their mean return, with its value where they break off."""
    follows = torch.cat([data.episode[1:] == data.episode[:-1], torch.tensor([False])]) & ~data.ended
    last, tail = ~follows & ~data.terminated, torch.zeros_like(data.reward)
    rows = torch.linspace(0, len(data) - 1, min(len(data), SAMPLE)).long()
    values = agent.value(torch.cat([data.obs[rows], data.next_obs[last]]).to(agent.description)).cpu()
    tail[last] = values[len(rows) :]
    successor = torch.where(follows, torch.arange(len(data)) + 1, -1)
    discount = agent.head.gamma * (~data.terminated).double()
    returns = lambda_returns(data.reward, discount, tail, torch.ones_like(tail), successor, len(data))
    return float(values[: len(rows)].mean()), float(returns[rows].mean())


def action_spread(data: Transitions) -> float:
    """The entropy of enumerated actions, or the deviation of continuous ones, as a share of uniform actions'."""
    spaces = data.spaces
    if spaces.continuous:
        width = np.subtract(spaces.action_high or 0, spaces.action_low or 0).clip(1e-300)
        return float((data.action.numpy().std(0) * 12**0.5 / width).mean())
    entropy = torch.special.entr(data.action_index.bincount().double() / len(data)).sum()
    return float(entropy / np.log(max(len(spaces.labels), 2)))
