"""``Basis.update``."""

import copy

import pytest
import torch
from torch import nn

import torchpvf as pvf
from tests.bases.makers import data_for, fitted

KINDS = {
    "spectral": lambda: pvf.SpectralBasis(32),
    "default": lambda: pvf.SpectralBasis(num_landmarks=150),
    "normalized": lambda: pvf.SpectralBasis(24, operator="normalized"),
    "knn": lambda: pvf.SpectralBasis(24, edges="knn"),
    "kernel": lambda: pvf.KernelSpectralBasis(num_landmarks=100),
    "rbf": lambda: pvf.RBFBasis(60),
    "fourier": lambda: pvf.FourierBasis(40),
    "polynomial": lambda: pvf.PolynomialBasis(degree=6),
}


def square(count, seed, shift=0.0):
    states = torch.rand(count, 2, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return states + torch.tensor([shift, 0])


def shapes(module):
    return {name: value.shape for name, value in module.state_dict().items()}


def change(after, before):
    return float((after - before).norm() / before.norm())


def error_of_fit(basis, states):
    target = (3 * states[:, :1]).sin() * (2 * states[:, 1:]).cos()
    features = basis(states)
    return change(features @ torch.linalg.lstsq(features, target, driver="gelsd").solution, target)


@pytest.mark.parametrize("kind", KINDS)
def test_a_tenth_more_of_the_same_moves_the_features_little(kind):
    states = torch.randn(2_200, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    states[-12:] = torch.tensor([3.0, 3.0]) + states[-12:] / 20  # some that are surely new
    basis = KINDS[kind]().fit(states[:2_000])
    before = basis(states[:2_000])
    assert change(basis.update(states[2_000:])(states[:2_000]), before) < 0.15


@pytest.mark.parametrize("kind", KINDS)
def test_new_territory_is_covered_and_a_head_is_carried(kind):
    old, new = square(1_000, 0), torch.cat([square(600, 1, 1.0), square(600, 2, 2.0)])
    basis, everywhere = KINDS[kind]().fit(old), torch.cat([old, new])
    target, head = copy.deepcopy(basis), nn.Linear(basis.num_features, 1, bias=False).double().requires_grad_(False)
    head.weight.copy_(torch.linalg.lstsq(basis(old), (2 * old).sum(1, keepdim=True).sin(), driver="gelsd").solution.T)
    outputs, blind = head(basis(old)), error_of_fit(basis, everywhere)
    basis.update(new, heads=[head])
    assert shapes(basis) == shapes(target)
    assert error_of_fit(basis, everywhere) < min(
        blind / 2, 0.05 + 2 * error_of_fit(KINDS[kind]().fit(everywhere), everywhere)
    )
    assert change(head(basis(old)), outputs) < 0.12
    assert basis.coverage(everywhere) in (None, pytest.approx(1, abs=0.02))
    for tau in (0.3, 1.0):  # a soft target update
        state = target.state_dict()
        target.load_state_dict({name: state[name].lerp(value, tau) for name, value in basis.state_dict().items()})
    torch.testing.assert_close(target(new), basis(new))
    torch.testing.assert_close(torch.from_numpy(basis.snapshot()(new[:3].numpy())), basis(new[:3]))


def test_states_that_are_covered_change_nothing():
    basis = pvf.SpectralBasis(16).fit(square(1_000, 0))
    before = copy.deepcopy(basis.state_dict())
    torch.testing.assert_close(basis.update(square(300, 1)).state_dict(), before, atol=0, rtol=0)


def test_a_frontier_that_creeps_is_followed():
    basis = pvf.SpectralBasis(32, num_landmarks=150).fit(square(500, 0))
    for step in range(1, 7):
        basis.update(square(300, step, step / 2))
    states = square(1_000, 9) * torch.tensor([4, 1])
    assert error_of_fit(basis, states) < 0.05 + 2 * error_of_fit(pvf.SpectralBasis(32).fit(states), states)
    with pytest.raises(ValueError, match="update"):
        pvf.spectral_distance(basis, [0.0, 0.0], [1.0, 1.0])


def test_a_column_that_begins_to_vary_is_seen():
    basis = pvf.SpectralBasis(32).fit(square(500, 0) * torch.tensor([1, 0]))
    assert error_of_fit(basis.update(square(1_000, 1)), square(500, 2)) < 0.05


def test_an_agent_keeps_its_policy(cartpole_agent):
    agent, states = copy.deepcopy(cartpole_agent), cartpole_agent.experience.obs
    agent.basis.update(states * 2, heads=[agent.head])
    assert not agent.basis.landmarks.equal(cartpole_agent.basis.landmarks)
    assert (agent.act(states) == cartpole_agent.act(states)).mean() > 0.94


@pytest.mark.parametrize("name", ["transitions", "wavelet", "neural", "tabular", "one_hot"])
def test_bases_that_cannot_say_so(name):
    with pytest.raises(ValueError, match="all the data"):
        fitted(name).update(data_for(fitted(name).discrete))


def test_bad_input():
    with pytest.raises(ValueError, match="not fitted"):
        pvf.SpectralBasis().update(square(9, 0))
    with pytest.raises(ValueError, match="fitted on observations of shape"):
        fitted("spectral").update(square(9, 0))
    with pytest.raises(ValueError, match="linear layers on the 12 features"):
        fitted("spectral").update(data_for(False), heads=[nn.Linear(3, 1)])
