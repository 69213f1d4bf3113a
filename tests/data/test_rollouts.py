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
