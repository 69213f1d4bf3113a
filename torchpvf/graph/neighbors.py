"""Distances and nearest neighbours."""

import torch
from scipy.spatial import cKDTree
from torch import Tensor

BLOCK = 1 << 17  # entries of a distance matrix that are worked on at a time; they fit in cache


def squared_distances(queries: Tensor, points: Tensor, point_norms: Tensor | None = None) -> Tensor:
    """``(n, m)`` squared distances by one matrix product. Centred float64 points keep it accurate."""
    norms = points.square().sum(1) if point_norms is None else point_norms
    return torch.addmm(queries.square().sum(1, keepdim=True) + norms, queries, points.T, alpha=-2)


def is_eager() -> bool:
    """Whether tensors hold real values: false under ``compile``, ``export``, ``vmap`` and the like."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active())


class Locator:
    """Finds the nearest of a fixed set of points: by a k-d tree on the CPU, else by comparing with all."""

    def __init__(self, points: Tensor) -> None:
        self.points = points
        self.norms = points.square().sum(1)
        self._uses_tree = points.is_cpu and points.shape[1] <= 12
        self._tree: cKDTree | None = None

    @property
    def tree(self) -> cKDTree:
        if self._tree is None:
            self._tree = cKDTree(self.points.cpu().numpy(), 32, balanced_tree=False)
        return self._tree

    def nearest(self, queries: Tensor) -> Tensor:
        """``(n,)`` the index of the point nearest to each query."""
        queries = queries.detach()
        if not is_eager() or queries.shape[0] * self.norms.numel() <= BLOCK // 4:
            return torch.addmm(self.norms, queries, self.points.T, alpha=-2).argmin(1)
        return self.k_nearest(queries.nan_to_num(), 1)[1][:, 0]

    def own_nearest(self, count: int) -> tuple[Tensor, Tensor]:
        """``k_nearest`` of the points themselves, asked in the tree's order so that it stays in cache."""
        if not self._uses_tree:
            return self.k_nearest(self.points, count)
        order = torch.from_numpy(self.tree.indices)
        distances, indices = self.k_nearest(self.points[order], count)
        back = order.argsort()
        return distances.index_select(0, back), indices.index_select(0, back)

    def k_nearest(self, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """``(n, count)`` squared distances, ascending, and indices."""
        if self._uses_tree:
            workers = torch.get_num_threads() if len(queries) > 2048 else 1
            distance, index = self.tree.query(queries.numpy(), count, workers=workers)
            return torch.from_numpy(distance**2).view(-1, count), torch.from_numpy(index).view(-1, count)
        blocks = queries.split(max(1, 64 * BLOCK // len(self.points)))
        found = [squared_distances(b, self.points, self.norms).topk(count, largest=False) for b in blocks]
        return torch.cat([f.values for f in found]).clamp_min(0), torch.cat([f.indices for f in found])
