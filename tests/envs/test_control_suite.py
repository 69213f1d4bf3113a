import warnings

import gymnasium as gym
import numpy as np
import pytest

import torchpvf as pvf
from tests.helpers import python

with warnings.catch_warnings(action="ignore"):
    from dm_control import suite

SWINGUP = "dm_control/cartpole-swingup-v0"


def test_every_task_has_an_id():
    ours = {name for name in gym.registry if name.startswith("dm_control/")}
    assert ours == {f"dm_control/{domain}-{task}-v0" for domain, task in suite.ALL_TASKS}


def test_import_is_light_and_keeps_the_ids_of_others():
    result = python(
        "-Werror::UserWarning",
        "-c",
        f"import sys, gymnasium as gym; gym.register('{SWINGUP}', 'theirs:make'); import torchpvf;"
        f"print(gym.spec('{SWINGUP}').entry_point, {{'dm_control', 'mujoco', 'torch'}} & set(sys.modules))",
    )
    assert result.stdout.strip() == "theirs:make set()", result.stderr


@pytest.mark.parametrize(("domain", "task", "repeat"), [("cartpole", "swingup", 2), ("walker", "walk", 3)])
def test_steps_are_the_suites_own(domain, task, repeat):
    env, theirs = gym.make(f"dm_control/{domain}-{task}-v0", action_repeat=repeat), suite.load(domain, task)
    env.reset(seed=5)
    theirs.task.random.seed(gym.utils.seeding.np_random(5)[0].integers(2**32))
    theirs.reset()
    env.action_space.seed(0)
    for _ in range(10):
        action = env.action_space.sample()
        obs, reward, *_ = env.step(action)
        steps = [theirs.step(action) for _ in range(repeat)]
        assert reward == pytest.approx(sum(step.reward for step in steps))
        np.testing.assert_allclose(obs, np.hstack(list(steps[-1].observation.values())), rtol=1e-6)


def test_the_time_limit_truncates():
    result = pvf.evaluate(lambda obs: [0.0], SWINGUP, 1)
    assert (result.lengths[0], result.terminated[0]) == (500, False)
    assert gym.make(SWINGUP, action_repeat=1).spec.max_episode_steps == 1000


def test_seeds_and_dict_observations():
    flat, named = gym.make(SWINGUP), gym.make(SWINGUP, observation="dict")
    obs, _ = named.reset(seed=1)
    assert named.observation_space.contains(obs)
    np.testing.assert_array_equal(flat.reset(seed=1)[0], np.r_[obs["position"], obs["velocity"]])
    assert not np.array_equal(flat.reset()[0], flat.reset(seed=1)[0])
