"""Runs that start from an agent or a log, or stop at a target."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import pandas as pd
import torch
import yaml
from gymnasium.envs.classic_control import CartPoleEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchpvf as pvf
from torchpvf import plots
from torchpvf.cli import main


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def write_log(data, path):
    table = pd.DataFrame(data.obs.numpy(), columns=["x", "v", "angle", "spin"])
    table.assign(
        **{name: getattr(data, name).numpy() for name in ("action", "reward", "terminated")}, note="fine"
    ).to_csv(path, index=False)
    return ["--columns.obs", "[x, v, angle, spin]"]


def test_a_run_from_an_agent_and_a_log_is_the_plain_loops_and_resumes_without_them(train, cartpole, cartpole_agent):
    pvf.save(cartpole_agent, "agent.pt")
    cartpole.save("log.npz")
    flags = ["--start_from", "agent.pt", "--prior_data", "log.npz", "--total_steps", 100, "--eval_episodes", 0]
    folder = train("--env", "CartPole-v1", *flags)
    expected = pvf.train("CartPole-v1", 100, agent=pvf.load("agent.pt"), data=pvf.read_transitions("log.npz"))
    assert torch.equal(pvf.load(folder / "agent.pt").head.weight, expected.head.weight)
    Path("agent.pt").unlink()
    Path("log.npz").unlink()
    train("--resume", folder, "--total_steps", 200)
    assert len(pvf.read_transitions(folder / "transitions.npz")) == 200
    assert sum(summary(folder)["solver"]["action_counts"].values()) >= 800


def test_the_advice_for_a_run_without_checkpoints_works(theirs, train, capsys):
    shutil.rmtree(theirs / "checkpoints")
    assert main(["train", "--resume", "theirs"]) == 2
    flags = [*shlex.split(capsys.readouterr().err.split("left with")[1]), "--log_dir", "logs"]
    folder = train(*flags, "--total_steps", 50)
    assert EventAccumulator(str(folder)).Reload().Scalars("eval/return")[0].step == 0
    assert main(["train", *flags, "--head.gamma", "0.5"]) == 2
    assert "brings its own head" in capsys.readouterr().err


def test_a_log_is_reported_and_names_the_axes(train, cartpole, capsys, monkeypatch):
    figures, to_array = [], plots.to_array
    monkeypatch.setattr(plots, "to_array", lambda figure: figures.append(figure) or to_array(figure))
    flags = [*write_log(cartpole, "log.csv"), "--env", "CartPole-v1", "--eval_episodes", 0]
    folder = train("--data", "log.csv", "--basis", "fourier", *flags)
    assert "note" in summary(folder)["data_report"]
    assert summary(folder)["data_report"].splitlines()[0] in capsys.readouterr().out
    assert {figures[0].axes[0].get_xlabel(), figures[0].axes[0].get_ylabel()} < {"x", "v", "angle", "spin"}
    online = train("--prior_data", "log.csv", "--basis", "fourier", "--total_steps", 50, *flags)
    train("--resume", online, "--total_steps", 100)
    assert pvf.load(online / "agent.pt").spaces.columns == ["x", "v", "angle", "spin"]
    assert main(["evaluate", str(online), "--num_episodes", "1"]) == 0


def test_a_target_stops_the_run_until_it_is_raised(train):
    folder = train("--env", "CartPole-v1", "--total_steps", 3_000, "--target_return", 30, "--eval_episodes", 2)
    returns = [event.value for event in EventAccumulator(str(folder)).Reload().Scalars("eval/return")]
    assert max(returns[:-1], default=0) < 30 <= returns[-1]
    steps = summary(folder)["steps"]
    assert summary(train("--resume", folder))["steps"] == steps < 3_000
    report = summary(train("--resume", folder, "--target_return", 501, "--total_steps", steps + 50))
    assert (report["steps"], report["reached_target"]) == (steps + 50, False)


def test_the_last_pictures_are_of_the_saved_agent_and_used_values_are_recorded(theirs, train, monkeypatch):
    drawn, value = [], plots.value
    monkeypatch.setattr(plots, "value", lambda agent, where: drawn.append(agent) or value(agent, where))
    monkeypatch.setattr(CartPoleEnv, "step", lambda self, action: (self.state, -1.0, True, False, {}))
    monkeypatch.setattr(gym.spec("CartPole-v1"), "vector_entry_point", None)
    best = pvf.load(theirs / "agent.pt")
    assert main(["train", "--resume", "theirs", "--total_steps", "520"]) == 0
    assert summary(theirs)["agent_step"] <= 500
    assert torch.equal(drawn[-1].head.weight, best.head.weight)
    assert yaml.safe_load((theirs / "config.yaml").read_text())["head"]["ridge"] is None
    assert summary(theirs)["settings"]["head"]["ridge"] > 0


def test_a_terminal_gets_a_progress_bar(train, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    train("--env", "FrozenLake-v1", "--total_steps", 50, "--eval_episodes", 1)
    assert re.search(r"50/50.*return=\d", capsys.readouterr().err)


def test_a_basis_that_the_steps_choose_stays_open_in_a_resumed_run(train):
    env = "--env", "tests.helpers:BinnedCar-v0"
    folder = train(*env, "--total_steps", 250, "--eval_episodes", 0)
    train("--resume", folder, *env, "--total_steps", 500)
    assert type(pvf.load(folder / "agent.pt").basis) is pvf.SpectralBasis
