"""How many features a basis has: on graphs in parts, on one state, and before it is fitted."""

import gymnasium as gym
import numpy as np
import pytest
import scipy.sparse as sp
import torch

import torchpvf as pvf
from tests.bases.makers import data_for
from tests.helpers import path_graph, uniform

pytestmark = pytest.mark.filterwarnings("ignore::torchpvf.graph.laplacian.DisconnectedGraphWarning")


def test_more_parts_than_features_are_refused_with_their_sizes():
    sizes = [9, 8, 7, 6, 5, 4]
    with pytest.raises(ValueError, match="6 disconnected parts, of 9, 8, 7, 6, 5, 4 states"):
        pvf.TabularSpectralBasis(3).fit_graph(sp.block_diag([path_graph(size) for size in sizes]))
    clusters = torch.cat([uniform(size, 2) + 50 * size for size in sizes])
    with pytest.raises(ValueError, match="6 disconnected parts, of 9, 8, 7, 6, 5, 4 states"):
        pvf.SpectralBasis(3, radius=2, scaling="none").fit(clusters)


def test_a_default_count_grows_to_tell_the_parts_apart():
    states = torch.arange(30.0)[:, None] * 10
    features = pvf.SpectralBasis(radius=1, scaling="none").fit(states)(states)
    assert torch.linalg.matrix_rank(features) == 30


def test_training_outlasts_early_rounds_with_too_many_parts():
    kwargs = {"env_kwargs": {"max_episode_steps": 3}, "basis": pvf.TabularSpectralBasis(4)}
    with pytest.raises(ValueError, match="disconnected parts"):
        pvf.train("torchpvf/TwoRooms-v0", 60, **kwargs)
    assert pvf.train("torchpvf/TwoRooms-v0", 2_000, **kwargs).basis.num_features == 4
