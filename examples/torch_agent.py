"""A one-file DQN whose first layer is a frozen ``SpectralBasis``.

python examples/torch_agent.py --network layer     # basis, then a small trainable network
python examples/torch_agent.py --network plain     # the same network on raw observations
python examples/torch_agent.py --network warm      # basis, then a linear head that starts from LSPI's weights
"""

import argparse
import copy

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import torchpvf as pvf

GAMMA = 0.99


def build(kind: str, env_id: str, steps: int, seed: int) -> nn.Module:
    """The Q-network. All kinds but "plain" spend ``steps`` environment steps on their basis."""
    env = gym.make(env_id)
    if kind == "warm":
        agent = pvf.train(env_id, steps, seed=seed, basis=pvf.SpectralBasis(64))
        return nn.Sequential(agent.basis, agent.head.to_linear())
    first, width = nn.Identity(), env.observation_space.shape[0]
    if kind == "layer":
        first, width = pvf.SpectralBasis(32).fit(pvf.collect(env_id, steps, seed=seed)), 32
    return nn.Sequential(first, nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, env.action_space.n))


def train(kind: str, env_id: str, total_steps: int, seed: int) -> float:
    """Train for ``total_steps``, the basis's included, and return the mean of 20 greedy episodes."""
    torch.manual_seed(seed)
    basis_steps = 0 if kind == "plain" else min(4_000, total_steps // 2)
    online, steps = build(kind, env_id, basis_steps, seed), total_steps - basis_steps
    target, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters(), 1e-4 if kind == "warm" else 2e-3)
    env, rng = gym.make(env_id), np.random.default_rng(seed)
    obs, _ = env.reset(seed=seed)
    width = len(obs)
    memory = torch.zeros(steps, 2 * width + 3)

    @torch.no_grad()
    def greedy(obs: np.ndarray) -> int:
        return int(online(torch.as_tensor(obs)).argmax())

    for step in range(steps):
        epsilon = 0.05 if kind == "warm" else max(0.05, 1 - 4 * step / steps)
        action = int(rng.integers(env.action_space.n)) if rng.random() < epsilon else greedy(obs)
        following, reward, terminated, truncated, _ = env.step(action)
        memory[step] = torch.tensor([*obs, *following, action, reward, terminated])
        obs = env.reset()[0] if terminated or truncated else following
        if step >= min(1_000, steps // 2) and step % 4 == 0:
            before, after, actions, rewards, ends = memory[rng.integers(step + 1, size=64)].split(
                [width, width, 1, 1, 1], 1
            )
            with torch.no_grad():
                goal = rewards + GAMMA * (1 - ends) * target(after).amax(1, keepdim=True)
            optimizer.zero_grad()
            nn.functional.smooth_l1_loss(online(before).gather(1, actions.long()), goal).backward()
            optimizer.step()
            for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
                slow.data.lerp_(fast.data, 0.05)
    return float(pvf.evaluate(greedy, env_id, 20, seed=seed + 1).returns.mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--network", choices=["layer", "plain", "warm"], default="layer")
    parser.add_argument("--env", default="Acrobot-v1")
    parser.add_argument("--steps", type=int, default=20_000)
    args = parser.parse_args()
    print(f"return {train(args.network, args.env, args.steps, seed=0):.1f}")
