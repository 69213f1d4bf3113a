"""Representation policy iteration: explore, refit the basis, solve, repeat."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from torchpvf.bases import BASES, Basis
from torchpvf.bases.base import TooFewStatesError
from torchpvf.control.agent import LinearAgent
from torchpvf.control.batch import Batch
from torchpvf.control.head import LinearHead
from torchpvf.control.ranks import ALONE, Ranks
from torchpvf.data.spaces import Spaces
from torchpvf.data.transitions import Transitions
from torchpvf.graph.laplacian import DisconnectedGraphWarning
from torchpvf.options import Natural, convert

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
        data = agent.working_set(self.data, rng, self.ranks, offline=self.offline)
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
