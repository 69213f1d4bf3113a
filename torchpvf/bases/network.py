"""The network behind ``NeuralLaplacianBasis``, kept as plain tensors so that it can be stored as buffers."""

import copy
import itertools
from typing import Any

import torch
from torch import Tensor, nn

WAVES = 128  # random Fourier features that lift a short observation, so that the network can learn walls
SHORT = 16


class Network:
    """Observations to the last hidden layer."""

    def __init__(
        self,
        center: Tensor,
        factor: Tensor,
        waves: Tensor,
        layers: list[Tensor],
        encoder: nn.Module | None,
        obs_shape: tuple[int, ...],
    ) -> None:
        self.center, self.factor, self.waves = center, factor, waves
        self.layers, self.encoder, self.obs_shape = layers, encoder, obs_shape

    @classmethod
    def create(cls, states: Tensor, obs_shape: tuple[int, ...], options: Any, generator: Any) -> "Network":
        some = states[:: max(len(states) // 2000, 1)].double()
        center, spread, width = some.mean(0), some.std(0, correction=0), states.shape[1]
        waves, encoder = some.new_empty(0), copy.deepcopy(options.encoder)
        if width > SHORT:  # one scale for all pixels, since a rarely lit one has almost none of its own
            spread = spread.square().mean().sqrt().expand(width)
        if encoder is not None:
            encoder = encoder.to(states.device)
            width = encoder.eval()(some[:2].float().view(-1, *obs_shape)).flatten(1).shape[1]
            encoder.train()
        elif width <= SHORT:
            lengths = torch.logspace(-0.5, 0.8, WAVES) / width**0.5
            waves = (torch.randn(width, WAVES, generator=generator) * lengths).to(some)
            width += 2 * WAVES
        sizes = itertools.pairwise([width, *[max(options.hidden_size, 2 * options.num_features)] * 3])
        layers = [new_layer(*size, generator).to(states.device).requires_grad_() for size in sizes]
        return cls(center, torch.where(spread > 0, 1 / spread, 0), waves, layers, encoder, obs_shape)

    def __call__(self, rows: Tensor) -> Tensor:
        with torch.autocast(rows.device.type, enabled=False):
            if self.encoder is not None:
                hidden = self.encoder(rows.float().reshape(-1, *self.obs_shape)).flatten(1)
            else:
                hidden = ((rows - self.center) * self.factor).clamp(-100, 100).float()
            if len(self.waves):
                angles = hidden @ self.waves.float()
                hidden = torch.cat([hidden, angles.cos(), angles.sin()], 1)
            for layer in self.layers:
                hidden = nn.functional.silu(torch.addmm(layer[-1], hidden, layer[:-1]))
            return hidden


def new_layer(inputs: int, outputs: int, generator: torch.Generator) -> Tensor:
    """Weights, with the biases as the last row."""
    return torch.randn(inputs + 1, outputs, generator=generator) * (2 / inputs) ** 0.5


def frozen(module: nn.Module) -> nn.Module:
    """Turn a module's parameters into buffers, out of reach of optimisers."""
    for part in module.modules():
        for name, parameter in list(part.named_parameters(recurse=False)):
            delattr(part, name)
            part.register_buffer(name, parameter.detach())
    return module.eval()
