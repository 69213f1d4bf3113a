"""Only rows that follow each other are joined, whatever the columns that show it are called."""

import ast
import functools
import re

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import torchpvf as pvf
from tests.helpers import assert_same_data

TASKS = {"CartPole-v1": (30, 15), "MountainCar-v0": (6, 60), "FrozenLake-v1": (150, 8), "count": (3, 5)}


@functools.cache
def steps(task):
    """True steps in order, with their episode ``e``, their number ``t`` in it, and the next observation."""
    (episodes, limit), rng, rows = TASKS[task], np.random.default_rng(0), []
    env = None if task == "count" else gym.make(task, max_episode_steps=limit)
    for e in range(episodes):
        obs = env.reset(seed=e)[0] if env else 10 * e + 0.5
        for t in range(limit):
            action = int(rng.integers(2))
            after, reward, terminated, truncated, _ = (
                env.step(action) if env else (obs + 1, 1, False, t == limit - 1, 0)
            )
            row = {f"obs_{n}": float(x) for n, x in enumerate(np.ravel(obs))}
            row |= {"action": action, "reward": reward, "terminated": terminated, "truncated": truncated}
            rows.append(row | {"e": e, "t": t} | {f"y{n}": float(x) for n, x in enumerate(np.ravel(after))})
            obs = after
            if terminated or truncated:
                break
    return pd.DataFrame(rows)


def bare(true, **columns):
    return true.filter(regex="obs|action|reward|terminated").assign(**columns)


def flagged(true, **columns):
    return bare(true, truncated=true.truncated, **columns)


def dates(true):
    return pd.Timestamp("2026-01-31 22:00") + pd.to_timedelta(true.index * 20, "min")


def shuffled(frame):
    return frame.sample(frac=1, random_state=1)


def in_turns(frame, series):
    return frame.iloc[np.lexsort((series, series.groupby(series).cumcount()))]


def holed(frame):
    return frame.drop(frame.index[2::11])


def noise(true):
    return np.random.default_rng(1).random(len(true))


def check(true, frame, columns=None):
    """Reading gives every true move whose rows are in ``frame``, and no other."""
    data = pvf.read_transitions(frame.reset_index(drop=True), columns=columns)
    kept = true.loc[frame.index]
    if not any(name.startswith("y") for name in frame):
        kept = kept[kept.terminated | (~kept.truncated & (kept.index + 1).isin(frame.index))]
    expected = (
        kept.filter(like="obs"),
        kept.action,
        kept.filter(regex="^y").to_numpy() * ~kept[["terminated"]].to_numpy(),
    )
    found = data.obs, data.action, data.next_obs * ~data.terminated[:, None]
    assert sorted(np.column_stack(found).tolist()) == sorted(np.column_stack(expected).tolist())
    assert data.dropped == len(frame) - len(data)
    return data


HARMLESS = {
    "a rising time": lambda s: flagged(s, when=dates(s), day=dates(s).strftime("%Y-%m-%d"), hour=dates(s).hour),
    "an uneven time": lambda s: flagged(s, time=1.7e9 + (0.5 + noise(s)).cumsum()),
    "an index and counts": lambda s: flagged(s, row=s.index, k=s.t, part=s.e),
    "notes": lambda s: flagged(s, note=np.where(noise(s) < 0.2, "check", ""), who=np.array(list("abc"))[s.index % 3]),
    "sensors": lambda s: flagged(s, humidity=noise(s), T=np.sin(s.index / 9), level=(40 + 5 * noise(s)).astype(int)),
    "the action again": lambda s: flagged(s, push=np.where(s.action, "right", "left")),
    "the observation before": lambda s: flagged(s, before=s.obs_0.shift()),
    "the return so far": lambda s: flagged(s, gain=s.reward.groupby(s.e).cumsum()),
    "a decaying rate": lambda s: flagged(s, epsilon=0.99**s.index),
}
# The columns say enough.
PLAIN = {
    "newest first, by date": lambda s: bare(s, episode=s.e, z=dates(s))[::-1],
    "newest first, day first": lambda s: flagged(s, z=dates(s).strftime("%d/%m/%Y %I:%M %p"))[::-1],
    "newest first, over midnight": lambda s: flagged(s, z=dates(s).strftime("%H:%M"))[::-1],
    "newest first, by step": lambda s: bare(s, step=s.t)[::-1],
    "ids in blocks": lambda s: bare(s, z=[f"{e * 7919 % 1000:x}g" for e in s.e]),
    "interleaved": lambda s: in_turns(bare(s, traj_id=s.e), s.e),
    "two environments": lambda s: in_turns(flagged(s, env_id=s.e % 2), s.e % 2),
    "a counter that restarts": lambda s: bare(s, z=s.t),
    "Gym's time limit": lambda s: bare(s, **{"TimeLimit.truncated": s.truncated.where(s.truncated)}),
    "done": lambda s: bare(s, done=s.truncated | s.terminated),
    "next observations": lambda s: bare(s, **s.filter(regex="^y")),
    "gaps in dates": lambda s: holed(flagged(s, z=dates(s))),
    "gaps in an index": lambda s: holed(flagged(s, z=s.index)),
    "gaps in compact dates": lambda s: holed(flagged(s, z=dates(s).strftime("%Y%m%d%H%M").astype(int))),
    "shuffled, with dates": lambda s: shuffled(bare(s, episode=s.e, z=dates(s))),
    "shuffled, with steps": lambda s: shuffled(bare(s, trial=s.e, step=s.t)),
}
# The columns could mean something else, so the reader asks.
DOUBTFUL = {
    "newest first": lambda s: flagged(s, z=1e6 + 60 * s.index)[::-1],
    "newest first, with a counter": lambda s: bare(s, z=s.t)[::-1],
    "newest first, with an index": lambda s: flagged(s, z=s.index * 5, row=s.index[::-1])[::-1],
    "end flags": lambda s: bare(s, z=s.truncated),
    "start flags": lambda s: bare(s, z=s.t == 0),
    "interleaved": lambda s: in_turns(bare(s, z=s.e), s.e),
    "two environments": lambda s: in_turns(flagged(s, z=s.e % 2), s.e % 2),
    "shuffled, with an index": lambda s: shuffled(flagged(s, z=s.index)),
    "shuffled, with a counter": lambda s: shuffled(bare(s, episode=s.e, z=s.t)),
    "shuffled, with an id and a step": lambda s: shuffled(bare(s, z=s.e, step=s.t)),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_harmless_columns_are_left(case):
    for task in TASKS:
        frame = HARMLESS[case](steps(task))
        assert f"Left: {frame.columns[len(flagged(steps(task)).columns)]!r}" in check(steps(task), frame).report


@pytest.mark.parametrize("case", PLAIN)
def test_plain_signs_are_followed(case):
    for task in TASKS:
        check(steps(task), PLAIN[case](steps(task)))


@pytest.mark.parametrize("case", DOUBTFUL)
def test_doubtful_signs_get_a_question_whose_answer_works(case):
    for task in TASKS:
        frame = DOUBTFUL[case](steps(task))
        with pytest.raises(ValueError, match="'z'") as error:
            pvf.read_transitions(frame.reset_index(drop=True))
        *answers, ignore = map(ast.literal_eval, re.findall(r"columns=(\{.*?\})", str(error.value)))
        check(steps(task), frame, {role: name for answer in answers for role, name in answer.items()})
        assert list(ignore) == ["ignore"]


def test_a_table_is_told_from_its_coordinates_and_from_ids_that_share_no_states():
    rng, place, cells = np.random.default_rng(0), np.zeros(2, int), []
    actions = rng.integers(4, size=1_200)
    for action in actions:
        cells.append(place)
        place = (place + [[0, 1], [1, 0], [0, -1], [-1, 0]][action]).clip(0, 4)
    x, y = np.transpose(cells)
    log = pd.DataFrame({"obs": 5 * x + y, "action": actions, "reward": 0})
    assert len(pvf.read_transitions(log.assign(x=x, y=y, room=np.where(x > 2, "east", "west")))) == 1_199
    with pytest.raises(ValueError, match="'z' seems to tell interleaved"):
        z = pd.Series(log.index // 600)
        pvf.read_transitions(in_turns(log.assign(z=z, obs=log.obs + 25 * z), z).reset_index(drop=True))


def test_an_ignored_column_is_not_judged():
    true = steps("count")
    check(true, flagged(true, z=true.index % 4 == 0), {"ignore": "z"})


def test_shuffled_rows_with_unnamed_next_observations():
    for task in TASKS:
        with pytest.raises(ValueError, match=r"'y0'.*next_obs"):
            pvf.read_transitions(shuffled(bare(steps(task), **steps(task).filter(regex="^y"))).reset_index(drop=True))


def test_next_observations_under_a_short_name():
    log = {"s": [4, 5, 9, 8], "a": [1, 1, 2, 2], "r": [0, 0, 0, 1], "s2": [5, 6, 8, 7]}
    data = pvf.read_transitions(log, columns={"obs": "s", "action": "a", "reward": "r"})
    assert data.next_obs.ravel().tolist() == log["s2"]


def test_rows_with_next_observations_are_gathered_into_episodes():
    true = steps("CartPole-v1")
    frame = flagged(true, **{f"next_obs_{n}": true[f"y{n}"] for n in range(4)})
    for rows in (frame[::-1], in_turns(frame.assign(episode=true.e), true.e)):
        data = pvf.read_transitions(rows.reset_index(drop=True))
        assert (data.obs[:, 0].tolist(), data.episode.tolist()) == (true.obs_0.tolist(), true.e.tolist())


def test_a_bad_cell_does_not_hide_a_clock():
    log = {"obs": [4.5, 3.5, 2.5, 1.5, 0.5], "action": [0] * 5, "reward": [0] * 5, "z": ["5", "4", "3", "2", "err"]}
    with pytest.raises(ValueError, match="'z' falls"):
        pvf.read_transitions(log)


def test_the_reset_steps_of_a_vector_environment_are_no_moves():
    true = steps("CartPole-v1")
    ends = true[true.terminated | true.truncated]
    resets = bare(ends, **{f"obs_{n}": ends[f"y{n}"] for n in range(4)}, reward=0, terminated=False, truncated=False)
    logged = pd.concat([flagged(true), resets]).sort_index(kind="stable").reset_index(drop=True)
    assert_same_data(pvf.read_transitions(logged), check(true, flagged(true)))


def test_done_is_no_end_where_it_marks_a_time_out():
    true = steps("MountainCar-v0")
    check(true, flagged(true, done=true.truncated).drop(columns="terminated"), {"terminated": "done"})


def test_an_unnamed_end_is_not_taken_for_a_process_that_never_ends():
    true = steps("CartPole-v1")
    for columns in ({}, {f"next_obs_{n}": true[f"y{n}"] for n in range(4)}):
        with pytest.raises(ValueError, match=r"'fell'.*mean terminated"):
            pvf.read_transitions(flagged(true, **columns).rename(columns={"terminated": "fell"}))


def test_a_dataframes_index_shows_dropped_and_sorted_rows():
    true = steps("CartPole-v1")
    assert len(pvf.read_transitions(holed(flagged(true)))) == len(check(true, holed(flagged(true, z=true.index))))
    assert len(pvf.read_transitions(flagged(true).set_index(dates(true))[::-1])) == len(check(true, flagged(true)))


def test_a_mapped_time_that_restarts_or_repeats():
    true = steps("MountainCar-v0")
    check(true, bare(true, z=true.t + noise(true) / 5), {"time": "z"})
    with pytest.raises(ValueError, match=r"'car'.*episode"):
        pvf.read_transitions(in_turns(bare(true, z=true.t, car=true.e), true.e), columns={"time": "z"})


def test_no_move_passes_over_a_row_whose_episode_is_missing():
    log = {
        "obs": [0.5, 1.5, 2.5, 3.5, 4.5],
        "action": [0] * 5,
        "reward": [0] * 5,
        "episode": ["a", "a", None, "a", "a"],
    }
    assert pvf.read_transitions(log).obs.ravel().tolist() == [0.5, 3.5]
    log |= {"episode": ["a"] * 5, "z": [0, 1, None, 2, 3]}
    assert pvf.read_transitions(log, columns={"time": "z"}).obs.ravel().tolist() == [0.5, 3.5]


def test_episodes_that_are_numbered_in_each_environment():
    true = steps("MountainCar-v0")
    frame = in_turns(bare(true, z=true.e % 2, episode=true.e // 2), true.e % 2)
    with pytest.raises(ValueError, match=re.escape("{'episode': ['episode', 'z']}")):
        pvf.read_transitions(frame)
    check(true, frame, {"episode": ["episode", "z"]})


def test_two_runs_that_number_their_episodes_alike():
    true = steps("MountainCar-v0")
    check(true, bare(true, episode=true.e % 3))


def test_shuffled_rows_with_nothing_to_order_them():
    true = steps("CartPole-v1")
    assert "if they were shuffled" in pvf.read_transitions(shuffled(flagged(true)).reset_index(drop=True)).report
    with pytest.raises(ValueError, match="go on after their end"):
        pvf.read_transitions(shuffled(flagged(true, episode=true.e)).reset_index(drop=True))


def test_dates_that_can_be_ordered_in_two_ways():
    log = {"obs": [0.5, 1.5], "action": [0, 1], "reward": [0, 0], "day": ["01/02/2026", "02/01/2026"]}
    with pytest.raises(ValueError, match=r"day, row 0.*day or the month first"):
        pvf.read_transitions(log, columns={"time": "day"})
