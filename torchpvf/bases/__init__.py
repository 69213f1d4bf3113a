"""The ``Basis`` contract and one module for each basis."""

from torchpvf.bases import updating  # noqa: F401  # registers what `Basis.update` does
from torchpvf.bases.base import Basis
from torchpvf.bases.fourier import FourierBasis
from torchpvf.bases.kernel import KernelSpectralBasis
from torchpvf.bases.neural import NeuralLaplacianBasis
from torchpvf.bases.one_hot import OneHotBasis
from torchpvf.bases.polynomial import PolynomialBasis
from torchpvf.bases.rbf import RBFBasis
from torchpvf.bases.spectral import SpectralBasis
from torchpvf.bases.tabular import TabularSpectralBasis
from torchpvf.bases.wavelet import DiffusionWaveletBasis

# By their names in configuration files.
BASES: dict[str, type[Basis]] = {
    "spectral": SpectralBasis,
    "kernel": KernelSpectralBasis,
    "tabular": TabularSpectralBasis,
    "wavelet": DiffusionWaveletBasis,
    "neural": NeuralLaplacianBasis,
    "rbf": RBFBasis,
    "fourier": FourierBasis,
    "polynomial": PolynomialBasis,
    "one_hot": OneHotBasis,
}
