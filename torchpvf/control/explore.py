"""The explore phase: how actions are chosen while training, and how many steps a round takes."""

from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from torchpvf.control.agent import LinearAgent
from torchpvf.control.batch import Batch
from torchpvf.control.damped import Damping, damped_backups
from torchpvf.control.regression import SharedRidge
from torchpvf.control.table import is_complete, table_backups
from torchpvf.options import Count, Fraction, checked

FIRST_ROUND, ROUND_GROWTH, LONGEST_ROUND = 250, 0.2, 4_000
EPSILON, EPSILON_FADE, LEAST_EPSILON = 0.18, 2_000, 0.01
SCOUT_EPSILON = 0.2


class Exploration:
    """How training gathers experience.

    Args:
        num_envs: Copies of the environment, stepped side by side.
        epsilon: The chance of starting a random action. By default it fades from 0.18 to 0.01.
        max_hold: A random action is held for a Zipf(2) number of steps, at most this many.
        round_steps: Steps between two solves. By default a fifth of the steps so far, from 250 to 4,000.
        num_walks: Instead of rounds, take this many uniformly random episodes and then solve once, as in
            Figure 1 of the 2006 paper.
        walk_length: Cut training episodes short after this many steps. By default, at the environment's limit.
    """

    options: SimpleNamespace

    @checked
    def __init__(
        self,
        *,
        num_envs: Count = 2,
        epsilon: Fraction | None = None,
        max_hold: Count = 8,
        round_steps: Count | None = None,
        num_walks: Count | None = None,
        walk_length: Count | None = None,
    ) -> None:
        """The decorator checks the arguments and keeps them in ``options``."""

    def round_steps(self, taken: int, total: int) -> int:
        size = self.options.round_steps or int(np.clip(ROUND_GROWTH * taken, FIRST_ROUND, LONGEST_ROUND))
        return size if total - taken > 1.3 * size else total - taken

    def epsilon(self, taken: int) -> float:
        fading = max(EPSILON / (1 + taken / EPSILON_FADE), LEAST_EPSILON)
        return fading if self.options.epsilon is None else float(self.options.epsilon)


class Behavior:
    """The policy of one round: ε-greedy with held random actions, where some copies may be scouts.

    A scout is greedy in ``scout_weight`` instead of the agent's weights. See ``seek_novelty``.
    """

    def __init__(
        self,
        agent: LinearAgent,
        num_actions: int,
        epsilon: np.ndarray,
        max_hold: int,
        scouts: np.ndarray,
        scout_weight: Tensor | None,
        rng: np.random.Generator,
    ) -> None:
        self.agent, self.num_actions, self.max_hold, self.rng = agent, num_actions, max_hold, rng
        self.epsilon = epsilon if agent.fitted else np.ones_like(epsilon)
        self.left, self.held = np.zeros(len(epsilon), int), np.zeros(len(epsilon), int)
        self.counting = (scouts & agent.basis.discrete).nonzero()[0].tolist()
        self.visits: dict[bytes, np.ndarray] = defaultdict(lambda: np.zeros(num_actions))
        if agent.fitted:
            pair = [agent.head.weight, agent.head.weight if scout_weight is None else scout_weight]
            self.weights = torch.stack([pair[scout] for scout in scouts.tolist()]).cpu().numpy()
            self.biases = agent.head.bias.cpu().numpy() * ~scouts[:, None]

    def __call__(self, obs: np.ndarray, which: np.ndarray) -> np.ndarray:
        count = len(obs)
        for copy in ((self.left <= 0) & (self.rng.random(len(self.left)) < self.epsilon)).nonzero()[0]:
            self.left[copy] = min(self.rng.zipf(2), self.max_hold)
            self.held[copy] = self.rng.integers(self.num_actions)
        self.left -= 1
        holding = self.left[:count] >= 0
        if holding.all():
            return self.held[:count].copy()
        q = (self.weights[:count] @ self.agent.basis.features_of(obs)[:, :, None])[:, :, 0] + self.biases[:count]
        for copy in self.counting:  # a scout's plan is a round old, so it also shuns what it has just done
            if copy < count:
                visits = self.visits[obs[copy].tobytes()]
                q[copy] -= visits + 1e-3 * self.rng.random(self.num_actions)
                visits[q[copy].argmax()] += 1
        return np.where(holding, self.held[:count], q.argmax(1))


def seek_novelty(batch: Batch, gamma: float) -> Tensor:
    """Weights ``(actions, k)`` of a policy that heads for what the data has seen least of.

    Its reward is the square root of the leverage, which is one over the number of visits in a table.
    """
    gamma = min(gamma, 0.99)
    if is_complete(batch.basis):
        novelty = batch.counts.flatten()[batch.pair].rsqrt()
        solution = table_backups(batch.rewarded(novelty), None, gamma=gamma, max_iterations=300, optimistic=True)
    else:
        settings = Damping.defaults(batch, gamma, warm=True, offline=True)  # no favour to recent rows
        settings = replace(settings, softness=0.2, caution=0, action_caution=0)
        leverage = SharedRidge(batch, settings.ridge, settings.advantage_ridge).leverage()[:, 0]
        solution = damped_backups(batch.rewarded(leverage.clamp_max(1).sqrt()[batch.target]), None, settings)
    return solution.weight_for_all(batch.seen)
