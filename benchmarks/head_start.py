"""The steps that a mediocre controller's log saves, and Taxi with its action mask. About one CPU minute."""

import warnings

import gymnasium as gym
import numpy as np
import torch

import torchpvf as pvf
from benchmarks import harness
from benchmarks.control import TASKS
from examples import offline

CONTROLLERS = {**offline.CONTROLLERS, "MountainCar-v0": lambda obs: 2 * int(obs[1] > 0)}  # push the way it is going
LOG_STEPS, EPSILON, EPISODES = 5_000, 0.33, 30


def steps_to_pass(env: str, steps: int, log_steps: int, seed: int) -> list[float]:
    """The online steps after which the policy first reaches the threshold, and the return in the log."""
    torch.set_num_threads(1)
    log, passed = None, []
    if log_steps:
        log = pvf.collect(env, log_steps, policy=CONTROLLERS[env], epsilon=EPSILON, seed=seed + 1)

    def check(record: pvf.Round) -> bool:
        if pvf.evaluate(record.agent, env, EPISODES, seed=seed + record.steps + 2).returns.mean() >= TASKS[env][0]:
            passed.append(record.steps)
        return bool(passed)

    with warnings.catch_warnings(action="ignore"):
        pvf.train(env, steps, data=log, seed=seed, callback=check, progress_bar=False)
    return [min(passed, default=np.inf), float(log.reward.sum() / log.ended.sum()) if log else np.nan]


def taxi(steps: int, seed: int) -> float:
    torch.set_num_threads(1)
    env = next(name for name in gym.registry if name.startswith("Taxi"))
    with warnings.catch_warnings(action="ignore"):
        return pvf.evaluate(pvf.train(env, steps, seed=seed, progress_bar=False), env, 1_000, seed=seed).returns.mean()


if __name__ == "__main__":
    args, rows = harness.parser("head_start", __doc__).parse_args(), []
    steps, logged, seeds = (250, 500, range(1)) if args.quick else (10_000, LOG_STEPS, range(40_000, 45_000, 1_000))
    for env, (threshold, *_) in TASKS.items():
        jobs = [{"env": env, "steps": steps, "log_steps": size} for size in (0, logged)]
        (alone, _), (helped, returns) = np.transpose(harness.run_seeds(steps_to_pass, jobs, seeds, args), (0, 2, 1))
        rows.append([env, threshold, harness.spread(returns), *(harness.spread(x, ",.0f") for x in (alone, helped))])
    harness.table(["task", "threshold", "return in the log", "steps from nothing", "steps with the log"], rows)
    (returns,) = harness.run_seeds(taxi, [{"steps": steps}], seeds, args)
    harness.table(["task", "steps", "return"], [["Taxi, with its mask", f"{steps:,}", harness.spread(returns, ".2f")]])
