"""Linear functions of a basis's features, evaluated along rollouts and then regressed on the states they met."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchpvf.bases.base import Basis
from torchpvf.bases.kernel import FADE, KernelSpectralBasis
from torchpvf.graph.coordinates import Coordinates


class Span:
    """A basis's ``k`` features and a constant, in float32, at states that are given in ``coordinates``.

    Weights are ``(k + 1, c)`` in float64. The features are ``raw @ unfold``, and the weights are folded instead
    of forming them, which for a Nyström extension saves most of the work.
    """

    def __init__(self, basis: Basis, coordinates: Coordinates) -> None:
        self.basis, self.coordinates = basis, coordinates
        self.unfold = torch.eye(basis.num_features + 1, dtype=torch.float64)
        self._seen: list[Any] = []

    @staticmethod
    def of(basis: Basis, coordinates: Coordinates) -> "Span":
        return KernelSpan(basis, coordinates) if type(basis) is KernelSpectralBasis else Span(basis, coordinates)

    def use(self, weight: Tensor) -> None:
        """Set the functions that calling gives, and forget the states seen."""
        self._folded, self._seen = (self.unfold @ weight).float(), []

    def __call__(self, states: Tensor) -> Tensor:
        """``(n, c)``, differentiable in the states."""
        raw = pad(self.basis(self.coordinates.unscale(states)).float(), (0, 1), value=1.0)
        self._seen.append(raw.detach())
        return raw @ self._folded

    def seen(self, calls: int | None = None) -> Tensor:
        """The raw features of the states of the first ``calls`` calls since ``use``."""
        return torch.cat(self._seen[:calls])

    @torch.no_grad()
    def features(self, states: Tensor) -> Tensor:
        """``(n, k + 1)``."""
        self.use(self.unfold.new_zeros(self.unfold.shape[1], 1))
        self(states)
        return self.seen() @ self.unfold.float()


class KernelSpan(Span):
    """The same for ``KernelSpectralBasis``, about four times as fast."""

    def __init__(self, basis: KernelSpectralBasis, coordinates: Coordinates) -> None:
        self.lift, self.metric = basis.coordinates.lift, basis.metric.float()
        self.shift = basis.coordinates.scale(coordinates.center).float()
        self.gain = (basis.factor / coordinates.factor).float()
        points, self.mass = basis.points.float(), basis.extension[:, -1:].float()
        self.landmarks = (-2 * points.T.contiguous(), points.square().sum(1), pad(points, (0, 1), value=1.0))
        self.unfold = torch.block_diag(basis.extension[:, :-1], torch.eye(len(self.metric) + 1, dtype=torch.float64))

    def use(self, weight: Tensor) -> None:
        super().use(weight)
        kernel, self._linear, self._bias = self._folded.split([len(self.mass), len(self.metric), 1])
        self._kernel = torch.cat([kernel, self.mass], 1)

    def __call__(self, states: Tensor) -> Tensor:
        points = self.lift(torch.addcmul(self.shift, states, self.gain)) @ self.metric
        means = _MaternMeans.apply(points, self.landmarks, self._kernel, self._seen)
        return torch.addmm(means + self._bias, points, self._linear)

    def seen(self, calls: int | None = None) -> Tensor:
        kernel, degree, points = map(torch.cat, zip(*self._seen[:calls], strict=True))
        return torch.cat([kernel.div_(degree), points, torch.ones_like(degree)], 1)


class _MaternMeans(torch.autograd.Function):
    """``K w / K mass`` for the Matérn kernel ``K``, whose gradient in a point ``x`` is just ``exp(-r) (y - x)``."""

    @staticmethod
    def forward(ctx: Any, points: Tensor, landmarks: tuple[Tensor, ...], weight: Tensor, seen: list[Any]) -> Tensor:
        columns, norms, padded = landmarks
        distance = torch.addmm(norms + points.square().sum(1, keepdim=True), points, columns).clamp_(0, 3_600).sqrt_()
        decay = distance.neg().exp_()
        kernel = torch.addcmul(decay, distance, decay, out=distance)
        sums = kernel @ weight
        degree = sums[:, -1:] + FADE
        means = sums[:, :-1] / degree
        seen.append((kernel, degree, points.detach()))
        ctx.save_for_backward(points, padded, weight, decay, degree, means)
        return means

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, None, None, None]:  # type: ignore[override, unused-ignore]
        points, padded, weight, decay, degree, means = ctx.saved_tensors
        slope = torch.cat([slope, -(slope * means).sum(1, keepdim=True)], 1) / degree
        pull = (slope @ weight.T).mul_(decay) @ padded
        return torch.addcmul(pull[:, :-1], pull[:, -1:], points, value=-1), None, None, None
