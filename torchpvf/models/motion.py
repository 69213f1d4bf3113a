"""Which columns of a state say where it is, and how directly the actions move them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from torchpvf.data.transitions import Transitions

FEW_VALUES = 16  # a column with no more than these is a flag or a mode
SELDOM = 0.02  # of the steps: any other column that changes less often is a setting, such as a goal
APART = 1e4  # steps: the distance between modes that never change
RATE = 0.9  # the correlation with another column's change that makes a column its rate
OBEYS = 0.1  # the median miss of a linear model, as a share of the actions' effect, up to which it is the truth
DIRECT = 0.5  # the same, up to which the controls set the direction of a move
NOISY = 1.5  # the same, if what is missed is only noise
PATTERN = 0.5  # misses that differ less between like steps than this share of between others are not noise
ECHO = 0.05  # of a column's variance: if the step before explains less, the column is noise
FAST = 0.998  # the quantile of the data's speeds at which an agent travels


@dataclass(frozen=True)
class Motion:
    """Found from the steps alone.

    A velocity that the actions can set freely is no part of the graph: it is what moves the rest, and a feedback
    law holds it. Where other forces compete with the actions, as gravity does on a pendulum, it is a coordinate.

    Attributes:
        scale: ``(width,)``, one over a typical step in each column that says where a state is, else zero.
        twin: ``(width,)``, the first column that each one is a copy of, or itself.
        rates: The columns of those free velocities.
        speed, push: ``(rates,)`` their usual greatest size, and ``(actions, rates)`` what the actions add to them.
        stride: ``(controls, d)``, the move that each control makes in the graph's coordinates. It is empty if the
            controls, which are the rates or else the actions, do not set the direction of a move.
        drifts: Whether they do not because the state moves on by itself, as a pendulum's does.
        continuous: Whether the actions are.
    """

    scale: np.ndarray
    twin: np.ndarray
    rates: np.ndarray
    speed: np.ndarray
    push: np.ndarray
    stride: np.ndarray
    drifts: bool = False
    continuous: bool = False

    @property
    def factor(self) -> np.ndarray:
        """``scale``, with each column counted once."""
        return self.scale * (self.twin == np.arange(len(self.twin)))

    def controls(self, data: Transitions) -> np.ndarray:
        """``(N, controls)``, what moves the graph's coordinates: the rates if there are any, else the actions."""
        action = _action_features(data)
        if not len(self.rates):
            return action
        return np.asarray((data.obs.numpy()[:, self.rates] + action @ self.push) / self.speed)  # before any collision

    @classmethod
    def from_lists(cls, saved: dict[str, Any]) -> "Motion":
        kinds, flags = {"twin": int, "rates": int}, {name: saved[name] for name in ("drifts", "continuous")}
        fields: dict[str, Any] = {name: np.array(value, kinds.get(name, float)) for name, value in saved.items()}
        return cls(**fields | flags)

    @classmethod
    def of_table(cls, width: int) -> "Motion":
        return cls(np.ones(width), np.arange(width), np.zeros(0, int), np.zeros(0), np.zeros(0), np.zeros(0))

    @classmethod
    def fit(cls, data: Transitions, *, free_rates: bool = True) -> "Motion":
        obs, action, next_obs = data.obs.double().numpy(), _action_features(data), data.next_obs.double().numpy()
        change = next_obs - obs
        step, spread = abs(change).mean(0), obs.std(0)
        few = np.array([len(np.unique(column)) <= FEW_VALUES for column in obs.T])
        moving = (change != 0).mean(0) >= SELDOM
        scale = _over(1, step) * (moving | few) + _over(APART, spread) * (few & (step == 0) & (np.ptp(obs, axis=0) > 0))
        foreseen = np.square(_correlations(np.c_[obs, action], next_obs)).max(0) >= ECHO
        moving &= foreseen | ~foreseen.any()
        scale *= foreseen | ~foreseen.any() | (step == 0)
        if not moving.any():
            scale = _over(1, np.r_[obs, next_obs].std(0))
        twin = ((abs(_correlations(obs, obs)) > 1 - 1e-9) | np.eye(len(step), dtype=bool)).argmax(1)
        own = moving & (twin == np.arange(len(twin)))

        drives = (abs(_correlations(next_obs, change)) > RATE) & own[:, None] & own & ~np.eye(len(own), dtype=bool)
        rates, push = np.flatnonzero(drives.any(1) & free_rates), np.zeros(0)
        if len(rates):
            weight, miss = _robust_fit(np.c_[action, obs[:, rates]], change[:, rates])
            push = weight[: action.shape[1]]
            effect = (action - action.mean(0)) @ push
            strengths = np.linalg.svd(effect * _over(1, effect.std(0)), compute_uv=False)
            free = (miss < OBEYS * effect.std(0)).all() and strengths[-1] > 0.1 * strengths[0]
            if not free or len(rates) == own.sum():
                rates, push = rates[:0], np.zeros(0)
        scale[np.isin(twin, rates)] = 0
        speed = np.quantile(abs(next_obs[:, rates]), FAST, axis=0) + 1e-300
        controls = next_obs[:, rates] / speed if len(rates) else action
        graph = (scale > 0) & (twin == np.arange(len(twin)))
        stride, miss = _robust_fit(controls, (change * scale)[:, graph])
        relative = (miss / (controls @ stride).std(0).clip(1e-300))[own[graph]].max(initial=0)
        if relative > DIRECT and len(rates):
            return cls.fit(data, free_rates=False)
        drifts = False
        if relative > DIRECT:
            drifts, bends = _patterns((obs * scale)[:, graph], controls, (change * scale)[:, graph] - controls @ stride)
            stride = np.zeros(0) if drifts or bends or relative > NOISY else stride
        return cls(scale, twin, rates, speed, push, stride, drifts, data.spaces.continuous)


def _patterns(points: np.ndarray, controls: np.ndarray, misses: np.ndarray) -> tuple[bool, bool]:
    """Whether the ``misses`` of a linear model depend on the state, and whether on the controls, or are just noise."""
    rows = np.flatnonzero(np.diff(points, axis=0).any(1))[::3]  # so that a step's neighbour is seldom the next one
    if len(rows) < 3:
        return False, False
    some = rows[:: -(-len(rows) // 500)]
    shuffled = controls + 1e-6 * np.random.default_rng(0).random((len(controls), 1))  # ties fall at random
    peers = [rows[cKDTree(x[rows]).query(x[some], 2)[1][:, 1]] for x in (np.c_[points, 3 * controls], shuffled)]
    both, acted, unlike = (np.median(abs(misses[some] - misses[other]), 0) for other in (*peers, np.roll(some, 99)))
    return bool((both < PATTERN * acted).any()), bool((acted < PATTERN * unlike).any())


def _action_features(data: Transitions) -> np.ndarray:
    """``(N, n)``: one-hot, or continuous actions within ±1."""
    if not data.spaces.continuous:
        return np.eye(len(data.spaces.labels))[data.action_index.numpy()]
    low, high = data.spaces.extent
    if not np.isfinite(high - low).all():
        raise ValueError("Box actions need finite bounds; give the action space bounds")
    return np.asarray((2 * data.action.numpy() - low - high) / (high - low).clip(1e-300))


def _over(top: float, values: np.ndarray) -> np.ndarray:
    return np.divide(top, values, out=np.zeros(values.shape), where=values > 0)


def _correlations(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = ((x - x.mean(0)) * _over(1, x.std(0)) for x in (a, b))
    return a.T @ b / len(a)


def _robust_fit(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Least absolute deviations, which collisions and jumps do not bend: the weights, and each median miss."""
    weights = np.zeros((inputs.shape[1], targets.shape[1]))
    for column, target in enumerate(targets.T):
        weighted = inputs
        for _ in range(10):
            weights[:, column] = np.linalg.lstsq(weighted.T @ inputs, weighted.T @ target)[0]
            miss = abs(target - inputs @ weights[:, column])
            weighted = inputs / np.maximum(miss, 0.01 * abs(target).mean() + 1e-100)[:, None]
    return weights, np.median(abs(targets - inputs @ weights), axis=0)
