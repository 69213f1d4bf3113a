"""The smallest eigenpairs of a large sparse Laplacian, by filtered subspace iteration.

A whole block of vectors is iterated, so repeated eigenvalues are all found, and a block of good guesses
needs only a few passes. Each pass damps the unwanted part of the spectrum with a Chebyshev polynomial and
then rotates the block to its Ritz vectors. Long, thin graphs, whose small eigenvalues no polynomial of
reasonable degree can separate, are filtered by a sparse factorisation instead, which for them is cheap.
"""

import math
import warnings

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu
from torch import Tensor

from torchpvf.graph.affinity import to_scipy
from torchpvf.graph.arrays import working_dtype

TOLERANCE = 1e-5  # on ‖Lv - λv‖ for unit v, where the Laplacian's diagonal is at most 1
THIN = 48  # the largest matrix bandwidth that is factorised
MAX_PASSES = 60


class ConvergenceError(ValueError, RuntimeError):
    """The sparse eigensolver did not reach its tolerance."""


def wants_dense(size: int, count: int) -> bool:
    """Whether ``torch.linalg.eigh`` on the whole matrix is the faster way."""
    return size <= max(500, 8 * count)


def smallest_eigenpairs(
    matrix: Tensor, count: int, start: Tensor | None = None, max_passes: int = MAX_PASSES
) -> tuple[Tensor, Tensor]:
    """Ascending eigenvalues and unit eigenvectors of a sparse Laplacian.

    The first ``count`` are checked against the tolerance; a few rougher ones follow them.
    """
    ordered = to_scipy(matrix)
    unit = float(ordered.diagonal().max()) or 1.0
    order = reverse_cuthill_mckee(ordered, symmetric_mode=True).astype(np.int64)  # for cache locality
    ordered = ordered[order][:, order] / unit
    ordered.sort_indices()
    operator = _Operator(ordered, matrix.device, working_dtype(matrix.device))

    width = 16 * math.ceil((count * 1.2 + 4) / 16)
    block = torch.randn(len(order), width, generator=torch.Generator().manual_seed(0)).to(matrix.device)
    if start is not None:
        block[:, : start.shape[1]] = start[:, :width].float()[order]
    block = block.to(operator.dtype)
    block = operator.filter(block, 0.25 * operator.top, 10 if start is None else 6)
    for _ in range(max_passes):
        values, block, residuals = operator.ritz(block)
        # Small eigenvalues lie close together, so they need smaller residuals to be told apart.
        tolerance = max(min(TOLERANCE, 0.01 * float(values[count - 1])), 1e-10)
        excess = float(residuals[:count].max()) / tolerance
        if excess <= 1:
            vectors = torch.empty(block.shape, dtype=torch.float64, device=block.device)
            vectors[order] = block.double()
            return values * unit, vectors
        if tolerance < 1e-6 and operator.dtype == torch.float32:
            operator = _Operator(ordered, matrix.device, torch.float64)
            block = block.double()
        cut = max(float(values[-1]), 1.2 * float(values[count - 1]), 1e-7)
        block = operator.filter(block, cut, operator.degree(cut, float(values[count - 1]), excess))
    raise ConvergenceError(
        f"the eigensolver did not converge in {max_passes} passes (residual {excess:.2g} times its "
        "tolerance); raise num_neighbors or lower num_landmarks"
    )


class _Operator:
    """A Laplacian with the operations that subspace iteration needs."""

    def __init__(self, matrix: sp.csr_array, device: torch.device, dtype: torch.dtype) -> None:
        size = matrix.shape[0]
        rows = np.repeat(np.arange(size), np.diff(matrix.indptr))
        self.factor = None
        if np.abs(rows - matrix.indices).max(initial=0) <= THIN:
            self.factor, dtype = (splu((matrix + 1e-11 * sp.eye_array(size)).tocsc(), "NATURAL", 0), torch.float64)
        self.dtype = dtype
        self.on_diagonal = torch.from_numpy(rows == matrix.indices).to(device, dtype)
        self.pattern = [torch.from_numpy(x.astype(np.int32)).to(device) for x in (matrix.indptr, matrix.indices)]
        self.values = torch.from_numpy(matrix.data).to(device, dtype)
        self.matrix = self._csr(self.values)
        self.top = _largest_eigenvalue_bound(matrix)

    def _csr(self, values: Tensor) -> Tensor:
        starts, columns = self.pattern
        size = len(starts) - 1
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            return torch.sparse_csr_tensor(starts, columns, values, (size, size), check_invariants=False)

    def degree(self, cut: float, last: float, excess: float) -> int:
        """Enough to finish in one pass, unless the smoothest vectors would then swamp the others."""
        fastest, slowest = (math.acosh(1 + 2 * (cut - x) / max(self.top - cut, 1e-3)) for x in (0, last))
        headroom = 13 if self.dtype == torch.float32 else 20
        return max(4, math.ceil(min(math.log(3 * excess) / slowest, headroom / fastest, 2000)))

    def filter(self, block: Tensor, cut: float, degree: int) -> Tensor:
        """Amplify what lies below ``cut`` in the spectrum."""
        if self.factor is not None:
            return torch.from_numpy(self.factor.solve(block.cpu().numpy())).to(block.device).contiguous()
        cut = min(cut, 0.9 * self.top)
        shifted = self._csr((self.values - self.on_diagonal * (self.top + cut) / 2) * (4 / (self.top - cut)))
        previous, current = block, torch.addmm(block, shifted, block, beta=0, alpha=0.5)
        for _ in range(degree - 1):
            previous, current = current, previous.addmm_(shifted, current, beta=-1)
        return current

    def ritz(self, block: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The Ritz values, vectors and residual norms in the span of ``block``."""
        block = _orthonormalize(block)
        image = self.matrix @ block
        values, rotation = torch.linalg.eigh((block.T @ image).double())
        rotation = rotation.to(block.dtype)
        block = block @ rotation
        residuals = (image @ rotation).addcmul_(block, values.to(block.dtype), value=-1)
        return values, block, residuals.square_().sum(0).sqrt()


def _orthonormalize(block: Tensor) -> Tensor:
    """By a Cholesky factor of the float64 Gram matrix, which is several times faster than a QR."""
    gram = torch.stack([part.T @ part for part in map(Tensor.double, block.split(4096))]).sum(0)
    scale = gram.diagonal().rsqrt()
    factor, failed = torch.linalg.cholesky_ex(gram * scale * scale[:, None], upper=True)
    if failed or not factor.diagonal().min() > 1e-4:
        return torch.linalg.qr(block).Q.contiguous()
    inverse = scale[:, None] * torch.linalg.inv(factor)
    for part in block.split(4096):
        part.copy_(part.double() @ inverse)
    return block


def _largest_eigenvalue_bound(matrix: sp.csr_array) -> float:
    """A safe upper bound from a few Lanczos steps (Zhou and Li), and never above Gershgorin's."""
    vector = np.random.default_rng(0).standard_normal(matrix.shape[0])
    vector /= np.linalg.norm(vector)
    before, beta, diagonal, off = np.zeros_like(vector), 0.0, [], []
    for _ in range(12):
        following = matrix @ vector - beta * before
        diagonal.append(float((following * vector).sum()))
        following -= diagonal[-1] * vector
        beta = float(np.square(following).sum() ** 0.5)
        off.append(beta)
        if beta < 1e-9:
            break
        before, vector = vector, following / beta
    largest = np.linalg.eigvalsh(np.diag(diagonal) + np.diag(off[:-1], -1))[-1]
    return float(min(largest + beta / 2, abs(matrix).sum(1).max())) or 1.0
