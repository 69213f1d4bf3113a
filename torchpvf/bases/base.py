"""The contract that every basis keeps."""

import math
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from torchpvf import limits
from torchpvf.data.rows import as_numbers, distinct_rows
from torchpvf.data.transitions import Transitions
from torchpvf.fitted import Fitted
from torchpvf.graph.arrays import Array, is_eager

RANK_POWER = 0.7


class TooFewStatesError(ValueError):
    """The data cannot support the basis that was asked for. More data may."""


class Sample(NamedTuple):
    """What a basis is fitted on."""

    states: Tensor  # (n, width), distinct, in order of first appearance
    obs_shape: tuple[int, ...]
    transitions: Transitions | None

    @classmethod
    def of(cls, data: Any) -> "Sample":
        if isinstance(data, Transitions):
            return cls(data.index.states, data.spaces.obs_shape, data)
        array = as_numbers("obs", data)
        if array.size == 0:
            raise TooFewStatesError(f"obs has shape {array.shape}: 0 states to fit a basis on")
        rows = array.reshape(len(array), -1)
        shape = array.shape[1:] or ((1,) if array.dtype.kind == "f" else ())
        rows = rows[distinct_rows(rows)[0]]
        return cls(torch.from_numpy(rows if rows.dtype.kind == "f" else rows.astype(np.int64)), shape, None)

    def moves(self, needed_by: str) -> Transitions:
        if self.transitions is None:
            raise ValueError(f"{needed_by} learns from moves between states: fit it on Transitions")
        return self.transitions


class Basis(Fitted):
    """A fixed feature layer: ``fit`` it once, then call it like any module.

    A subclass implements ``_fit``, which ends by calling ``_finish``, and ``_features``.

    Shapes:
        Input ``(*, *obs_shape)``, or flat as ``(*, width)``; output ``(*, num_features)``, in the input's
        float dtype (the default dtype for integers).

    Attributes:
        roughness: ``(num_features,)``, how strongly the damped solver should penalise each feature.
    """

    discrete: ClassVar[bool] = False  # whether states are names, with no geometry of their own
    roughness: Tensor

    def __init__(self, *buffers: str) -> None:
        super().__init__("roughness", *buffers)

    @property
    def num_features(self) -> int:
        if not self.fitted and getattr(self.options, "num_features", None):
            return int(self.options.num_features)
        self.require_fitted()
        return len(self.roughness)

    @property
    def obs_shape(self) -> tuple[int, ...]:
        self.require_fitted()
        return tuple(self.facts.obs_shape)

    def check_width(self, width: int) -> None:
        """Refuse observations that this basis cannot take, before any data is gathered."""
        if self.fitted and width != math.prod(self.obs_shape):
            raise ValueError(f"the basis was fitted on observations of shape {self.obs_shape}, not {width}")
        limits.OBSERVATION_WIDTH.check(width)

    def fit(self, data: Any) -> Self:
        """Fit on ``Transitions``, or on an ``(N, *obs_shape)`` array or tensor of states."""
        with torch.inference_mode(False), torch.no_grad():
            self._fit(Sample.of(data))
        return self

    @property
    def adapts(self) -> bool:
        """Whether ``refit`` makes use of the Q-values."""
        return False

    @property
    def needs_random_walk(self) -> bool:
        """Whether the features describe the moves in the data, which a policy's habits would distort."""
        return getattr(self.options, "edges", None) == "transitions"

    def refit(self, data: Transitions, weight: Tensor) -> Self:
        """Fit again, knowing that ``self(obs) @ weight.T`` are the current Q-values."""
        return self.fit(data)

    def approximate(self, rows: Tensor, weight: Tensor) -> Tensor:
        """``self(rows) @ weight.T`` for ``(n, width)``, or something close to it that is quicker to find."""
        return torch.cat([self._features(part.double()) @ weight.T for part in rows.split(self._block_rows())])

    def coverage(self, obs: Tensor) -> float | None:
        """The share of the states ``(n, width)`` that the basis resolves, if it can tell."""
        return None

    def forward(self, obs: Tensor) -> Tensor:
        rows, lead = self._rows(self._tensor(obs))
        dtype = rows.dtype if rows.is_floating_point() else torch.get_default_dtype()
        if not is_eager() or rows.shape[0] <= self._block_rows():
            features = self._features(rows).to(dtype)
        elif rows.requires_grad:
            features = torch.cat([self._features(part).to(dtype) for part in rows.split(self._block_rows())])
        else:  # block by block, so that memory stays bounded and the work stays in cache
            features = rows.new_empty((len(rows), self.num_features), dtype=dtype)
            for part, out in zip(rows.split(self._block_rows()), features.split(self._block_rows()), strict=True):
                out.copy_(self._features(part))
        return features if len(lead) == 1 else features.reshape(*lead, features.shape[1])

    def features_of(self, rows: np.ndarray) -> np.ndarray:
        """The float64 features of a few flat observations ``(n, width)``: unchecked, and so with little delay."""
        with torch.inference_mode():
            return self._features(torch.as_tensor(rows, dtype=torch.float64, device=self.device)).cpu().numpy()

    def _tensor(self, obs: Any) -> Tensor:
        return obs if isinstance(obs, Tensor) else torch.tensor(np.array(obs), device=self.device)

    def _rows(self, obs: Array) -> tuple[Array, tuple[int, ...]]:
        """``obs`` as ``(n, width)``, and its leading shape."""
        shape = self.obs_shape
        width = math.prod(shape)
        if obs.ndim == 2 and len(shape) < 2 and obs.shape[1] == width:
            return obs, obs.shape[:1]
        if shape and obs.shape[-len(shape) :] == shape:
            lead = obs.shape[: -len(shape)]
        elif obs.ndim >= (1 if shape else 2) and obs.shape[-1] == width:
            lead = obs.shape[:-1]
        elif not shape:
            lead = obs.shape
        else:
            raise ValueError(f"obs has shape {tuple(obs.shape)}; the basis expects it to end in {shape}")
        return obs.reshape(-1, width), lead

    def _block_rows(self) -> int:
        return 1024

    def _finish(self, sample: Sample, roughness: Tensor, facts: dict[str, Any], **buffers: Tensor) -> None:
        self._store({"obs_shape": list(sample.obs_shape), **facts}, roughness=roughness, **buffers)

    def _fit(self, sample: Sample) -> None:
        raise NotImplementedError

    def _features(self, rows: Tensor) -> Tensor:
        """``(n, num_features)`` for ``(n, width)`` of any dtype."""
        raise NotImplementedError


def rank_roughness(count: int) -> Tensor:
    """A penalty that grows as a power of a feature's rank, for features ordered from coarse to fine."""
    return (torch.arange(1, count + 1, dtype=torch.float64) / 20) ** RANK_POWER


def require_states(available: int, needed: int, name: str = "num_features") -> None:
    if available < needed:
        raise TooFewStatesError(
            f"{name}={needed} needs {needed} distinct states, but the data has {available}; "
            "ask for fewer or give more data"
        )
