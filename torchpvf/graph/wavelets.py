"""Diffusion wavelets (Coifman and Maggioni, 2006)."""

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

from torchpvf.graph.laplacian import laplacian

MAX_LEVELS = 30


def diffusion_wavelets(weights: Tensor, precision: float) -> tuple[Tensor, Tensor]:
    """A complete multiscale basis ``(n, n)`` of a graph, coarsest first, and each function's level.

    The columns of the diffusion ``T`` are bumps. A pivoted QR keeps those that are independent to within
    ``precision`` as the next level's scaling functions, and what it leaves out of the level becomes its
    wavelets. ``T`` is then squared in the smaller basis. Entries that are negligible are set to zero, so
    the functions have compact support.
    """
    matrix = laplacian(weights.to_dense(), normalized=False).cpu().numpy()
    diffusion = np.eye(len(matrix)) - matrix / max(2 * matrix.diagonal().max(), 1e-300)  # keeps constants
    scaling, levels = np.eye(len(matrix)), []
    while len(diffusion) > 1 and len(levels) < MAX_LEVELS:
        q, r, _ = scipy.linalg.qr(diffusion, pivoting=True)
        rank = max(int((np.abs(r.diagonal()) > precision * abs(r[0, 0])).sum()), 1)
        kept, rest = q[:, :rank], q[:, rank:]
        if rest.size:  # pivoting on the complement's projector makes its basis local too
            rest = rest @ scipy.linalg.qr(rest.T, pivoting=True, mode="economic")[0]
        levels.append(scaling @ rest)
        scaling = scaling @ kept
        diffusion = kept.T @ diffusion @ diffusion @ kept
    levels.append(scaling)
    functions = np.hstack(levels[::-1])
    functions[np.abs(functions) < 1e-4 * np.abs(functions).max(0)] = 0
    level = np.repeat(np.arange(len(levels)), [part.shape[1] for part in levels])[::-1]
    return torch.from_numpy(functions).to(weights.device), torch.from_numpy(level.copy())
