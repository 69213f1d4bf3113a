"""What every basis promises."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import torchpvf as pvf
from tests.bases.makers import MAKERS, close, data_for, fitted


@pytest.fixture(params=MAKERS)
def name(request):
    return request.param


@pytest.fixture
def basis(name):
    return copy.deepcopy(fitted(name))


@pytest.fixture
def obs(basis):
    return data_for(basis.discrete).obs[:26].float()


def test_unfitted_says_to_call_fit(name):
    with pytest.raises(ValueError, match="call fit"):
        MAKERS[name]()(torch.zeros(4))


def test_buffers_only_and_given_width(name, basis):
    assert not list(basis.parameters())
    assert basis.num_features == 12 or name in ("default", "one_hot")


def test_shapes(basis, obs):
    width, count = obs.shape[1], basis.num_features
    for lead in [(), (0,), (26,), (2, 3), (1, 1, 2)]:
        assert basis(obs[: int(np.prod(lead))].reshape(*lead, width)).shape == (*lead, count)
    with pytest.raises(ValueError, match="shape"):
        basis(torch.zeros(3, width + 1))


def test_a_row_does_not_depend_on_its_batch(basis, obs):
    features = basis(obs)
    close(basis(obs[7]), features[7])
    close(basis(obs[:16]), features[:16])
    close(torch.from_numpy(basis.snapshot()(obs[:3].numpy())).float(), features[:3])
    close(basis(obs.repeat(385, 1))[-26:], features)


def test_the_snapshot_follows_a_new_state(name, basis, obs):
    other = MAKERS[name]().fit(data_for(basis.discrete)[:1_400]) if name != "large" else fitted("knn")
    basis.snapshot()(obs[:1].numpy())
    basis.load_state_dict(other.state_dict())
    close(torch.from_numpy(basis.snapshot()(obs[:16].numpy())), other(obs[:16].double()))


@pytest.mark.parametrize("distance", [1e3, 1e30])
def test_far_query_is_finite_and_not_zero(basis, obs, distance):
    features = basis(obs[:2] + distance)
    assert features.isfinite().all()
    assert np.isfinite(basis.snapshot()(obs[:2].numpy() + distance)).all()
    assert (features.abs().amax(1) > 1e-3).all()


def test_dtypes_autocast_and_casts(basis, obs):
    features = basis(obs)
    assert features.dtype == torch.float32
    close(basis(obs.double()), features.double())
    assert basis(obs.bfloat16()).dtype == torch.bfloat16
    with torch.autocast("cpu"):
        close(basis(obs), features)
    close(basis.half().to("cpu")(obs), features)


def test_gradients(basis, obs):
    if basis.discrete:
        assert not basis(obs.requires_grad_()).requires_grad
        return
    points = getattr(basis, "landmarks", obs)[:5].clone().requires_grad_()
    (gradient,) = torch.autograd.grad(basis(points).square().sum(), points)
    assert gradient.isfinite().all()
    assert gradient.any()


def test_forward_mode_agrees_with_backward_mode():
    basis, obs = fitted("spectral"), data_for(False).obs[:1].double()
    with torch.autograd.forward_ad.dual_level():
        slope = torch.autograd.forward_ad.unpack_dual(basis(torch.autograd.forward_ad.make_dual(obs, obs))).tangent
    close(slope, torch.autograd.functional.jvp(basis, obs, obs)[1])


def test_state_dict_into_a_fresh_module(basis, obs):
    other = nn.Sequential(type(basis)(), nn.Identity())  # with other settings, and nested
    other.load_state_dict(nn.Sequential(basis, nn.Identity()).state_dict())
    assert torch.equal(other(obs), basis(obs))
    stranger = pvf.FourierBasis() if isinstance(basis, pvf.RBFBasis) else pvf.RBFBasis()
    with pytest.raises(ValueError, match="state dict is of a"):
        stranger.load_state_dict(basis.state_dict())


def test_soft_target_updates_and_initializers_change_nothing(basis, obs):
    target = copy.deepcopy(basis)
    for _ in range(20):
        online = basis.state_dict()
        target.load_state_dict({k: 0.005 * online[k] + 0.995 * v for k, v in target.state_dict().items()})
    target.apply(lambda module: isinstance(module, nn.Linear) and nn.init.zeros_(module.weight))
    close(target(obs), basis(obs))


def test_save_and_load(basis, obs, tmp_path):
    pvf.save(basis, tmp_path / "basis.pt")
    assert torch.equal(pvf.load(tmp_path / "basis.pt")(obs), basis(obs))


def test_same_seed_same_basis_and_no_global_state(name, basis, obs):
    def global_state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002

    before = global_state()
    assert torch.equal(MAKERS[name]().fit(data_for(basis.discrete))(obs), basis(obs))
    assert global_state() == before


def test_vmap(basis, obs):
    close(torch.vmap(basis)(obs), basis(obs))


def test_export_with_a_dynamic_batch(basis, obs):
    program = torch.export.export(basis, (obs,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    close(program.module()(obs[:3]), basis(obs[:3]))


def test_a_traced_graph_holds_nothing_of_its_example(basis, obs):
    close(make_fx(basis)(obs[:5])(obs[5:10]), basis(obs[5:10]))


def test_compiles_to_one_graph(basis, obs):
    torch.compiler.reset()
    close(torch.compile(basis, fullgraph=True, backend="eager")(obs), basis(obs))


@pytest.mark.parametrize("solver", ["damped", "exact"])
def test_serves_an_agent(basis, obs, solver):
    agent = pvf.LinearAgent(basis, pvf.LSPIHead(0.9, solver=solver, max_iterations=3)).fit(data_for(basis.discrete))
    assert agent(obs).isfinite().all()
    assert agent.act(obs).tolist() == agent(obs.double()).argmax(1).tolist()


@pytest.mark.parametrize("bad", [np.zeros((0, 2)), [[0.0, 1.0], [np.nan, 2.0]]], ids=["empty", "nan"])
def test_bad_data_is_refused_and_loses_nothing(basis, obs, bad):
    before = basis(obs)
    with pytest.raises(ValueError, match=r"0 states|obs, row 1"):
        basis.fit(bad)
    assert torch.equal(basis(obs), before)
