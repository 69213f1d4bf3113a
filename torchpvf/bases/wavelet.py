"""The multiscale basis."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from torchpvf import limits
from torchpvf.bases.base import Sample, rank_roughness
from torchpvf.bases.graph_basis import GraphBasis
from torchpvf.graph.affinity import Edges, Symmetrize, Weights
from torchpvf.graph.landmarks import Sampling
from torchpvf.graph.laplacian import Operator, operator_weights, standardize
from torchpvf.graph.scaling import Scaling
from torchpvf.graph.wavelets import diffusion_wavelets
from torchpvf.options import Count, Natural, Positive, checked


class DiffusionWaveletBasis(GraphBasis):
    """Diffusion wavelets on a landmark graph: local at fine scales, global at coarse ones.

    Features run from the coarsest to the finest. A sharp step needs a few fine ones in the right place, so
    keep them all and let ``fit_values(..., num_terms=n)`` pick.

    Args:
        num_features: The output width. By default one for each landmark, a complete basis.
        precision: A bump is dropped from the next level if less than this share of it is new.

    The other arguments are those of ``SpectralBasis``; edges default to ``"knn"``, which keeps bumps local.

    Attributes:
        levels: ``(num_features,)``. Each function's level; 0 is the finest.

    Example:
        >>> DiffusionWaveletBasis().fit([[step / 40] for step in range(40)]).num_features
        40
    """

    levels: Tensor

    @checked
    def __init__(
        self,
        num_features: Count | None = None,
        *,
        precision: Annotated[float, Field(gt=0, lt=1)] = 0.75,
        num_landmarks: Count | None = None,
        sampling: Sampling = "farthest",
        scaling: Scaling = "robust",
        edges: Edges = "knn",
        num_neighbors: Count | None = None,
        radius: Positive | None = None,
        weights: Weights = "gaussian",
        bandwidth: Positive | None = None,
        symmetrize: Symmetrize = "sum",
        operator: Operator = "combinatorial",
        seed: Natural = 0,
    ) -> None:
        super().__init__("levels")
        limits.DENSE_NODES.check(num_landmarks or 0)

    def _fit(self, sample: Sample) -> None:
        scaffold = self._build_graph(sample, *self._place_landmarks(sample))
        weights = operator_weights(scaffold.weights, self.options.operator)
        functions, levels = diffusion_wavelets(weights, self.options.precision)
        count = self.options.num_features or len(levels)
        values = standardize(functions[:, :count])
        self._mount(sample, scaffold, values, rank_roughness(count), {}, levels=levels[:count])
