import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.integrate import solve_ivp

import torchpvf as pvf
from torchpvf.envs.chains import chain
from torchpvf.envs.grids import grid_world
from torchpvf.envs.layouts import LAYOUTS, read_layout
from torchpvf.envs.missionaries import missionaries_and_cannibals

IDS = [name for name in gym.registry if name.startswith("torchpvf/")]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", IDS)
def test_check_env_and_render(name):
    env = gym.make(name, render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    assert env.render().std() > 0


@pytest.mark.parametrize(
    ("name", "kwargs"), [("InvertedPendulum", {"noise": 0}), ("MountainCar", {}), ("ContinuousRooms", {"noise": 0})]
)
def test_vector_version_matches_the_single_one(name, kwargs):
    data, env = (
        pvf.collect(f"torchpvf/{name}-v0", num_episodes=5, env_kwargs=kwargs),
        gym.make(f"torchpvf/{name}-v0", **kwargs),
    )
    for row in range(0, len(data), 7):
        env.reset(options={"state": data.obs[row]})
        obs, reward, terminated, _, _ = env.step(int(data.action[row]))
        np.testing.assert_allclose(obs, data.next_obs[row], atol=1e-5)
        assert (reward, terminated) == (data.reward[row], data.terminated[row])


def test_pendulum_follows_the_papers_equation():
    def rates(_, state):
        angle, rate = state
        pull = 9.8 * np.sin(angle) - 0.1 * rate**2 * np.sin(2 * angle) / 2 - 0.1 * np.cos(angle) * 50
        return rate, pull / (2 / 3 - 0.1 * np.cos(angle) ** 2)

    env = gym.make("torchpvf/InvertedPendulum-v0", noise=0)
    env.reset(options={"state": [0.4, 1.5]})
    np.testing.assert_allclose(env.step(2)[0], solve_ivp(rates, (0, 0.1), [0.4, 1.5], rtol=1e-9).y[:, -1], atol=1e-3)
    env.reset(options={"state": [1.5, 2]})
    assert env.step(1)[1:3] == (-1, True)


def test_car_moves_by_its_old_velocity_and_is_not_stopped_by_the_wall():
    env = gym.make("torchpvf/MountainCar-v0")
    env.reset(options={"state": [-0.5, 0]})
    np.testing.assert_allclose(env.step(2)[0], [-0.5, 0.001 - 0.0025 * np.cos(1.5)], atol=1e-8)
    env.reset(options={"state": [-1.19, -0.05]})
    position, velocity = env.step(1)[0]
    assert position == pytest.approx(-1.2) and velocity < -0.04


@pytest.mark.parametrize(
    ("layout", "start", "action", "end"),
    [
        ("two_rooms", [5.8, 2], 1, [5.8, 2]),
        ("two_rooms", [5.8, 5], 1, [6.3, 5]),
        ("one_way_rooms", [7.8, 4], 1, [8.3, 4]),
        ("one_way_rooms", [8.3, 4], 3, [8.3, 4]),
    ],
)
def test_thin_walls_and_doors(layout, start, action, end):
    env = gym.make("torchpvf/ContinuousRooms-v0", layout=layout, noise=0)
    env.reset(options={"state": start})
    np.testing.assert_allclose(env.step(action)[0], end, atol=1e-6)


@pytest.mark.parametrize("method", ["value_iteration", "policy_iteration"])
@pytest.mark.parametrize(
    ("size", "policy", "first"),
    [
        (4, "RRLL", 8.1),
        (20, "L" * 10 + "R" * 10, 9.0226),
        (50, "R" * 9 + "?" + "L" * 15 + "R" * 15 + "?" + "L" * 9, 1.5333),
    ],
)
def test_chains(method, size, policy, first):
    best = getattr(chain(size), method)(0.9)
    assert all(wanted in ("?", "LR"[action]) for wanted, action in zip(policy, best.policy, strict=True))
    assert best.values[0] == pytest.approx(first, abs=1e-4)
    assert size != 50 or best.values.max() == pytest.approx(4.8002, abs=1e-4)


def test_closed_chain_is_a_ring():
    assert chain(6, closed=True).adjacency().sum(1).tolist() == [2] * 6


def test_missionaries_and_cannibals():
    mdp = missionaries_and_cannibals()
    assert (mdp.num_states, mdp.adjacency().nnz // 2) == (16, 17)
    assert mdp.value_iteration(0.999999).values[0] == pytest.approx(-11, abs=1e-3)


def test_five_rooms_and_one_way_doors():
    assert grid_world("five_rooms").num_states == 2_100
    assert grid_world(".>.").adjacency(directed=True).toarray().tolist() == [[0, 1], [0, 0]]


def test_layout_files_as_people_save_them(tmp_path):
    lines = LAYOUTS["maze"].lower().replace("x", "#").splitlines()
    (tmp_path / "maze.txt").write_bytes(("\ufeff" + "".join(f"  {line} \r\n" for line in lines) + "\r\n").encode())
    np.testing.assert_array_equal(read_layout(tmp_path / "maze.txt"), read_layout("maze"))
    for layout, message in [("XXX\nX?X", "row 2: '\\?'"), ("four_roms", "four_rooms"), ("XX\nXX", "no free cell")]:
        with pytest.raises(ValueError, match=message):
            read_layout(layout)
