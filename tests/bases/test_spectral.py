import itertools

import numpy as np
import pytest
import scipy.linalg
import torch

import torchpvf as pvf
from tests.helpers import path_spectrum, same_span, uniform
from torchpvf.bases import landmark_graph
from torchpvf.graph.affinity import TIE
from torchpvf.graph.laplacian import DisconnectedGraphWarning

OPTIONS = [
    dict(zip(["edges", "weights", "symmetrize", "operator"], values, strict=True))
    for values in itertools.product(
        ["full", "knn", "radius"],
        ["binary", "gaussian", "self_tuning"],
        ["sum", "wwt", "wtw"],
        ["combinatorial", "normalized", "random_walk", "beltrami"],
    )
]
quiet = pytest.mark.filterwarnings("ignore::torchpvf.graph.laplacian.DisconnectedGraphWarning")


def reference_operator(x, edges, weights, symmetrize, operator, k=8, radius=0.3, bandwidth=0.1):
    """The 2006 paper's definitions, written out directly."""
    d2 = np.square(x[:, None] - x).sum(2)
    kth = np.sort(d2, 1)[:, k]
    linked = {"full": d2 >= 0, "knn": d2 <= kth[:, None] * TIE, "radius": d2 <= radius**2 * TIE}[edges]
    scale = {"binary": np.inf, "gaussian": bandwidth, "self_tuning": np.sqrt(np.outer(kth, kth))}[weights]
    w = linked * np.exp(-d2 / scale)
    w = {"sum": w + w.T if edges == "knn" else w, "wwt": w @ w.T, "wtw": w.T @ w}[symmetrize]
    if operator == "beltrami":
        w = w / np.outer(w.sum(1), w.sum(1))
    d = w.sum(1)
    divisor = {"combinatorial": 1, "normalized": np.sqrt(np.outer(d, d))}.get(operator, d[:, None])
    return (np.diag(d) - w) / divisor


@quiet
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options.values()))
def test_every_graph_matches_the_paper_and_its_extension(options):
    x = uniform(90, 2, seed=OPTIONS.index(options))
    basis = pvf.SpectralBasis(6, scaling="none", num_neighbors=8, radius=0.3, bandwidth=0.1, **options).fit(x)
    operator, vectors = reference_operator(x.numpy(), **options), basis.eigenvectors.numpy()
    np.testing.assert_allclose(basis.eigenvalues, np.sort(scipy.linalg.eigvals(operator).real)[:6], atol=1e-8)
    np.testing.assert_allclose(operator @ vectors, vectors * basis.eigenvalues.numpy(), atol=1e-7)
    np.testing.assert_allclose(basis(basis.landmarks), vectors, atol=1e-9)
    np.testing.assert_allclose(basis(basis.landmarks + 1e-9), vectors, atol=1e-4)  # continuous there
    queries = uniform(16, 2, seed=1) * 1.5
    np.testing.assert_allclose(basis.snapshot()(queries.numpy()), basis(queries), atol=1e-8)
    if options["operator"] != "combinatorial" and basis.eigenvalues[-1] < 0.95:
        assert not len(basis.remainder), "away from its pole, Nyström's formula alone is exact"
    assert basis(uniform(200, 2) * 30 - 15).abs().max() <= 4 * np.abs(vectors).max()


@quiet
@pytest.mark.parametrize("seed", range(40))
def test_identity_holds_for_random_options_up_to_the_full_spectrum(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((70, rng.integers(1, 5))) * 10.0 ** rng.integers(-3, 3)
    x = x.astype(np.float32) if seed % 3 else np.unique(np.round(x / x.std() * 6), axis=0)  # or ties
    count = int(rng.integers(1, min(len(x), 50) + 1))
    sampling, scaling = rng.choice(["farthest", "random", "kmeans"]), rng.choice(["robust", "standard", "none"])
    basis = pvf.SpectralBasis(count, num_landmarks=50, sampling=sampling, scaling=scaling, **rng.choice(OPTIONS)).fit(x)
    assert torch.linalg.matrix_rank(basis.eigenvectors) == count
    np.testing.assert_allclose(basis(basis.landmarks), basis.eigenvectors, atol=1e-6)


@quiet
@pytest.mark.parametrize("options", OPTIONS[36::5], ids=lambda options: "-".join(options.values()))
def test_large_graphs_match_small_ones(options, monkeypatch):
    x, queries = uniform(700, 2), uniform(300, 2, seed=1)
    monkeypatch.setattr(landmark_graph, "ALL_PAIRS", 100)
    large = pvf.SpectralBasis(4, num_landmarks=700, **options).fit(x)
    monkeypatch.setattr(landmark_graph, "ALL_PAIRS", 10_000)
    small = pvf.SpectralBasis(4, num_landmarks=700, **options).fit(x)
    assert len(large.table) and not len(small.table)
    np.testing.assert_allclose(large.eigenvalues, small.eigenvalues, atol=1e-5 * (1 + small.eigenvalues.max()))
    np.testing.assert_allclose(large(x), large.eigenvectors, atol=1e-6)
    np.testing.assert_allclose(large.snapshot()(queries[:16].numpy()), large(queries[:16]), atol=1e-8)
    assert (large(queries) - small(queries)).abs().mean() < 5e-3


@quiet
@pytest.mark.parametrize("seed", range(24))
def test_identity_holds_on_awkward_large_graphs(seed, monkeypatch):
    monkeypatch.setattr(landmark_graph, "ALL_PAIRS", 100)
    rng = np.random.default_rng(seed)
    x, scaling = [
        (rng.standard_t(2, (400, 3)), "none"),  # outliers, whose neighbours do not count them as theirs
        (rng.integers(0, 9, (600, 3)), "none"),  # ties
        (rng.integers(0, 2, (400, 12)), "none"),  # more ties than the table holds
        (np.c_[np.arange(400) // 5, rng.random(400)], [1, 0]),  # landmarks that coincide
    ][seed % 4]
    x, options = torch.tensor(x).double(), rng.choice(OPTIONS[36:])
    count = 4 if seed % 4 else 120  # outliers may each be a part
    basis = pvf.SpectralBasis(count, num_landmarks=600, scaling=scaling, **options).fit(x[:-40]).add_landmarks(x)
    np.testing.assert_allclose(basis(basis.landmarks), basis.eigenvectors, atol=1e-6)


def test_equation_two():
    x, queries = uniform(60, 2), uniform(5, 2, seed=1)
    basis = pvf.SpectralBasis(5, scaling="none", bandwidth=0.1, operator="normalized").fit(x)
    w, degree = (-(torch.cdist(queries, x) ** 2) / 0.1).exp(), (-(torch.cdist(x, x) ** 2) / 0.1).exp().sum(1)
    expected = w / (w.sum(1, keepdim=True) * degree).sqrt() @ basis.eigenvectors / (1 - basis.eigenvalues)
    torch.testing.assert_close(basis(queries), expected)
    assert torch.autograd.gradcheck(basis, queries.requires_grad_())


def test_points_on_a_line_give_the_path():
    options = {"scaling": "none", "radius": 1, "weights": "binary", "operator": "combinatorial"}
    basis = pvf.SpectralBasis(20, **options).fit(torch.arange(20.0))
    np.testing.assert_allclose(basis.eigenvalues, path_spectrum(20), atol=1e-12)


def test_repeated_states_give_distinct_landmarks():
    basis = pvf.SpectralBasis(10).fit(uniform(10, 3).repeat(30, 1))
    assert torch.equal(basis.landmarks, uniform(10, 3))


@pytest.mark.parametrize(
    ("options", "far", "setting"), [({"edges": "knn"}, 50, "num_neighbors"), ({"radius": 0.5}, 1, "radius")]
)
def test_parts_are_told_apart_and_reported(options, far, setting):
    x = torch.cat([uniform(60, 2), uniform(far, 2) + 100])
    with pytest.warns(DisconnectedGraphWarning, match=f"2 disconnected parts.*{setting}"):
        basis = pvf.SpectralBasis(5, scaling="none", **options).fit(x)
    marker = basis(x + 0.01)[:, 1]
    assert marker[:60].std() < 1e-9
    assert marker[0] * marker[-1] < 0


def test_constant_column_and_rare_flag():
    x = torch.cat([uniform(20_000, 2), torch.full((20_000, 1), 3.0), torch.zeros(20_000, 1)], 1)
    x[777, 3] = 1
    basis = pvf.SpectralBasis().fit(x)
    unflagged = x[777] * torch.tensor([1, 1, 1, 0])
    assert basis(x[:100]).isfinite().all()
    assert (basis(x[777]) - basis(unflagged)).abs().max() > 1


def test_offsets_and_units_do_not_matter():
    shifted = (uniform(800, 3) + 1000).float()
    x, units = shifted - 1000, torch.tensor([1, 1e4, 1e-3])
    expected = pvf.SpectralBasis(20).fit(x)(x)
    torch.testing.assert_close(pvf.SpectralBasis(20).fit(shifted)(shifted), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(pvf.SpectralBasis(20).fit(x * units)(x * units), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("options", "states", "message"),
    [
        ({"num_features": 11}, uniform(10, 2).repeat(3, 1), "11 distinct states, but the data has 10"),
        ({"edges": "transitions"}, torch.ones(50, 2), "1 distinct state"),
        ({"num_features": 9, "num_landmarks": 5}, None, "num_features=9 exceeds num_landmarks=5"),
        ({"edges": "nearest"}, None, "edges='nearest'.*'knn'"),
        ({"bandwidth": -1}, None, "bandwidth"),
        ({"scaling": [1, 2, 3]}, uniform(9, 2), "3 factors for 2"),
        ({"edges": "transitions"}, uniform(9, 2), "fit it on Transitions"),
        ({}, torch.zeros(3, 84, 84), "NeuralLaplacianBasis"),
        ({"edges": "full", "num_landmarks": 9_000}, uniform(9_000, 2), "limit of 8,192"),
    ],
)
def test_refusals(options, states, message):
    with pytest.raises(ValueError, match=message):
        pvf.SpectralBasis(**options).fit(states)


def test_numpy_arguments_can_be_saved(tmp_path):
    basis = pvf.SpectralBasis(np.int64(4), bandwidth=np.float32(0.5), scaling=np.array([1, 3])).fit(uniform(30, 2))
    pvf.save(basis, tmp_path / "basis.pt")
    assert pvf.load(tmp_path / "basis.pt").options.scaling == [1, 3]


@quiet
@pytest.mark.parametrize("shift", [0, 0.9, 5], ids=["among", "beside", "apart"])
def test_adding_landmarks_equals_a_fresh_fit(shift):
    x, options = uniform(2_200, 2), {"num_landmarks": 2_200, "edges": "knn", "scaling": "none"}
    x[2_000:] += shift
    updated = pvf.SpectralBasis(11, **options).fit(x[:2_000]).add_landmarks(x[1_990:])
    fresh = pvf.SpectralBasis(11, **options).fit(x)
    assert torch.equal(updated.landmarks, x)
    torch.testing.assert_close(updated.eigenvalues, fresh.eigenvalues, atol=1e-6, rtol=0)
    assert same_span(updated(x), fresh.eigenvectors, 1e-4)


def test_refit_stretches_the_dimension_that_q_depends_on():
    x = uniform(500, 3)
    basis = pvf.SpectralBasis().fit(x)
    weight = torch.stack([pvf.fit_values(basis, x, sign * x[:, 2], ridge=1e-6) for sign in (1, 2)])
    basis.refit(pvf.Transitions(x, np.zeros(500), np.zeros(500), x, np.zeros(500)), weight)
    assert abs(np.corrcoef(basis(x)[:, 1], x[:, 2])[0, 1]) > 0.95


def test_inductor_compiles_a_network():
    x = uniform(40, 2).float()
    network = torch.nn.Sequential(pvf.SpectralBasis(4).fit(x), torch.nn.Linear(4, 1))
    torch.testing.assert_close(torch.compile(network)(x), network(x), atol=1e-5, rtol=0)
