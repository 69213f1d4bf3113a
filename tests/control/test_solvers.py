import numpy as np
import pytest
import torch

import torchpvf as pvf
from tests.helpers import exact_data, uniform
from torchpvf.envs.chains import chain
from torchpvf.envs.grids import grid_world
from torchpvf.regression import features as features_module

SOLVERS = pytest.mark.parametrize("solver", ["exact", "damped"])


@SOLVERS
@pytest.mark.parametrize(("terminated", "truncated", "q"), [(0, 1, 10), (1, 0, 1 / 0.28), (1, 1, 1 / 0.28)])
def test_only_termination_stops_the_bootstrap(solver, terminated, truncated, q):
    zeros, fifth = np.zeros(50, int), np.arange(50) % 5 == 4
    data = pvf.Transitions(zeros, zeros, zeros + 1, zeros, fifth * terminated, fifth * truncated)
    agent = pvf.LinearAgent(pvf.OneHotBasis(1), pvf.LSPIHead(0.9, solver=solver)).fit(data)
    assert agent(0).item() == pytest.approx(q, rel=1e-5)


@SOLVERS
@pytest.mark.parametrize("basis", [pvf.OneHotBasis, pvf.TabularSpectralBasis])
@pytest.mark.parametrize("mdp", [chain(20), chain(50), grid_world("two_rooms", success=0.8)], ids=["20", "50", "rooms"])
def test_a_complete_basis_solves_the_empirical_model(solver, basis, mdp):
    agent = pvf.LinearAgent(basis(), pvf.LSPIHead(0.9, solver=solver)).fit(exact_data(mdp))
    inner = np.flatnonzero(~mdp.terminal)
    np.testing.assert_allclose(agent(inner), mdp.policy_iteration(0.9).q[inner], atol=1e-5)
    assert agent.head.report.status == "converged"


def test_exact_solver_satisfies_lstdq(cartpole):
    head = pvf.LSPIHead(0.5, solver="exact", ridge=0.1)
    agent = pvf.LinearAgent(pvf.PolynomialBasis(degree=1), head).fit(cartpole)

    def state_action(obs, action):
        return (torch.eye(2)[action][:, :, None] * agent.basis(obs.double())[:, None]).flatten(1)

    phi = state_action(cartpole.obs, cartpole.action)
    following = state_action(cartpole.next_obs, agent.act(cartpole.next_obs)) * ~cartpole.terminated[:, None]
    expected = torch.linalg.solve(phi.T @ (phi - 0.5 * following) + 0.1 * torch.eye(10), phi.T @ cartpole.reward)
    assert head.report.status == "converged"
    torch.testing.assert_close(head.weight.flatten(), expected)


def test_plain_damped_backups_reach_lspis_fixed_point():
    data, plain = exact_data(chain(20)), {"trace_decay": 0, "softness": 0, "caution": 0, "action_caution": 0}
    exact = pvf.LinearAgent(pvf.TabularSpectralBasis(8), pvf.LSPIHead(0.9, solver="exact")).fit(data)
    damped = pvf.LinearAgent(exact.basis, pvf.LSPIHead(0.9, **plain)).fit(data)
    torch.testing.assert_close(damped(torch.arange(20)), exact(torch.arange(20)), atol=2e-3, rtol=0)


def test_a_cycle_is_stopped_and_reported():
    def solve(seed, **options):
        rng = np.random.default_rng(seed)
        data = pvf.Transitions(rng.random(30), rng.integers(2, size=30), rng.random(30), rng.random(30), np.zeros(30))
        return pvf.LinearAgent(pvf.FourierBasis(5), pvf.LSPIHead(0.95, solver="exact", **options)).fit(data).head

    seed = next(seed for seed in range(200) if solve(seed).report.status == "cycle")
    head = solve(seed, max_iterations=1_000)
    assert head.report.iterations < 30
    assert head.report.policy_change > 0
    assert head.weight.isfinite().all()
    assert solve(seed, max_iterations=1).report.status == "max_iterations"


@pytest.mark.parametrize("head", [pvf.LSPIHead(), pvf.LSPIHead(solver="exact"), pvf.QLearningHead(num_updates=50)])
def test_a_missing_action_is_reported_and_never_chosen(head):
    data = pvf.collect("Corridor-v0", 400)
    with pytest.warns(UserWarning, match=r"actions \[0\] never occur"):
        agent = pvf.LinearAgent(pvf.SpectralBasis(8), head).fit(data[data.action != 0])
    assert agent.head.weight.isfinite().all()
    assert agent.head.report.missing_actions == [0]
    assert 0 not in agent.act(np.linspace(-50, 50, 999)[:, None])


@pytest.mark.parametrize("sign", [-1, 1])
def test_offline_policy_stays_with_the_data_where_an_action_is_lacking(sign):
    # Action 1 is better where it was tried, on the left, and ever more so towards the right.
    x = uniform(2_000, 1)[:, 0].numpy()
    action = (np.arange(2_000) % 2) * (x < 0.4)
    data = pvf.Transitions(x, action, 5 * sign + action * (0.5 + x) + np.sin(3 * x), x, np.ones(2_000))
    agent = pvf.LinearAgent(pvf.SpectralBasis()).fit(data)
    assert agent.act([[0.1], [0.3], [0.8], [0.95]]).tolist() == [1, 1, 0, 0]


def test_untried_pairs_of_a_table_rank_last():
    data = pvf.Transitions([0, 0, 1], [0, 1, 1], [-5, -9, -7], [1, 1, 2], [0, 0, 1])
    assert pvf.LinearAgent(pvf.TabularSpectralBasis()).fit(data).act([0, 1]).tolist() == [0, 1]


@SOLVERS
def test_row_order_and_streaming_do_not_change_the_result(cartpole, solver, monkeypatch):
    basis = pvf.SpectralBasis(10).fit(cartpole)

    def q(data):
        return pvf.LinearAgent(basis, pvf.LSPIHead(0.8, solver=solver, max_iterations=20)).fit(data)(cartpole.obs)

    expected = q(cartpole)
    torch.testing.assert_close(q(cartpole[np.random.default_rng(0).permutation(600)]), expected, atol=2e-3, rtol=0)
    monkeypatch.setattr(features_module, "CACHE_BYTES", 0)
    monkeypatch.setattr(features_module, "BLOCK", 128)
    torch.testing.assert_close(q(cartpole), expected, atol=2e-3, rtol=0)


def test_offline_fit_ends_on_every_row(cartpole):
    agent = pvf.LinearAgent(pvf.SpectralBasis(10), pvf.LSPIHead(max_samples=50)).fit(cartpole)
    assert sum(agent.head.report.action_counts.values()) == 600


def test_q_learning_finds_the_chain_policy():
    head = pvf.QLearningHead(0.9, num_updates=2_000)
    agent = pvf.LinearAgent(pvf.TabularSpectralBasis(), head).fit(exact_data(chain(4)))
    np.testing.assert_allclose(agent(torch.arange(4)), chain(4).policy_iteration(0.9).q, atol=0.15)
    assert agent.act([0, 1, 2, 3]).tolist() == [1, 1, 0, 0]


def test_values_are_recovered_from_noisy_samples_of_some_states():
    mdp, rng = grid_world("two_rooms"), np.random.default_rng(0)
    values, basis = mdp.value_iteration(0.9).values, pvf.TabularSpectralBasis(10).fit_graph(mdp.adjacency())
    known = rng.choice(90, 60, replace=False)
    weights = pvf.fit_values(basis, known, values[known] + rng.normal(0, 1, 60))
    assert np.std((basis(np.arange(90)) @ weights).numpy() - values) < 0.7


def test_limits_and_bad_arguments(cartpole):
    with pytest.raises(ValueError, match="features × actions"):
        pvf.LinearAgent(pvf.FourierBasis(7_000), pvf.LSPIHead(solver="exact")).fit(cartpole)
    with pytest.raises(ValueError, match=r"gamma=1\.5"):
        pvf.LSPIHead(1.5)


def test_autocast_does_not_reach_a_fit(cartpole):
    def fit():
        basis = pvf.SpectralBasis(10, num_landmarks=600, edges="knn")  # by the sparse solver
        return pvf.LinearAgent(basis, pvf.LSPIHead(0.8)).fit(cartpole)

    with torch.autocast("cpu"):
        agent = fit()
    torch.testing.assert_close(agent(cartpole.obs), fit()(cartpole.obs), atol=0.05, rtol=0)


def test_policy_iteration_that_is_cut_short_returns_its_best_late_iterate(cartpole):
    """Two iterations return the second iterate; three, the better of the second and the third."""
    heads = (pvf.LSPIHead(solver="exact", max_iterations=count) for count in (2, 3))
    two, three = (pvf.LinearAgent(pvf.FourierBasis(12), head).fit(cartpole).head.report for head in heads)
    assert three.status == "max_iterations"
    assert three.bellman_error < two.bellman_error
