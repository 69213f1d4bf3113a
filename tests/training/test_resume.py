"""Runs that are killed, in one process and in two."""

import json
import time

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchpvf as pvf
from tests.helpers import assert_same_data, python
from torchpvf.cli import main


def dying_run(tmp_path, *flags):
    env = ["--env", "tests.training.dying_env:Dying-v0", "--env_kwargs.marker", tmp_path / "died"]
    result = python("train.py", *env, "--total_steps", 1_000, "--eval_episodes", 0, "--log_dir", tmp_path, *flags)
    assert result.returncode != 0
    (folder,) = tmp_path.glob("*/version_*")
    assert torch.load(folder / "checkpoints" / "last.ckpt", weights_only=True)["torchpvf"]["loop"]["steps"] == 500
    assert pvf.load(folder / "agent.pt").fitted
    return folder


def test_a_killed_run_loses_only_its_round(tmp_path, capsys):
    folder = dying_run(tmp_path)
    before = pvf.read_transitions(folder / "transitions.npz")
    pvf.Transitions.concatenate([before, before[:99]]).save(folder / "transitions.npz")  # as if killed a bit later
    time.sleep(1)  # event files are ordered by the second in their name, and a real restart takes several
    for _ in range(2):  # resuming a finished run changes nothing
        assert main(["train", "--resume", str(folder)]) == 0
        after = pvf.read_transitions(folder / "transitions.npz")
        assert len(after) == json.loads((folder / "summary.json").read_text())["steps"] == 1_000
        assert_same_data(after[:500], before)
    events = EventAccumulator(str(folder)).Reload().Scalars("solver/iterations")
    assert [event.step for event in events] == [250, 500, 750, 1_000]
    assert main(["train", "--resume", str(folder), "--seed", "5"]) == 2
    assert "--seed cannot change" in capsys.readouterr().err


def test_a_dead_rank_ends_the_run_and_it_resumes(tmp_path):
    folder = dying_run(tmp_path, "--devices", 2, "--env_kwargs.rank", 1, "--env_kwargs.at", 300)
    result = python("train.py", "--resume", folder)
    assert result.returncode == 0, result.stderr
    first, second = (pvf.read_transitions(folder / name) for name in ("transitions.npz", "transitions.rank1.npz"))
    assert len(first) == len(second) == 500
    assert not torch.equal(first.obs, second.obs)
    assert sum(pvf.load(folder / "agent.pt").head.report.action_counts.values()) == 1_000


@pytest.mark.parametrize("solver", ["exact", "damped"])
def test_two_ranks_find_the_weights_of_one(tmp_path, cartpole, solver):
    middle = int(cartpole.terminated[250:].nonzero()[0]) + 251
    data = cartpole[: 2 * middle]  # the shards meet between episodes, so no trace is cut
    basis = pvf.SpectralBasis(12).fit(data)
    data.save(tmp_path / "log.npz")
    pvf.save(basis, tmp_path / "basis.pt")
    flags = ["--basis", tmp_path / "basis.pt", "--head.solver", solver, "--head.gamma", 0.8, "--log_dir", tmp_path]
    result = python("train.py", "--data", tmp_path / "log.npz", "--devices", 2, *flags)
    assert result.returncode == 0, result.stderr
    shared, alone = (
        pvf.load(tmp_path / "log/version_0/agent.pt"),
        pvf.train(data, basis=basis, head=pvf.LSPIHead(0.8, solver=solver)),
    )
    assert shared.head.report.action_counts == alone.head.report.action_counts
    torch.testing.assert_close(shared.head.weight, alone.head.weight, atol=1e-8 if solver == "exact" else 1e-4, rtol=0)
