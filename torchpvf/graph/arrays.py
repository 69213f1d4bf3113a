"""The few operations that NumPy and torch spell differently, so that one forward pass can run on either.

A torch call costs several microseconds whatever its size, which is most of the time of a small batch. NumPy's
cost a fraction of that, so a small batch that needs no gradient goes through views of the same memory.
"""

import copy
from dataclasses import is_dataclass
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

Array = Any  # a tensor or a NumPy array
T = TypeVar("T")


def is_eager() -> bool:
    """Whether tensors hold real values: false under ``compile``, ``export``, ``vmap`` and the like."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active())


def is_plain(tensor: Any) -> bool:
    """Whether ``tensor`` is just numbers in main memory, with nothing watching what is done to them."""
    watched = torch.autograd.forward_ad._current_level >= 0 or torch._C._len_torch_dispatch_stack()
    return type(tensor) is Tensor and tensor.is_cpu and not (watched or tensor.requires_grad)


def working_dtype(device: torch.device) -> torch.dtype:
    """float32, unless the caller has let its products lose digits, as TF32 and autocast do. They spare float64."""
    backend = torch.backends.mkldnn if device.type == "cpu" else torch.backends.cuda
    whole = backend.matmul.fp32_precision in ("none", "ieee") and not torch.is_autocast_enabled(device.type)
    return torch.float32 if whole else torch.float64


def on_numpy(value: T) -> T:
    """``value`` with every CPU tensor, also inside dataclasses, replaced by a NumPy view."""
    if isinstance(value, Tensor):
        return value.numpy()  # type: ignore[return-value]
    if is_dataclass(value):
        value = copy.copy(value)
        vars(value).update({name: on_numpy(part) for name, part in vars(value).items()})
    return value


class _Torch:
    exp, tanh = staticmethod(torch.exp), staticmethod(torch.tanh)
    clamp, at_most = staticmethod(torch.clamp), staticmethod(torch.clamp_max)

    @staticmethod
    def stop_gradient(x: Tensor) -> Tensor:
        return x.detach()

    @staticmethod
    def within(x: Tensor, limit: Tensor) -> Tensor:
        """1 where ``x <= limit``, else 0, in the dtype of ``x``. Written straight there, it is vectorised."""
        return torch.le(x, limit, out=torch.empty_like(x)) if is_eager() else (x <= limit).to(x.dtype)

    @staticmethod
    def take(x: Tensor, rows: Tensor) -> Tensor:
        return x.index_select(0, rows)

    @staticmethod
    def product(a: Tensor, b: Tensor, plus: Tensor | None = None) -> Tensor:
        return a @ b if plus is None else torch.addmm(plus, a, b)

    @staticmethod
    def squared_lengths(x: Tensor) -> Tensor:
        """The sum of squares over the second dimension."""
        if x.ndim == 2 or x.shape[1] > 8:
            return x.square().sum(1)
        first, *others = x.unbind(1)
        total = first * first
        for part in others:
            total = torch.addcmul(total, part, part)
        return total

    @staticmethod
    def smallest(x: Tensor, rank: int) -> Tensor:
        """``(n, 1)``, each row's entry of this rank, from 0."""
        if is_eager() and is_plain(x):  # NumPy's selection is vectorised, and several times faster
            return torch.from_numpy(_NumPy.smallest(x.numpy(), rank))
        return x.topk(rank + 1, largest=False).values[:, -1:]

    @staticmethod
    def order(x: Tensor) -> Tensor:
        """The indices that sort each row. NumPy's merge is several times faster on rows that are mostly in order."""
        return torch.from_numpy(x.numpy().argsort(1, "stable")) if x.is_cpu else x.argsort(dim=1, stable=True)

    @staticmethod
    def mean(logs: Tensor, values: Tensor, table: Tensor | None) -> Tensor:
        """Means of the rows of ``values``, or of those in ``table``, with the weights ``exp(logs)``."""
        if logs.dtype != values.dtype:
            logs = (logs - logs.amax(1, keepdim=True)).to(values.dtype)
        weights = logs.softmax(1)
        if table is None:
            return weights @ values
        if is_eager() and is_plain(weights) and weights.dtype == torch.float64:  # embedding_bag is slow in float64
            parts = weights.numpy().ravel(), table.numpy().ravel(), np.arange(len(table) + 1) * table.shape[1]
            return torch.from_numpy(sp.csr_array(parts, (len(table), len(values))) @ values.numpy())
        if is_eager():
            return torch.nn.functional.embedding_bag(table, values, per_sample_weights=weights, mode="sum")
        return (weights[:, None] @ values[table])[:, 0]


class _NumPy:
    exp, tanh, at_most, stop_gradient = np.exp, np.tanh, np.minimum, np.asarray

    @staticmethod
    def clamp(x: np.ndarray, low: Any, high: Any = np.inf) -> np.ndarray:
        return np.minimum(np.maximum(x, low), high)

    @staticmethod
    def within(x: np.ndarray, limit: np.ndarray) -> np.ndarray:
        return (x <= limit).astype(x.dtype)

    @staticmethod
    def take(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return x.take(rows, 0)

    @staticmethod
    def product(a: np.ndarray, b: np.ndarray, plus: np.ndarray | None = None) -> np.ndarray:
        large = len(a) * b.size > 200_000  # NumPy would start threads of its own, which get in torch's way
        result = (torch.from_numpy(a) @ torch.from_numpy(b)).numpy() if large else a.dot(b)
        return result if plus is None else np.add(result, plus, result)

    @staticmethod
    def squared_lengths(x: np.ndarray) -> np.ndarray:
        return np.add.reduce(x * x, 1)

    @staticmethod
    def smallest(x: np.ndarray, rank: int) -> np.ndarray:
        x = x.copy()
        x.partition(rank)
        return x[:, rank : rank + 1]

    @staticmethod
    def mean(logs: np.ndarray, values: np.ndarray, table: np.ndarray | None) -> np.ndarray:
        weights = np.exp(logs - np.maximum.reduce(logs, 1, keepdims=True))
        weights /= np.add.reduce(weights, 1, keepdims=True)
        if table is None:
            return _NumPy.product(weights, values)
        return (weights[:, None] @ values.take(table, 0))[:, 0]


def ops(x: Array) -> Any:
    """The operations for this kind of array."""
    return _NumPy if type(x) is np.ndarray else _Torch
