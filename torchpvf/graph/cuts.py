"""Splitting a graph by the signs of its eigenfunctions."""

import torch
from torch import Tensor

from torchpvf.graph.sparse import entries


def sign_regions(functions: Tensor) -> Tensor:
    """Number the nodes ``(n,)`` by their pattern of signs in the columns of ``functions`` ``(n, k)``."""
    return (functions > 1e-9).unique(dim=0, return_inverse=True)[1]


def cheeger_ratio(weights: Tensor, inside: Tensor) -> float:
    """The weight of the edges that leave the nodes ``inside``, over the smaller side's volume."""
    rows, columns, values = entries(weights)
    volume = torch.minimum(values[inside[rows]].sum(), values[~inside[rows]].sum())
    if volume == 0:
        raise ValueError("inside must hold some of the graph's states, but not all")
    return float(values[inside[rows] & ~inside[columns]].sum() / volume)
