import gymnasium as gym
import numpy as np
import pytest

import torchpvf as pvf
from tests.helpers import assert_same_data


def test_a_maze_is_covered_where_a_random_walk_is_lost():
    seen = [len(gather("torchpvf/Maze-v0", 2_000).index.states) for gather in (pvf.explore, pvf.collect)]
    assert seen[0] == 72
    assert seen[1] < 60


@pytest.mark.parametrize("env", ["MountainCar-v0", "MountainCarContinuous-v0"])
def test_a_car_climbs_higher_than_at_random(env):
    assert np.ptp(pvf.explore(env, 1_500).obs[:, 0].numpy()) > 1.3 > np.ptp(pvf.collect(env, 1_500).obs[:, 0].numpy())


def test_rewards_are_recorded_but_play_no_part():
    plain = pvf.explore("Pendulum-v1", 450, seed=3)
    other = pvf.explore(lambda: gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda r: -r), 450, seed=3)
    assert len(plain) == 450
    other.reward = -other.reward
    assert_same_data(plain, other)
    assert plain.reward.max() < 0


def test_masked_actions_are_not_taken():
    data = pvf.explore("Taxi-v4", 500)
    assert data.mask[np.arange(500), data.action].all()
