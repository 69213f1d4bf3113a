"""What crosses between the processes of a data-parallel run."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor, nn


@dataclass(frozen=True)
class Ranks:
    """This process's place among those that train one agent. Alone, every operation is the identity."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> Self:
        """The ranks of ``torch.distributed``'s default group, if there is one."""
        return cls(dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else cls()

    def share(self, total: int) -> int:
        """This rank's part of ``total`` things."""
        return (total + self.size - 1 - self.rank) // self.size

    def sum(self, value: Tensor) -> Tensor:
        return self._reduce(value, "SUM")

    def max(self, value: Tensor) -> Tensor:
        return self._reduce(value, "MAX")

    def min(self, value: Tensor) -> Tensor:
        return self._reduce(value, "MIN")

    def means(self, samples: Mapping[str, Sequence[float]]) -> dict[str, float]:
        """The mean of each name's values over all ranks. A name with none is left out."""
        totals = self.sum(torch.tensor([[sum(x), len(x)] for x in samples.values()], dtype=torch.float64)).tolist()
        return {name: total / count for name, (total, count) in zip(samples, totals, strict=True) if count}

    def gather(self, rows: Tensor) -> Tensor:
        """All ranks' ``rows`` ``(n, c)``, one rank's after another's."""
        if self.size == 1:
            return rows
        counts = self.sum(torch.eye(self.size, dtype=torch.long)[self.rank] * len(rows))
        before, after = int(counts[: self.rank].sum()), int(counts[self.rank + 1 :].sum())
        return self.sum(nn.functional.pad(rows, (0, 0, before, after)))

    def share_state(self, module: nn.Module) -> None:
        """Give every rank's ``module`` the state of rank 0's."""
        if self.size > 1:
            module.load_state_dict(self.from_first(module.state_dict()))

    def from_first(self, value: Any) -> Any:
        """Rank 0's ``value``: tensors and plain values only, as nothing that is received is ever run."""
        if self.size == 1:
            return value
        buffer, device = io.BytesIO(), _wire()
        torch.save(value, buffer)
        payload = torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8).to(device)
        length = torch.tensor(len(payload), device=device)
        dist.broadcast(length, 0)
        payload = payload if self.rank == 0 else payload.new_empty(int(length))
        dist.broadcast(payload, 0)
        return torch.load(io.BytesIO(payload.cpu().numpy().tobytes()), device, weights_only=True)

    def _reduce(self, value: Tensor, op: str) -> Tensor:
        if self.size > 1:
            total = value.to(_wire(), memory_format=torch.contiguous_format, copy=True)
            dist.all_reduce(total, getattr(dist.ReduceOp, op))
            return total.to(value.device)
        return value


def _wire() -> str:
    """The device that the process group sends from."""
    return "cuda" if dist.get_backend() == "nccl" else "cpu"


ALONE = Ranks()
