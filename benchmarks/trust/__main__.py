"""Estimates of return against the truth and d3rlpy's FQE, and offline learning against d3rlpy."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from benchmarks import harness
from benchmarks.trust import jobs
from benchmarks.trust.controllers import CONTROLLERS
from benchmarks.trust.tables import TABLES

NOISES = (0.2, 0.5, 1.0)  # the share of random actions in each task's logs
COMPARED = {"CartPole-v1": (0, 7), "Acrobot-v1": (0, 7), "Pendulum-v1": (0, 7)}  # policies that FQE estimates too
LOGS = {
    "CartPole-v1": 1.0,
    "Acrobot-v1": 0.5,
    "MountainCar-v0": 0.05,
    "Pendulum-v1": 1.0,
    "Reacher-v5": 0.5,
    "LunarLanderContinuous-v3": 0.05,
}


def source(task: str, noise: float, args: Namespace) -> dict[str, Any]:
    rows = (TABLES[task][1] if task in TABLES else 20_000) // (40 if args.quick else 1)
    return {"task": task, "noise": noise, "seed": args.seed, "rows": rows, "folder": str(args.out / "logs")}


def measured(task: str, noises: tuple[float, ...], args: Namespace) -> tuple[np.ndarray, np.ndarray]:
    """The true returns ``(10,)``, and ``jobs.estimates`` for each log."""
    (truth,) = harness.run(jobs.true_returns, [{"task": task, "episodes": 2 if args.quick else 250}], args)
    return np.array(truth), np.array(harness.run(jobs.estimates, [source(task, x, args) for x in noises], args))


def estimates(args: Namespace) -> None:
    rows = []
    for task in ["FrozenLake-v1"] if args.quick else [*CONTROLLERS, *TABLES]:
        truth, found = measured(task, NOISES, args)
        value, low, high, supported, seconds = found.transpose(2, 0, 1)
        ranks = [f"{spearmanr(one, truth)[0]:.2f}" if np.ptp(one) > 0.01 * np.ptp(truth) else "tied" for one in value]
        covered, supported, span = (low <= truth) & (truth <= high), supported > 0, np.ptp(truth)
        error, width = (f"{np.median(x[supported]) / span:.0%}" for x in (abs(value - truth), high - low))
        flattered = (value - truth > 0.1 * span) & ~covered
        counts = [f"{x.sum()} of {x.size}" for x in (covered, supported)]
        times = f"{seconds[:, 0].mean():.1f}, {seconds[:, 1:].mean():.1f}"
        rows.append([task, ", ".join(ranks), *counts, covered[supported].sum(), error, width, flattered.sum(), times])
    header = ["task", "rank correlation in each log", "covered", "supported", "of those, covered", "their error"]
    harness.table([*header, "their width", "flattered", "seconds: first, next"], rows)


def fqe(args: Namespace) -> None:
    rows = []
    for task, places in COMPARED.items():
        peer = [{"python": args.peer, "place": x, "steps": args.fqe, **source(task, 0.5, args)} for x in places]
        theirs, (truth, (ours,)) = harness.run(jobs.peer_estimate, peer, args), measured(task, (0.5,), args)
        for place, other in zip(places, theirs, strict=True):
            figures = truth[place], ours[place, 0], ours[place, 4], other["value"], other["seconds"]
            rows.append([task, *(f"{figure:.1f}" for figure in figures)])
    harness.table(["task", "true return", "torchpvf", "seconds", f"FQE, {args.fqe:,} steps", "seconds"], rows)


def peers(args: Namespace) -> list[list[str]]:
    cells = []
    for task, noise in LOGS.items():
        methods = ["CQL" if isinstance(CONTROLLERS[task][1], int) else "TD3+BC", "BC"]
        common = {"python": args.peer, "steps": args.steps, "episodes": 30, **source(task, noise, args)}
        cells.append(list(map(cell, harness.run(jobs.peer_learned, [{"method": x, **common} for x in methods], args))))
    return cells


def cell(result: dict[str, float]) -> str:
    return "{return:.1f} ± {error:.1f} in {seconds:.0f} s".format_map(result)


def learning(args: Namespace) -> None:
    ours = harness.run(jobs.learned, [{"episodes": 30, **source(*log, args)} for log in LOGS.items()], args)
    others = peers(args) if Path(args.peer).exists() else [["not run"] * 2] * len(LOGS)
    harness.table(
        ["task", "random actions", "logged controller", "torchpvf", f"CQL or TD3+BC, {args.steps:,} steps", "cloning"],
        (
            [task, f"{noise:.0%}", f"{own['logged']:.1f}", cell(own), *other]
            for (task, noise), own, other in zip(LOGS.items(), ours, others, strict=True)
        ),
    )


def importance(args: Namespace) -> None:
    tasks = ["CartPole-v1", "Acrobot-v1", "Pendulum-v1", "Room-v0"]
    found = harness.run(jobs.importance, [source(task, 0.5, args) for task in tasks], args)
    rows = [[task, f"{min(x['real']):.1%}", f"{max(x['noise']):.1%}"] for task, x in zip(tasks, found, strict=True)]
    harness.table(["task", "least share of a real column", "greatest share of three columns of noise"], rows)


if __name__ == "__main__":
    PARTS = {"estimates": estimates, "fqe": fqe, "learning": learning, "importance": importance}
    parser = harness.parser("trust", __doc__, PARTS)
    parser.add_argument("--peer", default=".venv/d3rlpy/bin/python", help="a Python that has d3rlpy")
    parser.add_argument("--steps", type=int, default=20_000, help="d3rlpy's gradient steps in learning")
    parser.add_argument("--fqe", type=int, default=10_000, help="and in each estimate")
    parser.add_argument("--seed", type=int, default=11, help="of the logs")
    arguments = parser.parse_args()
    for name in arguments.only:
        if name == "fqe" and not Path(arguments.peer).exists():
            print(f"FQE is left out, as {arguments.peer} does not exist; make trust installs it\n")
        else:
            PARTS[name](arguments)
