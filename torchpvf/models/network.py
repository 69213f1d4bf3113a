"""A small network that learns in a fraction of a second: its gradients are written out, and its steps whitened."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

REFRESH = 30  # steps between updates of the eigenvectors, which turn slowly


class Network:
    """A float32 perceptron with SiLU activations. Autograd passes through it to the inputs only.

    Attributes:
        weights: ``(inputs + 1, outputs)`` for each layer, whose bias is the last row.
    """

    def __init__(self, sizes: list[int], rng: np.random.Generator) -> None:
        self.weights = [torch.from_numpy(rng.normal(0, a**-0.5, (a + 1, b))).float() for a, b in pairwise(sizes)]
        self.weights[-1] *= 0.1

    def __call__(self, x: Tensor, tape: list[tuple[Tensor, Tensor]] | None = None) -> Tensor:
        """The outputs. A ``tape`` is filled with what ``gradients`` needs."""
        for weight in self.weights:
            sums = torch.addmm(weight[-1], x, weight[:-1])
            if tape is not None:
                tape.append((x, sums))
            x = sums if weight is self.weights[-1] else torch.nn.functional.silu(sums)
        return x

    def gradients(self, tape: list[tuple[Tensor, Tensor]], slope: Tensor) -> list[Tensor]:
        """Of a loss in the weights, given its ``slope`` in the outputs."""
        gradients = []
        for layer in reversed(range(len(tape))):
            gradients.append(torch.cat([tape[layer][0].T @ slope, slope.sum(0, keepdim=True)]))
            if layer:
                slope = torch.ops.aten.silu_backward(slope @ self.weights[layer][:-1].T, tape[layer - 1][1])
        return gradients[::-1]


class Soap:
    """Adam in the eigenbases of each gradient's row and column covariances (SOAP; Vyas et al., 2024)."""

    def __init__(self, weights: list[Tensor], weight_decay: float = 0.0) -> None:
        self.weights, self.weight_decay, self.count = weights, weight_decay, 0
        self.moments = [[torch.zeros_like(weight) for _ in range(2)] for weight in weights]
        self.covariances = [[weight.new_zeros(size, size) for size in weight.shape] for weight in weights]
        self.axes = [[torch.eye(size) for size in weight.shape] for weight in weights]

    def step(self, gradients: list[Tensor], rate: float) -> None:
        self.count += 1
        for weight, gradient, (mean, square), covariances, axes in zip(
            self.weights, gradients, self.moments, self.covariances, self.axes, strict=True
        ):
            if self.count % 3 == 1:
                covariances[0].addmm_(gradient, gradient.T, beta=0.97)
                covariances[1].addmm_(gradient.T, gradient, beta=0.97)
            if self.count % REFRESH == 1:
                plain = axes[0] @ mean @ axes[1].T
                axes[:] = map(self._turned, covariances, axes)
                mean.copy_(axes[0].T @ plain @ axes[1])
            turned = axes[0].T @ gradient @ axes[1]
            mean.lerp_(turned, 0.1)
            square.lerp_(turned * turned, max(0.01, 1 / self.count))
            move = axes[0] @ (mean / square.sqrt().add_(1e-12))
            weight.addmm_(move, axes[1].T, alpha=-rate, beta=1 - rate * self.weight_decay)

    def _turned(self, covariance: Tensor, axes: Tensor) -> Tensor:
        """The covariance's eigenvectors: at first exactly, and then by one step of the power method."""
        scaled = covariance / (covariance.trace() + 1e-30) + 1e-6 * torch.eye(len(axes))
        return (
            torch.linalg.eigh(scaled.double())[1].flip(1).float()
            if self.count == 1
            else torch.linalg.qr(scaled @ axes)[0]
        )
