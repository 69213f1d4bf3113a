"""Stepping a pool of environments: without end, or for whole episodes."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from torchpvf.data.copies import Copies
from torchpvf.data.environments import EnvPool
from torchpvf.data.spaces import Spaces
from torchpvf.data.transitions import Transitions

EPISODE_CAP = 10_000  # steps, where the environment declares no time limit
EXPLORATION_CAP, HORIZONS = 1_000, 3  # the same while exploring, at first: this many steps, or 3 / (1 - γ)
MAX_COPIES, MAX_VECTORIZED = 32, 1024
MAKING_SECONDS = 0.1  # that may go into copies of an environment before any has paid for itself

# From flat observations (n, width), the copies that they are in (n,) and their action masks (n, actions), if
# there are any, to the environment's actions.
Chooser = Callable[[np.ndarray, np.ndarray, np.ndarray | None], np.ndarray]


class Record(NamedTuple):
    """One step of several streams, each of which is a copy or an episode."""

    stream: np.ndarray
    episode: np.ndarray
    obs: np.ndarray
    mask: np.ndarray | None
    action: np.ndarray
    next_obs: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    next_mask: np.ndarray | None

    def part(self, rows: slice) -> "Record":
        return Record._make(None if field is None else field[rows] for field in self)


class Episodes(NamedTuple):
    """The episodes that ended in a walk."""

    returns: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    first_obs: np.ndarray
    copy: np.ndarray


class Walker:
    """Runs copies of an environment without end, so that episodes carry over from one walk to the next.

    Args:
        size: The copies to use. A vector environment has its own number, and an instance is one.
        cap: Cut episodes after this many steps. Where there is neither this nor a time limit, they are cut after
            a few horizons of ``gamma``, and each time that happens the copy's next may be twice as long.

    Attributes:
        caps: ``(size,)``, a further cap for each copy, which the caller may change between walks. It does not hold
            in a vector environment that cannot restart one copy alone.
    """

    def __init__(
        self, pool: EnvPool, size: int, rng: np.random.Generator, cap: int | None = None, *, gamma: float = 0.99
    ) -> None:
        self.pool, self.copies = pool, pool.copies
        self.size = self.copies.grow(size)
        self.caps, self._rng = np.full(self.size, math.inf), rng
        self._grows = not (cap or pool.time_limit)
        first = max(EXPLORATION_CAP, HORIZONS / (1 - gamma)) if gamma < 1 and self.copies.restarts_singly else math.inf
        self._limits = np.full(self.size, cap or pool.time_limit or first, float)
        self._episode = np.arange(self.size)
        self._first_obs: dict[int, np.ndarray] = {}
        self._surplus: Record | None = None
        self._reset()

    def _reset(self) -> None:
        self.copies.reset(self.size, self._rng)
        self._age, self._score, self._starting = [0] * self.size, [0.0] * self.size, set(range(self.size))
        self.pool.release()

    def walk(self, choose: Chooser, num_steps: int) -> tuple[Transitions, Episodes]:
        """The next ``num_steps`` steps. What a vector environment takes beyond them is kept for the next walk."""
        if self.pool.disturbed:  # as by a callback that evaluates in the same instance
            self._episode += self._episode.max() + 1
            self._reset()
        copies, every = self.copies, np.arange(self.size)
        records = [self._surplus] if self._surplus else []
        left = num_steps - sum(len(record.stream) for record in records)
        finished: list[tuple[Any, ...]] = []
        caps = self._present_caps()
        while left > 0:
            which = copies.ready(every) if copies.lockstep else every if left >= self.size else every[:left]
            if not len(which):
                copies.step(which, which)
                continue
            obs, mask = copies.observe(which)
            if self._starting:
                self._note_starts(which, obs)
            action = choose(obs, which, mask)
            step = copies.step(which, action)
            records.append(Record(which, self._episode[which], obs, mask, action, *step))
            left, ended = left - len(which), []
            # For the few copies that there are, a plain loop is quicker than array operations.
            outcomes = (part.tolist() for part in (which, step.reward, step.terminated, step.truncated))
            for place, (copy, reward, terminated, truncated) in enumerate(zip(*outcomes, strict=True)):
                self._age[copy] += 1
                self._score[copy] += reward
                if self._age[copy] >= caps[copy]:
                    step.truncated[place] = truncated = True
                if terminated or truncated:
                    ended.append(copy)
                    finished.append(self._finish(copy, terminated))
            if ended:
                copies.restart(np.array(ended))
                caps = self._present_caps()
        self.pool.release()
        self._surplus = records[-1].part(slice(left, None)) if left else None
        records[-1] = records[-1].part(slice(left or None))
        returns, lengths, terminated, first_obs, copy = zip(*finished, strict=True) if finished else [()] * 5
        starts = np.reshape(first_obs, (-1, self.pool.spaces.obs_width))
        episodes = Episodes(
            np.array(returns), np.array(lengths, int), np.array(terminated, bool), starts, np.array(copy, int)
        )
        return to_transitions(records, self.pool.spaces), episodes

    @property
    def age(self) -> np.ndarray:
        """``(size,)``, the steps of each copy's episode so far."""
        return np.array(self._age)

    def _present_caps(self) -> list[float]:
        return list((np.minimum(self.caps, self._limits) if self.copies.restarts_singly else self._limits).tolist())

    def _note_starts(self, which: np.ndarray, obs: np.ndarray) -> None:
        for place, copy in enumerate(which.tolist()):
            if copy in self._starting:
                self._starting.remove(copy)
                self._first_obs[copy] = obs[place]

    def _finish(self, copy: int, terminated: bool) -> tuple[Any, ...]:
        summary = self._score[copy], self._age[copy], terminated, self._first_obs[copy], copy
        if self._grows and self._age[copy] >= self._limits[copy]:
            self._limits[copy] *= 2
        self._age[copy], self._score[copy], self._episode[copy] = 0, 0.0, self._episode.max() + 1
        self._starting.add(copy)
        return summary


def run_episodes(
    pool: EnvPool,
    choose: Chooser,
    num_episodes: int,
    rng: np.random.Generator,
    cap: int | None,
    *,
    copies: Copies | None = None,
    most_copies: int = MAX_COPIES,
    thrifty: bool = False,
) -> Iterator[Record]:
    """Run whole episodes, many at a time. ``Record.stream`` is the episode's number.

    Args:
        thrifty: Spend no more time on making copies than on choosing actions, which is all that copies speed up.
            An episode's seed does not depend on their number, but the draws of a random ``choose`` would.
    """
    copies, cap = copies or pool.copies, cap or pool.time_limit or EPISODE_CAP
    first, allowance = 0, MAKING_SECONDS if thrifty else math.inf
    while first < num_episodes:
        began = time.perf_counter()
        size = min(copies.grow(min(num_episodes - first, most_copies), allowance), num_episodes - first)
        allowance -= time.perf_counter() - began
        copies.reset(size, rng)
        which = copies.ready(np.arange(size))
        episode = first + np.arange(len(which))
        first += len(which)
        for age in range(1, cap + 1):
            if not len(which):
                break
            obs, mask = copies.observe(which)
            began = time.perf_counter()
            action = choose(obs, which, mask)
            allowance += time.perf_counter() - began
            step = copies.step(which, action)
            if age == cap:
                step.truncated[...] = True
            yield Record(episode, episode, obs, mask, action, *step)
            if np.count_nonzero(ended := step.terminated | step.truncated):
                which, episode = which[~ended], episode[~ended]


def to_transitions(records: list[Record], spaces: Spaces) -> Transitions:
    """Join records so that the steps of each stream stand together."""
    columns = dict(zip(Record._fields, zip(*records, strict=True), strict=True))
    if any(mask is not None for mask in columns["mask"] + columns["next_mask"]):
        allowed = np.ones((max(map(len, columns["stream"])), len(spaces.labels)), bool)
        for name in ("mask", "next_mask"):
            given = zip(columns[name], columns["stream"], strict=True)
            columns[name] = tuple(allowed[: len(stream)] if mask is None else mask for mask, stream in given)
    order = np.concatenate(columns.pop("stream")).argsort(kind="stable")
    fields: dict[str, Any] = {
        name: np.concatenate(parts)[order] for name, parts in columns.items() if parts[0] is not None
    }
    return Transitions(**fields, spaces=spaces)
