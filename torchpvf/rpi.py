"""Representation policy iteration (Mahadevan, 2005): explore, refit the basis, solve, repeat."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchpvf import defaults
from torchpvf.bases import Basis, KernelSpectralBasis
from torchpvf.control.actor_critic import ActorCriticHead
from torchpvf.control.agent import LinearAgent
from torchpvf.control.assembly import assemble
from torchpvf.control.head import Head
from torchpvf.control.history import Round, action_spread, promised_and_earned
from torchpvf.data.environments import EnvPool
from torchpvf.data.transitions import Transitions
from torchpvf.data.walker import Walker, run_episodes, to_transitions
from torchpvf.exploration import EXPLORERS, Exploration, Explorer, Rollout, Stage
from torchpvf.options import Count, Natural, convert
from torchpvf.regression.ranks import ALONE, Ranks


class RPI:
    """The loop. Call ``step`` until ``done``. The arguments are ``train``'s, and are copied, not changed.

    Each round draws its random numbers from the seed, its own number and the rank, so no generator is saved.

    Attributes:
        given, gathered: The rows that the run began with, and those that it has added, in this process.
        steps: The environment steps of this run, in all processes. Without an environment, the given rows.
    """

    def __init__(
        self,
        pool: EnvPool | None,
        total_steps: int = 10_000,
        *,
        data: Transitions | None = None,
        agent: LinearAgent | None = None,
        basis: Basis | None = None,
        head: Head | None = None,
        exploration: Explorer | None = None,
        seed: int = 0,
        device: torch.device | str | None = None,
    ) -> None:
        self.pool, self.ranks, self.seed = pool, ALONE, convert("seed", seed, Natural)
        self.total_steps = convert("total_steps", total_steps, Count)
        self.agent, self.task, self.given = assemble(pool, data, agent, basis, head)
        self.agent.to(device or self.agent.basis.device)
        self.learner = self.agent.head.learner(self.agent, self.task)
        self.explorer = EXPLORERS[defaults.explorer_name(self.task.spaces)]() if exploration is None else exploration
        if not isinstance(self.explorer, Explorer) or isinstance(self.explorer, type):
            raise ValueError("exploration must be an Exploration(), or another instance with a method plan")
        self.earlier_steps = self.agent.history[-1].steps if self.agent.history else 0
        self.round, self.steps, self.stopped = 0, 0 if pool else len(self.given or ()), False
        self.gathered: Transitions | None = None
        self._walker: Walker | None = None
        self._explored_with: Mapping[str, Any] = {}

    def step(self) -> Round:
        """One round."""
        returns, scalars, start = list[float](), dict[str, float](), time.perf_counter()
        exploring = self.pool is not None and (self.agent.fitted or self.given is None or self.round > 0)
        if exploring:  # a log is learned from before the first step
            returns, scalars = self._explore()
            scalars["time/explore_seconds"], start = time.perf_counter() - start, time.perf_counter()
        rng, self.round = self.rng(0), self.round + 1
        scalars |= self._learn(rng, offline=self.stopped or not exploring)
        scalars["time/learn_seconds"] = time.perf_counter() - start
        record = Round(self.steps + (self.earlier_steps if self.pool else 0), returns, scalars)
        self.agent.history = [*self.agent.history, record]
        return replace(record, agent=self.agent)

    def _learn(self, rng: np.random.Generator, *, offline: bool) -> dict[str, float]:
        self.agent.experience = data = self.data
        assert data is not None
        if self.task.open_head and self.round == 1 and self.explorer == Exploration():
            self._choose_learner(self.ranks.from_first(defaults.needs_model(data)))
        progress = 1.0 if self.done else self.position[0] / self.position[1]
        return self.learner.learn(data, rng, self.ranks, progress=progress, offline=offline)

    def _choose_learner(self, modelled: bool) -> None:
        """Where that was left open, put the actor-critic in the place of LSPI."""
        if modelled and not isinstance(self.agent.head, ActorCriticHead):
            self.agent.basis, self.agent.head = KernelSpectralBasis().to(self.agent.basis.device), ActorCriticHead()
            self.learner = self.agent.head.learner(self.agent, self.task)

    def _explore(self) -> tuple[list[float], dict[str, float]]:
        pool, rng = self.pool, self.rng(1)
        assert pool is not None
        counters = (self.round, self.steps, self.total_steps, self.earlier_steps)
        rollout = self.explorer.plan(Stage(self.learner, pool.spaces, self.data, pool.time_limit, *counters), rng)
        new, returns, lengths = self._roll_out(pool, rollout, rng)
        self.gathered, self._explored_with = _joined(self.gathered, new), rollout.settings
        self.steps += int(self.ranks.sum(torch.tensor(len(new))))
        self.stopped = rollout.num_episodes is not None
        samples = {"explore/return": returns, "explore/episode_length": lengths}
        samples["explore/action_spread"] = [action_spread(new)]
        if self.agent.fitted:
            samples["value/promised"], samples["value/earned"] = ([x] for x in promised_and_earned(self.agent, new))
        return returns, {**self.ranks.means(samples), **rollout.scalars}

    def _roll_out(
        self, pool: EnvPool, rollout: Rollout, rng: np.random.Generator
    ) -> tuple[Transitions, list[float], list[float]]:
        """This rank's steps, and the returns and lengths of the episodes that ended."""
        if min(self.total_steps, rollout.num_episodes or self.total_steps) < self.ranks.size:
            raise ValueError(f"total_steps and num_walks must be at least the {self.ranks.size} processes")
        caps = rollout.max_episode_steps
        longest = None if caps is None or np.isinf(caps).any() else int(np.max(caps))
        if rollout.num_episodes:
            count = self.ranks.share(rollout.num_episodes)
            data = to_transitions(list(run_episodes(pool, rollout.behavior, count, rng, longest)), pool.spaces)
            return data, data.episode.bincount(data.reward).tolist(), data.episode.bincount().tolist()
        fixed = longest if isinstance(caps, int) else None
        self._walker = self._walker or Walker(pool, rollout.num_envs, rng, fixed, gamma=self.learner.gamma)
        self._walker.caps[:] = np.resize(np.inf if caps is None else caps, self._walker.size)
        count = max(min(rollout.num_steps, self.total_steps - self.steps), self.ranks.size)
        data, episodes = self._walker.walk(rollout.behavior, self.ranks.share(count))
        return data, episodes.returns.tolist(), episodes.lengths.tolist()

    @property
    def data(self) -> Transitions | None:
        return _joined(self.given, self.gathered)

    @property
    def offline(self) -> bool:
        return self.pool is None

    @property
    def position(self) -> tuple[int, int]:
        """How far the run is, and where it ends: in steps or, offline, in rounds."""
        return (self.steps, self.total_steps) if self.pool else (self.round, self.learner.offline_rounds)

    @property
    def done(self) -> bool:
        return self.stopped or self.position[0] >= self.position[1]

    def stop(self) -> None:
        """End the run after the rounds so far. If the learner was still waiting for more steps, it solves now."""
        self.stopped = True
        if not self.agent.fitted:
            self._learn(self.rng(0), offline=self.offline)

    def join(self, ranks: Ranks) -> None:
        """Take part in a data-parallel run, with a shard of the given rows. Call this before the first round."""
        self.ranks = ranks
        if ranks.size > 1 and self.given is not None:
            bounds = np.linspace(0, len(self.given), ranks.size + 1).astype(int)
            self.given = self.given[bounds[ranks.rank] : bounds[ranks.rank + 1]]

    def rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.round, self.ranks.rank, purpose])

    def notes(self) -> list[str]:
        """What the user should know before trusting the agent."""
        data = self.data
        return [] if data is None else self.learner.notes(data, self.ranks)

    def settings(self) -> dict[str, dict[str, Any]]:
        """The values that the last round really used."""
        basis = self.agent.basis
        used = {**basis.settings(), **({"num_features": basis.num_features} if basis.fitted else {})}
        return {"basis": used, "head": self.agent.head.used_settings(), "explore": dict(self._explored_with)}

    def state_dict(self) -> dict[str, Any]:
        """All but the rows, as tensors and plain values."""
        history = [[record.steps, record.returns, dict(record.scalars)] for record in self.agent.history]
        own = {"round": self.round, "steps": self.steps, "history": history, "explored_with": dict(self._explored_with)}
        return {**self.learner.state_dict(), **own}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._choose_learner(self.task.open_head and "model" in state)
        self.learner.load_state_dict(state)
        self.round, self.steps = int(state["round"]), int(state["steps"])
        self.agent.history = [Round(*record) for record in state.get("history", ())]
        self._explored_with = state.get("explored_with", {})
        self.stopped = self.round > 0 and bool(getattr(self.explorer, "num_walks", None))


def _joined(first: Transitions | None, second: Transitions | None) -> Transitions | None:
    return Transitions.concatenate([first, second]) if first and second else first or second
