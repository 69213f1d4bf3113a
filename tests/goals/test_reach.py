import gymnasium as gym
import numpy as np
import pytest
import torch

import torchpvf as pvf
from tests.goals.worlds import DOOR, WALL, Point, fewest_steps, steps_to, table
from tests.helpers import scripted
from torchpvf import plots
from torchpvf.envs.layouts import LAYOUTS, rooms_in_a_row
from torchpvf.goals.reaching import hitting_time

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def walled():
    data = Point(WALL, "steps").data()
    return pvf.SpectralModel().fit(data), data


@pytest.mark.parametrize("layout", ["maze", "one_way_rooms"])
def test_paths_in_a_table_are_the_shortest(layout):
    _, following, data = table(LAYOUTS[layout].replace("G", " "))
    model, states = pvf.SpectralModel(8).fit(data), np.arange(len(following))
    for goal in (0, 30, len(states) - 1):
        agent, fewest = model.reach(goal), fewest_steps(following, goal)
        np.testing.assert_array_equal(steps_to(following, agent.act(states), goal), fewest)
        np.testing.assert_allclose(agent.value(states), (0.99**fewest - 1) / 0.01, atol=1e-3)


def test_many_named_states_are_not_taken_for_coordinates():
    _, following, data = table(rooms_in_a_row(1, 65, 65).replace("G", " "))
    assert pvf.SpectralModel(2).fit(data).reach(0).value(len(following) - 1) == pytest.approx(
        100 * (0.99**128 - 1), 1e-3
    )


def test_the_hitting_time_on_a_path_is_a_difference_of_squares():
    model = pvf.SpectralModel().fit(table("XXXXXXXX\nX      X\nXXXXXXXX")[2])
    times = hitting_time(model, model.landmarks[:, 0].numpy() == 5)[model.locate(np.arange(6))]
    np.testing.assert_allclose((times - times[5]) / (times[0] - times[5]), (25 - np.arange(6) ** 2) / 25, atol=1e-9)


@pytest.mark.parametrize(("control", "shortest"), [("steps", 8.6), ("velocity", 6.3), ("force", 6.3)])
def test_a_thin_wall_is_gone_around(control, shortest):
    world = Point(WALL, control)
    model = pvf.SpectralModel().fit(world.data())
    lengths = world.lengths(model.reach([4.5, 1], dims=[0, 1]), [1.5, 1], [4.5, 1])
    assert np.quantile(lengths, 0.8, method="lower") < 1.4 * shortest
    assert model.motion.rates.tolist() == [2, 3] * (control == "force")


@pytest.mark.parametrize("control", ["steps", "velocity"])
def test_a_door_is_taken_one_way_and_gone_around_the_other(control):
    world, left, right = Point(DOOR, control), [1.5, 2.2], [4.5, 2.2]
    model = pvf.SpectralModel().fit(world.data())
    assert np.median(world.lengths(model.reach(right), left, right)) < 3.6
    assert 4 < np.median(world.lengths(model.reach(left), right, left)) < 9


def test_units_and_a_column_of_noise_do_not_matter(walled):
    data, world, noise = walled[1], Point(WALL, "steps"), np.random.default_rng(0).normal

    def seen(states):
        return np.c_[np.asarray(states) * [1e3, 1e-2] + 1e4, noise(size=len(states))]

    model = pvf.SpectralModel().fit(
        pvf.Transitions(seen(data.obs), data.action, data.reward, seen(data.next_obs), data.terminated)
    )
    agent = model.reach(seen([[4.5, 1]])[0])
    wrapped = type("Seeing", (), {"act": lambda _, states: agent.act(seen(states))})()
    assert model.motion.scale[2] == 0
    assert np.median(world.lengths(wrapped, [1.5, 1], [4.5, 1])) < 12


def test_a_car_swings_back_to_climb():
    model = pvf.SpectralModel().fit(pvf.explore("MountainCar-v0", 10_000))
    result = pvf.evaluate(model.reach([0.5], dims=[0]), "MountainCar-v0", 5)
    assert result.terminated.all()
    assert result.lengths.mean() < 150


def test_a_gamble_is_worse_than_a_detour():
    """From 0, action 1 leads to the goal 3 or, one time in five, to the trap 4. Action 0 goes by 1 and 2."""
    rows = [(0, 0, 1), (1, 0, 2), (2, 0, 3), (4, 0, 4), (0, 1, 4)] + 4 * [(0, 1, 3)]
    state, action, after = np.transpose(rows * 10)
    model = pvf.SpectralModel().fit(pvf.Transitions(state, action, 0 * state, after, 0 * state, episode=0 * state))
    assert model.reach(3).act(0) == 0


def test_a_table_with_continuous_actions():
    def step(state, action):
        return int(np.clip(state + np.sign(action[0]), 0, 7)), 0.0, False

    env = scripted(gym.spaces.Discrete(8), gym.spaces.Box(-1, 1, (1,)), step)
    model = pvf.SpectralModel().fit(pvf.explore(env, 600, max_episode_steps=50))
    for agent in (model.reach(4), model.solve(lambda obs, action, after: after[:, 0] == 4)):
        assert np.sign(agent.act([0, 3, 5, 7])).ravel().tolist() == [1, 1, -1, -1]


def test_actions_that_are_far_from_linear_are_reported():
    data = Point(WALL, "velocity").data(100)
    turn = data.action[:, 0] * np.pi
    after = data.obs + 0.3 * torch.stack([turn.cos(), turn.sin()], 1)
    model = pvf.SpectralModel().fit(pvf.Transitions(data.obs, data.action, data.reward, after, data.terminated))
    with pytest.warns(UserWarning, match="far from linear"):
        model.reach([3, 3])


def test_goals_that_the_data_does_not_reach_are_reported(walled):
    with pytest.raises(ValueError, match=r"does not reach the goal \[20.0, 1.0\]"):
        walled[0].reach([20, 1])
    with pytest.warns(UserWarning, match="does not reach the goal"):
        walled[0].reach([7.1, 3])
    model = pvf.SpectralModel().fit(table("XXXXXXXX\nX    X X\nXXXXXXXX")[2])
    with pytest.warns(UserWarning, match="no way to the goal from"):
        model.reach(4)


def test_too_many_dimensions_for_cells_are_reported(cartpole):
    with pytest.warns(UserWarning, match="too coarse"):
        pvf.SpectralModel().fit(cartpole).reach([0, 0, 0, 0])


@pytest.mark.parametrize(
    ("goal", "dims", "message"),
    [([1], None, "one observation"), ([1, 2], [0], "2 values"), ([1], [2], "below 2"), ([np.nan], [0], "finite")],
)
def test_bad_goals(walled, goal, dims, message):
    with pytest.raises(ValueError, match=message):
        walled[0].reach(goal, dims)


def test_values_hold_up_to_the_walls():
    data = pvf.collect("torchpvf/ContinuousRooms-v0", 12_000, env_kwargs={"layout": WALL, "noise": 0.05})
    assert pvf.SpectralModel(num_landmarks=400).fit(data).reach([5, 1]).value(data.obs).quantile(0.003) > -50


def test_dims_by_name(walled):
    model, data = walled
    named, numbered = model.reach([5, 1], "obs"), model.reach([1, 5], ["obs[1]", 0])
    assert torch.allclose(named(data.obs[:50]), numbered(data.obs[:50]))


def test_models_and_agents_are_saved_and_drawn(walled, tmp_path):
    (model, data), path = walled, tmp_path / "saved.pt"
    pvf.save(model, path)
    loaded = pvf.load(path)
    assert torch.equal(loaded(data.obs[:50]), model(data.obs[:50]))
    pvf.save(loaded.reach([5, 1]), path)
    assert torch.equal(pvf.load(path)(data.obs[:500]), model.reach([5, 1])(data.obs[:500]))
    assert len(plots.eigenfunctions(loaded, plots.StateMap(data[:200]), count=2).axes) == 2


def test_an_agent_goes_on_training():
    env, settings = "torchpvf/ContinuousRooms-v0", {"layout": WALL, "goal": (1, 5)}
    agent = pvf.SpectralModel().fit(pvf.collect(env, 6_000, env_kwargs=settings)).reach([5, 1])
    more = pvf.train(env, 500, agent=agent, env_kwargs=settings)
    assert not torch.equal(more.head.weight, agent.head.weight)
    assert pvf.evaluate(more, env, 20, env_kwargs=settings).terminated.mean() >= 0.9
