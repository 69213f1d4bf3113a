"""Stable-Baselines3 with the Zoo's settings, plain and with each aid. Every step and second of an aid is counted."""

import argparse
import time
from typing import Any, NamedTuple

import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

import torchpvf as pvf
from benchmarks import harness, zoo
from torchpvf.sb3 import BasisExtractor, UpdateBasis, warm_start


class Task(NamedTuple):
    algorithm: str
    env: str
    threshold: float
    steps: int  # where a run ends
    agent_steps: int  # of the agent that a warm start begins with
    episodes: int = 20  # of each evaluation, always from the same starts
    agent_features: int | None = None  # too few, to see the deep agent go past what the linear one can do


TASKS = {
    "cartpole": Task("PPO", "CartPole-v1", 475, 30_000, 2_500),
    "acrobot": Task("PPO", "Acrobot-v1", -100, 40_000, 2_500),
    "mountain_car": Task("PPO", "MountainCar-v0", -110, 80_000, 5_000),
    "pendulum": Task("PPO", "Pendulum-v1", -200, 60_000, 2_000),
    "inverted_pendulum": Task("PPO", "InvertedPendulum-v5", 950, 20_000, 2_000, 5),
    "continuous_car": Task("PPO", "MountainCarContinuous-v0", 90, 10_000, 4_000, 5),
    "few_features": Task("PPO", "CartPole-v1", 475, 60_000, 2_500, agent_features=5),
    "cartpole_dqn": Task("DQN", "CartPole-v1", 475, 20_000, 2_500),
    "pendulum_sac": Task("SAC", "Pendulum-v1", -200, 4_000, 1_000),
    "pendulum_td3": Task("TD3", "Pendulum-v1", -200, 3_000, 1_000),
}
# fmt: off
SETTINGS: dict[tuple[str, str], dict[str, Any]] = {  # of rl-zoo3 2.9.2
    **zoo.SETTINGS,
    ("PPO", "Pendulum-v1"): {
        "n_timesteps": 100_000, "n_envs": 4, "n_steps": 1_024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True,
        "sde_sample_freq": 4,
    },
    ("PPO", "InvertedPendulum-v5"): {
        "n_timesteps": 1_000_000, "normalize": True, "n_steps": 32, "gamma": 0.999, "learning_rate": 0.000222425,
        "ent_coef": 1.37976e-7, "clip_range": 0.4, "n_epochs": 5, "gae_lambda": 0.9, "max_grad_norm": 0.3,
        "vf_coef": 0.19816,
    },
    ("PPO", "MountainCarContinuous-v0"): {
        "n_timesteps": 20_000, "normalize": True, "batch_size": 256, "n_steps": 8, "gamma": 0.9999,
        "learning_rate": 7.77e-5, "ent_coef": 0.00429, "clip_range": 0.1, "gae_lambda": 0.9, "max_grad_norm": 5,
        "vf_coef": 0.19, "use_sde": True, "policy_kwargs": {"log_std_init": -3.29, "ortho_init": False},
    },
    ("SAC", "Pendulum-v1"): {"n_timesteps": 20_000, "learning_rate": 1e-3},
    ("TD3", "Pendulum-v1"): {
        "n_timesteps": 20_000, "gamma": 0.98, "buffer_size": 200_000, "learning_starts": 10_000,
        "action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.1)),
    },
}
# fmt: on
BASIS_STEPS, FEATURES = 500, 64


def build(task: Task, aid: str, seed: int) -> tuple[Any, int, int]:
    """The model, the steps over which its schedules run, and the steps that its basis took."""
    settings, wrapper, spent = dict(SETTINGS[task.algorithm, task.env]), {}, 0
    if aid in ("layer", "bonus"):
        basis, spent = pvf.SpectralBasis(FEATURES).fit(pvf.collect(task.env, BASIS_STEPS, seed=seed)), BASIS_STEPS
    if aid == "layer":
        settings["policy_kwargs"] = {**settings.get("policy_kwargs", {}), **BasisExtractor.policy_kwargs(basis)}
    if aid == "bonus":
        wrapper = {"wrapper_class": pvf.ExplorationBonus, "wrapper_kwargs": {"basis": basis}}
    env, horizon = make_vec_env(task.env, settings.pop("n_envs", 1), seed, **wrapper), settings.pop("n_timesteps")
    if settings.pop("normalize", False):
        env = VecNormalize(env, norm_obs=aid != "layer", gamma=settings.get("gamma", 0.99))
    return getattr(sb3, task.algorithm)("MlpPolicy", env, seed=seed, device="cpu", **settings), horizon, spent


def run(name: str, aid: str, steps: int, seed: int) -> dict[str, Any]:
    """Rows of steps, CPU seconds and return. With the layer, a run ends at its threshold."""
    torch.set_num_threads(1)
    task, curve, started, result = TASKS[name], list[list[float]](), time.process_time(), {}

    def score(policy: Any) -> float:
        nonlocal started
        paused = time.process_time()
        returns = pvf.evaluate(policy, task.env, task.episodes, seed=1_000).returns
        started += time.process_time() - paused
        return float(returns.mean())

    def watch(taken: int, policy: Any) -> bool:
        taken += spent
        if taken >= min(1.2 * curve[-1][0] if curve else 0 if aid == "warm" else 1_000, steps):
            curve.append([taken, time.process_time() - started, score(policy)])
        return taken >= steps or (aid == "layer" and bool(curve) and curve[-1][2] >= task.threshold)

    model, horizon, spent = build(task, aid, seed)
    if aid == "warm":
        basis = pvf.SpectralBasis(task.agent_features) if task.agent_features else None
        agent, spent = pvf.train(task.env, task.agent_steps, seed=seed, basis=basis), task.agent_steps
        result["agent"] = score(agent)
        warm_start(model, agent)
    model.learn(horizon, callback=[zoo.AfterUpdate(watch), *[UpdateBasis()] * (aid == "layer")])
    if aid == "warm" and task.agent_features:  # the linear agent with all of the steps
        result["agent"] = score(pvf.train(task.env, steps, seed=seed, basis=basis))
    return {**result, "curve": curve}


def passes(runs: list[dict[str, Any]], task: Task) -> str:
    """The median steps and seconds to the threshold, and how many runs got there."""
    first = [next((row[:2] for row in run["curve"] if row[2] >= task.threshold), [np.inf] * 2) for run in runs]
    steps, seconds = np.median(first, 0)
    count = f"{np.isfinite(first).all(1).sum()} of {len(runs)}"
    return f"{steps:,.0f}, {seconds:.0f} s ({count})" if np.isfinite(steps) else f"over {task.steps:,} ({count})"


def main(args: argparse.Namespace) -> None:
    seeds, steps, returns = range(200, 200 + (1 if args.quick else args.seeds)), [], []
    for name in args.only:
        task = TASKS[name]._replace(steps=3_000) if args.quick else TASKS[name]
        jobs = [{"name": name, "aid": aid, "steps": task.steps} for aid in args.aids]
        runs = dict(zip(args.aids, harness.run_seeds(run, jobs, seeds, args), strict=True))
        label = f"{task.algorithm}, {task.env}" + f", {task.agent_features} features" * bool(task.agent_features)
        steps.append([label, task.threshold, *(passes(some, task) for some in runs.values())])
        cells = [[run["curve"][-1][2] for run in some] for aid, some in runs.items() if aid != "layer"]
        if warm := runs.get("warm"):
            cells += [[run["agent"] for run in warm], [min(row[2] for row in run["curve"]) for run in warm]]
        returns.append([label, f"{task.steps:,}", *map(harness.spread, cells)])
    harness.table(["task", "threshold", *args.aids], steps)
    columns = [aid for aid in args.aids if aid != "layer"] + ["the agent", "warm, at its lowest"] * (
        "warm" in args.aids
    )
    harness.table(["task", "steps", *columns], returns)


if __name__ == "__main__":
    parser = harness.parser("layer", __doc__, TASKS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument(
        "--aids", nargs="+", choices=["plain", "warm", "layer", "bonus"], default=["plain", "warm", "layer"]
    )
    main(parser.parse_args())
