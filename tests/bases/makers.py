"""A small example of every kind of basis."""

import functools

import torch

import torchpvf as pvf

MAKERS = {
    "spectral": lambda: pvf.SpectralBasis(12, num_landmarks=80),
    "default": pvf.SpectralBasis,
    "knn": lambda: pvf.SpectralBasis(12, edges="knn", operator="normalized", weights="self_tuning"),
    "large": lambda: pvf.SpectralBasis(12, edges="knn", num_landmarks=1_600, operator="combinatorial"),
    "transitions": lambda: pvf.SpectralBasis(12, edges="transitions", num_landmarks=60),
    "kernel": lambda: pvf.KernelSpectralBasis(12, num_landmarks=60),
    "wavelet": lambda: pvf.DiffusionWaveletBasis(12, num_landmarks=60),
    "neural": lambda: pvf.NeuralLaplacianBasis(12, hidden_size=32, num_steps=10, batch_size=128),
    "rbf": lambda: pvf.RBFBasis(12),
    "fourier": lambda: pvf.FourierBasis(12),
    "polynomial": lambda: pvf.PolynomialBasis(12),
    "tabular": lambda: pvf.TabularSpectralBasis(12),
    "one_hot": pvf.OneHotBasis,
}
close = functools.partial(torch.testing.assert_close, atol=2e-4, rtol=1e-4)


@functools.cache
def data_for(discrete):
    if discrete:
        return pvf.collect("torchpvf/TwoRooms-v0", 1_500, env_kwargs={"observation": "position"})
    return pvf.collect("CartPole-v1", 1_700)


@functools.cache
def fitted(name):
    basis = MAKERS[name]()
    return basis.fit(data_for(basis.discrete))
