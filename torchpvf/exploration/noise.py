"""Exploring continuous actions: Gaussian noise on the policy, and short episodes in every other copy."""

from collections import defaultdict

import numpy as np

from torchpvf import defaults
from torchpvf.control.agent import LinearAgent
from torchpvf.data.spaces import Spaces
from torchpvf.data.walker import Chooser


def noisy_policy(agent: LinearAgent, spaces: Spaces, noise: float, rng: np.random.Generator) -> Chooser:
    """The agent's actions, or before it has any the middle ones, plus noise that is correlated between steps.

    Its level is drawn from 0 to twice ``noise`` half-ranges for each stretch of steps. So the model sees both what
    the policy does undisturbed and what other actions do, whichever the task can bear.
    """
    low, high = np.array([spaces.action_low, spaces.action_high])
    memory, waiting = defaults.NOISE_MEMORY, defaultdict[int, list[np.ndarray]](list)

    def stretch() -> list[np.ndarray]:
        draws = rng.standard_normal((defaults.NOISE_STRETCH, len(low)))
        for step in range(1, len(draws)):
            draws[step] = memory * draws[step - 1] + (1 - memory**2) ** 0.5 * draws[step]
        return list(draws * (high - low) / 2 * (2 * noise * rng.random() if agent.fitted else defaults.FIRST_NOISE))

    def behave(obs: np.ndarray, which: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        for copy in which.tolist():
            waiting[copy] = waiting[copy] or stretch()
        actions = agent.head.choose(agent.basis.snapshot()(obs)) if agent.fitted else (low + high) / 2
        return spaces.decode(actions + np.array([waiting[copy].pop() for copy in which.tolist()]))  # type: ignore[no-any-return, unused-ignore]

    return behave


def episode_caps(gamma: float) -> np.ndarray:
    """No cap, then the discount's horizon. Whole episodes alone would show few starts, such as a reacher's targets."""
    return np.array([np.inf, round(1 / (1 - gamma))])
