"""The defaults against tuned deep RL, and against the same loop on hand-designed bases."""

import argparse
from typing import Any

import numpy as np

import torchpvf as pvf
from benchmarks import curves, harness

# The threshold, the steps by which we aim to pass it, and the steps given to the peers.
TASKS = {
    "CartPole-v1": (475, 5_000, 50_000),
    "Acrobot-v1": (-100, 5_000, 50_000),
    "MountainCar-v0": (-110, 10_000, 120_000),
}
SEEDS = {"torchpvf": 20, "Fourier": 3, "RBF": 3, "PPO": 5, "DQN": 3}
FIRST_SEED = 1_000
BASES = {"torchpvf": pvf.SpectralBasis, "Fourier": lambda: pvf.FourierBasis(300), "RBF": pvf.RBFBasis}


def learn(learner: str, env: str, seed: int, targets: list[int]) -> Any:
    if learner in BASES:
        return curves.our_curve(env, seed, targets, basis=BASES[learner]())
    return curves.peer_curve(learner, env, seed, targets)


def gather(args: argparse.Namespace) -> dict[tuple[str, str], list[Any]]:
    jobs = []
    for learner in args.only:
        for env, (_, early, longest) in TASKS.items():
            own = [10_000, 30_000, 50_000] if learner == "torchpvf" else [30_000]
            targets = [1_000, 1_500] if args.quick else sorted({early, *own, *([] if learner in BASES else [longest])})
            seeds = range(FIRST_SEED, FIRST_SEED + (2 if args.quick else SEEDS[learner]))
            jobs += [{"learner": learner, "env": env, "seed": seed, "targets": targets} for seed in seeds]
    runs: dict[tuple[str, str], list[Any]] = {}
    for job, result in zip(jobs, harness.run(learn, jobs, args), strict=True):
        runs.setdefault((job["env"], job["learner"]), []).append(result)
    return dict(sorted(runs.items(), key=lambda item: list(TASKS).index(item[0][0])))


def report(runs: dict[tuple[str, str], list[Any]]) -> None:
    rows, own = [], []
    for (env, learner), seeds in runs.items():
        threshold, early, _ = TASKS[env]
        steps, seconds = np.median([curves.first_pass(run, threshold) for run in seeds], 0)
        at = {
            mark: np.array([curves.return_at(run, min(mark, run["curve"][-1][0])) for run in seeds])
            for mark in (early, 10_000, 30_000, 50_000)
        }
        passed = {mark: f"{(scores >= threshold).sum()} of {len(seeds)}" for mark, scores in at.items()}
        first = [f"{steps:,.0f}", f"{seconds:.2f}"] if np.isfinite(steps) else ["never"] * 2
        rows.append([env, learner, passed[early], *first, harness.spread(at[30_000], ".1f")])
        if learner == "torchpvf":
            kept = (at[50_000] >= threshold)[at[early] >= threshold]
            rounds = np.median([run["rounds"] for run in seeds], 0)
            costs = " / ".join(f"{np.interp(mark, *rounds.T):.2f}" for mark in (10_000, 30_000, 40_000, 50_000))
            own.append(
                [
                    env,
                    harness.spread(at[early], ".1f"),
                    f"{kept.sum()} of {len(kept)}",
                    harness.spread(at[50_000], ".1f"),
                    costs,
                ]
            )
    header = ["task", "learner", "pass at the target", "first pass, steps", "first pass, s", "return at 30,000"]
    harness.table(header, rows)
    harness.table(
        ["task", "return at the target", "still pass at 50,000", "return at 50,000", "s a round at 10/30/40/50k"], own
    )


def draw(runs: dict[tuple[str, str], list[Any]], args: argparse.Namespace) -> None:
    figure, axes = harness.panels(2, len(TASKS), height=3.0)
    for (env, learner), seeds in runs.items():
        for axis, label in enumerate(["environment steps", "training seconds on one core"]):
            panel, tables = axes[axis, list(TASKS).index(env)], [np.array(run["curve"]) for run in seeds]
            x = np.geomspace(*(np.median([table[end, axis] for table in tables]) for end in (0, -1)), 60)
            scores = [np.interp(x, table[:, axis], table[:, 2]) for table in tables]
            style = {"color": f"C{list(SEEDS).index(learner)}", "linewidth": 2.6 if learner == "torchpvf" else 1.1}
            name = {"Fourier": "our loop, Fourier", "RBF": "our loop, RBF", "torchpvf": "torchpvf, defaults"}
            harness.band(panel, x, scores, name.get(learner, f"tuned {learner}"), **style)
            panel.axhline(TASKS[env][0], color="0.5", linestyle=":", linewidth=0.8)
            panel.set(xscale="log", xlabel=label, ylabel="return", title="" if axis else env)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    harness.save(figure, "control", args)


if __name__ == "__main__":
    arguments = harness.parser("control", __doc__, SEEDS).parse_args()
    results = gather(arguments)
    report(results)
    draw(results, arguments)
