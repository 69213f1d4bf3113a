"""Distances between states that follow the graph."""

from typing import Any

import torch
from torch import Tensor

from torchpvf.bases.base import Array, Basis
from torchpvf.options import NonNegative, convert


def spectral_distance(basis: Basis, a: Any, b: Any, *, time: float | None = None) -> Tensor:
    """The commute-time distance between states or, given a ``time``, the diffusion distance.

    With eigenvalues ``λ`` and the random walk's orthonormal eigenfunctions ``ψ``, the square of the distance is
    ``Σ (ψ(a) - ψ(b))² / λ`` or ``Σ (ψ(a) - ψ(b))² exp(-2 λ time)``. States in parts of the graph that do not connect
    are very far apart, but finitely so. ``a`` and ``b`` broadcast against each other.

    Example:
        >>> from torchpvf import TabularSpectralBasis
        >>> path = TabularSpectralBasis().fit_graph([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
        >>> spectral_distance(path, 0, [0, 1, 2]).square().round()
        tensor([0., 3., 6.])
    """
    scales = distance_scales(basis, time)
    difference = walk_functions(basis(a)) - walk_functions(basis(b))
    return torch.linalg.vector_norm(difference * scales.to(difference.dtype), dim=-1)


def walk_functions(features: Array) -> Array:
    """Eigenfunctions over the first. That is constant, or else the root of the degree, which every other carries."""
    return features / features[..., :1]


def distance_scales(basis: Basis, time: float | None) -> Tensor:
    """The factor on each of the ``walk_functions`` that makes Euclidean distance the spectral one."""
    basis.require_fitted()
    eigenvalues, norms = getattr(basis, "eigenvalues", None), getattr(basis, "norms", 1.0)
    if not torch.as_tensor(norms).all():
        raise ValueError("update has mixed this basis's eigenfunctions; distances need one that was fitted anew")
    if eigenvalues is None or eigenvalues[0] != 0:
        raise ValueError(f"basis is a {type(basis).__name__}, which has no Laplacian's eigenvalues; use a spectral one")
    if len(eigenvalues) != basis.num_features:
        raise ValueError(f"not every feature of this {type(basis).__name__} is an eigenfunction; use SpectralBasis")
    if time is not None:
        return (-eigenvalues * convert("time", time, NonNegative)).exp() / norms
    positive = eigenvalues[eigenvalues > 1e-12]
    return eigenvalues.clamp_min(0.01 * float(positive.min()) if len(positive) else 1.0).rsqrt() / norms
