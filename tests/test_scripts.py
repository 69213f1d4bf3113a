"""The examples, experiments and benchmarks run, in small."""

import re
import runpy
import sys

import pytest

from tests.helpers import ROOT


@pytest.fixture
def run(monkeypatch, capsys):
    def run(module, *flags):
        monkeypatch.setattr(sys, "argv", [module, *map(str, flags)])
        runpy.run_module(module, run_name="__main__")
        return capsys.readouterr().out

    return run


# On CartPole a constant action earns 9, and random ones 22.
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*found in sys.modules")
@pytest.mark.parametrize(
    ("example", "flags", "least"),
    [
        ("torch_agent", "--env CartPole-v1 --steps 3000 --network layer", 25),
        ("torch_agent", "--env CartPole-v1 --steps 3000 --network warm", 100),
        ("stable_baselines", "--steps 1000", 100),
        ("offline", "--steps 3000", 100),
        ("going_on", "--steps 1500", 100),
        ("many_goals", "--steps 4000", -600),
    ],
)
def test_examples(run, example, flags, least):
    returns = re.findall(r"return (-?[\d.]+)", run(f"examples.{example}", *flags.split()))
    assert returns
    assert min(map(float, returns)) >= least


def test_quick_experiments_draw_every_figure(run, tmp_path):
    output = run("experiments", "--quick", "--workers", 1, "--out", tmp_path)
    figures = {f"2005_figure_{n}.png" for n in range(1, 6)} | {f"2006_figure_{n}.png" for n in range(2, 7)}
    assert {path.name for path in tmp_path.glob("*.png")} == figures
    assert figures <= {path.name for path in (ROOT / "docs" / "figures").iterdir()}
    assert "Missionaries and cannibals" in output


def test_quick_control_benchmark(run, tmp_path):
    output = run("benchmarks.control", "--quick", "--workers", 1, "--out", tmp_path, "--only", "torchpvf")
    assert re.search(r"\| CartPole-v1 \| torchpvf \| \d of 2 ", output)
    assert (tmp_path / "control.png").exists()
