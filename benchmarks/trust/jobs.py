"""The measurements, each a function of plain values, so that its result is kept."""

import json
import subprocess
import time
import warnings
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

import torchpvf as pvf
from benchmarks.trust.controllers import POLICIES, policy
from benchmarks.trust.tables import TABLES, Table, sampler
from torchpvf.data.environments import make_env

GAMMA, STEPS = 0.98, 250  # of a true return; later steps weigh under 1%
torch.set_num_threads(1)
gym.register("Room-v0", "examples.building:Room", max_episode_steps=168)


def log_file(task: str, noise: float, seed: int, rows: int, folder: str) -> Path:
    path = Path(folder) / f"{task}-{noise}-{seed}-{rows}.npz"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        pvf.collect(task, rows, policy=policy(task, 0, noise, seed), seed=seed).save(path)
    return path


def true_returns(task: str, episodes: int) -> list[float]:
    """Of the ten policies, with no time limit."""
    if task in TABLES:
        table = Table(task)
        return [table.truth(chances) for chances in table.policies()]
    env, totals = make_env(task, {"max_episode_steps": -1}), np.zeros(len(POLICIES))
    for place, settings in enumerate(POLICIES):
        act = policy(task, *settings)
        for episode in range(episodes):
            obs = env.reset(seed=10_000 + episode)[0]
            for step in range(STEPS):
                obs, reward, ended, _, _ = env.step(act(obs))
                totals[place] += GAMMA**step * reward / episodes
                if ended:
                    break
    return totals.tolist()


def estimates(task: str, noise: float, seed: int, rows: int, folder: str) -> list[list[float]]:
    """For each of the ten policies: value, low, high, supported, seconds."""
    if task in TABLES:
        table = Table(task)
        log, gamma = table.log(noise, seed, rows), table.gamma
        policies = [sampler(chances) for chances in table.policies()]
    else:
        log, gamma = pvf.read_transitions(log_file(task, noise, seed, rows, folder)), GAMMA
        policies = [policy(task, *settings) for settings in POLICIES]
    results = []
    for one in policies:
        start = time.process_time()
        estimate = pvf.estimate_return(one, log, gamma=gamma)
        results.append([estimate.value, *estimate.interval, estimate.supported, time.process_time() - start])
    return results


def _score(act: Any, task: str, episodes: int) -> dict[str, float]:
    returns = pvf.evaluate(act, task, episodes, seed=10_000).returns
    return {"return": returns.mean(), "error": returns.std() / len(returns) ** 0.5}


def learned(episodes: int, **source: Any) -> dict[str, float]:
    log, start = pvf.read_transitions(log_file(**source)), time.process_time()
    with warnings.catch_warnings(action="ignore"):
        agent = pvf.train(log)
    seconds, task = time.process_time() - start, source["task"]
    logged = _score(policy(task, 0, source["noise"]), task, episodes)["return"]
    return {"seconds": seconds, "logged": logged, **_score(agent, task, episodes)}


def importance(**source: Any) -> dict[str, list[float]]:
    """With three more columns: large noise, small noise and slow noise."""
    log = pvf.read_transitions(log_file(**source))
    log = log[log.episode.argsort(stable=True)]
    noise = np.random.default_rng(source["seed"]).normal(size=(len(log) + 1, 3)) * [100, 0.01, 1]
    noise[:, 2] = np.convolve(noise[:, 2], 0.9 ** np.arange(50), "same")
    obs, after = np.c_[log.obs, noise[:-1]], np.c_[log.next_obs, noise[1:]]
    agent = pvf.train(pvf.Transitions(obs, log.action, log.reward, after, log.terminated, log.truncated))
    shares = list(map(agent.importance().get, agent.spaces.columns))
    return {"real": shares[:-3], "noise": shares[-3:]}


def _peer(python: str, source: dict[str, Any], *arguments: Any) -> dict[str, float]:
    command = [python, "-m", "benchmarks.trust.peer", log_file(**source), source["task"], *arguments]
    output = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def peer_learned(python: str, method: str, steps: int, episodes: int, **source: Any) -> dict[str, float]:
    saved = log_file(**source).with_suffix(f".{method}.pt")
    result, network = _peer(python, source, steps, method, saved), torch.jit.load(saved)
    return result | _score(lambda obs: network(torch.tensor(obs).float()[None])[0], source["task"], episodes)


def peer_estimate(python: str, place: int, steps: int, **source: Any) -> dict[str, float]:
    return _peer(python, source, steps, "FQE", GAMMA, *POLICIES[place])
