import numpy as np
import pytest
import torch

import torchpvf as pvf
from tests.helpers import exact_data, grid_graph, path_graph, path_spectrum, ring_graph, same_span
from torchpvf.envs.grids import grid_world
from torchpvf.envs.missionaries import missionaries_and_cannibals


def walk(*states):
    zeros = np.zeros(len(states) - 1)
    return pvf.Transitions(states[:-1], zeros, zeros, states[1:], zeros)


@pytest.mark.parametrize("form", [lambda a: a, lambda a: a.toarray(), lambda a: torch.tensor(a.toarray()).to_sparse()])
def test_path_from_any_matrix(form):
    basis = pvf.TabularSpectralBasis(9).fit_graph(form(path_graph(9)))
    np.testing.assert_allclose(basis.eigenvalues, path_spectrum(9), atol=1e-12)
    torch.testing.assert_close(basis(torch.arange(9)), basis.eigenvectors.float())


def test_normalized_starts_with_root_degree():
    basis = pvf.TabularSpectralBasis(1, operator="normalized").fit_graph(grid_graph(3, 4))
    assert same_span(basis.eigenvectors, np.sqrt(grid_graph(3, 4).sum(1))[:, None])


def test_edges_are_binary_or_counted_and_loops_are_ignored():
    data = walk(-1, 5, -1, 5, 5, 9)
    np.testing.assert_allclose(pvf.TabularSpectralBasis(3).fit(data).eigenvalues, [0, 1, 3], atol=1e-12)
    counted = pvf.TabularSpectralBasis(3, weights="counts").fit(data)
    np.testing.assert_allclose(counted.eigenvalues, [0, 4 - 7**0.5, 4 + 7**0.5], atol=1e-12)


def test_unseen_states_get_the_mean():
    basis = pvf.TabularSpectralBasis(3).fit(walk(0, 2, 4))
    np.testing.assert_allclose(basis([-7, 1, 99]), [[1, 0, 0]] * 3, atol=1e-6)
    assert basis.coverage(torch.tensor([0, 1])) == 0.5


def test_second_eigenfunction_cuts_the_door():
    mdp = grid_world("two_rooms")
    basis = pvf.TabularSpectralBasis(2, operator="normalized").fit(exact_data(mdp))
    side = basis.split()
    assert abs(np.corrcoef(side, mdp.cells[:, 1] > 6)[0, 1]) == pytest.approx(1)
    assert basis.cheeger_ratio(side) == pytest.approx(1 / (mdp.adjacency().sum() / 2))
    assert 2 * basis.cheeger_ratio(side) >= basis.eigenvalues[1]


def test_missionaries_split_in_half():
    basis = pvf.TabularSpectralBasis(2).fit_graph(missionaries_and_cannibals().adjacency())
    assert basis.split().tolist() in ([0] * 8 + [1] * 8, [1] * 8 + [0] * 8)
    assert basis.cheeger_ratio(basis.split()) == pytest.approx(1 / 17)


def test_commute_distance_is_effective_resistance():
    basis = pvf.TabularSpectralBasis().fit_graph(ring_graph(10))
    hops = torch.arange(10)
    torch.testing.assert_close(pvf.spectral_distance(basis, 0, hops) ** 2 / 10, hops * (10 - hops) / 10)
    assert pvf.spectral_distance(basis, 0, hops[:6], time=3).diff().min() > 0


@pytest.mark.parametrize(
    ("adjacency", "message"),
    [
        ([[0, 1], [0, 0]], "not symmetric"),
        ([[0, -1], [-1, 0]], "non-negative"),
        ([[0, 1, 1]], "square"),
        ([[0]], "2 distinct"),
    ],
)
def test_bad_graphs(adjacency, message):
    with pytest.raises(ValueError, match=message):
        pvf.TabularSpectralBasis(2).fit_graph(adjacency)


def test_continuous_states_are_refused(cartpole):
    with pytest.raises(ValueError, match="use SpectralBasis"):
        pvf.TabularSpectralBasis(2).fit(cartpole)
