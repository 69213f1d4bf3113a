"""The graph operators and their smoothest eigenvectors."""

import warnings
from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from torchpvf import limits
from torchpvf.graph.affinity import entries, sparse_matrix, to_scipy
from torchpvf.graph.eigen import smallest_eigenpairs, wants_dense

Operator = Literal["combinatorial", "normalized", "random_walk", "beltrami", "directed"]

TELEPORT = 0.01


class DisconnectedGraphWarning(UserWarning):
    """The graph has several parts. The first features tell them apart."""


class Spectrum(NamedTuple):
    values: Tensor  # (k,) ascending
    vectors: Tensor  # (n, k), each of unit root mean square
    spare: Tensor  # (n, a few) rough next eigenvectors, which speed up a later refinement
    num_parts: int

    def first(self, count: int) -> "Spectrum":
        return self._replace(values=self.values[:count], vectors=self.vectors[:, :count])


def row_sums(weights: Tensor) -> Tensor:
    if not weights.is_sparse:
        return weights.sum(1)
    rows, _, values = entries(weights)
    return values.new_zeros(len(weights)).index_add_(0, rows, values)


def scale_both_sides(weights: Tensor, factor: Tensor) -> Tensor:
    """``diag(factor) · weights · diag(factor)``."""
    if not weights.is_sparse:
        return weights * factor * factor[:, None]
    rows, columns, values = entries(weights)
    return sparse_matrix(rows, columns, values * factor[rows] * factor[columns], len(weights))


def circulation(weights: Tensor, teleport: float = TELEPORT) -> Tensor:
    """Chung's symmetric weights ``(ΠP + PᵀΠ) / 2`` for a directed graph.

    ``P`` is the walk that follows the edges but, with probability ``teleport`` and from any dead end, jumps
    to a uniformly random node. ``Π`` is its stationary distribution.
    """
    size = len(weights)
    limits.DENSE_NODES.check(size)
    weights = weights.to_dense()
    degree = weights.sum(1, keepdim=True)
    walk = torch.where(degree > 0, weights / degree, 1 / size) * (1 - teleport)
    identity = torch.eye(size).to(walk)
    stationary = torch.linalg.solve(identity - walk.T, walk.new_full((size,), teleport / size))
    flow = stationary[:, None] * (walk + teleport / size) * size
    return (flow + flow.T) / 2


def operator_weights(weights: Tensor, operator: Operator) -> Tensor:
    """The symmetric weights on which ``operator`` is built."""
    if operator == "beltrami":  # divide out the sampling density
        return scale_both_sides(weights, 1 / row_sums(weights))
    return circulation(weights) if operator == "directed" else weights


def laplacian(weights: Tensor, normalized: bool) -> Tensor:
    """``D - W``, or ``D^-½ (D - W) D^-½``, as dense or sparse as ``weights``."""
    degree = row_sums(weights)
    if normalized:
        weights, degree = scale_both_sides(weights, degree.rsqrt()), torch.ones_like(degree)
    if not weights.is_sparse:
        return torch.diag(degree) - weights
    nodes = torch.arange(len(degree), device=degree.device)
    rows, columns, values = entries(weights)
    return sparse_matrix(
        torch.cat([nodes, rows]), torch.cat([nodes, columns]), torch.cat([degree, -values]), len(nodes)
    )


def smoothest(weights: Tensor, operator: Operator, count: int, start: Tensor | None = None) -> Spectrum:
    """The ``count`` eigenvectors of ``operator`` with the smallest eigenvalues.

    The random-walk Laplacian ``D⁻¹(D - W)`` is not symmetric, so it is solved as the normalised one and
    rescaled; so are the Beltrami and directed operators. ``start`` holds guesses for the sparse solver.
    """
    size = len(weights)
    limits.EIGENVECTORS.check(size * count)
    weights = operator_weights(weights, operator)
    normalized = operator != "combinatorial"
    degree = row_sums(weights)
    null = degree.sqrt() if normalized else torch.ones_like(degree)
    rescaling = (torch.ones_like(null) if operator == "normalized" else null)[:, None]
    matrix = laplacian(weights, normalized)
    if not matrix.is_sparse or wants_dense(size, count):
        limits.DENSE_NODES.check(size)
        values, vectors = torch.linalg.eigh(matrix.to_dense())
    else:
        values, vectors = smallest_eigenpairs(matrix, count, None if start is None else start * rescaling)

    # Any mix of the parts' indicators is an eigenvector, so set a fixed one: constant, then part by part.
    suspect = len(values) > 1 and values[1] < 2e-5 * (1 if normalized else degree.max())
    parts = find_parts(weights) if suspect else torch.zeros(size, dtype=torch.long, device=null.device)
    num_parts = int(parts.max()) + 1
    flat = min(num_parts, count)
    indicators = parts[:, None] == torch.arange(-1, flat - 1, device=parts.device)
    indicators[:, 0] = True
    vectors[:, :flat] = torch.linalg.qr(indicators * null[:, None]).Q
    values[:flat] = 0

    vectors = standardize(vectors[:, : count + count // 2] / rescaling)
    return Spectrum(values[:count].clamp_min(0), vectors[:, :count], vectors[:, count:], num_parts)


def standardize(vectors: Tensor) -> Tensor:
    """Scale columns to unit root mean square, and fix their signs by a rule that symmetry cannot tie."""
    probe = torch.from_numpy(np.random.default_rng(0).random(len(vectors))).to(vectors)
    sign = torch.where(probe @ vectors < 0, -1, 1)
    return (vectors * (sign * len(vectors) ** 0.5 / torch.linalg.vector_norm(vectors, dim=0))).contiguous()


def find_parts(weights: Tensor) -> Tensor:
    """Each node's connected part, numbered from the largest. Negligible weights do not connect."""
    graph = to_scipy(scale_both_sides(weights, row_sums(weights).rsqrt()))
    _, labels = connected_components(sp.csr_array(graph > 1e-13), directed=False)
    rank = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
    return torch.from_numpy(rank[labels]).to(weights.device)


def warn_of_parts(num_parts: int, way_out: str) -> None:
    if num_parts > 1:
        message = f"the graph has {num_parts} disconnected parts, which its first features tell apart"
        warnings.warn(f"{message}; to join them, {way_out}", DisconnectedGraphWarning, stacklevel=3)
