"""A policy's return in networks that were fitted to a log."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import special

from torchpvf.data.transitions import RUN, Transitions
from torchpvf.estimation.actions import Actor
from torchpvf.estimation.dynamics import Coding, Member
from torchpvf.estimation.neighbors import Neighbors
from torchpvf.estimation.returns import Discount, Outcome, Question, Steps, Z

ROWS = 50_000  # that the networks are fitted to; they could not take in more
MEMBERS = 4  # fitted to different resamplings, so that they disagree where the log leaves room
STEPS = 60_000  # simulated for an estimate, in all
HAZARD = 0.25  # the chance of losing track of the process in a step that is one radius outside the data
MOST_LOST = 0.1  # of a supported policy's return
WORST_SHARE = 0.2  # of the worst case, which is charged for what is lost
BIAS = 0.015  # of the rewards' scale: what all members get wrong alike
FEWEST_ROWS = 200


class Rollouts(NamedTuple):
    """``(T, n)``, and zero after an episode's end."""

    running: np.ndarray
    reward: np.ndarray
    ended: np.ndarray
    outside: np.ndarray


class Simulator:
    """An ensemble of models of a log's process, with the log's own noise."""

    def __init__(self, data: Transitions, rng: np.random.Generator, members: int = MEMBERS) -> None:
        data = data.sample(ROWS, rng)
        self.coding, self.masks, self.dtype = Coding(data), data.next_mask, data.obs.numpy().dtype
        self.neighbors = Neighbors(self.coding.inputs, self.coding.count, rng)
        rows = np.arange(len(data))
        run = rows // min(RUN, max(len(data) // 100, 1))
        self.members = []
        for rescaling in np.linspace(1, 0, members).tolist():  # which way to carry noise over is open to doubt too
            repeats = np.bincount(rng.integers(run[-1] + 1, size=run[-1] + 1), minlength=run[-1] + 1)
            own = rows.repeat(repeats[run]) if members > 1 else rows[run % 8 != 7]
            self.members.append(Member(self.coding, torch.from_numpy(own), rescaling, rng))

    def roll_out(
        self, act: Actor, obs: np.ndarray, mask: np.ndarray | None, length: int, rng: np.random.Generator
    ) -> Rollouts:
        """Episodes from ``obs``, each in the member whose turn it is."""
        result = Rollouts(*(np.zeros((length, len(obs)), kind) for kind in (bool, float, bool, float)))
        which, kept = np.arange(len(obs)), np.ones(len(obs))
        for time in range(length):
            chosen = act((obs if self.dtype.kind == "f" else obs.round()).astype(self.dtype), mask)
            states, actions = torch.from_numpy(obs), self.coding.actions(torch.from_numpy(chosen))
            matters = torch.from_numpy(kept[which] > 0.01)
            like, outside = self.neighbors.find(self.coding.joined(states, actions), matters, rng)
            result.running[time, which], result.outside[time, which] = True, outside
            kept[which] *= 1 - hazard(outside)
            for place, member in enumerate(self.members):
                own = np.flatnonzero(which % len(self.members) == place)
                after, reward, stays = (x.numpy() for x in member.step(states[own], actions[own], like[own]))
                obs[own], result.reward[time, which[own]] = after, reward
                result.ended[time, which[own]] = rng.random(len(own)) >= stays
            going = ~result.ended[time, which]
            obs, which = obs[going], which[going]
            mask = None if self.masks is None else self.masks[like].numpy()[going]
            if not len(which):
                break
        return result

    def sample(self, act: Actor, question: Question, rng: np.random.Generator, steps: int, enough: int) -> Rollouts:
        """Batches of up to ``steps`` until there are ``enough``. Every member runs from the same starts."""
        data, members = question.data, len(self.members)
        length, order = question.discount.steps(0.03), rng.permutation(question.starts)
        count, parts = min(max(steps // length // members, 32), 500), list[Rollouts]()
        while sum(part.running.sum() for part in parts) < enough and len(parts) * count < 1_000:
            rows = order[(len(parts) * count + np.arange(count)) % len(order)].repeat(members)
            mask = None if data.mask is None else data.mask.numpy()[rows]
            parts.append(self.roll_out(act, data.obs.numpy()[rows].astype(float), mask, length, rng))
        return Rollouts(*(np.concatenate(columns, 1) for columns in zip(*parts, strict=True)))

    def outcome(self, act: Actor, question: Question, rng: np.random.Generator) -> Outcome:
        data, discount, members = question.data, question.discount, len(self.members)
        runs = self.sample(act, question, rng, STEPS, STEPS // 2)
        returns = returns_of(runs, members, discount)
        value = float(returns.mean())
        error = float(np.hypot(_error(returns, len(question.starts)), _bias(data, discount)))
        timed = float(returns_of(runs, members, question.timed).mean()) - value
        doubt = None if len(data) >= FEWEST_ROWS else f"{len(data)} rows are too few to learn the process from"
        share, charge, fall, rise = straying(runs, returns, question, MOST_LOST)
        if share <= MOST_LOST:
            return Outcome(value, value - error, value + error, timed, doubt)
        doubt = doubt or f"the policy leaves the data: {share:.0%} of its return lies past steps unlike any in the log"
        beyond = min(share / MOST_LOST - 1, 1)
        high = min(value + error + beyond * rise, max(value, discount.bounds(data)[1]))
        return Outcome(value - charge, value - error - beyond * fall, high, timed, doubt)


class Straying(NamedTuple):
    share: float  # of the return, which lies past steps that are unlike any in the log
    charge: float  # what is taken off the return for that
    fall: float  # how much less it would be at worst
    rise: float  # and how much more at best


def straying(runs: Rollouts, returns: np.ndarray, question: Question, tolerated: float) -> Straying:
    """From where the log ends, things may go as badly or as well as anywhere, or stop in a way that it never saw."""
    weight = question.discount.gamma ** np.arange(len(runs.reward))[:, None]
    lost = -np.diff((1 - hazard(runs.outside)).cumprod(0), axis=0, prepend=1) / returns.size
    ahead = returns.ravel() - (weight * runs.reward).cumsum(0) + weight * runs.reward
    worst, best = (weight * bound for bound in question.discount.bounds(question.data))
    fall, stop, rise = (float((lost * gap.clip(0)).sum()) for gap in (ahead - worst, ahead, best - ahead))
    share = float((lost * weight).sum())
    return Straying(share, float(np.clip(share / tolerated - 1, 0, 1)) * max(WORST_SHARE * fall, stop), fall, rise)


def _bias(data: Transitions, discount: Discount) -> float:
    ending = float(data.terminated.double().mean())
    scale = (data.reward - (0 if ending else data.reward.mean())).abs().mean()
    return BIAS * float(scale) * discount.total(survival=1 - ending)


def _error(returns: np.ndarray, num_starts: int) -> float:
    """The half-width of a 90% interval for the mean of ``returns`` ``(n, members)``, by analysis of variance."""
    count, members = returns.shape
    noise = (returns - returns.mean(1, keepdims=True)).var(0, ddof=1).sum() / (members - 1)
    of_models = max(returns.mean(0).var(ddof=1) - noise / count, 0)
    of_starts = max(returns.mean(1).var(ddof=1) - noise / members, 0) / min(count, num_starts)
    luck = Z * (of_starts + noise / returns.size) ** 0.5
    return float(np.hypot(special.stdtrit(members - 1, 0.95) * of_models**0.5, luck))


def hazard(outside: np.ndarray) -> np.ndarray:
    return np.minimum(HAZARD * outside**2, 1)


def returns_of(runs: Rollouts, members: int, discount: Discount) -> np.ndarray:
    """``(n, members)``."""
    returns = []
    for place in range(members):
        running, reward, ended, _ = (column[:, place::members] for column in runs)
        time, episode = running.nonzero()
        returns.append(Steps(episode, time, reward[running], ended[running]).returns(discount))
    return np.stack(returns, 1)
