"""Distances and nearest neighbours."""

from dataclasses import dataclass

import torch
from scipy.spatial import cKDTree
from torch import Tensor

from torchpvf.graph.arrays import Array, is_eager, ops

BLOCK = 1 << 17  # entries of a distance matrix that are worked on at a time; they fit in cache


def squared_distances(queries: Array, points: Array, point_norms: Array | None = None) -> Array:
    """``(n, m)`` squared distances by one matrix product. Centred float64 points keep it accurate."""
    lengths = ops(queries).squared_lengths
    norms = lengths(points) if point_norms is None else point_norms
    return ops(queries).product(queries * -2, points.T, lengths(queries)[:, None] + norms)


@dataclass(eq=False)
class Locator:
    """Finds the nearest of a fixed set of points: by a k-d tree on the CPU, else by comparing with all."""

    points: Tensor

    def __post_init__(self) -> None:
        self.norms, self._columns = self.points.square().sum(1), (self.points.T * -2).contiguous()
        self._uses_tree = self.points.is_cpu and self.points.shape[1] <= 12
        self._tree: cKDTree | None = None

    @property
    def tree(self) -> cKDTree:
        if self._tree is None:
            self._tree = cKDTree(torch.as_tensor(self.points).cpu().numpy(), 16, balanced_tree=False)
        return self._tree

    def nearest(self, queries: Array) -> Array:
        """``(n,)`` the index of the point nearest to each query."""
        queries, in_torch = ops(queries).stop_gradient(queries), isinstance(queries, Tensor)
        if (in_torch and not is_eager()) or len(queries) * len(self.norms) <= BLOCK // 4:
            return ops(queries).product(queries, self._columns, self.norms).argmin(1)
        nearest = self.k_nearest(torch.as_tensor(queries).nan_to_num(), 1)[1][:, 0]
        return nearest if in_torch else nearest.numpy()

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
            both = torch.cat([ops(offsets).squared_lengths(offsets.mT), others], 1)
            order = ops(both).order(both)[:, :count]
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
        points, norms = torch.as_tensor(self.points), torch.as_tensor(self.norms)
        blocks = queries.split(max(1, 64 * BLOCK // len(points)))
        found = [squared_distances(b, points, norms).topk(count, largest=False) for b in blocks]
        return torch.cat([f.values for f in found]).clamp_min(0), torch.cat([f.indices for f in found])
