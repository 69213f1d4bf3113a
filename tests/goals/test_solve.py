from dataclasses import replace

import numpy as np
import pytest

import torchpvf as pvf
from tests.goals.worlds import WALL, Point, table
from torchpvf.goals import training


def upright(obs, action, next_obs):
    return -np.square(np.arctan2(obs[:, 1], obs[:, 0])) - 0.1 * np.square(obs[:, 2])


@pytest.mark.parametrize("gamma", [0.5, 0.95])
def test_a_table_gets_the_optimal_values(gamma):
    mdp, _, data = table(WALL)
    paid = np.random.default_rng(0).normal(size=(mdp.num_states, 4))
    agent = pvf.SpectralModel().fit(data).solve(lambda obs, action, _: paid[obs[:, 0], action], gamma=gamma)
    truth = replace(mdp, rewards=paid[..., None] + 0 * mdp.rewards).value_iteration(gamma).values
    np.testing.assert_allclose(agent.value(np.arange(mdp.num_states)), truth, atol=1e-4)


@pytest.mark.parametrize("control", ["steps", "velocity"])
def test_a_reward_behind_a_wall(control):
    world = Point(WALL, control)
    agent = pvf.SpectralModel().fit(world.data()).solve(lambda _, a, after: np.exp(-np.square(after - [4.5, 1]).sum(1)))
    assert np.median(world.lengths(agent, [1.5, 1], [4.5, 1])) < 12


def test_a_pendulum_swings_up_or_spins(pendulum_model):
    assert pvf.evaluate(pendulum_model.solve(upright), "Pendulum-v1", 10).returns.mean() > -300  # at random, -1,200
    spun = pvf.collect("Pendulum-v1", num_episodes=1, policy=pendulum_model.solve(lambda o, a, n: -n[:, 2]))
    assert spun.obs[100:, 2].mean() < -6


def test_a_reward_for_the_action_alone(pendulum_model):
    agent = pendulum_model.solve(lambda obs, action, _: -np.square(action[:, 0] - 1))
    np.testing.assert_allclose(agent.act([[-1.0, 0, 0], [0, 1, 2]]), 1, atol=0.1)


def test_many_dimensions_are_trained_in_a_model(monkeypatch, tmp_path):
    monkeypatch.setattr(training, "STEPS", 3_000)
    model = pvf.SpectralModel().fit(pvf.collect("CartPole-v1", 2_000))
    pvf.save(model.solve(lambda obs, action, after: np.ones(len(obs))), tmp_path / "agent.pt")
    agent = pvf.load(tmp_path / "agent.pt")
    assert agent.spaces == model.spaces
    assert pvf.evaluate(agent, "CartPole-v1", 5).returns.mean() > 150


@pytest.mark.filterwarnings("ignore:found nothing to learn")
def test_coarse_cells_with_continuous_actions(monkeypatch):
    monkeypatch.setattr(training, "ROUNDS", 1)
    model = pvf.SpectralModel(num_landmarks=20).fit(pvf.collect("Pendulum-v1", 600))
    agent = model.solve(lambda obs, action, _: -np.square(action[:, 0] + 1), gamma=0.5)
    assert model.coarse
    np.testing.assert_allclose(agent.act([[-1.0, 0, 0], [-0.6, 0.8, 1]]), -1, atol=0.4)


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (1.0, "must be a function"),
        (lambda obs, *_: obs, "one value for each"),
        (lambda obs, *_: obs[:, 0] * np.nan, "finite"),
        (lambda obs, *_: obs[:, 0] > 5, "in every step"),
    ],
)
def test_bad_rewards(pendulum_model, reward, message):
    with pytest.raises(ValueError, match=message):
        pendulum_model.solve(reward)
