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
    for kind in (pvf.SpectralBasis, pvf.DiffusionWaveletBasis):
        with pytest.raises(ValueError, match="6 disconnected parts, of 9, 8, 7, 6, 5, 4 states"):
            kind(3, edges="radius", radius=2, scaling="none").fit(clusters)


def test_a_default_count_grows_to_tell_the_parts_apart():
    states = torch.arange(30.0)[:, None] * 10
    features = pvf.SpectralBasis(radius=1, scaling="none").fit(states)(states)
    assert torch.linalg.matrix_rank(features) == 30


def test_training_outlasts_early_rounds_with_too_many_parts():
    kwargs = {"env_kwargs": {"max_episode_steps": 3}, "basis": pvf.TabularSpectralBasis(4)}
    with pytest.raises(ValueError, match="disconnected parts"):
        pvf.train("torchpvf/TwoRooms-v0", 60, **kwargs)
    assert pvf.train("torchpvf/TwoRooms-v0", 2_000, **kwargs).basis.num_features == 4


class Bandit(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.full(2, 0.5, np.float32), {}

    def step(self, action):
        return np.full(2, 0.5, np.float32), [0.2, 0.9, 0.5][action] + self.np_random.normal(0, 0.2), True, False, {}


@pytest.mark.parametrize("basis", [pvf.SpectralBasis(), pvf.DiffusionWaveletBasis(), pvf.RBFBasis()], ids=repr)
def test_one_state_gets_a_constant_feature(basis):
    assert basis.fit(torch.ones(50, 2))([[1.0, 1.0], [-30.0, 4.0]]).flatten().tolist() == pytest.approx([1, 1])


def test_a_bandit_finds_its_best_arm():
    assert pvf.train(Bandit, 600).act(np.full(2, 0.5)) == 1


@pytest.mark.parametrize(
    ("basis", "count"),
    [
        (pvf.RBFBasis(centers_per_dim=3), 82),
        (pvf.FourierBasis(order=2), 81),
        (pvf.PolynomialBasis(), 35),
        (pvf.SpectralBasis(7), 7),
    ],
)
def test_a_stated_count_is_known_before_the_fit(basis, count):
    assert basis.planned_features(4) == count == basis.fit(uniform(30, 4)).num_features


@pytest.mark.parametrize("basis", [pvf.RBFBasis(centers_per_dim=12), pvf.FourierBasis(order=11)])
def test_an_oversized_basis_is_refused_before_the_first_step(basis):
    env = gym.make("CartPole-v1")
    env.step = None
    with pytest.raises(ValueError, match=r"20,73\d, over the limit"):
        pvf.train(lambda: env, basis=basis)


@pytest.mark.parametrize("name", ["Spectral", "TabularSpectral", "DiffusionWavelet", "RBF", "Fourier"])
def test_a_default_count_takes_a_cap(name):
    basis = getattr(pvf, f"{name}Basis")()
    assert basis.planned_features(4) == 0
    basis.max_features = 9
    assert basis.fit(data_for(basis.discrete)).num_features == 9
