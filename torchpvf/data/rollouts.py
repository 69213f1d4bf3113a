"""Running policies in environments: ``collect`` and ``evaluate``."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from torchpvf.data.environments import EnvLike, EnvPool
from torchpvf.data.policies import Policy, agent_of, is_formula, policy_chooser
from torchpvf.data.transitions import Transitions
from torchpvf.data.walker import (
    EXPLORATION_CAP,
    MAX_COPIES,
    MAX_VECTORIZED,
    Record,
    Walker,
    run_episodes,
    to_transitions,
)
from torchpvf.options import Count, Fraction, Natural, convert


@dataclass(frozen=True)
class Evaluation:
    """Each episode's undiscounted return, its length, and whether it reached an end state."""

    returns: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray


def collect(
    env: EnvLike,
    num_steps: int | None = None,
    *,
    num_episodes: int | None = None,
    policy: Policy | None = None,
    epsilon: float = 0.0,
    max_episode_steps: int | None = None,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    action_bins: int | None = None,
) -> Transitions:
    """Gather exactly ``num_steps`` steps, or ``num_episodes`` whole episodes.

    Args:
        env: A Gymnasium id, an environment, a vector environment, or a callable that returns one.
        policy: An agent, or a function from one flat observation to what ``env.step`` takes. One that has the
            parameter ``mask`` also gets ``info["action_mask"]``. By default, actions are uniformly random.
        epsilon: The chance that a random action replaces the policy's.
        max_episode_steps: Replaces the environment's time limit. If there is neither, ``num_episodes`` stop at
            10,000 steps, and the episodes of ``num_steps`` at 1,000, then 2,000, 4,000 and so on.
        env_kwargs: Keyword arguments for the environment.
        action_bins: Take only this many values in each dimension of a Box action: the nearest to the policy's.

    Example:
        >>> len(collect("MountainCar-v0", num_steps=300, seed=0))
        300
    """
    if (num_steps is None) == (num_episodes is None):
        raise ValueError("give either num_steps or num_episodes")
    cap = convert("max_episode_steps", max_episode_steps, Count | None)
    rng, epsilon = np.random.default_rng(convert("seed", seed, Natural)), convert("epsilon", epsilon, Fraction)
    with closing(EnvPool(env, env_kwargs, action_bins, max_episode_steps=cap)) as pool:
        if num_steps is None:
            return to_transitions(list(_episodes(policy, pool, num_episodes, epsilon, rng)), pool.spaces)
        count, choose = convert("num_steps", num_steps, Count), policy_chooser(policy, pool, epsilon, rng)
        # A few long streams for speed, but each long enough to see whole episodes.
        size = int(np.clip(count // (4 * (pool.time_limit or EXPLORATION_CAP)), 1, _most_copies(policy)))
        if pool.time_limit is None:  # only a long stream gets to the long episodes
            size = int(size**0.5)
        return Walker(pool, size, rng, cap).walk(choose, count)[0]


def evaluate(
    agent: Policy,
    env: EnvLike,
    num_episodes: int = 100,
    *,
    seed: int = 0,
    max_episode_steps: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Run the greedy policy for ``num_episodes`` fresh episodes. The arguments are as in ``collect``.

    Episodes stop at ``max_episode_steps``: by default the environment's time limit, or 10,000 steps.
    """
    count = convert("num_episodes", num_episodes, Count)
    cap = convert("max_episode_steps", max_episode_steps, Count | None)
    rng = np.random.default_rng(convert("seed", seed, Natural))
    result = Evaluation(np.zeros(count), np.zeros(count, int), np.zeros(count, bool))
    with closing(EnvPool(env, env_kwargs, max_episode_steps=cap)) as pool:
        steps = ((step.stream, step.reward, step.terminated) for step in _episodes(agent, pool, count, 0.0, rng))
        while block := list(islice(steps, 256)):
            episode, reward, terminated = map(np.concatenate, zip(*block, strict=True))
            np.add.at(result.returns, episode, reward)
            np.add.at(result.lengths, episode, 1)
            result.terminated[episode[terminated]] = True
    return result


def _most_copies(policy: Policy | None) -> int:
    """A function gains nothing from a batch, and may remember its last observation, as a PID controller does."""
    return MAX_COPIES if policy is None or agent_of(policy) else 1


def _episodes(
    policy: Policy | None, pool: EnvPool, num_episodes: int | None, epsilon: float, rng: np.random.Generator
) -> Iterator[Record]:
    count, most = convert("num_episodes", num_episodes, Count), _most_copies(policy)
    choose = policy_chooser(policy, pool, epsilon, rng)
    copies = pool.vectorized(min(count, MAX_VECTORIZED)) if count >= 4 and (most > 1 or is_formula(policy)) else None
    thrifty = policy is not None and not epsilon
    return run_episodes(pool, choose, count, rng, None, copies=copies, most_copies=most, thrifty=thrifty)
