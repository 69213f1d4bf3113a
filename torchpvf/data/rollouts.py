"""Running policies in environments: ``collect`` and ``evaluate``."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from torchpvf.data.environments import EnvLike, EnvPool
from torchpvf.data.spaces import Spaces
from torchpvf.data.transitions import Transitions
from torchpvf.options import Count, Fraction, Natural, convert

EPISODE_CAP = 10_000  # steps, where the environment declares no time limit
EXPLORATION_CAP = 1_000  # the same while exploring, where a restart costs nothing
MAX_COPIES = 32

# From flat observations (n, width) and the copies that they are in (n,) to positions in `Spaces.labels`.
Chooser = Callable[[np.ndarray, np.ndarray], np.ndarray]


@runtime_checkable
class Agent(Protocol):
    @property
    def spaces(self) -> Spaces: ...

    def choose(self, rows: np.ndarray) -> np.ndarray: ...


Policy = Agent | Callable[[np.ndarray], Any]


class Record(NamedTuple):
    """One step of several episodes or copies."""

    stream: np.ndarray
    obs: np.ndarray
    action: np.ndarray
    next_obs: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


@dataclass(frozen=True)
class Evaluation:
    """Each episode's undiscounted return, its length, and whether it reached an end state."""

    returns: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray


class Walker:
    """Runs copies of an environment without end, so that episodes carry over from one walk to the next."""

    def __init__(self, pool: EnvPool, size: int, rng: np.random.Generator, cap: int | None = None) -> None:
        self.pool, self.cap = pool, cap or pool.time_limit or EXPLORATION_CAP
        self.size = pool.grow(size)
        self.obs = pool.reset(np.arange(self.size), rng)
        self.age = np.zeros(self.size, int)
        self.score = np.zeros(self.size)

    def walk(self, choose: Chooser, num_steps: int) -> tuple[Transitions, list[float]]:
        """Take exactly ``num_steps`` steps. Returns them, and the returns of the episodes that ended."""
        records, returns = [], []
        for taken in range(0, num_steps, self.size):
            count = min(self.size, num_steps - taken)
            which, obs = np.arange(count), self.obs[:count]
            action = choose(obs, which)
            next_obs, reward, terminated, truncated = self.pool.step(which, self.pool.spaces.decode(action))
            self.age[:count] += 1
            self.score[:count] += reward
            truncated |= self.age[:count] >= self.cap
            records.append(Record(which, obs, action, next_obs, reward, terminated, truncated))
            self.obs = np.concatenate([next_obs, self.obs[count:]])
            ended = (terminated | truncated).nonzero()[0]
            if len(ended):
                returns += self.score[ended].tolist()
                self.obs[ended] = self.pool.reset(ended)
                self.age[ended] = self.score[ended] = 0
        return to_transitions(records, self.pool.spaces), returns


def run_episodes(
    pool: EnvPool, choose: Chooser, num_episodes: int, rng: np.random.Generator, cap: int | None
) -> Iterator[Record]:
    """Run whole episodes, many at a time. ``Record.stream`` is the episode's number."""
    envs = pool.for_episodes(num_episodes)
    cap = cap or pool.time_limit or EPISODE_CAP
    size = envs.grow(min(num_episodes, MAX_COPIES if envs is pool else 1024))
    for first in range(0, num_episodes, size):
        which = np.arange(min(size, num_episodes - first))
        obs = envs.reset(which, rng)
        for age in range(1, cap + 1):
            action = choose(obs, which)
            next_obs, reward, terminated, truncated = envs.step(which, pool.spaces.decode(action))
            truncated |= age == cap
            yield Record(first + which, obs, action, next_obs, reward, terminated, truncated)
            going = ~(terminated | truncated)
            which, obs = which[going], next_obs[going]
            if not len(which):
                break


def to_transitions(records: list[Record], spaces: Spaces) -> Transitions:
    """Join records so that the steps of each episode or copy stand together."""
    stream, *columns = map(np.concatenate, zip(*records, strict=True))
    order = stream.argsort(kind="stable")
    obs, action, next_obs, reward, terminated, truncated = (column[order] for column in columns)
    return Transitions(obs, spaces.enumerated[action], reward, next_obs, terminated, truncated, spaces=spaces)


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
        env: A Gymnasium id, or a callable that returns a new environment.
        policy: An agent, or a function from one flat observation to an action label. By default, actions
            are uniformly random.
        epsilon: The chance that a random action replaces the policy's.
        max_episode_steps: Truncate episodes here. By default at the environment's time limit or, if it has
            none, at 1,000 steps (``num_steps``) or 10,000 (``num_episodes``).
        env_kwargs: Keyword arguments for the environment.
        action_bins: Values for each dimension of a Box action. By default 5 for one dimension, else 3.

    Example:
        >>> len(collect("MountainCar-v0", num_steps=300, seed=0))
        300
    """
    if (num_steps is None) == (num_episodes is None):
        raise ValueError("give either num_steps or num_episodes")
    cap = convert("max_episode_steps", max_episode_steps, Count | None)
    rng = np.random.default_rng(convert("seed", seed, Natural))
    with closing(EnvPool(env, env_kwargs, action_bins)) as pool:
        choose = policy_chooser(policy, pool, convert("epsilon", epsilon, Fraction), rng)
        if num_steps is None:
            count = convert("num_episodes", num_episodes, Count)
            return to_transitions(list(run_episodes(pool, choose, count, rng, cap)), pool.spaces)
        count = convert("num_steps", num_steps, Count)
        # A few long streams for speed, but each long enough to see whole episodes.
        size = int(np.clip(count // (4 * (cap or pool.time_limit or EXPLORATION_CAP)), 1, MAX_COPIES))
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
    """Run the greedy policy for ``num_episodes`` fresh episodes.

    Episodes stop at ``max_episode_steps``: by default the environment's time limit, or 10,000 steps.
    """
    count = convert("num_episodes", num_episodes, Count)
    cap = convert("max_episode_steps", max_episode_steps, Count | None)
    rng = np.random.default_rng(convert("seed", seed, Natural))
    result = Evaluation(np.zeros(count), np.zeros(count, int), np.zeros(count, bool))
    with closing(EnvPool(env, env_kwargs)) as pool:
        for step in run_episodes(pool, policy_chooser(agent, pool, 0.0, rng), count, rng, cap):
            result.returns[step.stream] += step.reward
            result.lengths[step.stream] += 1
            result.terminated[step.stream] = step.terminated
    return result


def random_chooser(num_actions: int, rng: np.random.Generator) -> Chooser:
    return lambda obs, which: (rng.random(len(obs)) * num_actions).astype(int)


def policy_chooser(policy: Policy | None, pool: EnvPool, epsilon: float, rng: np.random.Generator) -> Chooser:
    if policy is None:
        return random_chooser(len(pool.spaces.labels), rng)
    agent = policy if isinstance(policy, Agent) else None
    if agent is not None:
        mine = agent.spaces
        mine.require_fit(pool.spaces, "the agent")
        if mine.action_table is not None:  # the agent's bins, whatever the default is
            pool.spaces = replace(pool.spaces, labels=mine.labels, action_table=mine.action_table)
    labels = np.array(pool.spaces.labels)

    def choose(obs: np.ndarray, which: np.ndarray) -> np.ndarray:
        if agent is not None:
            chosen = labels.searchsorted(np.take(mine.labels, agent.choose(obs)))
        else:
            wanted = np.array([policy(row) for row in obs]).reshape(len(obs))  # type: ignore[operator]
            chosen = labels.searchsorted(wanted).clip(max=len(labels) - 1)
            if (labels[chosen] != wanted).any():
                raise ValueError(f"policy returned {wanted}; the action labels are {pool.spaces.labels}")
        if epsilon:
            return np.where(rng.random(len(obs)) < epsilon, rng.integers(len(labels), size=len(obs)), chosen)
        return chosen

    return choose
