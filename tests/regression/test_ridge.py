import pytest
import torch

import torchpvf as pvf
from tests.helpers import uniform
from torchpvf.regression import features as features_module
from torchpvf.regression.batch import Batch
from torchpvf.regression.features import Features
from torchpvf.regression.ridge import ActionRidge, Ridge


def test_ridge_solves_the_weighted_normal_equations():
    x, y, weight, penalty = uniform(40, 5), uniform(40, 3, seed=1), uniform(40, seed=2), uniform(5, seed=3)
    ridge, inverse = Ridge(x, penalty, weight), (x.T * weight @ x + penalty.diag()).inverse()
    close = {"atol": 1e-5, "rtol": 0}
    torch.testing.assert_close(ridge.solve(y), (inverse @ (x.T * weight) @ y).T, **close)
    torch.testing.assert_close(ridge.solve(y[:, 1]), ridge.solve(y)[1])
    torch.testing.assert_close(ridge.leverage(), (x @ inverse @ x.T).diagonal(), **close)
    torch.testing.assert_close(ridge.leverage(2 * x[:3]), 4 * ridge.leverage()[:3])


def test_action_ridge_minimises_its_objective(cartpole):
    basis = pvf.FourierBasis(6).fit(cartpole)
    ridge, y = ActionRidge(Batch(basis, cartpole, torch.float64), 0.3, 2.0), uniform(len(cartpole), 3)
    phi = basis(cartpole.obs.double())
    design = torch.cat([phi, (torch.eye(2)[cartpole.action][:, :, None] * phi[:, None]).flatten(1)], 1)
    penalty = torch.cat([0.3 * basis.roughness, 2 * basis.roughness, 2 * basis.roughness]).diag()
    parts = torch.linalg.solve(design.T @ design + penalty, design.T @ y).view(3, 6, 3).mT
    torch.testing.assert_close(ridge.solve(y), parts[0] + parts[1:], atol=1e-5, rtol=0)
    torch.testing.assert_close(ridge.solve(y[:, 0]), ridge.solve(y)[:, 0])


@pytest.mark.parametrize(("room", "scale", "kept"), [(0.6, 1, 1), (0.3, 1, 0.6), (0.6, 1e6, 0), (0.6, 1e-6, 0)])
def test_features_past_the_cache_are_halved_or_recomputed(room, scale, kept, monkeypatch):
    matrix, weight, ones = uniform(600, 10).float() * scale, uniform(2, 10) / scale, torch.ones(600, 1)
    monkeypatch.setattr(features_module, "CACHE_BYTES", int(room * 600 * 10 * 4))
    monkeypatch.setattr(features_module, "BLOCK", 128)
    tight, whole = Features.cached(lambda rows: rows, matrix, 10, torch.float32), Features.of(matrix)
    assert len(tight.kept) / 600 == pytest.approx(kept, abs=0.01)
    torch.testing.assert_close(tight.times(weight), whole.times(weight), atol=2e-3, rtol=0)
    torch.testing.assert_close(tight.grams(ones) / scale**2, whole.grams(ones) / scale**2, atol=0.02, rtol=1e-4)
