import gymnasium as gym
import numpy as np
import pytest
import torch

import torchpvf as pvf
from tests.helpers import Corridor, assert_same_data
from torchpvf.data.rows import distinct_rows

FIELDS = {
    "obs": [0.0, 1.0, 2.0],
    "action": [0, 2, 3],
    "reward": [0.0] * 3,
    "next_obs": [1.0, 2.0, 3.0],
    "terminated": [0.0] * 3,
    "truncated": [0.0] * 3,
}


@pytest.mark.parametrize("size", [{"num_steps": 9_001}, {"num_episodes": 3}, {"num_episodes": 40}])
def test_no_false_transitions_and_flags_kept_apart(size):
    data = pvf.collect("CartPole-v1", **size, max_episode_steps=20)
    np.testing.assert_allclose(data.next_obs[:, 0], data.obs[:, 0] + 0.02 * data.obs[:, 1], atol=1e-6)
    assert torch.equal(data.terminated, data.next_obs[:, 2].abs() > 12 * np.pi / 180)
    assert len(data) == size.get("num_steps") or (data.terminated | data.truncated).sum() == size["num_episodes"]
    assert len(data) < 100 or (data.truncated & ~data.terminated).any()


def test_reused_arrays_and_negative_labels():
    data = pvf.collect(Corridor, 200)
    np.testing.assert_allclose(data.next_obs[:, 0], (data.obs[:, 0] + data.action).abs(), atol=1e-6)
    assert data.action.unique().tolist() == [-1, 0, 1]


def test_a_callable_that_returns_one_object_is_not_stepped_as_many():
    env = Corridor()
    assert pvf.evaluate(lambda obs: 1, lambda: env, 6).returns.tolist() == [-5] * 6


def test_seeds_repeat_and_do_not_overlap():
    first, again, following = (pvf.collect("CartPole-v1", num_episodes=3, seed=seed) for seed in (0, 0, 1))
    assert_same_data(first, again)
    assert not set(first.obs[:, 0].tolist()) & set(following.obs[:, 0].tolist())


def test_evaluation_ends_without_a_time_limit():
    result = pvf.evaluate(lambda obs: 0, Corridor, 1)
    assert (result.lengths[0], result.returns[0], result.terminated[0]) == (10_000, -10_000, False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pvf.collect("CartPol-v1", 5), "Did you mean"),
        (lambda: pvf.collect("nowhere:Env-v0", 5), "nowhere"),
        (lambda: pvf.collect("CartPole-v1"), "num_steps or num_episodes"),
        (lambda: pvf.collect("CartPole-v1", 0), "num_steps=0"),
        (lambda: pvf.collect(gym.spaces.Discrete(2), 5), "callable"),
        (lambda: pvf.collect("Pendulum-v1", 5, action_bins=999), "action_bins"),
        (lambda: pvf.collect("CartPole-v1", 5, policy=lambda obs: 7), "action labels"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_agent_must_suit_the_environment(cartpole_agent):
    with pytest.raises(ValueError, match="width 4, the environment of 2"):
        pvf.evaluate(cartpole_agent, "MountainCar-v0")


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_values_name_the_field_and_row(field, bad):
    with pytest.raises(ValueError, match=f"^{field}, row 1"):
        pvf.Transitions(**{**FIELDS, field: [0, bad, 0]})


@pytest.mark.parametrize(
    ("change", "message"), [({"reward": [0]}, "reward has shape"), ({"terminated": [0, 0, 2]}, "row 2")]
)
def test_bad_fields(change, message):
    with pytest.raises(ValueError, match=message):
        pvf.Transitions(**{**FIELDS, **change})


def test_columns_do_not_broadcast_and_labels_are_kept():
    data = pvf.Transitions(**{**FIELDS, "reward": np.array([[1.0], [2], [3]])})
    assert (data.reward.shape, data.obs.shape, data.spaces.labels) == ((3,), (3, 1), [0, 2, 3])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.uint8])
def test_distinct_rows_agree_with_sorting(dtype):
    table = np.random.default_rng(0).integers(0, 12, (20_000, 3)).astype(dtype)
    first, number = distinct_rows(table)
    assert first.tolist() == sorted(np.unique(table, axis=0, return_index=True)[1])
    np.testing.assert_array_equal(table[first][number], table)


def torques(policy, **arguments):
    """What the pendulum was given, and what was recorded."""
    given = []

    def make():
        return gym.wrappers.TransformAction(gym.make("Pendulum-v1"), lambda a: given.append(a.item()) or a, None)

    data = pvf.collect(make, 20, policy=policy, **arguments)
    assert data.action.tolist() == [[torque] for torque in given]
    return set(given)


@pytest.mark.parametrize(
    ("action", "bins", "torque"),
    [([0.0], None, 0), (1, None, 1), (torch.tensor([0.25]), None, 0.25), (np.float32([7]), None, 2), ([-1.5], 3, -2)],
)
def test_a_function_returns_the_environments_action(action, bins, torque):
    assert torques(lambda obs: action, action_bins=bins) == {torque}


def test_random_box_actions_are_uniform():
    action = pvf.collect("Pendulum-v1", 1_000).action
    np.testing.assert_allclose(np.quantile(action, [0, 0.25, 0.5, 0.75, 1]), [-2, -1, 0, 1, 2], atol=0.2)
    assert len(action.unique()) > 990 and torques(None, action_bins=2) == {-2, 2}


@pytest.mark.parametrize(
    ("env", "action", "message"),
    [
        ("Pendulum-v1", [np.nan], "policy returned NaN"),
        ("Pendulum-v1", [0.0, 1.0], "policy returned .* Box actions"),
        ("CartPole-v1", (0, None), "policy returned"),
        ("CartPole-v1", None, "policy returned None"),
        ("CartPole-v1", 0.5, "action labels"),
    ],
)
def test_bad_actions_are_refused(env, action, message):
    with pytest.raises(ValueError, match=message):
        pvf.evaluate(lambda obs: action, env, 1)


def test_a_controller_with_memory_sees_one_episode_at_a_time():
    seen = []
    pvf.evaluate(lambda obs: seen.append(int(obs[0])) or 1, Corridor, 3)
    assert seen == [0, 1, 2, 3, 4] * 3


def test_a_policy_that_changes_its_argument_does_not_change_the_data():
    def scribbling(obs):
        obs[:] = -7
        return 1

    assert pvf.collect(Corridor, 20, policy=scribbling).obs.min() >= 0


SEEN = []


@pytest.mark.parametrize("memory", ["closure", "default", "global"])
def test_also_where_the_environment_has_a_vectorised_version(memory):
    own = []
    policies = {
        "closure": lambda obs: own.append(obs[1]) or 1,
        "default": lambda obs, seen=own: seen.append(obs[1]) or 1,
        "global": lambda obs: SEEN.append(obs[1]) or 1,
    }
    lengths = pvf.evaluate(policies[memory], "CartPole-v1", 4).lengths
    slower = np.diff(own or SEEN) < 0  # the cart speeds up until its episode ends
    assert (slower.nonzero()[0] + 1).tolist() == lengths.cumsum()[:-1].tolist()


def test_a_formula_runs_its_episodes_side_by_side(monkeypatch):
    monkeypatch.delattr("gymnasium.envs.classic_control.CartPoleEnv.step")
    assert pvf.evaluate(lambda obs: int(np.sum(obs[2:]) > 0), "CartPole-v1", 4).returns.mean() > 200


def keyed(*keys, **renamed):
    """CartPole with its four readings under ``keys``, in that order."""

    def make():
        space = gym.spaces.Dict([(renamed.get(key, key), gym.spaces.Box(-9, 9, (1,))) for key in keys])
        env = gym.make("CartPole-v1", max_episode_steps=40)
        return gym.wrappers.TransformObservation(
            env, lambda obs: {renamed.get(key, key): obs[["abcd".index(key)]] for key in keys}, space
        )

    return make


def fitted(data):
    return pvf.LinearAgent(pvf.PolynomialBasis(degree=2), pvf.LSPIHead(0.9)).fit(data)


def test_dict_observations_are_matched_by_key():
    agent, other = fitted(pvf.collect(keyed(*"abcd"), 1_000)), keyed(*"cdba")
    expected = pvf.collect(keyed(*"abcd"), num_episodes=2, policy=agent)
    assert len(expected) == 80
    for policy in (agent, agent.act, lambda obs: agent.act(obs)):
        assert pvf.evaluate(policy, other, 2).returns.tolist() == [40, 40]
        assert torch.equal(pvf.collect(other, num_episodes=2, policy=policy).action, expected.action)
    with pytest.raises(ValueError, match=r"\['d'\], the environment \['e'\]"):
        pvf.evaluate(agent, keyed(*"abcd", d="e"))


def test_an_agent_keeps_its_bins_and_act_is_the_agent():
    agent = fitted(pvf.collect("Pendulum-v1", 300, action_bins=4))
    first, second = (pvf.evaluate(policy, "Pendulum-v1", 2, max_episode_steps=20) for policy in (agent, agent.act))
    assert first.returns.tolist() == second.returns.tolist()
    assert {round(3 * torque) for torque in torques(agent, epsilon=0.5)} == {-6, -2, 2, 6}


def acting_in(space):
    return lambda: gym.wrappers.TransformAction(Corridor(), lambda action: 1, space)


BOX, SPACES = gym.spaces.Box(-2, 2, (1,)), gym.spaces


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("trained", "other", "message"),
    [
        ("FrozenLake-v1", "CliffWalking-v1", r"Discrete\(16\), the environment Discrete\(48\)"),
        (acting_in(BOX), acting_in(SPACES.Discrete(5)), "Box actions .* the environment the Discrete actions"),
        (acting_in(SPACES.Discrete(2)), acting_in(BOX), "Discrete actions .* the environment Box actions"),
        (acting_in(BOX), acting_in(SPACES.Box(-1, 1, (1,))), r"to \[2.\], the environment Box .* to \[1.\]"),
        (acting_in(BOX), acting_in(SPACES.Box(-2, 2, (2,))), "Box actions"),
        (acting_in(SPACES.Discrete(2)), acting_in(SPACES.Discrete(2, start=1)), r"\[0, 1\], .* \[1, 2\]"),
        (acting_in(SPACES.Discrete(2)), acting_in(SPACES.Discrete(3)), r"\[0, 1\], .* \[0, 1, 2\]"),
        (acting_in(SPACES.MultiDiscrete([2, 3])), acting_in(SPACES.MultiDiscrete([3, 2])), "array actions"),
    ],
)
def test_other_spaces_are_refused_by_name(trained, other, message):
    with pytest.raises(ValueError, match=message):
        pvf.evaluate(fitted(pvf.collect(trained, 60, action_bins=5)), other, 1)


def test_whole_episodes_that_are_cut_short_are_marked():
    data = pvf.collect(Corridor, num_episodes=2, policy=lambda obs: 0, max_episode_steps=3)
    assert data.truncated.tolist() == [False, False, True] * 2


def test_an_agent_that_knows_fewer_actions_reads_its_own_part_of_the_mask():
    class NoAdvance(Corridor):
        def reset(self, **kwargs):
            return super().reset(**kwargs)[0], {"action_mask": np.array([1, 1, 0], np.int8)}

    obs, action = np.linspace(0, 1, 40)[:, None], np.arange(40) % 2
    agent = pvf.train(pvf.Transitions(obs, action, action + obs[:, 0], obs, np.ones(40)), basis=pvf.FourierBasis(2))
    assert agent.act([0.5]) == 1
    assert pvf.collect(NoAdvance, 1, policy=agent).action.tolist() == [0]
