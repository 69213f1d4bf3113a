"""The Nyström extension of functions on a landmark graph."""

from dataclasses import dataclass

from torch import Tensor

from torchpvf.bases.landmark_graph import LandmarkGraph
from torchpvf.graph.arrays import Array, ops
from torchpvf.graph.scaling import Frame

# The gain is 1/μ, with μ = 1 - λ. It fades to zero where |μ| is below these floors, the first for the smooth
# all-pairs Gaussian graph and the second for graphs whose edges come and go.
SMOOTH_FLOOR, ROUGH_FLOOR = 1e-6, 0.05


@dataclass(frozen=True)
class DegreeGain:
    """The part of the gain that depends on the state's degree: for the normalised and combinatorial operators."""

    least_degree: float  # far from the data the degree vanishes, and the features would with it
    eigenvalues: Tensor | None  # for the combinatorial operator

    def __call__(self, logs: Array) -> Array:
        degree = ops(logs).clamp(ops(logs).exp(logs).sum(1)[:, None], self.least_degree)
        return degree**0.5 if self.eigenvalues is None else faded_inverse(1 - self.eigenvalues / degree, ROUGH_FLOOR)


@dataclass(frozen=True)
class Nystrom:
    """Every operator's extension is ``gain(x) · Σ_y p(x, y) f(y)``: a mean over the landmarks under the graph's
    own random walk, times a gain that undoes the shrinking of that mean. What the product misses at a landmark,
    which is nothing unless the gain was limited, is added back in the landmark's cell.

    Attributes:
        extension: ``(m, k)``, what each first hop contributes to the mean.
        log_mass: ``(m,)``, how much each first-hop weight counts towards the degree, unless all count the same.
        remainder: ``(m, k)``, what is missed at each landmark.
        low, high: ``(k,)``, the features' bounds.
    """

    frame: Frame
    graph: LandmarkGraph
    extension: Tensor
    log_mass: Tensor | None
    gain: DegreeGain | None
    remainder: Tensor | None
    low: Tensor
    high: Tensor

    def __call__(self, rows: Array) -> Array:
        """``(n, k)`` for observations ``(n, d)``."""
        return ops(rows).clamp(self.unbounded(self.frame.embed(rows)), self.low, self.high)

    def unbounded(self, points: Array, cells: Array | None = None) -> Array:
        """``(n, k)`` for scaled states, whose ``cells`` may be given if known."""
        if self.remainder is not None and cells is None:
            cells = self.graph.cells(points)
        logs, table = self.graph.links(points, cells)
        if self.log_mass is not None:
            logs = logs + (self.log_mass if table is None else self.log_mass[table])
        features = ops(points).mean(logs, self.extension, table)
        if self.gain is not None:
            features = features * self.gain(logs)
        return features if self.remainder is None else features + self.remainder[cells]


def faded_inverse(mu: Array, floor: float) -> Array:
    """``1 / mu``, but falling to zero instead of growing once ``|mu|`` is under ``floor``."""
    return mu / ops(mu).clamp(mu * mu, floor**2)
