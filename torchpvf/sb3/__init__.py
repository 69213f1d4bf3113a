"""For Stable-Baselines3: a features extractor, the callback that keeps it current, and a warm start."""

from torchpvf.sb3.callback import UpdateBasis
from torchpvf.sb3.extractor import BasisExtractor
from torchpvf.sb3.warm import warm_start

__all__ = ["BasisExtractor", "UpdateBasis", "warm_start"]
