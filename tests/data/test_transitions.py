"""Real actions, episodes and names in ``Transitions``."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch

import torchpvf as pvf
from torchpvf.data.spaces import Spaces


def log(obs=(0.5, 1.5, 2.5), action=(0, 1, 0), next_obs=None, **more):
    zeros = np.zeros(3)
    return pvf.Transitions(obs, action, zeros, obs if next_obs is None else next_obs, zeros, **more)


@pytest.mark.parametrize(
    ("action", "labels", "bounds"),
    [
        ([3.0, -1.0, 3.0], [-1, 3], (None, None)),
        ([[0.0], [1.0], [0.0]], [0, 1], (None, None)),
        ([0.0, 0.5, 1.0], [], ([0], [1])),
        ([[-2.0], [0.0], [2.0]], [], ([-2], [2])),
        ([[1.0, 30], [2, 30], [1, 60]], [], ([1, 30], [2, 60])),
        ([[1, 0], [0, 2], [1, 0]], [0, 1], (None, None)),
        (["idle", "heat", "idle"], [0, 1], (None, None)),
    ],
)
def test_actions_are_inferred_and_come_back_as_logged(action, labels, bounds):
    data = log(action=action)
    spaces = data.spaces
    assert (spaces.labels, (spaces.action_low, spaces.action_high)) == (labels, bounds)
    chosen = data.action if spaces.continuous else data.action_index
    assert spaces.decode(chosen.numpy()).ravel().tolist() == np.ravel(action).tolist()


def test_concatenation_keeps_torques():
    parts = [pvf.collect("Pendulum-v1", 30, action_bins=bins) for bins in (5, 3, 4)]
    data = pvf.Transitions.concatenate(parts)
    assert torch.equal(data.action, torch.cat([part.action for part in parts])) and len(data.spaces.labels) == 7
    np.testing.assert_array_equal(data.spaces.decode(data.action_index), data.action)
    assert pvf.Transitions.concatenate([data, pvf.collect("Pendulum-v1", 5)]).spaces.continuous
    with pytest.raises(ValueError, match=r"Box actions .* Discrete actions"):
        pvf.Transitions.concatenate([data, log(np.eye(3))])


def test_binning_takes_the_nearest():
    assert log(action=[-1.0, 0.4, 1.0]).binned(3).action.tolist() == [[-1], [0], [1]]


def test_texts_get_no_false_order():
    table = {"heat": [18.5, 19, 20], "who": ["home", "away", "guest"], "door": ["open", "shut", "open"]}
    spaces = (data := log(table)).spaces
    assert spaces.columns == ["heat", "who=away", "who=guest", "who=home", "door"]
    assert data.obs.tolist() == [[18.5, 0, 0, 1, 0], [19, 1, 0, 0, 1], [20, 0, 1, 0, 0]]
    frame = pd.DataFrame(table)[["door", "who", "heat"]]
    for obs in (frame.iloc[1], dict(frame.iloc[1]), [19, "away", "shut"], data.obs[1]):
        rows, lead = spaces.rows(obs)
        assert (rows.tolist(), lead) == ([[19, 1, 0, 0, 1]], ())
    np.testing.assert_array_equal(spaces.rows(frame)[0], data.obs)
    with pytest.raises(ValueError, match="who is 'cat'"):
        spaces.rows({"heat": 1, "who": "cat", "door": "open"})


def test_batches_of_dict_observations_and_selections_of_a_frame():
    data = log({"at": np.eye(3)[:, :2], "fuel": [7, 8, 9]})
    assert data.obs[1].tolist() == data.spaces.rows({"fuel": 8, "at": [0, 1]})[0][0].tolist() == [0, 1, 8]
    frame = pd.DataFrame({"last": [0, 1, 2], "now": [1, 2, 3], "next": [2, 3, 4]})
    assert log(frame[["last", "now"]], next_obs=frame[["now", "next"]]).next_obs[0].tolist() == [1, 2]


def test_a_lone_column_of_texts_is_a_table():
    spaces = log({"room": ["hall", "shop", "shop"]}, next_obs={"room": ["shop", "hall", "exit"]}).spaces
    assert spaces.discrete and not spaces.inferred and log([1, 2, 1]).spaces.inferred
    assert [spaces.rows(obs)[1] for obs in ("shop", ["shop", "exit"], {"room": "shop"})] == [(), (2,), ()]
    assert spaces.rows(["shop", "exit"])[0].tolist() == [[2], [0]]


def test_concatenation_matches_columns_and_texts():
    first = log({"x": [1, 2, 3], "who": ["b", "c", "b"]}, ["up", "up", "up"])
    second = log({"who": ["a", "a", "b"], "x": [4, 5, 6]}, ["down", "up", "down"])
    data = pvf.Transitions.concatenate([first, second])
    assert data.obs[[1, 3]].tolist() == [[2, 0, 0, 1], [4, 1, 0, 0]]
    assert data.spaces.decode(data.action_index).tolist() == ["up"] * 3 + ["down", "up", "down"]


def test_logs_may_name_a_column_differently_but_not_move_it():
    def named(obs, action="ab"):
        return log(dict(zip(obs, np.eye(3), strict=False)), dict(zip(action, np.eye(3), strict=False)))

    assert pvf.Transitions.concatenate([named("xv"), named("xw")]).obs[3:].tolist() == [[1, 0], [0, 1], [0, 0]]
    for other in (named("wx"), named("xv", "ba")):
        with pytest.raises(ValueError, match="one part has the"):
            pvf.Transitions.concatenate([named("xv"), other])


def test_a_log_takes_on_an_environments_spaces():
    box = gym.spaces.Box(-9, 9, (1,))
    observations = gym.spaces.Dict(v=box, x=box)
    data = log({"x": [1, 2, 3], "v": [4, 5, 6]}, [1, 2, 1], mask=np.eye(2)[[0, 1, 0]], next_mask=np.ones((3, 2)))
    moved = data.in_spaces(Spaces.of(observations, gym.spaces.Discrete(3)))
    assert (moved.obs[0].tolist(), moved.mask[1].tolist()) == ([4, 1], [False, False, True])
    with pytest.raises(ValueError, match="action, row 1: 2 is not one of"):
        data[:].in_spaces(Spaces.of(observations, gym.spaces.Discrete(2)))
    with pytest.raises(ValueError, match="Box actions"):
        log(action=[0.5, 30, 60]).in_spaces(Spaces.of(box, box))


def test_episodes_follow_flags_and_continuity():
    data = pvf.Transitions([0, 1, 2, 3, 7], [0] * 5, [0] * 5, [1, 2, 3, 4, 8], [0, 1, 0, 0, 0])
    assert data.episode.tolist() == [0, 0, 1, 1, 2] and data[[4, 0, 3]].episode.tolist() == [2, 0, 1]
    assert pvf.Transitions.concatenate([data[:3], data[3:], data]).episode.tolist() == [0, 0, 1, 1, 2, 3, 3, 4, 4, 5]
    assert log(episode=["b", "a", "b"]).episode.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: log({"x": [1, 2, 3], "who": list("abc")}, list("pqp"), episode=[7, 3, 7], dropped=2),
        lambda: log(mask=np.eye(2)[[0, 1, 0]], next_mask=np.ones((3, 2))),
        lambda: pvf.collect("Pendulum-v1", 5),
    ],
)
def test_saving_keeps_everything(make, tmp_path):
    data = make()
    data.save(tmp_path / "data.npz")
    loaded = pvf.read_transitions(tmp_path / "data.npz")
    assert (loaded.spaces, loaded.dropped) == (data.spaces, data.dropped)
    for field in ("obs", "action", "episode", "mask", "next_mask"):
        torch.testing.assert_close(getattr(loaded, field), getattr(data, field), rtol=0, atol=0)


def test_concatenation_reorders_next_observations_and_keeps_masks():
    masks = {"mask": [[1, 0], [0, 1]], "next_mask": [[0, 1], [1, 1]]}
    obs, after = {"x": [0.5, 1.5], "y": [7.5, 8.5]}, {"x": [1.5, 2.5], "y": [8.5, 9.5]}
    first = pvf.Transitions(obs, [0, 1], [0, 0], after, [0, 1], **masks)
    second = pvf.Transitions(dict(reversed(obs.items())), [0, 1], [0, 0], dict(reversed(after.items())), [0, 1])
    both = pvf.Transitions.concatenate([first, second])
    assert both.next_obs.tolist() == [[1.5, 8.5], [2.5, 9.5]] * 2
    assert both.mask.tolist() == masks["mask"] + [[1, 1]] * 2
    assert both.next_mask.tolist() == masks["next_mask"] + [[1, 1]] * 2


def test_concatenation_counts_every_parts_dropped_rows():
    parts = [pvf.Transitions([0.5], [0], [0], [1.5], [0], dropped=count) for count in (2, 3)]
    assert pvf.Transitions.concatenate(parts).dropped == 5
