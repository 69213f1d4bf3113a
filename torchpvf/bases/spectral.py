"""Proto-value functions for continuous states."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from torchpvf.bases.base import Sample, rank_roughness
from torchpvf.bases.graph_basis import GraphBasis, Scaffold
from torchpvf.bases.nystrom import ROUGH_FLOOR, SMOOTH_FLOOR, DegreeGain, faded_inverse
from torchpvf.data.transitions import Transitions
from torchpvf.graph.affinity import Edges, Symmetrize, Weights
from torchpvf.graph.landmarks import Sampling
from torchpvf.graph.laplacian import Operator, Spectrum, row_sums, smoothest, warn_of_parts
from torchpvf.graph.scaling import Scaling, metric_from_gradients
from torchpvf.options import Count, Natural, Positive, checked

RESOLVED = 1e-3  # the least μ that a default bandwidth leaves to the last of a given num_features


class SpectralBasis(GraphBasis):
    """Eigenvectors of a graph Laplacian on sampled states, extended to all states by the Nyström method.

    For the default operator, with ``w`` the graph's weights and ``d(x) = Σ_y w(x, y)``::

        φ(x) = Σ_y w(x, y) φ(y) / (d(x) (1 - λ))

    Args:
        num_features: The output width. By default two thirds of the landmarks, at most 500, less any that
            the kernel cannot resolve.
        num_landmarks: The graph's nodes. By default 300 to 750, growing with the data.
        sampling: How landmarks are chosen from the distinct states.
        scaling: How dimensions are made comparable, or one factor for each.
        edges: All pairs, k nearest neighbours (E2), within a radius (E1), or along observed moves. By
            default all pairs, or ``"knn"`` from 2,000 landmarks, or ``"radius"`` if one is given.
        num_neighbors: The k of ``"knn"``, of ``"self_tuning"`` and of the default lengths. By default 10.
        radius: In scaled units. By default the median distance to the k-th neighbour.
        weights: 1 (W1), ``exp(-d² / bandwidth)`` (W2) or self-tuning (W3).
        bandwidth: In scaled units, squared. By default a few times that median's square.
        symmetrize: ``W + Wᵀ``, ``WWᵀ`` or ``WᵀW``.
        operator: The Laplacian. ``"directed"`` is Chung's, for ``edges="transitions"``.
        seed: For the choice of landmarks.

    Attributes:
        eigenvalues: ``(num_features,)`` of the Laplacian, ascending.
        eigenvectors: ``(num_landmarks, num_features)``, of unit root mean square.
        landmarks: ``(num_landmarks, width)``, in the observations' units.

    Example:
        >>> states = torch.rand(1000, 2, generator=torch.Generator().manual_seed(0))
        >>> basis = SpectralBasis(num_features=16).fit(states)
        >>> basis(states[:5]).shape
        torch.Size([5, 16])
        >>> torch.allclose(basis(basis.landmarks), basis.eigenvectors)
        True
    """

    eigenvalues: Tensor
    relevance: Tensor  # (d, d) from `metric_from_gradients`, or empty

    @checked
    def __init__(
        self,
        num_features: Count | None = None,
        *,
        num_landmarks: Count | None = None,
        sampling: Sampling = "farthest",
        scaling: Scaling = "robust",
        edges: Edges | None = None,
        num_neighbors: Count | None = None,
        radius: Positive | None = None,
        weights: Weights = "gaussian",
        bandwidth: Positive | None = None,
        symmetrize: Symmetrize = "sum",
        operator: Operator = "random_walk",
        seed: Natural = 0,
    ) -> None:
        super().__init__("eigenvalues", "relevance")
        self._spare: Tensor | None = None

    @property
    def eigenvectors(self) -> Tensor:
        return self.values

    def _fit(self, sample: Sample, relevance: Tensor | None = None) -> None:
        frame, landmarks = self._place_landmarks(sample, relevance)
        scaffold = self._build_graph(sample, frame, landmarks)
        count = self.options.num_features or min(2 * len(landmarks) // 3 + 1, 500)
        scaffold, spectrum = self._solve(scaffold, count)
        if self._is_smooth(scaffold) and not self.options.num_features:
            spectrum = spectrum.first(int((1 - spectrum.values > SMOOTH_FLOOR).sum()))
        self._keep(sample, scaffold, spectrum, relevance)

    @property
    def adapts(self) -> bool:
        return bool(self.options.scaling == "robust" and self.options.edges != "transitions")

    def refit(self, data: Transitions, weight: Tensor) -> Self:
        """Fit again, in a metric that is stretched along the directions in which Q changes."""
        if not self.adapts:
            return self.fit(data)
        states = data.obs[:: max(len(data) // 1000, 1)].to(self.device)
        with torch.inference_mode(False), torch.enable_grad():
            scaled = self._frame.rescale(states).requires_grad_()
            q = self._folded(weight)(self._frame.stretch(scaled))
            some = q.sum(0)[torch.linspace(0, len(weight) - 1, 6).round().long().unique()]  # actions
            gradients = torch.stack([torch.autograd.grad(x, scaled, retain_graph=True)[0] for x in some], 1)
        with torch.no_grad():
            relevance = metric_from_gradients(gradients, self.relevance if len(self.relevance) else None)
            self._fit(Sample.of(data), relevance)
        return self

    def approximate(self, rows: Tensor, weight: Tensor) -> Tensor:
        combine = self._folded(weight)
        return torch.cat([combine(self._frame.embed(part)) for part in rows.split(self._block_rows())])

    def _folded(self, weight: Tensor) -> Callable[[Tensor], Tensor]:
        """From scaled states to weighted sums of their features, but for the bound on each feature."""
        if self.options.operator == "combinatorial" or len(self.remainder):
            return lambda points: self._nystrom.unbounded(points) @ weight.T
        return replace(self._nystrom, extension=self.extension @ weight.T).unbounded

    @torch.no_grad()
    def add_landmarks(self, states: Any) -> Self:
        """Add ``states`` as landmarks and update the eigenvectors, in the scaling of the first fit.

        On a large graph the solver starts from the Nyström extension, which is faster than a new fit.
        """
        self.require_fitted()
        if self.options.edges == "transitions":
            raise ValueError("add_landmarks needs a graph of distances; with edges='transitions', call fit")
        added = self._rows(Sample.of(states).states)[0]
        sample = Sample.of(torch.cat([self.landmarks, added.to(self.landmarks)]))._replace(obs_shape=self.obs_shape)
        landmarks = sample.states.to(self.device)
        new = landmarks[len(self.landmarks) :]
        if not len(new):
            return self
        start = torch.cat([self.values.float(), self(new).float()])
        if self._spare is not None:
            spare = self._spare.to(start)
            start = torch.cat([start, torch.cat([spare, spare[self.graph.cells(self._frame.embed(new))]])], 1)
        scaffold = self._build_graph(sample, self._frame, landmarks, self.graph)
        self._keep(sample, *self._solve(scaffold, self.num_features, start), self.relevance)
        return self

    def _solve(self, scaffold: Scaffold, count: int, start: Tensor | None = None) -> tuple[Scaffold, Spectrum]:
        options = self.options
        spectrum = smoothest(scaffold.weights, options.operator, count, start)
        if self._is_smooth(scaffold) and options.num_features and not options.bandwidth:
            for _ in range(12):
                if 1 - spectrum.values[-1] >= RESOLVED:
                    break
                scaffold = Scaffold(scaffold.frame, scaffold.landmarks, *scaffold.graph.narrowed(0.5))
                spectrum = smoothest(scaffold.weights, options.operator, count)
        return scaffold, spectrum

    def _is_smooth(self, scaffold: Scaffold) -> bool:
        spec, operator = scaffold.graph.spec, self.options.operator
        return (spec.edges, spec.weights) == ("full", "gaussian") and operator not in ("combinatorial", "directed")

    def _keep(self, sample: Sample, scaffold: Scaffold, spectrum: Spectrum, relevance: Tensor | None) -> None:
        operator, degree = self.options.operator, row_sums(scaffold.weights)
        floor = SMOOTH_FLOOR if self._is_smooth(scaffold) else ROUGH_FLOOR
        eigenvalues, vectors = spectrum.values, spectrum.vectors
        mu = 1 - (eigenvalues / degree.min() if operator == "combinatorial" else eigenvalues)
        averaged = vectors if operator == "combinatorial" else vectors * faded_inverse(mu, floor)
        if operator == "normalized":
            averaged = averaged / degree.sqrt()[:, None]
        self._mount(
            sample,
            scaffold,
            vectors,
            rank_roughness(len(mu)).to(mu) / mu.clamp_min(floor),
            {"least_degree": float(degree.min()), "num_parts": spectrum.num_parts},
            averaged=averaged,
            exact=self._is_smooth(scaffold) and bool(mu.min() > floor),
            eigenvalues=eigenvalues,
            relevance=eigenvalues.new_empty(0) if relevance is None else relevance,
        )
        self._spare = spectrum.spare.float() if scaffold.weights.is_sparse_csr else None
        way_out = {"full": "raise bandwidth", "knn": "raise num_neighbors", "radius": "raise radius"}
        if scaffold.graph.spec.edges != "full" or self.options.bandwidth:  # else flags and the like, as meant
            warn_of_parts(spectrum.num_parts, way_out.get(scaffold.graph.spec.edges, "gather more transitions"))

    def _restore(self) -> None:
        super()._restore()
        self._spare = None  # they belong to the last solve in this process

    def _degree_gain(self) -> DegreeGain | None:
        operator = self.options.operator
        if operator not in ("normalized", "combinatorial"):
            return None
        return DegreeGain(self.facts.least_degree, self.eigenvalues if operator == "combinatorial" else None)
