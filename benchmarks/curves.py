"""Learning curves under one protocol.

Each run has one thread, and its clock is its process's CPU time. The policy is evaluated, greedily and on
fresh episodes, at the first update after each mark. Evaluation feeds no learning and stops the clock.
"""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch

import torchpvf as pvf
from benchmarks import zoo
from torchpvf.data.environments import EnvLike, EnvPool
from torchpvf.rpi import RPI


class Protocol(NamedTuple):
    first_mark: float = 1_000
    growth: float = 1.25  # from one mark to the next
    episodes: int = 20
    episodes_at_targets: int = 100
    same_starts: bool = False  # at every mark, so that their returns can be compared


USUAL = Protocol()


class Watch:
    """Keeps a run's clock and its curve: rows of steps, seconds and mean return."""

    def __init__(self, env: EnvLike, seed: int, targets: Sequence[int], protocol: Protocol = USUAL) -> None:
        torch.set_num_threads(1)
        self.env, self.seed, self.targets, self.mark = env, seed, list(targets), protocol.first_mark
        self.protocol = protocol
        self.curve: list[list[float]] = []
        self.started = time.process_time()

    def __call__(self, steps: int, policy: Any) -> bool:
        at_target = steps >= self.targets[0]
        if at_target or steps >= self.mark:
            paused = time.process_time()
            count = self.protocol.episodes_at_targets if at_target else self.protocol.episodes
            seed = 1_000 * self.seed + (0 if self.protocol.same_starts else len(self.curve))
            score = pvf.evaluate(policy, self.env, count, seed=seed).returns.mean()
            self.curve.append([steps, paused - self.started, float(score)])
            self.started += time.process_time() - paused
            while self.mark <= steps:
                self.mark *= self.protocol.growth
            self.targets = [target for target in self.targets if target > steps]
        return not self.targets


def our_curve(env: EnvLike, seed: int, targets: Sequence[int], protocol: Protocol = USUAL, **parts: Any) -> Any:
    """One run of ``pvf.train``'s loop, which ends a round exactly at each target."""
    pvf.train("CartPole-v1", 300)  # so that neither side pays for loading code
    watch, rounds = Watch(env, seed, targets, protocol), []
    with closing(EnvPool(env)) as pool:
        loop = RPI(pool, targets[0], seed=seed, **parts)
        for loop.total_steps in targets:
            while not loop.done:
                rounds.append([(record := loop.step()).steps, record.scalars["time/learn_seconds"]])
                watch(loop.steps, loop.agent)
    return {"curve": watch.curve, "rounds": rounds}


def peer_curve(
    algorithm: str, env: str, seed: int, targets: Sequence[int], protocol: Protocol = USUAL, **changes: Any
) -> Any:
    zoo.tuned_model("PPO", "CartPole-v1", 0)[0].learn(1)
    watch = Watch(env, seed, targets, protocol)
    model, horizon = zoo.tuned_model(algorithm, env, seed, **changes)
    model.learn(horizon, callback=zoo.AfterUpdate(watch))
    return {"curve": watch.curve}


def return_at(run: Any, steps: int) -> float:
    return next(score for taken, _, score in run["curve"] if taken >= steps)


def first_pass(run: Any, threshold: float) -> tuple[float, float]:
    """The steps and seconds at which the curve first reaches the threshold; infinite if it never does."""
    return next(((steps, seconds) for steps, seconds, score in run["curve"] if score >= threshold), (np.inf,) * 2)
