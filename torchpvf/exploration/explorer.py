"""The contract of an explorer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from torchpvf import defaults
from torchpvf.control.agent import LinearAgent
from torchpvf.control.head import Learner
from torchpvf.data.spaces import Spaces
from torchpvf.data.transitions import Transitions
from torchpvf.data.walker import Chooser

Pick = Chooser  # but to positions in `Spaces.labels`


@dataclass(frozen=True)
class Stage:
    """Where a run stands before a round.

    Attributes:
        data: This process's rows so far.
        horizon: The environment's time limit, if it has one.
        round, steps, total_steps: Of this run.
        earlier_steps: Of the agent's earlier training.
    """

    learner: Learner
    spaces: Spaces
    data: Transitions | None
    horizon: int | None
    round: int
    steps: int
    total_steps: int
    earlier_steps: int = 0

    @property
    def agent(self) -> LinearAgent:
        """Not ``fitted`` until the first solve."""
        return self.learner.agent

    def round_steps(self, size: int | None = None) -> int:
        """``size``, or by default a size that grows with the run; but all that is left, if that is little more."""
        size, left = size or defaults.round_steps(self.steps), self.total_steps - self.steps
        return size if left > 1.3 * size else left


@dataclass(frozen=True)
class Rollout:
    """How to gather one round's steps.

    Attributes:
        behavior: From flat observations ``(n, width)``, the copies that they are in ``(n,)`` and action masks
            ``(n, actions)`` or ``None``, to ``n`` of the environment's actions.
        num_steps: Over all copies and processes. The run's ``total_steps`` is never exceeded.
        num_envs: Copies of the environment. The first round's number stays; a vector environment has its own.
        max_episode_steps: Cut episodes short here: one number for the run, or one for each copy in this
            round. By default at the environment's time limit or, with none, far beyond the discount's horizon.
        num_episodes: Take this many whole episodes instead of ``num_steps``, and end the run with one solve.
        scalars, settings: To log by TensorBoard tag, and to record as the values that were used.
    """

    behavior: Chooser
    num_steps: int
    num_envs: int = 1
    max_episode_steps: int | np.ndarray | None = None
    num_episodes: int | None = None
    scalars: Mapping[str, float] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)


@runtime_checkable
class Explorer(Protocol):
    """Plans each round from the stage alone, so that a run can resume without any state of the explorer's."""

    def plan(self, stage: Stage, rng: np.random.Generator) -> Rollout: ...
