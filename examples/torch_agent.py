"""A one-file DQN, with one of torchpvf's aids. Each is the lines under its `if`.

python examples/torch_agent.py --network warm      # fitted to a trained agent, and guided by it at first
python examples/torch_agent.py --network layer     # behind a basis, which is updated as the agent finds new states
python examples/torch_agent.py --network plain
"""

import argparse
import copy

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import torchpvf as pvf

GAMMA = 0.99


def train(kind: str, env_id: str, steps: int, seed: int) -> float:
    """Train for ``steps`` after the aid's own, and return the mean of 20 greedy episodes."""
    torch.manual_seed(seed)
    env, rng = gym.make(env_id), np.random.default_rng(seed)
    first, inputs = nn.Identity(), env.observation_space.shape[0]
    if kind == "layer":
        first, inputs = pvf.SpectralBasis(32).fit(pvf.collect(env_id, 1_000, seed=seed)), 32
    online = nn.Sequential(first, nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, env.action_space.n))
    optimizer = torch.optim.Adam(online.parameters(), 2e-3)
    if kind == "warm":
        pvf.warm_start(online, pvf.train(env_id, min(steps, 3_000), seed=seed), optimizer=optimizer, gamma=GAMMA)
    target = nn.Sequential(first, *copy.deepcopy(online[1:]))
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
        if kind == "layer" and step % 2_000 == 1_999:
            first.update(memory[: step + 1, :width], heads=[online[1], target[1]])
    return float(pvf.evaluate(greedy, env_id, 20, seed=seed + 1).returns.mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--network", choices=["layer", "plain", "warm"], default="warm")
    parser.add_argument("--env", default="Acrobot-v1")
    parser.add_argument("--steps", type=int, default=20_000)
    args = parser.parse_args()
    print(f"return {train(args.network, args.env, args.steps, seed=0):.1f}")
