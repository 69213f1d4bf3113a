import numpy as np
import pytest
import scipy.sparse as sp
import torch

from tests.helpers import grid_graph, path_graph, path_spectrum, ring_graph, same_span
from torchpvf.graph.eigen import ConvergenceError, smallest_eigenpairs
from torchpvf.graph.laplacian import circulation, laplacian, smoothest
from torchpvf.graph.sparse import from_scipy


@pytest.mark.parametrize("n", [12, 20_000])
def test_path(n):
    spectrum = smoothest(from_scipy(path_graph(n)), "combinatorial", 8)
    np.testing.assert_allclose(spectrum.values, path_spectrum(n)[:8], rtol=1e-3, atol=1e-12)
    assert same_span(spectrum.vectors, np.cos(np.pi * np.outer(np.arange(n) + 0.5, np.arange(8)) / n), 1e-4)


@pytest.mark.parametrize("n", [15, 2_000])
def test_ring_has_pairs(n):
    spectrum = smoothest(from_scipy(ring_graph(n)), "combinatorial", 7)
    np.testing.assert_allclose(spectrum.values, 2 - 2 * np.cos(2 * np.pi * np.array([0, 1, 1, 2, 2, 3, 3]) / n), 1e-3)
    angles = 2 * np.pi * np.arange(n) / n
    assert same_span(spectrum.vectors[:, 3:5], np.c_[np.cos(2 * angles), np.sin(2 * angles)], 1e-4)


@pytest.mark.parametrize(("a", "b"), [(5, 7), (20, 90), (80, 80)])
def test_grid_sums_its_paths(a, b):
    expected = np.sort(np.add.outer(path_spectrum(a), path_spectrum(b)).ravel())[:20]
    np.testing.assert_allclose(smoothest(from_scipy(grid_graph(a, b)), "combinatorial", 20).values, expected, atol=1e-6)


@pytest.mark.parametrize("part", [ring_graph(300), grid_graph(52, 52)], ids=["rings", "grids"])
def test_sparse_solver_finds_all_eight_zeros(part):
    matrix = laplacian(from_scipy(sp.block_diag([part] * 8)), normalized=False)
    values, vectors = smallest_eigenpairs(matrix, 12)
    assert (values[:8].abs() < 1e-6).all()
    assert values[8] > 1e-4
    assert (matrix @ vectors - vectors * values)[:, :12].norm(dim=0).max() < 5e-5


def test_more_parts_than_features_are_refused_or_get_more():
    weights = from_scipy(sp.block_diag([grid_graph(5, 5)] * 40))
    with pytest.raises(ValueError, match=r"40 disconnected parts, of 25, .*… states, which 6 features"):
        smoothest(weights, "random_walk", 6)
    assert (smoothest(weights, "random_walk", 6, most=100).values > 0).tolist() == [False] * 40 + [True] * 6


def test_non_convergence_raises():
    with pytest.raises(ConvergenceError, match="did not converge"):
        smallest_eigenpairs(laplacian(from_scipy(grid_graph(60, 60)), normalized=False), 10, max_passes=1)


def test_directed_laplacian_is_chungs():
    rng = np.random.default_rng(0)
    weights = (rng.random((9, 9)) < 0.3) * 1.0
    weights[4] = 0  # a dead end
    walk = np.where(weights.any(1)[:, None], weights, 1)
    walk = 0.99 * walk / walk.sum(1)[:, None] + 0.01 / 9
    root = np.sqrt(np.linalg.matrix_power(walk, 5000)[0])
    half = root[:, None] * walk / root
    found = laplacian(circulation(torch.tensor(weights)), normalized=True)
    np.testing.assert_allclose(found, np.eye(9) - (half + half.T) / 2, atol=1e-9)
