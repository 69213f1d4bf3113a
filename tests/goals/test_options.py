import gymnasium as gym
import numpy as np
import pytest

import torchpvf as pvf
from tests.goals.worlds import fewest_steps, steps_to, table
from tests.helpers import path_graph
from torchpvf.envs.finite_env import FiniteEnv
from torchpvf.envs.layouts import rooms_in_a_row

HALL = "XXXXXXXXXX\nX        X\nXXXXXXXXXX"


@pytest.fixture(scope="module")
def three_rooms():
    mdp, following, data = table(rooms_in_a_row(3, 5, 4).replace("G", " "))
    return mdp, following, pvf.SpectralModel().fit(data).regions(3)


def test_regions_are_the_rooms(three_rooms):
    mdp, _, regions = three_rooms
    labels, room = regions.of(np.arange(mdp.num_states)), mdp.cells[:, 1] // 5
    assert len(set(zip(labels, room, strict=True))) == len(set(labels)) == 3
    first, middle, last = (int(labels[room == n][0]) for n in range(3))
    assert regions.route(first, last) == [first, middle, last]
    with pytest.raises(ValueError, match="no move leads"):
        regions.option(first, last)


def test_an_option_leads_into_the_next_room(three_rooms):
    _, following, regions = three_rooms
    start, end = regions.route(regions.of(0), regions.of(len(following) - 1))[:2]
    option, state, steps = regions.option(start, end), 0, 0
    while not option.terminates(state) and steps < 20:
        state, steps = following[state, option.act(state)], steps + 1
    assert (regions.of(state), steps) == (end, 6)


def test_plans_on_regions_are_shortest_where_each_wall_has_one_door(three_rooms):
    _, following, regions = three_rooms
    policy = regions.reach(11).act(np.arange(len(following)))
    np.testing.assert_array_equal(steps_to(following, policy, 11), fewest_steps(following, 11))


def test_the_first_eigenoptions_run_to_the_ends_of_a_hall():
    mdp, _, data = table(HALL)
    inner = gym.wrappers.TransformReward(FiniteEnv(mdp), lambda _: 1.0)
    env, outcomes = pvf.OptionActions(inner, pvf.SpectralModel().fit(data).eigenoptions(2), gamma=0.5), set()
    assert env.action_space == gym.spaces.Discrete(6)
    for action in (1, 4, 5):
        env.reset(options={"state": 3})
        state, reward, _, _, info = env.step(action)
        outcomes.add((state, reward, info["num_steps"]))
    assert outcomes == {(4, 1.0, 1), (0, 1.75, 3), (7, 1.875, 4)}


def test_options_need_their_own_world():
    model = pvf.SpectralModel().fit(table(HALL)[2])
    with pytest.raises(ValueError, match="Discrete actions only"):
        pvf.OptionActions(gym.make("Pendulum-v1"), model.eigenoptions(1))
    with pytest.raises(ValueError, match="the option"):
        pvf.OptionActions(gym.make("CartPole-v1"), model.eigenoptions(1))
    with pytest.raises(ValueError, match="has 14 eigenoptions"):
        model.eigenoptions(15)


@pytest.mark.parametrize(("features", "least"), [(20, 0.7), (None, 1)])
def test_the_shaping_potential_leads_to_the_goal(features, least):
    mdp, following, _ = table(rooms_in_a_row(3, 7, 6).replace("G", " "))
    basis, states = pvf.TabularSpectralBasis(features).fit_graph(mdp.adjacency()), np.arange(mdp.num_states)
    for goal in (8, 40, 63):
        potential = np.array(list(map(pvf.PotentialShaping(FiniteEnv(mdp), basis, goal).potential, states)))
        assert potential[goal] == pytest.approx(0, abs=1e-6)
        assert potential.argmax() == goal
        assert np.isfinite(steps_to(following, potential[following].argmax(1), goal)).mean() >= least


def test_the_shaping_potential_keeps_its_slope_far_from_the_goal():
    basis = pvf.TabularSpectralBasis().fit_graph(path_graph(40))
    shaped = pvf.PotentialShaping(gym.make("torchpvf/Chain-v0", num_states=40), basis, 39)
    slopes = np.diff([shaped.potential(state) for state in range(40)])
    assert slopes.min() > 0.4 * np.median(slopes) > 0


def test_a_graph_of_rewards_is_cut_where_the_best_reward_changes():
    state, action = np.indices((10, 2)).reshape(2, -1)
    after = (state + 2 * action - 1).clip(0, 9)
    data = pvf.Transitions(state, action, 1.0 * (after >= 8), after, 0 * state)
    sides = pvf.TabularSpectralBasis(2, weights="reward").fit(data).split()
    assert (sides == sides[0]).tolist() == 7 * [True] + 3 * [False]
    level = pvf.Transitions(state, action, np.ones(20), after, 0 * state)
    plain = pvf.TabularSpectralBasis().fit_graph(path_graph(10))
    np.testing.assert_allclose(pvf.TabularSpectralBasis(weights="reward").fit(level).eigenvalues, plain.eigenvalues)
