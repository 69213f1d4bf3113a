"""The defaults with one part taken out at a time, on standard tasks and on awkward variants of them."""

import warnings
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
import torch

import torchpvf as pvf
from benchmarks import harness
from torchpvf.control.online import OnlineRPI
from torchpvf.data.environments import EnvPool


class Awkward(gym.ObservationWrapper):
    """Other units and offsets, two dimensions of white noise, and one that drifts."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        width = env.observation_space.shape[0] + 3
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (width,), np.float64)
        self.units, self.drift = np.geomspace(1e3, 1e-3, width), 0.0

    def observation(self, observation: np.ndarray) -> np.ndarray:
        noise = self.np_random.standard_normal(3)
        self.drift = 0.95 * self.drift + 0.3 * noise[2]
        return np.r_[observation, noise[:2], self.drift] * self.units + 7


def slippery_sparse_car() -> gym.Env[Any, Any]:
    """One action in ten repeats the last, and only the goal is rewarded."""
    env = gym.wrappers.StickyAction(gym.make("MountainCar-v0"), 0.1)
    return gym.wrappers.TransformReward(env, lambda _: 100.0 * (env.unwrapped.state[0] >= 0.5))


# Each task and its steps. A variant is scored in the units of the task that it varies.
TASKS = {
    "CartPole": ("CartPole-v1", 5_000),
    "Acrobot": ("Acrobot-v1", 5_000),
    "MountainCar": ("MountainCar-v0", 7_000),
    "CartPole, awkward": (lambda: Awkward(gym.make("CartPole-v1", sutton_barto_reward=True)), 6_000),
    "MountainCar, sparse": (slippery_sparse_car, 6_000),
}


class FixedMetric(pvf.SpectralBasis):
    adapts = False


class NoScouts(OnlineRPI):
    def _after_solve(self, *_: Any) -> None:
        pass


VARIANTS = {
    "defaults": dict,
    "no metric": lambda: {"basis": FixedMetric()},
    "no scouts": dict,
    "no caution": lambda: {"head": pvf.LSPIHead(caution=0)},
    "no softness": lambda: {"head": pvf.LSPIHead(softness=0)},
    "no λ-returns": lambda: {"head": pvf.LSPIHead(trace_decay=0)},
    "no trace cut": lambda: {"head": pvf.LSPIHead(trace_cut=0)},
    "no recency": lambda: {"head": pvf.LSPIHead(recency=0)},
    "no lookahead": lambda: {"head": pvf.LSPIHead(lookahead=0)},
    "no held actions": lambda: {"exploration": pvf.Exploration(max_hold=1)},
}


def score(variant: str, task: str, steps: int, seed: int) -> float:
    torch.set_num_threads(1)
    env = TASKS[task][0]
    with closing(EnvPool(env)) as pool, warnings.catch_warnings(action="ignore"):
        loop = (NoScouts if variant == "no scouts" else OnlineRPI)(pool, steps, seed=seed, **VARIANTS[variant]())
        while not loop.done:
            loop.explore()
            loop.learn()
    result = pvf.evaluate(loop.agent, env, 30, seed=seed)
    return result.returns.mean() if isinstance(env, str) else result.lengths.mean() * (1 if "CartPole" in task else -1)


if __name__ == "__main__":
    args, rows = harness.parser("ablation", __doc__, VARIANTS).parse_args(), []
    for name in args.only:
        jobs = [
            {"variant": name, "task": task, "steps": 250 if args.quick else steps} for task, (_, steps) in TASKS.items()
        ]
        results = harness.run_seeds(score, jobs, range(2_000, 2_001 if args.quick else 2_003), args)
        rows.append([name, *(f"{np.mean(scores):.0f} ({np.min(scores):.0f})" for scores in results)])
    harness.table(["mean (worst seed)", *(f"{task}, {steps:,}" for task, (_, steps) in TASKS.items())], rows)
