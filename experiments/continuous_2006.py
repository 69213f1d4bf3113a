"""Figures 2 to 6 of the 2006 paper: each varies one setting of ``configs/pendulum.yaml`` or its twin."""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

import torchpvf as pvf
from benchmarks import harness
from torchpvf.sweep import mean_interval
from torchpvf.training.config import overridden, read_settings
from torchpvf.training.plan import Plan

CONFIGS = Path(__file__).parents[1] / "configs"
WALKS = {"mountain_car": [50, 300, 550], "pendulum": [100, 300, 600]}
LABELS = {"mountain_car": "steps to the goal (fewer is better)", "pendulum": "steps balanced (more is better)"}
BOXES = {"mountain_car": ([-1.2, -0.07], [0.6, 0.07]), "pendulum": ([-np.pi / 4, -1], [np.pi / 4, 1])}
DEFAULTS = {"basis": None, "head.solver": "damped", "head.tolerance": None}


def vary(setting: str, *values: Any) -> dict[str, dict[str, Any]]:
    return {f"{setting} = {value}": {f"basis.{setting}": value} for value in values}


def rbfs(task: str, *grids: tuple[int, float]) -> dict[str, dict[str, Any]]:
    low, high = BOXES[task]
    return {
        f"{side**2 + 1} RBFs": {
            "basis": {"name": "rbf", "centers_per_dim": side, "sigma": sigma, "low": low, "high": high}
        }
        for side, sigma in grids
    }


FIGURES: dict[int, dict[str, dict[str, dict[str, Any]]]] = {
    2: {"mountain_car": vary("num_landmarks", 200, 500, 800, 1500), "pendulum": vary("num_landmarks", 100, 500, 1000)},
    3: {
        "mountain_car": {**vary("num_neighbors", 15, 25, 40), "Gaussian, all pairs": {"basis.edges": "full"}},
        "pendulum": vary("num_neighbors", 25, 50, 100),
    },
    4: {"mountain_car": vary("num_features", 50, 100, 200), "pendulum": vary("num_features", 25, 30, 50, 100, 150)},
    5: {"pendulum": vary("operator", "random_walk", "normalized", "beltrami", "combinatorial")},
    6: {
        "mountain_car": {"100 PVFs": {}, **rbfs("mountain_car", (3, 1), (6, 1))},
        "pendulum": {"50 PVFs": {}, **rbfs("pendulum", (3, 1), (6, 0.7), (7, 0.3))},
    },
}


def episode_length(settings: dict[str, Any], seed: int) -> float:
    """Run Figure 1's algorithm, and return the mean length of the policy's test episodes."""
    torch.set_num_threads(1)
    plan = Plan({**settings, "seed": seed})
    loop, config = plan.loop, plan.config
    with warnings.catch_warnings(action="ignore"):
        loop.step()
    return pvf.evaluate(
        loop.agent, config.env, config.eval_episodes, seed=seed, env_kwargs=plan.eval_env_kwargs
    ).lengths.mean()


def lengths(task: str, changes: dict[str, Any], walks: list[int], args: argparse.Namespace) -> np.ndarray:
    """``(seeds, len(walks))``. Settings that several figures share are run once."""
    settings = overridden(read_settings(CONFIGS / f"{task}.yaml"), changes)
    jobs = [{"settings": overridden(settings, {"explore.num_walks": count})} for count in walks]
    return np.array(harness.run_seeds(episode_length, jobs, range(2 if args.quick else 20), args)).T


def main(args: argparse.Namespace) -> None:
    for number, tasks in FIGURES.items():
        figure, axes = harness.panels(1, len(tasks), width=5, height=3.5)
        for panel, (task, variants) in zip(np.atleast_1d(axes), tasks.items(), strict=True):
            walks, rows = [30, 40] if args.quick else WALKS[task], []
            for label, changes in list(variants.items())[: 2 if args.quick else None]:
                runs = lengths(task, changes, walks, args)
                harness.band(panel, walks, runs, label, marker="o", markersize=3)
                rows.append(
                    [label, *(f"{mean:.0f} ± {half:.0f}" for mean, half in zip(*mean_interval(runs), strict=True))]
                )
            panel.set(title=task.replace("_", " ").capitalize(), xlabel="random walks, T", ylabel=LABELS[task])
            panel.legend(fontsize=8)
            harness.table([f"Figure {number}, {task}", *(f"T = {count}" for count in walks)], rows)
        harness.save(figure, f"2006_figure_{number}", args)


def compare_defaults(args: argparse.Namespace) -> None:
    """The papers' configurations beside the library's default basis and head, on the same random walks."""
    rows = []
    for task, walks, name, changes in [
        ("pendulum", 600, "the paper's", {}),
        ("pendulum", 50, "defaults", {**DEFAULTS, "head.gamma": 0.99}),
        ("mountain_car", 300, "the paper's", {}),
        ("mountain_car", 300, "defaults", DEFAULTS),
    ]:
        walks = 30 if args.quick else walks
        steps = lengths(task, changes, [walks], args)[:, 0]
        good = steps >= 2_850 if task == "pendulum" else steps < 125
        rows.append([task, walks, name, f"{steps.mean():.0f}", harness.spread(steps), f"{good.sum()} of {len(steps)}"])
    harness.table(["task", "walks", "settings", "mean steps", "median (range)", "seeds ≥ 2,850 or < 125"], rows)
