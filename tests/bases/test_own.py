"""A user's own basis, metric, graph and operator."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

import torchpvf as pvf
from tests.helpers import observed_as, uniform
from torchpvf.graph import Edges, Metric, Operator


class Squares(pvf.Basis):
    def forward(self, obs):
        return torch.cat([obs**0, obs, (obs[:, :, None] * obs[:, None]).flatten(1)], 1)


class Projected(pvf.Basis):
    def __init__(self, num_features=24):
        super().__init__()
        self.num_features, self.rows = num_features, 4
        self.linear = nn.Linear(4, num_features)

    def forward(self, obs):
        return self.linear(obs).cos()


class Whitened(Squares):
    def fit(self, data):
        self.register_buffer("spread", data.obs.std(0))

    def forward(self, obs):
        return super().forward(obs[:, 2:] / self.spread[2:])


class WithInputs(pvf.SpectralBasis):
    def forward(self, obs):
        return torch.cat([super().forward(obs), obs], 1)


OWN = [(Squares, 24), (Projected, 24), (Whitened, 8), (lambda: WithInputs(6), 10)]
each_basis = pytest.mark.parametrize(("make", "count"), OWN, ids=["forward", "init", "fit", "library"])


@each_basis
def test_a_subclass_takes_any_input_and_infers_its_size(make, count, cartpole):
    basis, obs = make().fit(cartpole), cartpole.obs[:6].float()
    assert (basis.num_features, basis.roughness.shape, basis.obs_shape) == (count, (count,), (4,))
    assert basis(obs.view(2, 3, 4)).shape == (2, 3, count) and basis(obs.double()).dtype == torch.float64
    torch.testing.assert_close(basis(obs.repeat(4_000, 1))[-6:], basis(obs))
    np.testing.assert_allclose(basis.snapshot()(obs.numpy()), basis(obs.numpy()).detach(), atol=1e-5)
    torch.testing.assert_close(copy.deepcopy(basis)(obs[0]), basis(obs)[0])


@each_basis
def test_a_subclass_serves_agents_and_wrappers(make, count, cartpole):
    for agent in (pvf.LinearAgent(make()).fit(cartpole), pvf.train("CartPole-v1", 500, basis=make())):
        obs = cartpole.obs[:10].double()
        assert agent.head.weight.shape == (2, count)
        assert agent.act(obs).tolist() == agent(obs).argmax(1).tolist()
    env = pvf.FeatureObservation(gym.make("CartPole-v1"), agent.basis)
    assert env.reset(seed=0)[0] in env.observation_space


def test_a_subclass_learns_the_best_policy_in_any_units():
    class Powers(pvf.Basis):
        units = torch.ones(3)

        def forward(self, obs):
            return obs ** torch.arange(3) * self.units

    data = pvf.collect("torchpvf/Chain-v0", 500, env_kwargs={"num_states": 4})
    plain, scaled = Powers(), Powers()
    scaled.units = torch.tensor([1, 2.0**-10, 2.0**10])
    plain, scaled = (pvf.LinearAgent(basis, pvf.LSPIHead(0.9)).fit(data) for basis in (plain, scaled))
    assert plain.act([0, 1, 2, 3]).tolist() == [1, 1, 0, 0]
    torch.testing.assert_close(scaled(data.obs), plain(data.obs), atol=1e-2, rtol=0)


@pytest.mark.parametrize("make", [Squares, Projected])
def test_a_subclass_without_fit_needs_no_data(make):
    assert pvf.FeatureObservation(gym.make("CartPole-v1"), make()).reset(seed=0)[0].shape == (24,)
    with pytest.raises(ValueError, match="call fit"):
        pvf.FeatureObservation(gym.make("CartPole-v1"), Whitened())
    extractor = pytest.importorskip("torchpvf.sb3").BasisExtractor(gym.make("CartPole-v1").observation_space, make())
    assert extractor(torch.ones(3, 4)).shape == (3, extractor.features_dim) == (3, 24)


@pytest.mark.parametrize(("forward", "message"), [(lambda obs: obs.sum(1), "must map"), (torch.log, "not a finite")])
def test_a_faulty_forward_is_refused(forward, message, cartpole):
    faulty = type("Faulty", (pvf.Basis,), {"forward": lambda self, obs: forward(obs)})
    with pytest.raises(ValueError, match=message):
        faulty().fit(cartpole)


def test_wrappers_match_keys():
    def env(*keys):
        space = gym.spaces.Dict([(key, gym.spaces.Box(-99, 99, (1,))) for key in keys])
        return observed_as(space, lambda x: {key: np.float32([x if key == "x" else -2 * x]) for key in keys})

    basis = Squares().fit(pvf.collect(env("x", "y"), 50))
    same, turned = (pvf.FeatureObservation(env(*keys)(), basis).reset(seed=0)[0] for keys in ("xy", "yx"))
    np.testing.assert_array_equal(same, turned)
    with pytest.raises(ValueError, match="fitted on"):
        pvf.FeatureObservation(env("x", "z")(), basis)


class Circle(Metric):
    def coordinates(self, states):
        return torch.cat([states.cos(), states.sin()], 1)


class Cauchy(Edges):
    def log_weights(self, pairs, spec):
        return -(pairs.distances / spec.bandwidth).log1p() * 3


class FokkerPlanck(Operator):
    def importance(self, degree):
        return degree.rsqrt()


def test_the_metric_the_graph_and_the_operator_can_be_replaced(tmp_path):
    parts = {"scaling": Circle(), "edges": Cauchy(), "operator": FokkerPlanck()}
    angles, queries = uniform(40, 1) * 6, uniform(5, 1, seed=1) * 6
    basis = pvf.SpectralBasis(4, bandwidth=0.2, **parts).fit(angles)

    def walk(states):
        kernel = [(1 + (2 - 2 * (x - angles.T).cos()) / 0.2) ** -3 for x in (states, angles)]
        weights = kernel[0] / kernel[1].sum(1).sqrt()
        return weights / weights.sum(1, keepdim=True)

    mu = torch.linalg.eigvals(walk(angles)).real.sort(descending=True).values[:4]
    torch.testing.assert_close(1 - basis.eigenvalues, mu)
    expected = walk(queries) @ basis.eigenvectors / mu
    torch.testing.assert_close(basis(queries + 2 * np.pi), expected)
    np.testing.assert_allclose(basis.snapshot()(queries.numpy()), expected, atol=1e-9)

    fresh = pvf.SpectralBasis(**parts)
    fresh.load_state_dict(basis.state_dict())
    assert torch.equal(fresh(queries), basis(queries))
    pvf.save(basis, tmp_path / "basis.pt")
    with pytest.raises(ValueError, match="pass an object like the one it was fitted with"):
        pvf.load(tmp_path / "basis.pt")
    assert torch.equal(pvf.load(tmp_path / "basis.pt", **parts)(queries), basis(queries))
