import duckdb
import gymnasium as gym
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import torchpvf as pvf
from tests.helpers import assert_same_data

CLEAN = """obs_0,obs_1,action,reward,terminated,truncated
0.25,1.5,0,-1.0,False,False
1.25,-0.125,2,-1.0,False,False
2.5,1e-05,3,0.5,False,True
10.5,1.5,0,-1.0,False,False
11.5,2.75,2,-1.0,False,False
12.5,1.5,3,1234.5,True,False
"""
HEADER, *ROWS = CLEAN.splitlines()


@pytest.fixture
def read(tmp_path):
    def read(text, name="log.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return pvf.read_transitions(tmp_path / name, **options)

    return read


def test_consecutive_rows_never_cross_episodes(read):
    data = read(CLEAN)
    assert data.obs[:, 0].tolist() == [0.25, 1.25, 10.5, 11.5, 12.5]
    assert data.next_obs[:4, 0].tolist() == [1.25, 2.5, 11.5, 12.5]
    assert data.terminated.tolist() == [False] * 4 + [True]
    assert (data.dropped, data.spaces.labels) == (1, [0, 2, 3])


VARIANTS = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "padded": CLEAN.replace(",", " , "),
    "upper case": CLEAN.upper(),
    "spaces in names": CLEAN.replace("obs_", "Obs "),
    "numeric flags": CLEAN.replace("False", "0.0").replace("True", "1"),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "title": "Cart log, run 3\n\n" + CLEAN,
    "metadata": "Rig:,A\nDate:,2026-01-05\n  \n" + CLEAN,
    "padded title": "Cart log,,,,,\n,,,,,\n" + CLEAN,
    "empty rows": "\n".join([HEADER, "", *ROWS[:2], ",,,,,", *ROWS[2:], ",,,,,", "", ""]),
    "index column": "\n".join(f"{i - 1 if i else ''},{line}" for i, line in enumerate(CLEAN.splitlines())),
    "numeric order": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines())
    .replace("s_1", "s_10")
    .replace("s_0", "s_2"),
    "d4rl names": CLEAN.replace(HEADER, "observations_0,observations_1,actions,rewards,terminals,timeouts"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_saved_another_way(read, variant):
    assert_same_data(read(VARIANTS[variant], "log [1].CSV"), read(CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("terminated,truncated", "done,note"), r"mean terminated\?.*--columns.terminated done"),
        (CLEAN.replace("truncated", "truncted"), "--columns.truncated truncted"),
        (CLEAN.replace("reward", "gain"), "no 'reward' column"),
        (CLEAN.replace("obs_1", "obs_0"), "more than one column"),
        (CLEAN.replace("2.75", ""), "obs_1, row 4.*empty"),
        (CLEAN.replace("2.75", "nan"), "obs, row 4"),
        (CLEAN.replace("1234.5", '"1,234"'), "reward, row 5.*decimal mark"),
        (CLEAN.replace(",3,0.5", ",0.5,0.5"), "action, row 2: 0.5"),
        (CLEAN.replace("True", "maybe"), "maybe"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("2.75,", ""), "row 4"),
        (CLEAN.replace("2.75", "2,1"), "more cells than the header"),
        (HEADER, "0 rows"),
        ("", "empty"),
    ],
)
def test_refusals_name_the_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_column_mapping(read):
    columns = {"obs": ["x", "v"], "action": "Move", "terminated": "done", "truncated": "late"}
    assert_same_data(read(CLEAN.replace(HEADER, "x,v,move,reward,done,late"), columns=columns), read(CLEAN))


def test_interleaved_episodes(read):
    data = read("episode,obs_0,action,reward,terminated\na,0,0,0,0\nb,10,0,0,0\na,1,0,0,0\nb,11,0,0,0\na,2,0,0,0")
    assert sorted(zip(data.obs[:, 0].tolist(), data.next_obs[:, 0].tolist(), strict=True)) == [(0, 1), (1, 2), (10, 11)]
    assert data.dropped == 2


def test_late_fractions_are_not_rounded(read):
    data = read("obs_0,action,reward,terminated\n" + "1,0,0,1\n" * 30_000 + "1.5,0,0.25,1\n")
    assert (data.obs[-1].item(), data.reward[-1].item()) == (1.5, 0.25)


def test_parquet_with_plain_and_list_columns(read, tmp_path):
    expected, table = read(CLEAN), duckdb.read_csv(str(tmp_path / "log.csv"))
    for select in ["*", "[obs_0, obs_1] AS obs, action, reward, terminated, truncated"]:
        table.project(select).write_parquet(str(tmp_path / "log.parquet"))
        assert_same_data(pvf.read_transitions(tmp_path / "log.parquet"), expected)


def test_npz_round_trip_keeps_the_spaces(tmp_path):
    data = pvf.collect("Pendulum-v1", 20)
    data.save(tmp_path / "log.npz")
    assert_same_data(pvf.read_transitions(tmp_path / "log.npz"), data)
    assert pvf.read_transitions(tmp_path / "log.npz").spaces == data.spaces
    assert {"observations", "next_observations", "terminals", "timeouts"} < set(np.load(tmp_path / "log.npz"))


def test_d4rl_npz_without_next_observations(tmp_path):
    rows = np.arange(6)
    fields = {"actions": rows * 0, "rewards": np.ones((6, 1)), "terminals": rows == 5, "timeouts": rows == 2}
    np.savez(tmp_path / "log.npz", observations=[0, 1, 2, 10, 11, 12], **fields)
    data = pvf.read_transitions(tmp_path / "log.npz")
    assert (data.obs[:, 0].tolist(), data.next_obs[:4, 0].tolist()) == ([0, 1, 10, 11, 12], [1, 2, 11, 12])
    assert (data.reward.shape, data.dropped) == ((5,), 1)


def test_damaged_and_pickled_npz_are_refused(read, tmp_path):
    with pytest.raises(ValueError, match="cut short"):
        read(b"PK\x03\x04 and no more", "log.npz")
    np.savez(tmp_path / "log.npz", obs=np.array([{}]), action=[0], reward=[0], terminated=[1])
    with pytest.raises(ValueError, match="allow_pickle"):
        pvf.read_transitions(tmp_path / "log.npz")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    data = pvf.collect("CartPole-v1", num_episodes=1)
    episode = EpisodeBuffer(
        observations=np.r_[data.obs, data.next_obs[-1:]],
        actions=data.action.numpy(),
        rewards=data.reward.tolist(),
        terminations=data.terminated.tolist(),
        truncations=data.truncated.tolist(),
    )
    minari.create_dataset_from_buffers("cart/log-v0", [episode] * 2, env=gym.make("CartPole-v1"))
    assert_same_data(pvf.read_transitions(tmp_path / "cart" / "log-v0"), pvf.Transitions.concatenate([data] * 2))
