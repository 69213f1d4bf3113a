import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import torchpvf as pvf
from tests.helpers import Corridor, observed_as


@pytest.mark.parametrize(("env", "steps", "least"), [("CartPole-v1", 5_000, 400), ("MountainCar-v0", 5_000, -130)])
def test_learns_classic_control(env, steps, least):
    returns = [pvf.evaluate(pvf.train(env, steps, seed=seed), env, 20).returns.mean() for seed in range(3)]
    assert np.median(returns) > least


@pytest.mark.parametrize("total", [1, 7, 333, 1_001])
def test_takes_exactly_the_steps_given(total, recwarn):
    Corridor.steps_taken = 0
    pvf.train(lambda: Corridor(), total, basis=pvf.FourierBasis(3))
    assert Corridor.steps_taken == total


def test_same_seed_same_agent_and_arguments_are_untouched():
    basis, head = pvf.SpectralBasis(16), pvf.LSPIHead()
    first, again, other = (pvf.train("CartPole-v1", 500, seed=s, basis=basis, head=head) for s in (1, 1, 2))
    assert torch.equal(first.head.weight, again.head.weight)
    assert not torch.equal(first.head.weight, other.head.weight)
    assert not basis.fitted and not head.fitted


def test_a_fitted_basis_is_kept(cartpole):
    basis = pvf.SpectralBasis(16).fit(cartpole)
    assert torch.equal(pvf.train("CartPole-v1", 500, basis=basis).basis(cartpole.obs), basis(cartpole.obs))


def test_reward_scale_does_not_change_the_policy(cartpole):
    def scaled(factor):
        return lambda: gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: factor * reward)

    small, large = (pvf.train(scaled(factor), 500).act(cartpole.obs) for factor in (2.0**-20, 2.0**20))
    assert (small == large).mean() > 0.99


def test_basis_waits_for_enough_states():
    assert pvf.train("CartPole-v1", 500, basis=pvf.SpectralBasis(300)).basis.num_features == 300
    with pytest.raises(ValueError, match="num_features=300 needs 300 distinct states"):
        pvf.train("CartPole-v1", 100, basis=pvf.SpectralBasis(300))


def test_says_when_there_is_nothing_to_learn():
    with pytest.warns(UserWarning, match="nothing to learn from"):
        pvf.train(lambda: Corridor(length=1e9), 300)


@pytest.mark.parametrize(
    ("env", "steps"),
    [("Chain", 12_000), ("MissionariesCannibals", 3_000), ("FourRooms", 10_000), ("OneWayRooms", 20_000)],
)
def test_defaults_reach_the_optimal_policy_of_a_finite_mdp(env, steps):
    mdp = gym.make(f"torchpvf/{env}-v0").unwrapped.mdp
    policy = pvf.train(f"torchpvf/{env}-v0", steps).act(np.arange(mdp.num_states))
    best = mdp.policy_iteration(0.99).values
    inner = slice(15 if env == "MissionariesCannibals" else None)  # its last state lies beyond the goal
    np.testing.assert_allclose(
        mdp.policy_values(policy, 0.99)[inner], best[inner], rtol=0.01 if env == "Chain" else 1e-9
    )


def test_cliff_walking_without_a_time_limit():
    assert pvf.evaluate(pvf.train("CliffWalking-v1", 5_000), "CliffWalking-v1", 2).returns.tolist() == [-13, -13]


OBSERVATIONS = {
    "discrete": (spaces.Discrete(7, start=-1), lambda x: int(x) - 1),
    "multi": (spaces.MultiDiscrete([3, 3]), lambda x: np.array(divmod(int(x), 3))),
    "tuple": (spaces.Tuple([spaces.Discrete(3)] * 2), lambda x: divmod(int(x), 3)),
    "matrix": (spaces.Box(-9, 9, (2, 2)), lambda x: np.array([[x, -x], [0, 1]], np.float32)),
    "dict": (
        spaces.Dict(at=spaces.Box(0, 9, (1,)), more=spaces.Dict(far=spaces.Discrete(2))),
        lambda x: {"more": {"far": int(x > 3)}, "at": np.array([x], np.float32)},
    ),
}


@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_any_observation_space_also_after_loading(kind, tmp_path):
    env = observed_as(*OBSERVATIONS[kind])
    pvf.save(pvf.train(env, 1_000), tmp_path / "agent.pt")
    agent = pvf.load(tmp_path / "agent.pt")
    assert pvf.evaluate(agent, env, 10, max_episode_steps=50).returns.mean() >= -6
    single, vector = env(), gym.vector.SyncVectorEnv([env] * 3)
    assert agent.act(single.reset(seed=0)[0]) in (-1, 1)
    assert vector.action_space.contains(agent.act(vector.reset(seed=0)[0]))


def test_box_actions_are_binned_and_accepted():
    agent, env = pvf.train("Pendulum-v1", 400, action_bins=7), gym.make("Pendulum-v1")
    obs, _ = env.reset(seed=0)
    assert agent(obs).shape == (7,)
    assert env.action_space.contains(agent.act(obs))
    assert agent.act(np.stack([obs] * 4)).shape == (4, 1)
    assert pvf.evaluate(agent, "Pendulum-v1", 2).lengths.tolist() == [200, 200]


def test_act_refuses_nan(cartpole_agent):
    with pytest.raises(ValueError, match="NaN"):
        cartpole_agent.act([0, np.nan, 0, 0])


def test_images_are_refused_before_any_step():
    Corridor.steps_taken = 0
    with pytest.raises(ValueError, match="--basis neural"):
        pvf.train(observed_as(spaces.Box(0, 255, (64, 64, 3), np.uint8), None))
    assert Corridor.steps_taken == 0


def test_figure_one_is_random_walks_and_one_solve():
    walks, head = pvf.Exploration(num_walks=40, walk_length=90), pvf.LSPIHead(solver="exact")
    agent = pvf.train("torchpvf/MountainCar-v0", 3_600, exploration=walks, head=head, basis=pvf.SpectralBasis(9))
    counts = np.array(list(agent.head.report.action_counts.values()))
    assert 2_000 < counts.sum() <= 3_600
    assert counts.max() < 1.15 * counts.min()


def test_offline_from_a_noisy_controller():
    data = pvf.collect("CartPole-v1", 4_000, policy=lambda obs: int(obs[2] + 0.5 * obs[3] > 0), epsilon=0.7)
    assert pvf.evaluate(pvf.train(data), "CartPole-v1", 20).returns.mean() > 300
