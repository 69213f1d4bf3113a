"""The work that the speed benchmarks time."""

from typing import Any

import numpy as np
import torch

import torchpvf as pvf
from benchmarks.peers import FEATURES, NEIGHBORS

GAMMA = 0.7  # MushroomRL has no iteration cap, and at higher discounts the policies cycle


def graph_basis(size: int) -> Any:
    return pvf.SpectralBasis(FEATURES, num_landmarks=size, edges="knn", num_neighbors=NEIGHBORS, scaling="none")


def uniform(size: int, width: int) -> torch.Tensor:
    return torch.rand(size, width, generator=torch.Generator().manual_seed(size + width))


def speeding_car(rows: int) -> pvf.Transitions:
    """Random walks of the mountain car, rewarded for speed and with no end states, which MushroomRL ignores."""
    walks = pvf.collect("torchpvf/MountainCar-v0", num_episodes=rows // 15, max_episode_steps=20)[:rows]
    return pvf.Transitions(walks.obs, walks.action, (walks.next_obs[:, 1] / 0.07) ** 2, walks.next_obs, np.zeros(rows))
