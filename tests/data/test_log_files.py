"""A log gives the same transitions however it was saved, or a message that names the cause."""

import gzip
import io
import json
import tracemalloc
import zipfile

import gymnasium as gym
import h5py
import minari
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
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
FRAME = pd.read_csv(io.StringIO(CLEAN))
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def with_notes(*notes):
    return "\n".join(f"{line},{note}" for line, note in zip([HEADER, *ROWS], ["note", *notes], strict=True))


def moves(data):
    return list(zip(data.obs[:, 0].tolist(), data.next_obs[:, 0].tolist(), strict=True))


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
    "decimal commas": EUROPEAN,
    "grouped": CLEAN.replace("1234.5", '"1,234.5"'),
    "grouped with points": EUROPEAN.replace("1234,5", "1.234,5"),
    "grouped with spaces": EUROPEAN.replace("1234,5", "1\u202f234,5").replace("-1,0", "−1,0"),
    "spaces": "# " + CLEAN.replace(",", " "),
    "mixed line ends": f"{HEADER}\r\n{ROWS[0]}\n{ROWS[1]}\r" + "\r\n".join(ROWS[2:]),
    "quoted line break": with_notes("", '"two\nlines, with a comma"', "", "", '"a ""b"""', ""),
    "apostrophes": with_notes("'tis", "ok", "'twas", "x", "'em", "boys'"),
    "notes left off": "\n".join([HEADER + ",note", ROWS[0] + ",first", *ROWS[1:]]),
    "units": "\n".join([HEADER, "m,m/s,-,€,,", *ROWS]),
    "units in names": CLEAN.replace("obs_1", "obs_1 (m/s)").replace("reward", "Reward [€]"),
    "words after numbers": CLEAN.replace("obs_1", "obs_1_speed"),
    "totals": with_notes(*"abcdef") + "\n38.5,7,10,1231,1,1,Total",
    "R's row numbers": "\n".join([HEADER, *(f"{n},{row}" for n, row in enumerate(ROWS, 1))]),
    "blank for false": CLEAN.replace("False", ""),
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
        (CLEAN.replace("obs_1", "obs_speed"), "'obs_speed' may be a part of the observation"),
        ("obs,action,reward\n0,0,0\nerr,0,0\nfail,0,0\n0,0,0\n0,0,0", "obs, row 1.*'err'"),
        (CLEAN.replace("obs_1", "obs_0"), "more than one column"),
        (CLEAN.replace("2.75", "warm"), "obs_1, row 4.*'warm' is not a number"),
        (CLEAN.replace("2.75", "inf"), "obs_1, row 4.*finite"),
        (CLEAN.replace("-1.0", "(1.0)"), r"reward, row 0.*\(1.0\)"),
        (EUROPEAN.replace("2,75", "2.75"), "obs_1, row 4.*decimal mark"),
        ('obs,action,reward\n"1,234",0,1\n"2,345",0,1', "obs, row 0.*thousands mark"),
        (with_notes("", '"open', "", "", '"again', ""), "note, row 1.*stray quote"),
        (with_notes("", '"open', "", "", "", ""), "never closed"),
        ("\n".join(ROWS).replace("False", "0").replace("True", "1"), "no header"),
        (CLEAN.replace("1234.5", '"1,234"'), "reward, row 5.*decimal mark"),
        (CLEAN.replace("True", "maybe"), "maybe"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("2.75,", ""), "line 6 has 5 cells"),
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


def test_a_bad_cell_is_named_by_the_users_column(read):
    with pytest.raises(ValueError, match=r"t_out, row 4.*'err'"):
        read(CLEAN.replace("obs_1", "t_out").replace("2.75", "err"), columns={"obs": ["obs_0", "t_out"]})


def test_named_observations_keep_their_order_and_find_their_successors(read):
    data = read("obs_x,obs_v,action,reward,next_obs_v,next_obs_x\n1,2,0,0,4,3\n")
    assert (data.obs.tolist(), data.next_obs.tolist()) == ([[1, 2]], [[3, 4]])


def test_a_quoted_comma_far_down(read):
    data = read("note,obs_0,action,reward,terminated\n" + "ok,1,0,0,1\n" * 29_000 + '"a, b",2,1,5,1\n')
    assert (len(data), data.obs[-1].item(), data.reward[-1].item()) == (29_001, 2, 5)


def test_the_report_accounts_for_columns_and_rows(read, caplog):
    with caplog.at_level("INFO", "torchpvf"):
        data = read(with_notes(*"abcdef").replace("2.75", "n/a"))
    assert (moves(data), data.dropped) == ([(0.25, 1.25), (1.25, 2.5), (12.5, 12.5)], 3)
    assert data.report.splitlines() == [
        "Read 3 transitions from 6 rows.",
        "Used: obs 'obs_0', 'obs_1'; action 'action'; reward 'reward'; terminated 'terminated'; truncated 'truncated'.",
        "Left: 'note'.",
        "Dropped: 1 at the end of an episode or of the log, with no next observation; 2 for a missing cell in 'obs_1'.",
    ]
    assert caplog.messages == [data.report]


def test_late_fractions_are_not_rounded(read):
    data = read("obs_0,action,reward,terminated\n" + "1,0,0,1\n" * 30_000 + "1.5,0,0.25,1\n")
    assert (data.obs[-1].item(), data.reward[-1].item()) == (1.5, 0.25)


def write_hdf5(frame, path):
    with h5py.File(path, "w") as file:
        file.update({name: frame[name] for name in frame} | {"metadata/algorithm": "by hand", "infos/goal": [1, 2]})


def write_workbook(frame, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"about": ["a cart"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Log", startrow=2)


def listed(frame):
    return frame.drop(columns=["obs_0", "obs_1"]).assign(obs=frame[["obs_0", "obs_1"]].to_numpy().tolist())


def nested(frame):
    return listed(frame).assign(obs=[{"x": x, "y": y} for x, y in listed(frame).obs])


WRITERS = {
    "log.parquet": pd.DataFrame.to_parquet,
    "lists.parquet": lambda frame, path: listed(frame).to_parquet(path),
    "records.parquet": lambda frame, path: nested(frame).to_parquet(path),
    "lists.csv": lambda frame, path: listed(frame).to_csv(path),
    "arrays.csv.gz": lambda frame, path: listed(frame).assign(obs=lambda f: f.obs.map(np.array)).to_csv(path),
    "log.jsonl": lambda frame, path: listed(frame).to_json(path, orient="records", lines=True),
    "records.jsonl.gz": lambda frame, path: nested(frame).to_json(path, orient="records", lines=True),
    "log.json": lambda frame, path: frame.to_json(path, orient="records", indent=1),
    "log.xlsx": write_workbook,
    "log.h5": write_hdf5,
    "log.npz": lambda frame, path: np.savez(path, infos=np.array([{}] * 6), **frame),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_kind_of_file_with_and_without_a_missing_cell(read, tmp_path, name):
    for frame, text in [(FRAME, CLEAN), (FRAME.replace(2.75, np.nan), CLEAN.replace("2.75", ""))]:
        WRITERS[name](frame, tmp_path / name)
        assert_same_data(pvf.read_transitions(tmp_path / name), read(text))


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_short_gets_one_line(tmp_path, name):
    WRITERS[name](FRAME, path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match=rf"{name}: [^\n]*(cut short|cut off|not JSON|Parquet|never closed)[^\n]*$"):
        pvf.read_transitions(path)


def test_tables_in_memory(read):
    before = FRAME.copy()
    for table in [FRAME, FRAME.convert_dtypes(), listed(FRAME), pl.from_pandas(FRAME), FRAME.to_dict("list")]:
        assert_same_data(pvf.read_transitions(table), read(CLEAN))
    pd.testing.assert_frame_equal(FRAME, before)


def test_a_null_in_a_parquet_list_is_a_missing_cell(tmp_path):
    obs = [[1, 2], [3, 4], [5, None], [7, 8], [9, 9], None, [1, 1]]
    table = {"obs": obs, "action": [0] * 7, "reward": [1] * 7, "terminated": [False] * 7}
    for rows in (5, 7):
        pq.write_table(pa.table(table)[:rows], tmp_path / "log.parquet")
        assert moves(pvf.read_transitions(tmp_path / "log.parquet")) == [(1, 3), (7, 9)]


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


STEPS = {"observations": np.array([0, 1, 2, 10, 11, 12]), "actions": np.arange(6) % 2, "rewards": np.ones(6)}
LAYOUTS = {
    "Stable-Baselines": {**STEPS, "episode_starts": np.arange(6) % 3 == 0, "episode_returns": [3, 3]},
    "d3rlpy": {**STEPS, "terminals": np.zeros(6), "episode_terminals": np.arange(6) % 3 == 2},
    "d3rlpy 2": {
        **{f"{name}_{n}": values[3 * n : 3 * n + 3] for name, values in STEPS.items() for n in (0, 1)},
        **{"terminated_0": False, "terminated_1": False, "num_episodes": 2},
    },
    "imitation": {"obs": STEPS["observations"], "acts": [0, 1, 1, 0], "rews": [1] * 4}
    | {"indices": [2], "terminal": [False, False]},
    "replay buffer": {"observations": [[0, 10], [1, 11]], "next_observations": [[1, 11], [2, 12]]}
    | {"actions": [[[0], [1]], [[1], [0]]], "rewards": np.ones((2, 2))}
    | dict.fromkeys(["dones", "timeouts"], np.array([[0, 0], [1, 1]])),
}


@pytest.mark.parametrize("library", LAYOUTS)
def test_the_layouts_of_other_libraries(tmp_path, library):
    np.savez(tmp_path / "log.npz", **LAYOUTS[library])
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update(LAYOUTS[library])
    for name in ("log.npz", "log.h5"):
        data = pvf.read_transitions(tmp_path / name)
        assert moves(data) == [(0, 1), (1, 2), (10, 11), (11, 12)]
        assert (data.action.tolist(), data.episode.tolist()) == ([0, 1, 1, 0], [0, 0, 1, 1])
        assert not data.terminated.any()


def test_texts_keep_their_labels(read):
    data = read('"","State","Action","NextState","Reward"\n"1","bay","Go","dock",0\n"2","dock","None","bay",1\n')
    assert data.spaces.decode(data.action_index.numpy()).tolist() == ["Go", "None"]
    assert data.spaces.rows("dock")[0].tolist() == [data.obs[1].tolist()] == [data.next_obs[0].tolist()]


def test_a_plants_log(read):
    text = """when;level;shift;pump;reward
    03.05.2026 23:40;1,5;day;fill;-2
    03.05.2026 23:50;2,5;Day;fill;-1
    04.05.2026 00:00;#N/A;day;wait;0
    04.05.2026 00:10;3,5;night;wait;0
    04.05.2026 00:20;3;night;wait;0
    09.05.2026 07:00;0,5;day;fill;-5
    09.05.2026 07:10;1;day;fill;-4"""
    data = read(text, columns={"time": "when", "obs": ["level", "shift"], "action": "pump"})
    assert (moves(data), data.dropped) == ([(1.5, 2.5), (3.5, 3), (0.5, 1)], 4)
    assert (data.spaces.categories, data.spaces.action_texts) == ({"shift": ["day", "night"]}, ["fill", "wait"])
    assert "1 before a gap in time; 2 for a missing cell in 'level'" in data.report


def test_several_and_continuous_actions(read):
    text = "obs,fan,valve,mode,reward\n0.5,1,0.25,a,0\n1.5,2,0.75,b,0\n2.5,1,0.5,a,0\n"
    spaces = read(text, columns={"action": ["fan", "valve"]}).spaces
    assert (spaces.action_low, spaces.action_high, spaces.action_names) == ([1, 0.25], [2, 0.75], ["fan", "valve"])
    assert read(text, columns={"action": "valve"}).spaces.continuous
    assert read(text, columns={"action": ["mode", "fan"]}).spaces.action_texts == ["a, 1", "b, 2"]


def lying_npz(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("observations.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**11,)})


def hollow_hdf5(path):
    with h5py.File(path, "w") as file:
        for name in STEPS:
            file.create_dataset(name, (10**8,), "f4", chunks=True)


def far_cell_workbook(path):
    book = openpyxl.Workbook()
    book.active.append(["obs", "action", "reward", *map(str, range(200))])
    book.active["A1000000"] = 1
    book.save(path)


ZEROS = dict.fromkeys(STEPS, np.zeros(3_000_000, np.int8))
BOMBS = {
    "zeros.npz": lambda path: np.savez_compressed(path, **ZEROS),
    "lying.npz": lying_npz,
    "hollow.h5": hollow_hdf5,
    "zeros.parquet": lambda path: pq.write_table(pa.table(ZEROS), path),
    "zeros.csv.gz": lambda path: path.write_bytes(gzip.compress(b"obs,action,reward\n" + b"0,0,0\n" * 10**6) * 1_600),
    "line.jsonl.gz": lambda path: path.write_bytes(gzip.compress(b" " * 10**6) * 10_000),
    "keys.jsonl": lambda path: path.write_text("".join(f'{{"k{n}": 1}}\n' for n in range(10_000))),
    "wide.csv": lambda path: path.write_text("obs,action,reward" + ",x" * 2_000 + "\n" + "0\n" * 100_000),
    "far.xlsx": far_cell_workbook,
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_small_file_cannot_take_much_memory(tmp_path, name):
    BOMBS[name](tmp_path / name)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"would unpack to|claims the shape"):
            pvf.read_transitions(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_hdf5_does_not_read_other_files(tmp_path):
    (tmp_path / "private").write_bytes(bytes(48))
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update(actions=STEPS["actions"], rewards=STEPS["rewards"])
        file.create_dataset("observations", (6,), "f8", external=[(str(tmp_path / "private"), 0, 48)])
    with pytest.raises(ValueError, match="other files"):
        pvf.read_transitions(tmp_path / "log.h5")


@pytest.fixture
def make_minari(tmp_path, monkeypatch, recwarn):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def make(env_id, extra_observations=(0, 0)):
        data = pvf.collect(env_id, num_episodes=1)
        obs = np.r_[data.obs, data.next_obs[-1:], data.next_obs[-1:]]
        steps = {"actions": data.action.numpy(), "rewards": data.reward.tolist()}
        steps |= {"terminations": data.terminated.tolist(), "truncations": data.truncated.tolist()}
        episodes = [EpisodeBuffer(observations=obs[: len(data) + 1 + extra], **steps) for extra in extra_observations]
        minari.create_dataset_from_buffers("lab/log-v0", episodes, env=gym.make(env_id))
        return pvf.Transitions.concatenate([data] * 2)

    return make


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_minari(make_minari, tmp_path, env_id):
    expected = make_minari(env_id)
    for source in (tmp_path / "lab" / "log-v0", "lab/log-v0", minari.load_dataset("lab/log-v0")):
        assert_same_data(pvf.read_transitions(source), expected)
    with pytest.raises(ValueError, match="minari download lab/other-v1"):
        pvf.read_transitions("lab/other-v1")


def test_minari_episodes_of_the_wrong_length(make_minari, tmp_path):
    make_minari("CartPole-v1", extra_observations=(0, -1, 1))
    with pytest.raises(ValueError, match="episode 1 has"):
        pvf.read_transitions(tmp_path / "lab" / "log-v0")


@pytest.mark.parametrize("key", ["dataset_id", "action_space"])
def test_minari_without_its_metadata(make_minari, tmp_path, key):
    make_minari("CartPole-v1")
    path = tmp_path / "lab" / "log-v0" / "data" / "metadata.json"
    path.write_text(json.dumps({name: value for name, value in json.loads(path.read_text()).items() if name != key}))
    with pytest.raises(ValueError, match=f"lacks {key}"):
        pvf.read_transitions(path.parent.parent)
