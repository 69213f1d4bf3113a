import gymnasium as gym
import numpy as np
import pytest
import torch

import torchpvf as pvf
from tests.helpers import path_graph, uniform

OPERATORS = ["combinatorial", "normalized", "random_walk", "beltrami", "directed"]


@pytest.mark.parametrize("time", [None, 20])
@pytest.mark.parametrize("operator", OPERATORS)
def test_distance_rises_along_a_path(operator, time):
    table = pvf.TabularSpectralBasis(operator=operator).fit_graph(path_graph(8))
    assert pvf.spectral_distance(table, 0, np.arange(8), time=time).diff().min() > 0
    x = torch.arange(8.0).double()[:, None]
    points = pvf.SpectralBasis(8, scaling="none", radius=1, weights="binary", operator=operator).fit(x)
    assert pvf.spectral_distance(points, x[0], x, time=time).diff().min() > 0


@pytest.mark.parametrize("operator", ["normalized", "random_walk"])
def test_the_square_is_the_commute_time_on_an_uneven_graph(operator):
    x = uniform(12, 2) ** 3
    weights = (-(torch.cdist(x, x) ** 2) / 0.1).exp()
    inverse = torch.linalg.pinv(weights.sum(1).diag() - weights)
    commute = weights.sum() * (inverse[0, 0] + inverse.diagonal() - 2 * inverse[0])
    table = pvf.TabularSpectralBasis(operator=operator).fit_graph(weights)
    torch.testing.assert_close(pvf.spectral_distance(table, 0.0, torch.arange(12.0).double()) ** 2, commute)
    points = pvf.SpectralBasis(12, scaling="none", bandwidth=0.1, operator=operator).fit(x)
    torch.testing.assert_close(pvf.spectral_distance(points, x[0], x) ** 2, commute)


@pytest.mark.parametrize("operator", OPERATORS)
def test_the_shaping_potential_rises_towards_the_goal(operator):
    basis = pvf.TabularSpectralBasis(operator=operator).fit_graph(path_graph(8))
    env = pvf.PotentialShaping(gym.make("torchpvf/Chain-v0", num_states=8), basis, goal=7)
    assert np.diff([env.potential(state) for state in range(8)]).min() > 0
