import numpy as np
import pytest
import scipy.sparse as sp
import torch

import torchpvf as pvf
from benchmarks.mazes import SlantedWall, relative_error
from torchpvf.graph.landmarks import choose_landmarks
from torchpvf.models.chain import Chain
from torchpvf.models.obstacles import Obstacles


def test_a_chain_counts_the_expected_steps():
    """Three cells in a row. One choice moves on one time in two, and the other one time in four."""
    onward = [np.array([[1 - p, p, 0], [0, 1 - p, p], [0, 0, 1]]) for p in (0.25, 0.5)]
    chain = Chain(sp.csr_array(np.pad(np.vstack(onward), [(0, 0), (0, 3)])))
    np.testing.assert_allclose(chain.steps_to(np.array([np.inf, np.inf, 0]), np.arange(3.0)), [4, 2, 0], atol=1e-3)


def test_stopped_moves_show_a_one_way_wall():
    before = np.random.default_rng(0).uniform(-2, 2, (4_000, 2))
    meant = np.c_[np.resize([0.5, -0.5], 4_000), np.zeros(4_000)]
    after = before + meant * ~((before[:, :1] < 0) & (before[:, :1] + meant[:, :1] > 0))
    walls = Obstacles(before, after, meant, meant[:2], 1.0)
    assert walls.at(np.array([[-0.8, 0], [-0.2, 0], [0.2, 0]])).tolist() == [[0, 0], [1, 0], [0, 0]]
    start, end = (np.c_[x, np.zeros(4)] for x in ([-0.7, 0.3, -0.9, 0.2], [0.3, -0.7, -0.3, 0.8]))
    assert walls.between(start, end).tolist() == [True, False, False, False]


@pytest.mark.filterwarnings("ignore:the graph has")
def test_single_steps_show_a_slanted_wall():
    wall, points = SlantedWall(30), np.random.default_rng(0).random((3_000, 2))
    data, values = wall.data(20_000, 1, 1), 0.99 ** (wall.distance(points) / 0.05)
    bases = pvf.SpectralBasis(50, edges="transitions"), pvf.FourierBasis(50)
    ours, fourier = (relative_error(basis.fit(data)(points), values) for basis in bases)
    assert ours < 0.6 * fourier


@pytest.mark.parametrize(("sampling", "low", "high"), [("norm", 0, 0.03), ("leverage", 0.4, 1)])
def test_norms_draw_from_the_crowd_and_leverage_from_the_rest(sampling, low, high):
    rng = np.random.default_rng(0)
    points = torch.from_numpy(rng.permutation(np.r_[rng.normal(0, 0.05, (900, 2)), rng.uniform(2, 6, (100, 2))]))
    landmarks = choose_landmarks(points, points, 40, sampling, rng)
    assert len(landmarks.unique(dim=0)) == 40
    assert low <= (landmarks[:, 0] > 1).double().mean() <= high
