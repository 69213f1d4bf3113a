"""Environments as people have them: instances, vector environments, masks and faults."""

import time
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import torchpvf as pvf
from tests.helpers import Corridor


class Counter(gym.Env):
    """Counts up from a multiple of 10, for 2 to 5 steps. Only the action ``count % 3`` is allowed."""

    observation_space, action_space = gym.spaces.Box(0, 99, (1,)), gym.spaces.Discrete(3)
    closed = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 10 * int(self.np_random.integers(2, 6))
        return np.float32([self.count]), self.info()

    def info(self):
        return {"action_mask": np.int8(np.arange(3) == self.count % 3)}

    def step(self, action):
        assert action == self.count % 3
        self.count += 1
        return np.float32([self.count]), 1.0, self.count % 10 == self.count // 10, False, self.info()

    def close(self):
        self.closed = True


def vector(mode, kind=gym.vector.SyncVectorEnv, **kwargs):
    return lambda: kind([Counter] * 3, autoreset_mode=mode, **kwargs)


FORMS = {
    "instance": Counter,
    **{mode.name: vector(mode) for mode in AutoresetMode},
    "async": vector(AutoresetMode.SAME_STEP, gym.vector.AsyncVectorEnv),
    "unshared": vector(AutoresetMode.NEXT_STEP, gym.vector.AsyncVectorEnv, shared_memory=False),
    "listed": lambda: gym.wrappers.vector.DictInfoToList(vector(AutoresetMode.SAME_STEP)()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_true_steps_and_masks(form):
    with closing(FORMS[form]()) as env:
        for size in ({"num_steps": 100}, {"num_episodes": 7}, {"num_steps": 50, "max_episode_steps": 3}):
            data = pvf.collect(env, **size)
            obs, next_obs = data.obs[:, 0].numpy(), data.next_obs[:, 0].numpy()
            assert (next_obs == obs + 1).all() and (data.reward == 1).all()
            np.testing.assert_array_equal(data.terminated, next_obs % 10 == next_obs // 10)
            np.testing.assert_array_equal(data.truncated, next_obs % 10 == size.get("max_episode_steps"))
            np.testing.assert_array_equal(data.mask, np.eye(3)[obs.astype(int) % 3])
            np.testing.assert_array_equal(data.next_mask, np.eye(3)[next_obs.astype(int) % 3])
            assert len(data) == size.get("num_steps") or data.terminated.sum() == size["num_episodes"]
            assert len(data.episode.unique()) == (obs % 10 == 0).sum()
        result = pvf.evaluate(lambda obs, mask: mask.argmax(), env, 20)
        assert set(result.returns) == {2, 3, 4, 5} and result.terminated.all()
        assert not env.unwrapped.closed


def test_a_vector_environment_that_cannot_restart_one_copy_is_still_capped():
    data = pvf.collect(gym.make_vec("CartPole-v1", 3), 300, max_episode_steps=12)
    np.testing.assert_allclose(data.next_obs[:, 0], data.obs[:, 0] + 0.02 * data.obs[:, 1], atol=1e-6)
    assert data.episode.bincount().max() == 12


def test_training_on_a_vector_environment_and_an_instance():
    for env in (gym.make_vec("CartPole-v1", 3, "sync"), gym.make("CartPole-v1")):
        assert pvf.evaluate(pvf.train(env, 1_000), env, 3).returns.mean() > 60


@pytest.mark.parametrize("form", ["instance", "NEXT_STEP", "SAME_STEP"])
def test_walks_lose_no_step_and_report_their_episodes(form):
    from torchpvf.data.environments import EnvPool
    from torchpvf.data.policies import random_chooser
    from torchpvf.data.walker import Walker

    pool, rng = EnvPool(FORMS[form]()), np.random.default_rng(0)
    walker = Walker(pool, 3, rng)
    walker.caps[-1] = 2
    parts, episodes = zip(*(walker.walk(random_chooser(pool.spaces, rng), n) for n in [7, 1, 1, 11] * 5), strict=True)
    returns, lengths, _, first_obs, copy = map(np.concatenate, zip(*episodes, strict=True))
    np.testing.assert_array_equal(lengths, np.where(copy == walker.size - 1, 2, first_obs[:, 0] // 10))
    np.testing.assert_array_equal(returns, lengths)
    data = pvf.Transitions.concatenate(parts)
    assert len(data) == 100
    for episode in data.episode.unique():
        steps = data[data.episode == episode]
        assert (steps.obs[:, 0] % 10).tolist() == list(range(len(steps))) and not steps.ended[:-1].any()


@pytest.mark.parametrize("by_hand", [False, True])
def test_using_the_instance_between_rounds_makes_no_false_step(by_hand):
    env = gym.make("CartPole-v1")

    def look(_):
        env.reset() if by_hand else pvf.evaluate(lambda obs: 0, env, 1)

    data = pvf.train(env, 60, exploration=pvf.Exploration(round_steps=20), callback=look).experience
    np.testing.assert_allclose(data.next_obs[:, 0], data.obs[:, 0] + 0.02 * data.obs[:, 1], atol=1e-6)


def test_masks_of_each_dimension_of_a_multidiscrete_action():
    class Pair(Counter):
        action_space = gym.spaces.MultiDiscrete([2, 3], start=[1, 0])

        def info(self):
            return {"action_mask": (np.int8([0, 1]), np.int8([1, 0, 1]))}

        def step(self, action):
            return super().step(self.count % 3)

    assert pvf.collect(Pair, 40).action.unique(dim=0).tolist() == [[2, 0], [2, 2]]


def test_random_actions_beside_a_policy_respect_the_mask():
    data = pvf.collect(Counter, 40, policy=lambda obs: int(obs[0]) % 3, epsilon=0.5)
    assert (data.action == data.obs[:, 0] % 3).all()


def test_a_slow_environment_is_not_made_for_every_episode(cartpole_agent):
    made = []

    def make():
        time.sleep(0.11)
        made.append(gym.make("CartPole-v1", max_episode_steps=3))
        return made[-1]

    assert pvf.evaluate(cartpole_agent, make, 32).returns.tolist() == [3] * 32
    assert len(made) < 16


def test_results_do_not_depend_on_the_number_of_copies(cartpole_agent):
    def make():
        return gym.wrappers.TransformAction(gym.make("CartPole-v1"), lambda action: 1 - action, None)

    many, one = (pvf.evaluate(cartpole_agent, env, 9).lengths for env in (make, make()))
    assert many.tolist() == one.tolist() and len(set(one)) > 1


@pytest.mark.parametrize("num_episodes", [1, 4])
@pytest.mark.parametrize(
    ("env", "arguments", "length"),
    [
        ("MountainCar-v0", {"max_episode_steps": 250}, 250),
        ("torchpvf/MountainCar-v0", {"max_episode_steps": 510, "env_kwargs": {"start": "valley"}}, 510),
        ("CartPole-v1", {"env_kwargs": {"max_episode_steps": 3, "disable_env_checker": False}}, 3),
        ("CartPole-v1", {"env_kwargs": {"max_episode_steps": -1}}, None),
        ("CartPole-v1", {"env_kwargs": {"max_episode_steps": None}}, None),
    ],
)
def test_time_limits(env, arguments, length, num_episodes):
    result = pvf.evaluate(lambda obs: 1, env, num_episodes, **arguments)
    assert (result.lengths == length).all() if length else (result.terminated & (result.lengths > 5)).all()


@pytest.mark.parametrize("mode", [None, "sync", "async"])
def test_an_instance_gets_its_time_limit_back(mode):
    with closing(gym.make_vec("MountainCar-v0", 2, mode) if mode else gym.make("MountainCar-v0")) as env:
        lengths = [pvf.evaluate(lambda obs: 1, env, 1, max_episode_steps=limit).lengths[0] for limit in (210, None)]
    assert lengths == [210, 200]


def test_without_a_time_limit_episodes_grow():
    data = pvf.collect(lambda: Corridor(length=1_050), 3_000, policy=lambda obs: 1)
    assert data.episode.bincount().tolist() == [1_000, 1_050, 950]


class Faulty(Corridor):
    def __init__(self, step=tuple, reset=tuple):
        super().__init__()
        self.after_step, self.after_reset = step, reset

    def reset(self, **kwargs):
        return self.after_reset(super().reset(**kwargs))

    def step(self, action):
        return self.after_step(super().step(action))


class Unseeded(Corridor):
    def reset(self):
        return self.position


@pytest.mark.parametrize("run", [lambda env: pvf.evaluate(lambda obs: 1, env, 2), lambda env: pvf.train(env, 50)])
@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: Faulty(step=lambda out: (out[0] * np.nan, *out[1:])), "environment returned NaN in obs"),
        (lambda: Faulty(reset=lambda out: (out[0] * np.inf, {})), "environment returned infinity in obs"),
        (lambda: Faulty(step=lambda out: (out[0], np.nan, *out[2:])), "NaN as a reward"),
        (lambda: Faulty(step=lambda out: (out[0], np.ones(2), *out[2:])), "must be one number"),
        (lambda: Faulty(step=lambda out: (np.ones((2, 1)), *out[1:])), "not of its space"),
        (lambda: Faulty(reset=lambda out: (out[0], {"action_mask": [0, 0, 0]})), "allows no action"),
        (lambda: Faulty(reset=lambda out: (out[0], {"action_mask": [1, 1]})), "each of the 3 actions"),
        (lambda: Faulty(reset=lambda out: out[0]), "old Gym"),
        (lambda: gym.wrappers.TimeLimit(Faulty(step=lambda out: (*out[:3], {})), 9), "old Gym"),
        (Unseeded, "old Gym"),
    ],
)
def test_faults_are_named(run, env, message):
    with pytest.raises(ValueError, match=message):
        run(env)


def test_rewards_in_arrays_and_observations_that_change_type():
    def mixed(out):
        return out[0], np.array([2.0]) if out[0] > 2 else 2, *out[2:]

    data = pvf.collect(lambda: Faulty(mixed, lambda out: ([0], {})), 20, policy=lambda obs: 1)
    assert (data.reward == 2).all() and (data.obs[1] == data.next_obs[0]).all() and data.obs[1] % 1 != 0


def test_copies_may_differ_in_the_form_of_their_rewards():
    data = pvf.collect(lambda: Faulty(lambda out: (out[0], np.ones(1) if out[0] > 2 else 1, *out[2:])), num_episodes=4)
    assert data.reward.unique().tolist() == [1]
