"""Pure tensor functions on graphs, and the three parts of a graph basis that a subclass can replace."""

from torchpvf.graph.affinity import Edges, NearestNeighbors, Radius
from torchpvf.graph.laplacian import Operator
from torchpvf.graph.scaling import Metric, Robust, Standard

__all__ = ["Edges", "Metric", "NearestNeighbors", "Operator", "Radius", "Robust", "Standard"]
