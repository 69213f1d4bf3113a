"""Stable-Baselines3's PPO on spectral features."""

import argparse

from stable_baselines3 import PPO

import torchpvf as pvf
from torchpvf.sb3 import BasisExtractor


def train(env_id: str, total_steps: int, seed: int, *, layer: bool = True) -> float:
    """Train for ``total_steps``, the basis's included, and return the mean of 20 greedy episodes."""
    policy_kwargs = {}
    if layer:
        data = pvf.collect(env_id, num_steps=min(4_096, total_steps // 2), seed=seed)
        basis = pvf.SpectralBasis(num_features=32).fit(data)
        policy_kwargs = {"features_extractor_class": BasisExtractor, "features_extractor_kwargs": {"basis": basis}}
        total_steps -= len(data)
    model = PPO("MlpPolicy", env_id, policy_kwargs=policy_kwargs, seed=seed, device="cpu").learn(total_steps)
    returns = pvf.evaluate(lambda obs: model.predict(obs, deterministic=True)[0], env_id, 20, seed=seed + 1).returns
    return float(returns.mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--steps", type=int, default=20_480)
    args = parser.parse_args()
    print(f"return {train(args.env, args.steps, seed=0):.1f}")
