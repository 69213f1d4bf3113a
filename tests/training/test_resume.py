"""Runs that are killed, in one process and in two."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

import torchpvf as pvf
from tests.helpers import ROOT, assert_same_data, python
from torchpvf.cli import main

ENV = ["--env", "tests.training.dying_env:Dying-v0"]


def dying_run(tmp_path, *flags):
    env = [*ENV, "--env_kwargs.marker", tmp_path / "died"]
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
    with SummaryWriter(str(folder)) as writer:
        writer.add_scalar("solver/bellman_error", 0.0, 750)
    for _ in range(2):  # resuming a finished run changes nothing
        assert main(["train", "--resume", str(folder), *ENV]) == 0
        after = pvf.read_transitions(folder / "transitions.npz")
        assert len(after) == json.loads((folder / "summary.json").read_text())["steps"] == 1_000
        assert_same_data(after[:500], before)
    events = EventAccumulator(str(folder), {"tensors": 0}).Reload()
    assert [event.step for event in events.Tensors("solver/bellman_error")] == [250, 500, 750, 1_000]
    assert len(events.Tensors("final/training_seconds")) == 1
    assert main(["train", "--resume", str(folder), "--seed", "5"]) == 2
    assert "--seed cannot change" in capsys.readouterr().err


@pytest.mark.parametrize("sign", ["SIGINT", "SIGTERM"])
def test_stopping_in_the_first_round_is_one_line_and_resumes(tmp_path, capsys, sign):
    flags = [*ENV, "--env_kwargs.marker", tmp_path / "died", "--env_kwargs.at", 9, "--env_kwargs.sign", sign]
    assert main(["train", *map(str, [*flags, "--total_steps", 50, "--eval_episodes", 0, "--log_dir", tmp_path])]) == 130
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("stopped")
    assert main(["train", *line.split("continue with ")[1].split()]) == 0


def as_torchrun(*flags):
    """Start two ranks as torchrun does, but with its store on the loopback interface alone."""
    listener = socket.create_server(("127.0.0.1", 0))
    store = dist.TCPStore("127.0.0.1", listener.getsockname()[1], is_master=True, master_listen_fd=listener.detach())
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    shared |= {"TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_USE_AGENT_STORE": "True", **os.environ}
    command = [sys.executable, "train.py", *map(str, flags)]
    ranks = [subprocess.Popen(command, cwd=ROOT, env={**shared, "RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    try:
        return [rank.wait(100) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


def test_sigterm_ends_a_rank_that_waits_and_torchrun_resumes_it(tmp_path):
    flags = [
        "--env_kwargs.rank",
        1,
        "--env_kwargs.at",
        300,
        "--env_kwargs.sign",
        "SIGTERM",
        "--env_kwargs.parent",
        True,
    ]
    folder = dying_run(tmp_path, "--devices", 2, *flags)  # returns once neither process holds its output
    assert as_torchrun("--resume", folder, *ENV) == [0, 0]
    first, second = (pvf.read_transitions(folder / name) for name in ("transitions.npz", "transitions.rank1.npz"))
    assert len(first) == len(second) == 500
    assert not torch.equal(first.obs, second.obs)
    assert sum(pvf.load(folder / "agent.pt").head.report.action_counts.values()) == 1_000


def test_a_dead_rank_ends_the_run(tmp_path):
    dying_run(tmp_path, "--devices", 2, "--env_kwargs.rank", 1, "--env_kwargs.at", 300)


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
