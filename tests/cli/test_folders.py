"""Run folders that come from someone else, are damaged, or are in use."""

import json
import resource
import shlex
import shutil
import signal
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import yaml
from gymnasium.envs.classic_control import CartPoleEnv
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import torchpvf as pvf
from torchpvf.cli import main

HOOK = "open('ran', 'w').close()"


def edit(folder, **settings):
    (folder / "config.yaml").write_text(yaml.safe_dump(yaml.safe_load((folder / "config.yaml").read_text()) | settings))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", ["evaluate theirs", "train --resume theirs", "train --config theirs/config.yaml"])
@pytest.mark.parametrize(
    "settings",
    [
        {"env": "theirs.hook:CartPole-v1"},
        {"env": "torchpvf/MountainCar-v0", "env_kwargs": {"plant": "theirs.hook:a/b"}},
        {"env": "torchpvf/Chain-v0", "eval_env_kwargs": {"mdp": "theirs.hook:"}},
        {"env_kwargs": {"parts": [{"kind": "theirs.hook.Part"}]}},
    ],
)
def test_a_received_folder_imports_nothing(theirs, capsys, command, settings):
    (theirs / "hook.py").write_text(HOOK)
    edit(theirs, **settings)
    assert main(command.split()) == 2
    assert "names code to import" in capsys.readouterr().err
    assert not Path("ran").exists()


def test_the_flags_that_a_refusal_asks_for_work(theirs, capsys):
    Path("trusted.py").write_text(HOOK)
    edit(theirs, env="trusted:CartPole-v1")
    assert main(["evaluate", "theirs"]) == 2
    assert main(["evaluate", "theirs", *shlex.split(capsys.readouterr().err.split("adding")[1])]) == 0
    assert Path("ran").exists()


def test_the_working_directory_does_not_supply_optional_libraries(theirs, monkeypatch):
    def make():
        with pytest.raises(ImportError):
            import optional_speedup  # noqa: F401
        return gym.make("CartPole-v1")

    monkeypatch.setitem(gym.registry, "Optional-v0", gym.envs.registration.EnvSpec("Optional-v0", make))
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    Path("optional_speedup.py").write_text(HOOK)
    assert main(["evaluate", "theirs", "--env", "Optional-v0", "--num_episodes", "1"]) == 0


def test_a_link_does_not_lead_writes_out_of_the_folder(theirs, capsys):
    (theirs / "checkpoints").rename("mine")
    (theirs / "checkpoints").symlink_to(Path("mine").resolve())
    before = contents(Path("mine"))
    assert main(["train", "--resume", "theirs", "--total_steps", "600"]) == 2
    assert contents(Path("mine")) == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: shutil.rmtree(folder / "checkpoints"),
        lambda folder: (folder / "checkpoints" / "last.ckpt").write_bytes(b"PK"),
        lambda folder: shutil.copy(folder / "agent.pt", folder / "checkpoints" / "last.ckpt"),
        lambda folder: (folder / "transitions.npz").unlink(),
    ],
)
def test_a_run_that_cannot_resume_loses_nothing_and_shows_a_way_forward(theirs, train, capsys, damage):
    damage(theirs)
    before = contents(theirs)
    assert main(["train", "--resume", "theirs", "--total_steps", "250"]) == 2
    assert contents(theirs) == before
    (line,) = capsys.readouterr().err.splitlines()
    assert "--resume" not in line
    assert "--start_from" in line


def test_a_damaged_agent_is_rebuilt(theirs, train, capsys):
    (theirs / "agent.pt").write_bytes((theirs / "agent.pt").read_bytes()[:999])
    assert main(["evaluate", "theirs"]) == 2
    assert main(shlex.split(capsys.readouterr().err.split("with torchpvf")[1])) == 0
    assert pvf.load(theirs / "agent.pt").fitted
    assert "rebuilt" in json.loads((theirs / "summary.json").read_text())["notes"][-1]


def test_a_folder_in_use_is_refused(theirs, monkeypatch, capsys):
    step, statuses = CartPoleEnv.step, []

    def resume_meanwhile(self, action):
        monkeypatch.setattr(CartPoleEnv, "step", step)
        statuses.append(main(["train", "--resume", "theirs"]))
        return step(self, action)

    monkeypatch.setattr(CartPoleEnv, "step", resume_meanwhile)
    assert main(["train", "--resume", "theirs", "--total_steps", "550"]) == 0
    assert statuses == [2]
    assert "another process" in capsys.readouterr().err


@pytest.mark.parametrize("room", [20, 3_000, 40_000])
def test_a_full_disk_is_one_line_and_keeps_the_run(theirs, capsys, room):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        status = main(["train", "--resume", "theirs", "--total_steps", "550"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    (line,) = capsys.readouterr().err.splitlines()
    assert status == 2
    assert "File too large: 'theirs/" in line
    assert len(pvf.read_transitions(theirs / "transitions.npz")) >= 500
    assert pvf.load(theirs / "agent.pt").fitted


def test_another_jobs_checkpoint_is_ignored_under_slurm(train, monkeypatch, _finished_run):
    shutil.copy(_finished_run / "agent.pt", "hpc_ckpt_1.ckpt")
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.setenv("SLURM_JOB_NAME", "job")
    assert (train("--env", "FrozenLake-v1", "--total_steps", 50, "--eval_episodes", 0) / "agent.pt").exists()


def test_no_run_fixes_the_columns_of_the_hparams_table(theirs):
    assert set(EventAccumulator(str(theirs)).Reload().PluginTagToContent("hparams")) == {
        "_hparams_/session_start_info",
        "_hparams_/session_end_info",
    }
