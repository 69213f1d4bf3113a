"""Representation policy iteration: explore, refit the basis, solve, repeat."""

import copy
import warnings
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np
import torch

from torchpvf.bases import BASES, Basis
from torchpvf.bases.base import TooFewStatesError
from torchpvf.control.agent import LinearAgent, has_signal
from torchpvf.control.batch import Batch
from torchpvf.control.explore import SCOUT_EPSILON, Behavior, Exploration, seek_novelty
from torchpvf.control.head import LinearHead
from torchpvf.control.ranks import ALONE, Ranks
from torchpvf.data.environments import EnvLike, EnvPool
from torchpvf.data.rollouts import Walker, random_chooser, run_episodes, to_transitions
from torchpvf.data.spaces import Spaces
from torchpvf.data.transitions import Transitions
from torchpvf.graph.laplacian import DisconnectedGraphWarning
from torchpvf.options import Count, Natural, convert

OFFLINE_ROUNDS = 8


def default_basis_name(spaces: Spaces) -> str:
    return "tabular" if spaces.discrete else "spectral"


class RPI:
    """The learn phase, and the state that carries over between rounds.

    An unfitted basis is fitted anew as the data and the policy change; a fitted one is kept as it is. The
    basis and head that are passed in are copied, not changed. Each round draws its random numbers from the
    seed, its own number and the rank, so no generator needs to be saved.
    """

    offline: bool

    def __init__(
        self, spaces: Spaces, basis: Basis | None, head: LinearHead | None, seed: int, device: torch.device | str | None
    ) -> None:
        self.seed, self.ranks = convert("seed", seed, Natural), ALONE
        self.agent = LinearAgent(copy.deepcopy(basis or BASES[default_basis_name(spaces)]()), copy.deepcopy(head))
        self.agent.to(device or self.agent.basis.device)
        self.agent.check_size(spaces)
        self.keep_basis = self.agent.basis.fitted
        self.data: Transitions | None = None
        self.round = self.steps = 0
        self._graph_notes: list[str] = []

    @property
    def done(self) -> bool:
        raise NotImplementedError

    @property
    def informed(self) -> bool:
        """Whether the agent's Q-values say anything about the task."""
        return self.agent.fitted

    def join(self, ranks: Ranks) -> None:
        """Take part in a data-parallel run. Call this before the first round."""
        self.ranks = ranks

    def rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.round, self.ranks.rank, purpose])

    def learn(self) -> None:
        """Refit the basis on a working set of the data, and solve on it from the last round's Q-values."""
        assert self.data is not None
        agent, rng = self.agent, self.rng(0)
        data = agent.working_set(self.data, rng, self.ranks)
        start = agent.start_values(data)
        if start is not None and not self.informed:  # those Q-values hold only rounding and the prior
            start.zero_()
        self.round += 1
        if self._refit_basis(data):
            batch = agent.head.batch(agent.basis, data, self.ranks)
            agent.solve(batch, start, offline=self.offline)
            self._after_solve(batch, rng)

    def _refit_basis(self, data: Transitions) -> bool:
        """Returns whether there is a basis to solve on."""
        basis, problem = self.agent.basis, None
        if self.keep_basis:
            return True
        if self.ranks.rank == 0:
            try:
                with warnings.catch_warnings(record=True) as caught:  # only the last round's matter
                    warnings.simplefilter("always", DisconnectedGraphWarning)
                    basis.refit(data, self.agent.head.weight) if self.informed else basis.fit(data)
                self._graph_notes = [str(warning.message) for warning in caught]
            except TooFewStatesError as error:
                problem = str(error)
        if problem := self.ranks.from_first(problem):
            if self.done and not basis.fitted:
                raise TooFewStatesError(problem)
            return basis.fitted
        self.agent.share_basis(self.ranks)
        self.keep_basis = basis.needs_random_walk
        return True

    def _after_solve(self, batch: Batch, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def notes(self) -> list[str]:
        """What the user should know before trusting the agent."""
        assert self.data is not None
        return [*self.agent.notes(self.data, self.ranks), *self._graph_notes]

    def state_dict(self) -> dict[str, Any]:
        """All but the data, as tensors and plain values."""
        counters = {name: getattr(self, name) for name in ("round", "steps", "keep_basis")}
        return {"agent": self.agent.state_dict(), **counters}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.agent.load_state_dict(state["agent"])
        vars(self).update({name: value for name, value in state.items() if name != "agent"})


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


class OfflineRPI(RPI):
    """RPI on a fixed set of transitions, of which each rank keeps a shard. Call ``learn`` until ``done``."""

    offline = True

    def __init__(
        self,
        data: Transitions,
        *,
        basis: Basis | None = None,
        head: LinearHead | None = None,
        seed: int = 0,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__(data.spaces, basis, head, seed, device)
        adapts = self.agent.basis.adapts and not self.keep_basis and self.agent.head.sample_limit(self.agent.basis)
        self.num_rounds = OFFLINE_ROUNDS if adapts else 1
        self.data, self.steps = data, len(data)
        self._whole = None if adapts else data

    def join(self, ranks: Ranks) -> None:
        super().join(ranks)
        assert self.data is not None
        if ranks.size > 1:
            bounds = np.linspace(0, len(self.data), ranks.size + 1).astype(int)
            self.data = self.data[bounds[ranks.rank] : bounds[ranks.rank + 1]]

    def _refit_basis(self, data: Transitions) -> bool:
        whole, self._whole = self._whole, None  # a basis that is fitted only once sees every row
        return super()._refit_basis(whole or data)

    @property
    def done(self) -> bool:
        return self.round >= self.num_rounds

    def _after_solve(self, batch: Batch, rng: np.random.Generator) -> None:
        if self.done and self.data is not None:
            self.agent.refine(self.data, rng, self.ranks)


def train(
    env: EnvLike | Transitions,
    total_steps: int = 10_000,
    *,
    seed: int = 0,
    basis: Basis | None = None,
    head: LinearHead | None = None,
    exploration: Exploration | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    action_bins: int | None = None,
    device: torch.device | str | None = None,
) -> LinearAgent:
    """Learn a basis and a policy, and return the last policy. No evaluation is run.

    Args:
        env: A Gymnasium id or a callable that returns an environment. Or ``Transitions``, to learn offline.
        total_steps: The most environment steps that are taken.
        basis: By default ``SpectralBasis()``, or ``TabularSpectralBasis()`` for discrete observations. A
            fitted basis is kept as it is.
        head: By default ``LSPIHead()``.
        exploration: By default ``Exploration()``.
        env_kwargs, action_bins: As in ``collect``.
        device: Where to fit and solve. By default where ``basis`` is.

    Example:
        >>> agent = train("CartPole-v1", total_steps=500, seed=0)
        >>> agent.act([0.0, 0.0, 0.1, 1.0])
        1
    """
    shared: dict[str, Any] = {"basis": basis, "head": head, "seed": seed, "device": device}
    loop: RPI
    if isinstance(env, Transitions):
        loop = OfflineRPI(env, **shared)
        while not loop.done:
            loop.learn()
    else:
        with closing(EnvPool(env, env_kwargs, action_bins)) as pool:
            loop = online = OnlineRPI(pool, total_steps, exploration=exploration, **shared)
            while not online.done:
                online.explore()
                online.learn()
    for note in loop.notes():
        warnings.warn(note, stacklevel=2)
    return loop.agent
