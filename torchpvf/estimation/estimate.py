"""A policy's return, estimated from a log."""

import weakref
import zlib
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from torchpvf import defaults, limits
from torchpvf.data.policies import Policy, agent_of
from torchpvf.data.transitions import Transitions
from torchpvf.estimation.actions import actor
from torchpvf.estimation.fingerprint import overlaps
from torchpvf.estimation.returns import Discount, Outcome, Question, Steps
from torchpvf.estimation.simulation import Simulator
from torchpvf.estimation.table import TableModel
from torchpvf.graph.modes import full_float32
from torchpvf.options import Count, Fraction, Natural, convert

Starts = Literal["episodes", "anywhere"]

SLIGHT = 0.15  # of a return's weight: a time limit that cuts off no more is covered by the interval
FEWEST_EPISODES = 30
WIDTH = limits.OBSERVATION_WIDTH._replace(way_out="estimate from a short state vector")
STEPS = limits.Limit("the number of steps that count", 50_000, "lower gamma, or give a horizon")

_simulators: weakref.WeakKeyDictionary[Transitions, tuple[int, Simulator]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Estimate:
    """A policy's discounted return.

    Attributes:
        value: If it is not ``supported``, it errs on the low side.
        interval: ``(low, high)``, which is meant to hold the true return nine times in ten.
        reason: Why the log cannot support the value; ``None`` if it can.
        logged: The return that the log itself shows, from the same starts.
        num_starts: How many states the return is a mean over.
    """

    value: float
    interval: tuple[float, float]
    supported: bool
    reason: str | None
    logged: float
    gamma: float
    num_starts: int

    def __str__(self) -> str:
        low, high = self.interval
        places = int(np.clip(1 - np.floor(np.log10(high - low or 1)), 0, 12))
        value, low_text, high_text, logged = (f"{x:,.{places}f}" for x in (self.value, low, high, self.logged))
        text = f"{value} (90%: {low_text} to {high_text}); the logged controller: {logged}"
        return text if self.supported else f"{text}. NOT SUPPORTED: {self.reason}"


def estimate_return(
    policy: Policy,
    data: Transitions,
    *,
    gamma: float = defaults.GAMMA,
    horizon: int | None = None,
    starts: Starts = "episodes",
    seed: int = 0,
) -> Estimate:
    """What a policy would earn, from a model of the process that is fitted to a log. Nothing else is run.

    The model is kept for as long as the log, so further policies take less time.

    Args:
        policy: An agent, or a function of one observation, which may be random but must keep no memory. It gets a
            flat row, which also answers to the log's column names.
        horizon: Count only so many steps. By default an episode goes on until it terminates, past any time limit;
            with ``gamma=1``, for as long as the longest in the log.
        starts: Where the log's episodes start, or ``"anywhere"`` along them, for a process that never ends.

    Example:
        >>> import torchpvf as pvf
        >>> log = pvf.collect("FrozenLake-v1", 20_000, env_kwargs={"is_slippery": False}, seed=0)
        >>> way = {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}
        >>> estimate = estimate_return(lambda obs: way.get(int(obs[0]), 0), log, gamma=0.9)
        >>> round(estimate.value, 4), round(0.9**5, 4), estimate.supported
        (0.5905, 0.5905, True)
    """
    if not isinstance(data, Transitions):
        raise ValueError(f"data must be Transitions, not {type(data).__name__}; read_transitions reads a file")
    gamma, horizon = convert("gamma", gamma, Fraction), convert("horizon", horizon, Count | None)
    starts, seed = convert("starts", starts, Starts), convert("seed", seed, Natural)
    steps = Steps.of(data)
    longest = int(steps.time.max()) + 1
    discount = timed = Discount(gamma, horizon or (longest if gamma == 1 else None))
    STEPS.check(discount.steps(0.03))
    if starts == "anywhere":
        steps = Steps.of(data, discount.steps(SLIGHT))
    elif horizon is None and data.truncated.any() and gamma**longest <= SLIGHT:
        timed = Discount(gamma, longest)
    question = Question(data, np.flatnonzero(steps.time == 0), discount, timed)
    value, low, high, shift, reason = _outcome(policy, question, seed)
    if starts == "episodes" and _unordered(data, len(question.starts)) and gamma:
        reason = "the log's rows do not follow each other, so its starts are unknown; map episode, or start anywhere"
    if not data.reward.any():
        reason = "every reward in the log is 0, so it cannot tell what one that it lacks is worth"
    if reason is None and high - low > np.ptp(discount.bounds(data)) / 2 > 0:
        reason = "the interval spans most of the possible returns; more rows are needed"
    interval = float(low + min(shift, 0)), float(high + max(shift, 0))
    logged = float(steps.returns(discount).mean())
    return Estimate(float(value), interval, reason is None, reason, logged, gamma, len(question.starts))


def held_out(data: Transitions, gamma: float) -> tuple[Transitions, Transitions, Starts] | None:
    """Rows to fit on, a third of the episodes to estimate on, and where to start in those; ``None`` for a tiny log.

    A log of a few long episodes, or of rows in no order, is parted by stretches.
    """
    steps = Steps.of(data)
    lengths = np.bincount(steps.episode)
    whole = len(lengths) >= FEWEST_EPISODES and lengths.max() <= len(data) / 10 and not _unordered(data, len(lengths))
    if not whole:
        steps = Steps.of(data, Discount(gamma, max(len(data) // FEWEST_EPISODES, 2)).steps(SLIGHT))
    held = np.random.default_rng(0).permutation(steps.episode.max() + 1)[steps.episode] % 3 == 2
    if held.sum() < FEWEST_EPISODES:
        return None
    test = data[held]
    test.episode = torch.from_numpy(steps.episode[held])
    return data[~held], test, "episodes" if whole else "anywhere"


def _unordered(data: Transitions, episodes: int) -> bool:
    return bool(episodes > 0.9 * len(data) > 2 * data.ended.sum())


def is_table(data: Transitions) -> bool:
    return not data.spaces.continuous and defaults.basis_name(data.spaces, data) == "tabular"


def _outcome(policy: Policy, question: Question, seed: int) -> Outcome:
    data = question.data
    act = actor(policy, data.spaces)
    act(data.obs[:1].numpy(), None if data.mask is None else data.mask[:1].numpy())  # fail before the fit
    if is_table(data):
        model = TableModel(question)
        marks = getattr(agent_of(policy), "facts", {}).get("fitted_to", [])
        return model.outcome(model.chances(act), fitted=overlaps(marks, data))
    WIDTH.check(data.spaces.obs_width)
    key = zlib.crc32(str(seed).encode())
    for column in (data.obs, data.action, data.reward, data.next_obs, data.terminated):  # the user may change them
        key = zlib.crc32(column.contiguous().numpy().data, key)
    with torch.no_grad(), full_float32():
        if data not in _simulators or _simulators[data][0] != key:
            _simulators[data] = key, Simulator(data, np.random.default_rng([seed, 0]))
        return _simulators[data][1].outcome(act, question, np.random.default_rng([seed, 1]))
