"""Distances and nearest neighbours."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from torchpvf.graph.modes import is_concrete, is_plain

BLOCK = 1 << 17  # entries of a distance matrix that are worked on at a time; they fit in cache


def squared_lengths(x: Tensor) -> Tensor:
    """The sum of squares over the second dimension."""
    if x.ndim == 2 or x.shape[1] > 8:
        return x.square().sum(1)
    first, *others = x.unbind(1)
    total = first * first
    for part in others:
        total = torch.addcmul(total, part, part)
    return total


def squared_distances(queries: Tensor, points: Tensor, point_norms: Tensor | None = None) -> Tensor:
    """``(n, m)`` squared distances by one matrix product. Centred float64 points keep it accurate."""
    norms = squared_lengths(points) if point_norms is None else point_norms
    return torch.addmm(squared_lengths(queries)[:, None] + norms, queries * -2, points.T)


def kth_smallest(distances: Tensor, rank: int) -> Tensor:
    """``(n, 1)``, each row's entry of this rank, from 0."""
    if is_plain(distances):  # five times topk's speed
        return torch.from_numpy(np.partition(distances.numpy(), rank)[:, rank : rank + 1])
    return distances.topk(rank + 1, largest=False).values[:, -1:]


@dataclass(eq=False)
class Locator:
    """Finds the nearest of a fixed set of points: by a k-d tree on the CPU, else by comparing with all."""

    points: Tensor

    def __post_init__(self) -> None:
        self.norms, self.columns = self.points.square().sum(1), (self.points.T * -2).contiguous()
        self._uses_tree = self.points.is_cpu and self.points.shape[1] <= 12
        self._tree: cKDTree | None = None

    @property
    def tree(self) -> cKDTree:
        if self._tree is None:
            self._tree = cKDTree(self.points.cpu().numpy(), 16, balanced_tree=False)
        return self._tree

    def nearest(self, queries: Tensor) -> Tensor:
        """``(n,)`` the index of the point nearest to each query."""
        if not is_concrete(queries) or len(queries) * len(self.norms) <= BLOCK // 4:
            return torch.addmm(self.norms, queries.detach(), self.columns).argmin(1)
        return self.k_nearest(queries.detach().nan_to_num(), 1)[1][:, 0]

    def own_nearest(self, count: int) -> tuple[Tensor, Tensor]:
        """``k_nearest`` of the points themselves, asked in the tree's order so that it stays in cache."""
        if not self._uses_tree:
            return self.k_nearest(self.points, count)
        order = torch.tensor(self.tree.indices)
        distances, indices = self.k_nearest(self.points[order], count)
        back = order.argsort()
        return distances.index_select(0, back), indices.index_select(0, back)

    def extend_nearest(self, known: Tensor) -> tuple[Tensor, Tensor]:
        """``own_nearest``, given the indices that it gave when there were only the first ``len(known)`` points.

        Those are merged with a few of the nearest added points. Where a few may not be all, the row is searched.
        """
        (old, count), size = known.shape, len(self.points)
        added = Locator(self.points[old:])
        few = min(2 * count * (size - old) // size + 1, size - old)
        distances, indices = self.points.new_empty(size, count), known.new_empty(size, count)
        unsure = torch.ones(size, dtype=torch.bool, device=known.device)
        step = BLOCK // count * (1 if known.is_cpu else 64) + 1
        for start in range(0, old, step):
            rows = slice(start, min(start + step, old))
            points, table = self.points[rows], known[rows]
            offsets = self.points.index_select(0, table.flatten()).view(*table.shape, -1).sub_(points[:, None])
            others, numbers = added.k_nearest(points, few)
            both = torch.cat([squared_lengths(offsets.mT), others], 1)
            order = torch.from_numpy(both.cpu().numpy().argsort(1, "stable")[:, :count]).to(known.device)  # a merge
            distances[rows] = both.gather(1, order)
            indices[rows] = torch.cat([table, numbers + old], 1).gather(1, order)
            unsure[rows] = (others[:, -1] < distances[rows, -1]) & (few < size - old)
        distances[unsure], indices[unsure] = self.k_nearest(self.points[unsure], count)
        return distances, indices

    def k_nearest(self, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """``(n, count)`` squared distances, ascending, and indices."""
        if self._uses_tree:
            workers = torch.get_num_threads() if len(queries) > 2048 else 1
            distance, index = self.tree.query(queries.numpy(), count, workers=workers)
            return torch.from_numpy(distance**2).view(-1, count), torch.from_numpy(index).view(-1, count)
        blocks = queries.split(max(1, 64 * BLOCK // len(self.points)))
        found = [squared_distances(b, self.points, self.norms).topk(count, largest=False) for b in blocks]
        return torch.cat([f.values for f in found]).clamp_min(0), torch.cat([f.indices for f in found])
