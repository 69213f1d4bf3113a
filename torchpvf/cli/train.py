"""``torchpvf train``."""

import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from torchpvf.cli.imports import lasting_imports
from torchpvf.options import build
from torchpvf.training.config import RunConfig, overridden, read_settings
from torchpvf.training.folder import RunFolder

MAY_CHANGE_ON_RESUME = ("total_steps", "accelerator")


def main(arguments: Namespace, overrides: dict[str, Any]) -> int:
    resumed = None if arguments.resume is None else RunFolder(Path(arguments.resume))
    if resumed is None:
        settings = overridden(read_settings(arguments.config) if arguments.config else {}, overrides)
    elif not resumed.config.is_file():
        raise ValueError(f"--resume needs a run's folder, but {resumed.config} does not exist")
    else:
        saved = read_settings(resumed.config)
        changed = [name for name, value in overrides.items() if overridden(saved, {name: value}) != saved]
        if fixed := [name for name in changed if name not in MAY_CHANGE_ON_RESUME] + ["config"] * bool(
            arguments.config
        ):
            raise ValueError(f"--{fixed[0]} cannot change on --resume; start a new run with --config {resumed.config}")
        settings = overridden(saved, overrides)
    build(RunConfig, settings)

    with lasting_imports():
        from torchpvf.training.plan import Plan
    plan = Plan(settings, resumed)
    with lasting_imports():
        from torchpvf.training.trainer import run
    if summary := run(plan):
        print("\n".join(describe(summary)))
    return 0


def describe(summary: dict[str, Any]) -> list[str]:
    folder, solver, lines = RunFolder(Path(summary["folder"])), summary["solver"], []
    if "coverage" in summary:
        counts = ", ".join(f"{label}: {count:,}" for label, count in solver["action_counts"].items())
        dropped = f" ({summary['dropped_rows']:,} rows without a next one dropped)" if summary["dropped_rows"] else ""
        held_out, coverage = summary["held_out_bellman_error"], summary["coverage"]
        lines += [
            f"Data:         {summary['steps']:,} transitions{dropped}; by action, {counts}",
            f"Solver:       {solver['status']}; the last iteration changed {solver['policy_change']:.2%} of actions",
            f"Bellman RMSE: {solver['bellman_error']:.3g} in training"
            + ("" if held_out is None else f", {held_out:.3g} held out"),
            *([] if coverage is None else [f"Coverage:     {coverage:.1%} of the states are near a landmark"]),
        ]
    else:
        lines.append(f"Trained:      {summary['steps']:,} steps in {summary['training_seconds']:.1f} s")
    if summary["return"] is not None:
        lines.append("Return:       {return:.1f} ± {return_std:.1f} over {episodes} fresh episodes".format_map(summary))
    lines += [f"Note:         {note}" for note in summary["notes"]]
    return [
        *lines,
        f"Agent:        {folder.agent}",
        f"Watch:        tensorboard --logdir {shlex.quote(str(folder.path.parent))}",
    ]
