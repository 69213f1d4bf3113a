"""A basis joined to a head."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torchpvf.bases import Basis
from torchpvf.control.batch import BLOCK, Batch
from torchpvf.control.head import LinearHead
from torchpvf.control.lspi import LSPIHead
from torchpvf.control.ranks import ALONE, Ranks
from torchpvf.data.spaces import Spaces, flatten
from torchpvf.data.transitions import Transitions
from torchpvf.fitted import Fitted
from torchpvf.graph.arrays import is_eager, ops


class LinearAgent(Fitted):
    """Q-values ``head(basis(obs))``, and the greedy policy in the environment's own terms.

    Args:
        basis: Any basis. ``fit`` fits it only if it is unfitted.
        head: By default an ``LSPIHead``.

    Example:
        >>> from torchpvf import SpectralBasis, collect
        >>> data = collect("CartPole-v1", num_steps=500, seed=0)
        >>> agent = LinearAgent(SpectralBasis(16), LSPIHead(gamma=0.95)).fit(data)
        >>> agent(data.obs[:3]).shape, agent.act(data.obs[0].numpy()) in (0, 1)
        (torch.Size([3, 2]), True)
    """

    def __init__(self, basis: Basis, head: LinearHead | None = None) -> None:
        super().__init__()
        self.basis, self.head = basis, LSPIHead() if head is None else head
        if not isinstance(basis, Basis) or not isinstance(self.head, LinearHead):
            raise ValueError("basis and head must be instances, such as SpectralBasis() and LSPIHead()")

    @property
    def spaces(self) -> Spaces:
        """The observations and actions that the agent was fitted on."""
        self.require_fitted()
        return self._spaces

    def fit(self, data: Transitions, *, ranks: Ranks = ALONE) -> Self:
        """Learn from a fixed set of transitions; with ``ranks``, from every process's shard of one."""
        if not isinstance(data, Transitions):
            raise ValueError(f"data must be Transitions, not {type(data).__name__}")
        self.check_size(data.spaces)
        if not self.basis.fitted:
            if ranks.rank == 0:
                self.basis.fit(data)
            self.share_basis(ranks)
        rng = np.random.default_rng(0)
        self.solve(self.head.batch(self.basis, self.working_set(data, rng, ranks), ranks))
        self.refine(data, rng, ranks)
        for note in self.notes(data, ranks):
            warnings.warn(note, stacklevel=2)
        return self

    def check_size(self, spaces: Spaces) -> None:
        """Refuse a problem that is past a limit, before any work is done."""
        self.basis.check_width(spaces.obs_width)
        self.head.check_size(getattr(self.basis.options, "num_features", None) or 0, len(spaces.labels))

    def notes(self, data: Transitions, ranks: Ranks = ALONE) -> list[str]:
        """What the user should know about the last fit, which was on ``data``."""
        notes = []
        if missing := self.head.report.missing_actions:
            notes.append(f"the actions {missing} never occur in the data, and will never be chosen")
        if not has_signal(data, ranks) and len(data.spaces.labels) > 1:
            notes.append(
                "found nothing to learn from: no episode reached an end state and the reward never depended "
                "on the state; gather more steps, or check the rewards"
            )
        return notes

    def solve(self, batch: Batch, start: Tensor | None = None, *, offline: bool = True) -> None:
        """Fit the head on the basis as it is. See ``LinearHead.fit``."""
        self.head.fit(batch, start, offline=offline)
        self.description = self.description.to(self.basis.device)
        self._store({"spaces": batch.spaces.to_dict()})

    def start_values(self, data: Transitions) -> Tensor | None:
        """The present Q-values at ``data``'s states, for the next solve to start from, on whatever basis."""
        if not self.fitted:
            return None
        return self.basis.approximate(data.index.states.to(self.device), self.head.weight) + self.head.bias

    def working_set(
        self, data: Transitions, rng: np.random.Generator, ranks: Ranks = ALONE, *, offline: bool = True
    ) -> Transitions:
        """The part of ``data`` that one round solves on.

        Online, it always holds the earliest steps: the mistakes that a good policy no longer makes.
        """
        limit = self.head.sample_limit(self.basis)
        return data.sample(limit and ranks.share(limit), rng, 0.0 if offline else 0.25)

    def refine(self, data: Transitions, rng: np.random.Generator, ranks: Ranks = ALONE) -> None:
        """Carry a solution on the working set over to all of ``data``, on several times more at each step."""
        size, total = self.head.sample_limit(self.basis), int(ranks.sum(torch.tensor(len(data))))
        while size is not None and size < total:
            size = total if 12 * size > total else 6 * size
            batch = self.head.batch(self.basis, data if size == total else data.sample(ranks.share(size), rng), ranks)
            self.solve(batch, batch.values(self.head.weight).add_(self.head.bias))
            del batch  # before the next one is made

    def share_basis(self, ranks: Ranks) -> None:
        """Give every rank the basis of rank 0."""
        if ranks.size > 1:
            self.basis.load_state_dict(ranks.from_first(self.basis.state_dict()))

    def forward(self, obs: Any) -> Tensor:
        """Q-values ``(*, num_actions)``, in the order of ``spaces.labels``."""
        rows = obs if isinstance(obs, Tensor) else torch.as_tensor(self._array(obs), device=self.device)
        self.require_fitted()
        dtype = rows.dtype if rows.is_floating_point() else torch.get_default_dtype()
        flat, lead = self.basis._rows(rows)
        if not is_eager() or len(flat) <= BLOCK:
            q = self._q(flat)
        else:
            q = torch.cat([self._q(part) for part in flat.split(BLOCK)])
        return q.to(dtype).reshape(*lead, q.shape[1])

    def _q(self, rows: Tensor) -> Tensor:
        return torch.addmm(self.head.bias, self.basis._features(rows.double()), self.head.weight.T)

    def choose(self, rows: np.ndarray) -> np.ndarray:
        """The greedy action's position in ``spaces.labels``, for flat observations ``(n, width)``."""
        if not self.head.weight.is_cpu:
            return self._q(torch.as_tensor(rows, device=self.device)).argmax(1).cpu().numpy()
        features = self.basis.features_of(rows)
        return ops(features).product(features, self.head.weight.numpy().T, self.head.bias.numpy()).argmax(1)

    def act(self, obs: Any) -> Any:
        """Greedy actions that ``env.step`` accepts, for one observation or a batch, NumPy or tensor."""
        array = self._array(obs)
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError("obs holds NaN or infinity")
        rows, lead = self.basis._rows(array)
        parts = [self.choose(rows[start : start + BLOCK]) for start in range(0, len(rows) or 1, BLOCK)]
        return self.spaces.decode(np.concatenate(parts).reshape(lead))

    def _array(self, obs: Any) -> np.ndarray:
        layout = self.spaces.layout
        if isinstance(obs, Tensor):
            return obs.detach().cpu().double().numpy()
        if isinstance(layout, dict) and isinstance(obs, Mapping | tuple):
            return flatten(obs, layout)
        if isinstance(layout, dict) and isinstance(obs, list) and obs and isinstance(obs[0], Mapping | tuple):
            return np.stack([flatten(one, layout) for one in obs])
        return np.array(obs, dtype=np.float64)

    def _restore(self) -> None:
        self._spaces = Spaces(**self.facts.spaces)


def has_signal(data: Transitions, ranks: Ranks = ALONE) -> bool:
    """Whether any state differs from another in what follows it: an ending, or another reward."""
    action = data.action_index
    empty = torch.full((len(data.spaces.labels),), torch.inf, dtype=torch.float64)
    low = ranks.min(empty.scatter_reduce(0, action, data.reward, "amin"))
    high = ranks.max((-empty).scatter_reduce(0, action, data.reward, "amax"))
    return bool(ranks.sum(data.terminated.sum()) > 0) or bool((high > low).any())
