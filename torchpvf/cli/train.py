"""``torchpvf train``."""

import os
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from torchpvf.cli.imports import lasting_imports
from torchpvf.options import build
from torchpvf.training.config import RunConfig, anchored, overridden, read_settings
from torchpvf.training.folder import RunFolder, configured

MAY_CHANGE_ON_RESUME = ("total_steps", "target_return", "accelerator")


def main(arguments: Namespace, overrides: dict[str, Any]) -> int:
    resumed = None if arguments.resume is None else RunFolder(Path(arguments.resume).expanduser())
    if resumed is not None:
        _check_resume(resumed, overrides, arguments.config)
    settings = configured(resumed.config if resumed else arguments.config, overrides)
    if "TORCHELASTIC_RUN_ID" in os.environ:  # torchrun has started the processes already
        local = int(os.environ["LOCAL_WORLD_SIZE"])
        settings = {"devices": local, "num_nodes": int(os.environ["WORLD_SIZE"]) // local, **settings}
    build(RunConfig, settings)

    with lasting_imports():
        from torchpvf.training.plan import Plan
    plan = Plan(settings, resumed)
    with lasting_imports():
        from torchpvf.training.trainer import run
    if summary := run(plan):
        print("\n".join(describe(summary)))
    return 0


def _check_resume(folder: RunFolder, overrides: dict[str, Any], config: str | None) -> None:
    if not folder.config.is_file():
        raise ValueError(f"--resume needs a run's folder, but {folder.config} does not exist")
    saved = anchored(read_settings(folder.config))
    changed = [name for name, value in overrides.items() if anchored(overridden(saved, {name: value})) != saved]
    if fixed := [name for name in changed if name not in MAY_CHANGE_ON_RESUME] + ["config"] * bool(config):
        raise ValueError(f"--{fixed[0]} cannot change on --resume; start a new run with --config {folder.config}")


def describe(summary: dict[str, Any]) -> list[str]:
    folder, solver = RunFolder(Path(summary["folder"])), summary["solver"]
    report = summary.get("data_report", "").splitlines()
    lines = [f"{'' if place else 'Log:':14}{line}" for place, line in enumerate(report)]
    if "coverage" in summary:
        none = f"none, as {summary.get('estimate_reason') or 'the log is too short to hold episodes out'}"
        gamma = summary["settings"]["head"]["gamma"]
        how = [f"{'':14}the return with gamma {gamma:g}, on episodes that were held out"]
        lines[:0] = [f"Estimate:     {summary.get('estimate_text', none)}", *how * (summary["estimate"] is not None)]
    if "coverage" not in summary:
        lines.append(f"Trained:      {summary['steps']:,} steps in {summary['training_seconds']:.1f} s")
    elif solver is not None:
        names = dict(enumerate(summary["action_texts"] or ()))
        counts = ", ".join(f"{names.get(label, label)}: {count:,}" for label, count in solver["action_counts"].items())
        held_out = summary["held_out_bellman_error"]
        lines += [
            f"Data:         {summary['steps']:,} transitions" + (f"; by action, {counts}" if counts else ""),
            f"Solver:       {solver['status']}; the last iteration changed {solver['policy_change']:.2%} of actions",
            f"Bellman RMSE: {solver['bellman_error']:.3g} in training"
            + ("" if held_out is None else f", {held_out:.3g} held out"),
        ]
    if share := summary.get("imitation"):
        lines.append(f"Imitation:    {share:.0%} of the logged controller, which did best in a model of the log")
    if summary.get("coverage") is not None:
        lines.append(f"Coverage:     {summary['coverage']:.1%} of the states are near a landmark")
    if "target_return" in summary:
        lines.append(
            f"Target:       {summary['target_return']:g} was {'' if summary['reached_target'] else 'not '}reached"
        )
    if summary["return"] is not None:
        lines.append("Return:       {return:.1f} ± {return_std:.1f} over {episodes} fresh episodes".format_map(summary))
    lines += [f"Note:         {note}" for note in summary["notes"]]
    return [
        *lines,
        f"Agent:        {folder.agent}",
        f"Watch:        tensorboard --logdir {shlex.quote(str(folder.path.parent))}",
    ]
