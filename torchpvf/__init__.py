"""Proto-value functions and least-squares control for PyTorch.

Importing the package registers the ``torchpvf/*`` environments. Everything else, torch included, is loaded
when it is first used, so that the command line answers at once.
"""

import importlib
from typing import TYPE_CHECKING, Any

from torchpvf import envs

if TYPE_CHECKING:
    from torchpvf.aids.bonus import ExplorationBonus
    from torchpvf.aids.distilling import warm_start
    from torchpvf.bases import (
        Basis,
        DiffusionWaveletBasis,
        FourierBasis,
        KernelSpectralBasis,
        NeuralLaplacianBasis,
        OneHotBasis,
        PolynomialBasis,
        RBFBasis,
        SpectralBasis,
        TabularSpectralBasis,
    )
    from torchpvf.bases.distance import spectral_distance
    from torchpvf.control.actor_critic import ActorCriticHead
    from torchpvf.control.agent import LinearAgent
    from torchpvf.control.history import Round
    from torchpvf.control.lspi import LSPIHead
    from torchpvf.control.q_learning import QLearningHead
    from torchpvf.data.logs.read import read_transitions
    from torchpvf.data.rollouts import collect, evaluate
    from torchpvf.data.transitions import Transitions
    from torchpvf.estimation.estimate import Estimate, estimate_return
    from torchpvf.exploration import Exploration
    from torchpvf.goals.exploring import explore
    from torchpvf.goals.model import SpectralModel
    from torchpvf.io import export_onnx, load, save
    from torchpvf.regression.values import fit_values
    from torchpvf.runner import train
    from torchpvf.wrappers import FeatureObservation, OptionActions, PotentialShaping

__version__ = "0.1.0"

__all__ = [
    "ActorCriticHead",
    "Basis",
    "DiffusionWaveletBasis",
    "Estimate",
    "Exploration",
    "ExplorationBonus",
    "FeatureObservation",
    "FourierBasis",
    "KernelSpectralBasis",
    "LSPIHead",
    "LinearAgent",
    "NeuralLaplacianBasis",
    "OneHotBasis",
    "OptionActions",
    "PolynomialBasis",
    "PotentialShaping",
    "QLearningHead",
    "RBFBasis",
    "Round",
    "SpectralBasis",
    "SpectralModel",
    "TabularSpectralBasis",
    "Transitions",
    "collect",
    "envs",
    "estimate_return",
    "evaluate",
    "explore",
    "export_onnx",
    "fit_values",
    "load",
    "read_transitions",
    "save",
    "spectral_distance",
    "train",
    "warm_start",
]

_HOMES = {  # of every name that is not a basis
    "ActorCriticHead": "control.actor_critic",
    "Estimate": "estimation.estimate",
    "Exploration": "exploration",
    "ExplorationBonus": "aids.bonus",
    "FeatureObservation": "wrappers",
    "LSPIHead": "control.lspi",
    "LinearAgent": "control.agent",
    "OptionActions": "wrappers",
    "PotentialShaping": "wrappers",
    "QLearningHead": "control.q_learning",
    "Round": "control.history",
    "SpectralModel": "goals.model",
    "Transitions": "data.transitions",
    "collect": "data.rollouts",
    "estimate_return": "estimation.estimate",
    "evaluate": "data.rollouts",
    "explore": "goals.exploring",
    "export_onnx": "io",
    "fit_values": "regression.values",
    "load": "io",
    "read_transitions": "data.logs.read",
    "save": "io",
    "spectral_distance": "bases.distance",
    "train": "runner",
    "warm_start": "aids.distilling",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'torchpvf' has no attribute '{name}'")
    globals()[name] = getattr(importlib.import_module(f"torchpvf.{_HOMES.get(name, 'bases')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
