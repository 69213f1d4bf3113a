"""RPI with an environment to explore."""

from typing import Any

import numpy as np
import torch

from torchpvf.bases import Basis
from torchpvf.control.agent import has_signal
from torchpvf.control.batch import Batch
from torchpvf.control.explore import SCOUT_EPSILON, Behavior, Exploration, seek_novelty
from torchpvf.control.head import LinearHead
from torchpvf.control.ranks import Ranks
from torchpvf.control.rpi import RPI
from torchpvf.data.environments import EnvPool
from torchpvf.data.rollouts import Walker, random_chooser, run_episodes, to_transitions
from torchpvf.data.transitions import Transitions
from torchpvf.options import Count, convert


class OnlineRPI(RPI):
    """RPI on an environment. Call ``explore`` and ``learn`` in turn until ``done``."""

    def __init__(
        self,
        pool: EnvPool,
        total_steps: int,
        *,
        basis: Basis | None = None,
        head: LinearHead | None = None,
        exploration: Exploration | None = None,
        seed: int = 0,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__(pool.spaces, basis, head, seed, device)
        self.pool, self.exploration = pool, exploration or Exploration()
        self.total_steps = convert("total_steps", total_steps, Count)
        self.scout_share, self.scout_weight = 0.0, torch.empty(0)
        self._walker: Walker | None = None
        self.offline = bool(self.exploration.options.num_walks)  # one solve, with no chance to try it

    def join(self, ranks: Ranks) -> None:
        super().join(ranks)
        if min(self.total_steps, self.exploration.options.num_walks or self.total_steps) < ranks.size:
            raise ValueError(f"total_steps and num_walks must be at least the {ranks.size} processes")

    @property
    def done(self) -> bool:
        return self.steps >= self.total_steps or (self.offline and self.steps > 0)

    @property
    def informed(self) -> bool:
        return self.agent.fitted and self.scout_share < 1

    def explore(self) -> list[float]:
        """Gather one round's steps. Returns the returns of the episodes that ended in it."""
        options, rng = self.exploration.options, self.rng(1)
        if options.num_walks:
            new, returns = self._random_walks(rng)
        else:
            self._walker = self._walker or Walker(self.pool, options.num_envs, rng, options.walk_length)
            size, num_actions = self._walker.size, len(self.pool.spaces.labels)
            # The scouts take turns, so that a single copy scouts in its share of the rounds.
            scouts = (np.arange(size) + self.round) % 4 < 4 * self.scout_share
            epsilon = np.where(scouts, SCOUT_EPSILON, self.exploration.epsilon(self.steps))
            weight = self.scout_weight.to(self.agent.device) if self.scout_share else None
            hold = 1 if self._warming_up else options.max_hold
            behavior = Behavior(self.agent, num_actions, epsilon, hold, scouts, weight, rng)
            count = max(self.exploration.round_steps(self.steps, self.total_steps), self.ranks.size)
            new, returns = self._walker.walk(behavior, self.ranks.share(count))
        self.data = new if self.data is None else Transitions.concatenate([self.data, new])
        self.steps += int(self.ranks.sum(torch.tensor(len(new))))
        return returns

    def _random_walks(self, rng: np.random.Generator) -> tuple[Transitions, list[float]]:
        options, spaces = self.exploration.options, self.pool.spaces
        count, length = self.ranks.share(options.num_walks), options.walk_length or self.pool.time_limit
        if length is None or options.num_walks * length > self.total_steps:
            raise ValueError(
                f"num_walks={options.num_walks} of walk_length={length} could take more than "
                f"total_steps={self.total_steps}; raise total_steps or set a shorter walk_length"
            )
        records = list(run_episodes(self.pool, random_chooser(len(spaces.labels), rng), count, rng, length))
        episodes, rewards = (np.concatenate(x) for x in zip(*((r.stream, r.reward) for r in records), strict=True))
        return to_transitions(records, spaces), np.bincount(episodes, rewards).tolist()

    @property
    def _warming_up(self) -> bool:
        """A basis that needs a random walk is fitted once, on the first half of the steps."""
        return self.agent.basis.needs_random_walk and not self.keep_basis

    def _refit_basis(self, data: Transitions) -> bool:
        if not self._warming_up:
            return super()._refit_basis(data)
        return (self.done or 2 * self.steps >= self.total_steps) and super()._refit_basis(self.data or data)

    def _after_solve(self, batch: Batch, rng: np.random.Generator) -> None:
        assert self.data is not None
        if self.offline:
            self.agent.refine(self.data, rng, self.ranks)
            return
        if not has_signal(self.data, self.ranks):
            self.scout_share = 1.0
        elif batch.basis.discrete:  # every state and action must be tried, again and again
            self.scout_share = 0.5
        else:  # there may be a goal that has not been found
            self.scout_share = 0.0 if self.ranks.sum(self.data.terminated.sum()) else 0.25
        if self.scout_share:
            self.scout_weight = seek_novelty(batch, self.agent.head.gamma)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "scout_share": self.scout_share, "scout_weight": self.scout_weight}
