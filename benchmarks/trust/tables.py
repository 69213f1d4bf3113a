"""Tasks with few states, whose true returns are exact."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np

import torchpvf as pvf

TABLES = {"ICU-Sepsis": (1.0, 200_000), "FrozenLake-v1": (0.98, 20_000), "Taxi": (0.98, 50_000)}  # gamma and rows


class Table:
    """``moves`` ``(S, A, S)`` holds the chances of going on, and ``reward`` ``(S, A)`` the mean rewards."""

    def __init__(self, task: str) -> None:
        self.gamma = TABLES[task][0]
        if task == "ICU-Sepsis":
            self.id = "icu_sepsis:Sepsis/ICU-Sepsis-v2"
            env = gym.make(self.id).unwrapped
            moves, self.start, self.usual = env.dynamics["tx_mat"], env.dynamics["d_0"], env.expert_policy
            self.reward = np.einsum("sat,sat->sa", moves, env.dynamics["r_mat"])
            self.moves = moves * (np.arange(len(moves)) < len(moves) - 3)  # the last three states are endings
        else:
            self.id = max(name for name in gym.registry if name.startswith(task))
            env = gym.make(self.id).unwrapped
            size, count, self.start = len(env.P), len(env.P[0]), env.initial_state_distrib
            self.moves, self.reward, self.usual = np.zeros((size, count, size)), np.zeros((size, count)), None
            for state, action in np.ndindex(size, count):
                for chance, after, reward, ended in env.P[state][action]:
                    self.moves[state, action, after] += chance * (not ended)
                    self.reward[state, action] += chance * reward
        self.q = np.zeros_like(self.reward)
        for _ in range(150):
            self.q = self.reward + self.gamma * self.moves @ self.q.max(1)

    def chances(self, noise: float, rank: int = -1) -> np.ndarray:
        """``(S, A)`` of the best action, or that of another rank, with a share of random ones."""
        count = self.q.shape[1]
        return (1 - noise) * np.eye(count)[self.q.argsort(1)[:, rank]] + noise / count

    def policies(self) -> list[np.ndarray]:
        """Six that take the worst action in some states, and four with random actions."""
        draw = np.random.default_rng(0).random((len(self.q), 1))
        spoilt = [np.where(draw < share, self.chances(0, 0), self.chances(0)) for share in (0, 0.1, 0.2, 0.4, 0.7, 1)]
        return spoilt + [self.chances(noise) for noise in (0.15, 0.3, 0.6, 1)]

    def truth(self, chances: np.ndarray) -> float:
        moves = self.gamma * np.einsum("sa,sat->st", chances, self.moves)
        return float(self.start @ np.linalg.solve(np.eye(len(moves)) - moves, (chances * self.reward).sum(1)))

    def log(self, noise: float, seed: int, rows: int) -> pvf.Transitions:
        """Of the best policy with a share of random actions; where the task has clinicians, they replace chance."""
        chances = self.usual if noise == 1 and self.usual is not None else self.chances(noise)
        return pvf.collect(self.id, rows, policy=sampler(chances, seed), seed=seed)


def sampler(chances: np.ndarray, seed: int = 0) -> Callable[[np.ndarray], int]:
    rng, totals = np.random.default_rng(seed), chances.cumsum(1)
    return lambda obs: int(totals[int(obs[0])].searchsorted(rng.random() * totals[int(obs[0]), -1]))
