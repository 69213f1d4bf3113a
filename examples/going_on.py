"""Start from a log, stop once the policy is good, and then adapt it to a heavier pole."""

import argparse
from typing import Any

import gymnasium as gym

import torchpvf as pvf


def heavier() -> gym.Env[Any, Any]:
    env = gym.make("CartPole-v1")
    cart = env.unwrapped
    cart.masspole = 0.3
    cart.total_mass, cart.polemass_length = cart.masscart + cart.masspole, cart.masspole * cart.length
    return env


def good_enough(record: pvf.Round) -> bool:
    score = pvf.evaluate(record.agent, "CartPole-v1", 10).returns.mean()
    print(f"{record.steps:6,} steps: {score:.0f}")
    return bool(score >= 475)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5_000)
    steps = parser.parse_args().steps
    log = pvf.collect("CartPole-v1", steps, policy=lambda obs: int(obs[2] > 0), epsilon=0.5)
    agent = pvf.train("CartPole-v1", steps, data=log, callback=good_enough)
    print("the policy depends on", {name: round(share, 2) for name, share in agent.importance().items()})
    agent = pvf.train(heavier, steps // 3, agent=agent)
    print(f"with the heavier pole: return {pvf.evaluate(agent, heavier, 10).returns.mean():.1f}")
