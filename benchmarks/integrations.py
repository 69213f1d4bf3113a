"""The examples, measured: other agents with and without the layer."""

import argparse

import torch

from benchmarks import harness
from examples import stable_baselines, torch_agent

ENVS = ["CartPole-v1", "Acrobot-v1"]
AGENTS = ["DQN, plain", "DQN, layer", "DQN, warm", "PPO, plain", "PPO, layer"]


def other_agent(agent: str, env: str, steps: int, seed: int) -> float:
    torch.set_num_threads(1)
    algorithm, kind = agent.split(", ")
    if algorithm == "DQN":
        return torch_agent.train(kind, env, steps, seed)
    return stable_baselines.train(env, steps, seed, layer=kind == "layer")


def layer(args: argparse.Namespace, seeds: range) -> None:
    rows = []
    for env in ENVS[: 1 if args.quick else None]:
        jobs = [{"agent": agent, "env": env, "steps": 512 if args.quick else 12_288} for agent in AGENTS]
        rows.append([env, *map(harness.spread, harness.run_seeds(other_agent, jobs, seeds, args))])
    harness.table(["task", *AGENTS], rows)


PARTS = {"layer": layer}

if __name__ == "__main__":
    arguments = harness.parser("integrations", __doc__, PARTS).parse_args()
    for part in arguments.only:
        PARTS[part](arguments, range(100, 101 if arguments.quick else 105))
