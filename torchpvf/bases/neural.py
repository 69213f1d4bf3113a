"""Laplacian eigenfunctions learned by a network."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from torchpvf import limits
from torchpvf.bases.base import Basis, Sample, rank_roughness, require_states
from torchpvf.bases.network import Network, frozen, new_layer
from torchpvf.data.rows import distinct_rows
from torchpvf.data.transitions import Transitions
from torchpvf.options import Count, Natural, Positive, checked


class NeuralLaplacianBasis(Basis):
    """Ordered eigenfunctions of the random walk's Laplacian, for observations too wide for a graph.

    A network's outputs ``f`` are trained to span the smoothest functions, by minimising::

        trace(E[f fᵀ]⁻¹ E[Δf Δfᵀ]),   Δf = f(s') - f(s)

    which needs neither a constraint nor dual variables. A Rayleigh-Ritz step over the last hidden layer
    then gives the ordered eigenfunctions and their eigenvalues. Transitions are weighted as if actions were
    uniformly random. After ``fit`` the network is frozen: it holds buffers and no parameters.

    Args:
        num_features: The output width, the constant included.
        encoder: Your own module from ``(n, *obs_shape)`` floats to ``(n, m)``. A copy of it is trained in
            place of the first layer. To load a saved basis, pass a like module as ``encoder`` to ``load``.
        hidden_size: The width of the hidden layers.
        num_steps: Gradient steps.
        batch_size: Transitions in each.
        learning_rate: Adam's, at its peak.
        seed: For the initial weights and the batches.

    Attributes:
        eigenvalues: ``(num_features,)`` of ``I - P``, ascending.
    """

    center: Tensor
    factor: Tensor
    waves: Tensor
    readout: Tensor
    eigenvalues: Tensor

    @checked
    def __init__(
        self,
        num_features: Count = 32,
        *,
        encoder: nn.Module | None = None,
        hidden_size: Count = 256,
        num_steps: Natural = 1_500,
        batch_size: Count = 1_024,
        learning_rate: Positive = 2e-3,
        seed: Natural = 0,
    ) -> None:
        super().__init__("center", "factor", "waves", "readout", "eigenvalues", "layer0", "layer1", "layer2")
        limits.FEATURES.check(max(num_features, hidden_size))
        self.encoder = None if encoder is None else frozen(copy.deepcopy(encoder))

    @property
    def needs_random_walk(self) -> bool:
        return True

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings().items() if name != "encoder"}

    def check_width(self, width: int) -> None:
        if self.fitted and width != math.prod(self.obs_shape):
            super().check_width(width)

    def train(self, mode: bool = True) -> "NeuralLaplacianBasis":
        self.training = mode  # but not the encoder: dropout and batch statistics stay off
        return self

    def _fit(self, sample: Sample) -> None:
        options = self.options
        source, target, weight = _uniform_walk(sample.moves("NeuralLaplacianBasis"))
        require_states(len(sample.states), options.num_features)
        generator = torch.Generator().manual_seed(options.seed)
        states = sample.states.to(self.device)
        network = Network.create(states, sample.obs_shape, options, generator)
        with torch.enable_grad(), torch.random.fork_rng():
            torch.manual_seed(options.seed)  # for an encoder's dropout
            self._train(network, states, source, target, weight, generator)
        network.encoder = None if network.encoder is None else frozen(network.encoder)
        eigenvalues, readout = _rayleigh_ritz(network, states, source, target, weight, options.num_features)
        self.encoder = network.encoder
        layers = {f"layer{i}": layer for i, layer in enumerate(network.layers)}
        self._finish(
            sample,
            rank_roughness(options.num_features),
            {"encoded": network.encoder is not None},
            center=network.center,
            factor=network.factor,
            waves=network.waves,
            readout=readout,
            eigenvalues=eigenvalues,
            **layers,
        )

    def _train(
        self, network: "Network", states: Tensor, source: Tensor, target: Tensor, weight: Tensor, generator: Any
    ) -> None:
        options = self.options
        # A few outputs more than are wanted, so that the last wanted one is not at the edge of the span.
        outputs = min(options.num_features + options.num_features // 4 + 2, len(states) - 1) or 1
        head = new_layer(network.layers[-1].shape[1], outputs, generator).to(self.device).requires_grad_()
        parameters = [head, *network.layers, *(network.encoder.parameters() if network.encoder else ())]
        optimizer = torch.optim.Adam(parameters, options.learning_rate, fused=True)
        cumulative, everything = weight.cumsum(0), len(states) <= 2 * options.batch_size
        for step in range(options.num_steps):
            progress = (step + 1) / options.num_steps
            optimizer.param_groups[0]["lr"] = options.learning_rate * min(20 * progress, 1.05 - progress)
            if everything:
                f, share = network(states) @ head[:-1], weight.to(self.device)
                before, after = f[source], f[target]
            else:
                draws = torch.rand(options.batch_size, generator=generator, dtype=torch.float64)
                picked = torch.searchsorted(cumulative, draws).clamp_max(len(weight) - 1)
                before, after = (network(states[torch.cat([source[picked], target[picked]])]) @ head[:-1]).chunk(2)
                share = weight.new_full((len(picked),), 1 / len(picked)).to(self.device)
            loss = _smoothness_loss(before.double(), after.double(), share[:, None])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    def _restore(self) -> None:
        if self.facts.encoded != (self.encoder is not None):
            needs = "pass a module like the one it was trained with as" if self.facts.encoded else "leave out"
            raise ValueError(f"this NeuralLaplacianBasis does not match its encoder; {needs} encoder=")
        layers = [getattr(self, f"layer{i}").float() for i in range(3)]
        self._network = Network(self.center, self.factor, self.waves, layers, self.encoder, self.obs_shape)

    def _features(self, rows: Tensor) -> Tensor:
        return torch.addmm(self.readout[-1], self._network(rows).double(), self.readout[:-1])


def _uniform_walk(data: Transitions) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct moves, weighted so that every state and action that was tried counts the same."""
    _, source, target = data.index
    _, pair = distinct_rows(source.numpy()[:, None], data.action.numpy()[:, None])
    first, move = map(torch.from_numpy, distinct_rows(source.numpy()[:, None], target.numpy()[:, None]))
    pairs = torch.from_numpy(pair)
    weight = move.bincount(1 / pairs.bincount().double()[pairs])
    return source[first], target[first], weight / weight.sum()


def _smoothness_loss(before: Tensor, after: Tensor, share: Tensor) -> Tensor:
    mean = (share * (before + after)).sum(0) / 2
    both, change = torch.cat([before, after]) - mean, after - before
    covariance = both.T @ (both * share.repeat(2, 1)) / 2
    covariance = covariance + torch.diag(covariance.diagonal() * 1e-6 + 1e-12)
    return torch.linalg.solve(covariance, change.T @ (change * share)).trace()


def _rayleigh_ritz(
    network: Network, states: Tensor, source: Tensor, target: Tensor, weight: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """The smoothest functions in the span of the hidden units: eigenvalues, and weights with biases last."""
    moments: Any = 0
    energy: Any = 0
    for rows in torch.arange(len(weight)).split(4096):
        ends, place = torch.cat([source[rows], target[rows]]).unique(return_inverse=True)
        hidden = nn.functional.pad(network(states[ends]).double(), (0, 1), value=1.0)[place]
        before, after = (half * weight[rows, None].sqrt().to(hidden) for half in hidden.chunk(2))
        moments = moments + (before.T @ before + after.T @ after) / 2
        energy = energy + (after - before).T @ (after - before) / 2
    mean = moments[-1, :-1]
    variances, directions = torch.linalg.eigh(moments[:-1, :-1] - mean * mean[:, None])
    keep = variances > 1e-7 * variances[-1]  # the rest would amplify float32's rounding
    if keep.sum() < count - 1:
        raise ValueError(
            f"the network tells only {int(keep.sum()) + 1} functions apart, not num_features={count}; "
            "lower num_features, or widen the encoder"
        )
    whiten = directions[:, keep] / variances[keep].sqrt()
    values, rotation = torch.linalg.eigh(whiten.T @ energy[:-1, :-1] @ whiten)
    weights = whiten @ rotation[:, : count - 1]
    weights = weights * weights.sum(0).sign()
    readout = torch.block_diag(weights, mean.new_ones(1, 1)).roll(1, 1)
    readout[-1, 1:] = -mean @ weights
    return torch.cat([values.new_zeros(1), values[: count - 1].clamp_min(0)]), readout
