"""Distances between states that follow the graph."""

from typing import Any

import torch
from torch import Tensor

from torchpvf.bases.base import Basis
from torchpvf.options import NonNegative, convert


def spectral_distance(basis: Basis, a: Any, b: Any, *, time: float | None = None) -> Tensor:
    """The commute-time distance between states or, given a ``time``, the diffusion distance.

    With eigenvalues ``λ`` and eigenfunctions ``φ``, the square of the distance is ``Σ (φ(a) - φ(b))² / λ``
    or ``Σ (φ(a) - φ(b))² exp(-2 λ time)``. States in parts of the graph that do not connect are very far
    apart, but finitely so. ``a`` and ``b`` broadcast against each other.

    Example:
        >>> from torchpvf import TabularSpectralBasis
        >>> path = TabularSpectralBasis().fit_graph([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
        >>> spectral_distance(path, 0, [0, 1, 2]).square().round()
        tensor([0., 3., 6.])
    """
    scales = distance_scales(basis, time)
    difference = basis(a) - basis(b)
    return torch.linalg.vector_norm(difference * scales.to(difference.dtype), dim=-1)


def distance_scales(basis: Basis, time: float | None) -> Tensor:
    """The factor on each feature that makes Euclidean distance the spectral one."""
    basis.require_fitted()
    eigenvalues: Tensor | None = getattr(basis, "eigenvalues", None)
    if eigenvalues is None:
        raise ValueError(f"basis is a {type(basis).__name__}, which has no eigenvalues; use a spectral one")
    if time is not None:
        return (-eigenvalues * convert("time", time, NonNegative)).exp()
    positive = eigenvalues[eigenvalues > 1e-12]
    return eigenvalues.clamp_min(0.01 * float(positive.min()) if len(positive) else 1.0).rsqrt()
