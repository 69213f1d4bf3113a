"""The defaults on continuous control: beside published results, beside deep RL run here, and with parts taken out."""

import argparse
import os
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import torchpvf as pvf
from benchmarks import curves, harness, plants

FIRST_SEED, SEEDS = 3_000, 5
PROTOCOL = curves.Protocol(first_mark=400, growth=1.6, episodes=3, episodes_at_targets=20, same_starts=True)
RACE = curves.Protocol(first_mark=400, growth=1.25, episodes=10, episodes_at_targets=20, same_starts=True)
DECISIONS = 12_500  # each is two of the suite's steps
# Means of the authors' raw results: BRO at 25,000 steps, and the best of SimbaV2's, TD-MPC2's and DreamerV3's
# collections at 50,000.
SUITE = {
    "cartpole-swingup": (848, 867),
    "cartpole-swingup_sparse": (73, 617),
    "acrobot-swingup": (19, 63),
    "pendulum-swingup": (649, 832),
    "reacher-easy": (711, 867),
    "reacher-hard": (368, 831),
    "ball_in_cup-catch": (702, 967),
    "finger-spin": (696, 937),
}
OTHERS = {
    "Pendulum-v1": 1_000,
    "Pendulum-v1 + noise": 2_000,
    "linear-quadratic": 10_000,
    "InvertedDoublePendulum-v5": 5_000,
    "Reacher-v5": 10_000,
    "MountainCarContinuous-v0": 20_000,
    "LunarLanderContinuous-v3": 30_000,
    "LunarLander-v3": 50_000,
    "Hopper-v5": 50_000,
    "HalfCheetah-v5": 50_000,
}
# The return to be reached, and the steps given to us and to the peers.
RACES = {"Pendulum-v1": (-200, 1_000, 5_000), "dm_control/cartpole-swingup-v0": (600, 5_000, 10_000)}
PEERS = ["SAC", "CrossQ", "rltools"]
LONGER = {"Pendulum-v1": 1_000, "InvertedDoublePendulum-v5": 5_000, "dm_control/cartpole-swingup-v0": 4_000}
ABLATED = {"dm_control/cartpole-swingup-v0": 3_000, "dm_control/pendulum-swingup-v0": 4_000, "Reacher-v5": 3_000}
VARIANTS = {
    "defaults": dict,
    "Fourier features": lambda: {"basis": pvf.FourierBasis(300)},
    "RBF features": lambda: {"basis": pvf.RBFBasis(300)},
    "rollouts of 2 steps": lambda: {"head": pvf.ActorCriticHead(horizon=2)},
    "no novelty, no shaping": lambda: {"head": pvf.ActorCriticHead(novelty=0, shaping=False)},
}


def learn(learner: str, env: str, seed: int, targets: list[int], race: bool = False) -> Any:
    protocol = RACE if race else PROTOCOL
    if learner == "rltools":
        return rltools_curve(env, seed, targets)
    if learner in PEERS:
        narrow = {"policy_kwargs": {"net_arch": [256, 256]}}  # CrossQ's own critics take several times as long
        return curves.peer_curve(learner, env, seed, targets, protocol, **narrow)
    run = curves.our_curve(partial(plants.make, env), seed, targets, protocol, **VARIANTS[learner]())
    return {**run, "megabytes": harness.peak_megabytes()}


def rltools_curve(name: str, seed: int, targets: list[int]) -> Any:
    """Its SAC with its own defaults, and without MKL, which it cannot load beside torch. Compiling is not timed."""
    os.environ["RL_TOOLS_DISABLE_MKL"] = "1"
    import rltools

    def make() -> gym.Env[Any, Any]:
        env = gym.wrappers.RescaleAction(gym.make(name), np.float32(-1), np.float32(1))
        env.reset(seed=seed)
        return env

    label = "".join(filter(str.isalnum, name))
    state = rltools.SAC(make, enable_evaluation=False, interface_name=label, STEP_LIMIT=targets[-1]).State(seed)
    watch, steps = curves.Watch(make, seed, targets, RACE), 0
    while not watch(steps, lambda obs: np.array(state.action(np.float32(obs)), np.float32)):
        state.step()
        steps += 1
    return {"curve": watch.curve}


def gather(jobs: dict[Any, dict[str, Any]], seeds: int, args: argparse.Namespace) -> dict[Any, list[Any]]:
    if args.quick:
        jobs = {
            key: {**job, "targets": [100 * (i + 1) for i in range(len(job["targets"]))]} for key, job in jobs.items()
        }
        jobs = {key: job for key, job in jobs.items() if job["env"] == next(iter(jobs.values()))["env"]}
    chosen = range(FIRST_SEED, FIRST_SEED + (1 if args.quick else args.seeds or seeds))
    return dict(zip(jobs, harness.run_seeds(learn, list(jobs.values()), chosen, args), strict=True))


def ours(env: str, *targets: int) -> dict[str, Any]:
    return {"learner": "defaults", "env": env, "targets": list(targets)}


def finals(runs: list[Any]) -> np.ndarray:
    """Steps, seconds and return, each with a number for each seed."""
    return np.transpose([run["curve"][-1] for run in runs])


def draw(axes: Any, runs: list[Any], label: str, axis: int = 0, scale: int = 1, **style: Any) -> None:
    tables = [np.array(run["curve"]) for run in runs]
    x = np.geomspace(*(np.median([table[end, axis] for table in tables]) for end in (0, -1)), 60)
    harness.band(axes, scale * x, [np.interp(x, table[:, axis], table[:, 2]) for table in tables], label, **style)


def suite(args: argparse.Namespace) -> None:
    runs = gather({task: ours(f"dm_control/{task}-v0", DECISIONS) for task in SUITE}, SEEDS, args)
    rows = [[task, harness.spread(finals(r)[2]), *SUITE[task], f"{finals(r)[1].max():.0f}"] for task, r in runs.items()]
    means = np.mean([[np.median(finals(r)[2]), *SUITE[task]] for task, r in runs.items()], 0)
    header = ["task", "torchpvf, 25,000 steps", "BRO, 25,000", "best published, 50,000", "most seconds"]
    harness.table(header, [*rows, ["mean", *(f"{mean:.0f}" for mean in means), ""]])
    figure, axes = harness.panels(2, 4, width=3.1, height=2.4)
    for panel, (task, seeds) in zip(axes.flat, runs.items(), strict=False):
        draw(panel, seeds, "torchpvf (mean, 95% band)", scale=2, linewidth=2.2)
        panel.plot(25_000, SUITE[task][0], "C1s", label="BRO, published")
        panel.plot(50_000, SUITE[task][1], "C2^", label="best published")
        panel.set(title=task, xlim=(0, 53_000), ylim=(-30, 1_030), xticks=[0, 25_000, 50_000])
    figure.supxlabel("environment steps")
    figure.supylabel("return")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    harness.save(figure, "suite", args)


def others(args: argparse.Namespace) -> None:
    runs = gather({env: ours(env, steps) for env, steps in OTHERS.items()}, SEEDS, args)
    rows = [
        [env, f"{finals(r)[0, 0]:,.0f}", harness.spread(finals(r)[2], ".4g"), f"{finals(r)[1].max():.0f}"]
        for env, r in runs.items()
    ]
    harness.table(["task", "steps", "return", "most seconds"], rows)
    if "linear-quadratic" in runs:
        env, best = partial(plants.make, "linear-quadratic"), plants.LinearQuadratic().riccati()
        ratios = [
            run["curve"][-1][2]
            / pvf.evaluate(best, env, PROTOCOL.episodes_at_targets, seed=1_000 * seed).returns.mean()
            for seed, run in enumerate(runs["linear-quadratic"], FIRST_SEED)
        ]
        print(f"The linear-quadratic cost is {harness.spread(ratios, '.2f')} times Riccati's, from the same starts.")
    print(f"Most memory: {max(run['megabytes'] for seeds in runs.values() for run in seeds):,.0f} MiB\n")


def peers(args: argparse.Namespace) -> None:
    jobs = {
        (env, learner): {"learner": learner, "env": env, "targets": [theirs if learner in PEERS else own], "race": True}
        for env, (_, own, theirs) in RACES.items()
        for learner in ["defaults", *PEERS]
    }
    runs, rows = gather(jobs, 3, args), []
    figure, axes = harness.panels(2, len(RACES), height=2.7)
    for (env, learner), seeds in runs.items():
        name, threshold = learner.replace("defaults", "torchpvf"), RACES[env][0]
        steps, seconds = np.median([curves.first_pass(run, threshold) for run in seeds], 0)
        last = finals(seeds)
        first = [f"{steps:,.0f}", f"{seconds:.1f}"] if np.isfinite(steps) else ["never", f"over {last[1].min():.0f}"]
        rows.append([f"{env} ({threshold})", name, *first, f"{harness.spread(last[2])} at {last[0, 0]:,.0f}"])
        for axis, label in enumerate(["decisions", "training seconds on one core"]):
            panel = axes[axis, list(RACES).index(env)]
            draw(panel, seeds, name, axis, linewidth=1.1 if learner in PEERS else 2.6)
            panel.set(xscale="log" if axis else "linear", xlabel=label, ylabel="return", title="" if axis else env)
    harness.table(["task (threshold)", "learner", "steps to pass", "seconds to pass", "last return"], rows)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    harness.save(figure, "peers", args)


def longer(args: argparse.Namespace) -> None:
    runs, rows = gather({env: ours(env, n, 2 * n, 3 * n) for env, n in LONGER.items()}, SEEDS, args), []
    for env, seeds in runs.items():
        marks = [seeds[0]["curve"][-1][0] * third // 3 for third in (1, 2, 3)]
        scores = np.array([[curves.return_at(run, mark) for mark in marks] for run in seeds])
        kept = scores[:, -1] >= scores.max(1) - 0.05 * np.abs(scores.max(1))
        rows.append([env, f"{marks[0]:,}", *map(harness.spread, scores.T[::2]), f"{kept.sum()} of {len(kept)}"])
    harness.table(["task", "steps", "return", "at three times the steps", "within 5% of their best"], rows)


def ablation(args: argparse.Namespace) -> None:
    jobs = {(name, env): {**ours(env, n), "learner": name} for name in VARIANTS for env, n in ABLATED.items()}
    cells: dict[str, list[str]] = {}
    for (name, _), seeds in gather(jobs, 3, args).items():
        cells.setdefault(name, []).append(harness.spread(finals(seeds)[2], ".3g"))
    header = [f"{env.removeprefix('dm_control/')}, {steps:,}" for env, steps in ABLATED.items()]
    harness.table(["", *header], ([name, *row] for name, row in cells.items()))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (suite, others, peers, longer, ablation)}
    parser = harness.parser("continuous", __doc__, parts)
    parser.add_argument("--seeds", type=int, help="for each run; by default 5, or 3 for the peers and the ablation")
    arguments = parser.parse_args()
    for chosen_part in arguments.only:
        parts[chosen_part](arguments)
