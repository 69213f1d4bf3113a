"""One feature for each state."""

import torch
from torch import Tensor

from torchpvf import limits
from torchpvf.bases.base import Sample
from torchpvf.bases.state_table import TableBasis
from torchpvf.options import Count, checked


class OneHotBasis(TableBasis):
    """The indicator of each discrete state: a look-up table. An unknown state gets ``1 / num_states`` in all.

    Args:
        num_states: The output width. States ``0 … num_states - 1`` keep their own columns; any others are
            numbered in ascending order. By default the number of states in the data.

    Example:
        >>> OneHotBasis(3).fit(torch.tensor([0, 2]))(torch.tensor(1))
        tensor([0., 1., 0.])
    """

    @checked
    def __init__(self, num_states: Count | None = None) -> None:
        super().__init__()
        limits.FEATURES.check(num_states or 0)

    def _fit(self, sample: Sample) -> None:
        states, _ = self._sorted_states(sample)
        size = self.options.num_states or len(states)
        limits.FEATURES.check(size)
        if len(states) > size:
            raise ValueError(f"num_states={size}, but the data has {len(states)} distinct states")
        if states.shape[1] == 1 and states.min() >= 0 and states.max() < size:
            states = torch.arange(size)[:, None]
        self._finish(sample, torch.ones(size), {}, states=states)

    def _features(self, rows: Tensor) -> Tensor:
        index, size = self._lookup(rows)[:, None], self.num_features
        hot = (index == torch.arange(size, device=index.device)).double()
        return torch.where(index < len(self.states), hot, 1 / size)
