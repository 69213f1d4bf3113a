"""Rewards that are added in the model while the real ones are too rare to climb."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchpvf import defaults
from torchpvf.models.dynamics import Dynamics
from torchpvf.regression.ridge import Ridge


def informative_rows(model: Dynamics) -> int:
    """How many rows end their episode, or have a reward that is not just a cost of the action."""
    actions, rewards = model.actions.double(), model.rewards.double()
    features = pad(torch.cat([actions, actions.square(), actions.abs()], 1), (0, 1), value=1.0)
    ridge = Ridge(features, torch.full_like(features[0], 1e-6), model.alive.double())
    rest = (rewards - features @ ridge.solve(rewards)).where(model.alive, torch.inf)
    low, high = model.reward_range
    return int((~((rest - rest.median()).abs() <= 0.05 * (high - low) + 1e-6)).sum())


def novelty(visited: Tensor, states: Tensor, generator: torch.Generator) -> Tensor:
    """``(n,)`` one over the root of the visits to each of ``states``, in its least visited pair of columns.

    A sparse reward depends on few columns, and pairs are covered far sooner than the whole space. The
    result is about 1 at most.
    """
    low, width, bins = states.amin(0), states.shape[1], defaults.NOVELTY_BINS
    size = (states.amax(0) - low).clamp_min(1e-9) / bins
    pairs = torch.triu_indices(width, width, int(width > 1))
    first, second = pairs[:, torch.randperm(pairs.shape[1], generator=generator)[: defaults.NOVELTY_PAIRS]]

    def cells(rows: Tensor) -> Tensor:
        place = ((rows - low) / size).clamp(0, bins - 1).long()
        return (torch.arange(len(first)) * bins + place[:, first]) * bins + place[:, second]

    counts = cells(visited).flatten().bincount(minlength=len(first) * bins**2)
    roots = (len(first) + counts[cells(states)].amin(1)).rsqrt()  # of many pairs, some have few visits by chance
    return (roots / roots.quantile(0.98)).clamp_max(1.5)


def rare_reward_shaping(model: Dynamics) -> Callable[[Tensor], Tensor] | None:
    """A wide hill around the states where a rare reward was found, or ``None`` if rewards are not rare.

    A sparse logistic regression tells those states from the rest, and so finds the columns that matter and the
    way to go in each. Its log odds are tempered until enough of the data feels them: once for a wide foot,
    and once for a sharp peak. The hill shrinks as the reward grows common, and is gone once fewer than half of
    the rows have the usual reward.
    """
    (low, high), usual = model.reward_range, model.rewards[model.alive]
    if high <= low:
        return None
    excess = (model.rewards - usual.median()) / (high - low)
    rare = model.alive & (excess > 0.01)
    share, flat = float(rare.double().mean()), float((excess[model.alive].abs() <= 0.01).double().mean())
    if not share or flat <= 0.5:
        return None
    # Each episode that found the reward counts the same. One that stayed there says little more about where it is.
    episode = model.episode[rare]
    chance = 1 / episode.bincount()[episode].double()
    rows = rare.nonzero()[torch.searchsorted(chance.cumsum(0), torch.linspace(0, 0.999, 500) * chance.sum()), 0]
    found = model.next_states[rows]
    middle = model.coordinates.lift(found).median(0).values

    def features(states: Tensor) -> Tensor:
        offset = model.coordinates.lift(states) - middle
        return pad(torch.cat([offset, (offset.square() + 0.1).sqrt()], 1), (0, 1), value=1.0)

    known, found = features(model.next_states[:: model.rows // 3_000 + 1]), features(found)
    others = features(model.next_states[_controls(model.episode, rows, rare)])
    weight = _sparse_logistic(found.double(), others.double(), lasso=0.1 / float(chance.sum()) ** 0.25).float()
    weight[-1] -= (found @ weight).median()
    temperatures = torch.logspace(-1.5, 2, 80)
    felt = (2 * ((known @ weight)[:, None] / temperatures).sigmoid()).clamp_max(1).mean(0)
    chosen = torch.searchsorted(felt, share + torch.tensor(defaults.SHAPED_SHARES)).clamp_max(len(felt) - 1)
    slopes = weight[:, None] / temperatures[chosen]
    height = (high - float(usual.median())) * (2 * flat - 1)
    return lambda states: height * (2 * (features(states) @ slopes).sigmoid()).clamp_max(1.2).mean(1)


def _controls(episode: Tensor, cases: Tensor, rare: Tensor) -> Tensor:
    """Rows without the reward: mostly from just before and after the ``cases``, and some from anywhere.

    What a lucky episode was like throughout, such as spinning fast, is then not taken for the reward's cause.
    """
    order, reach = episode.argsort(stable=True), defaults.NEARBY_STEPS
    offsets = torch.arange(8 * len(cases)).view(-1, 8) * 7 % (2 * reach + 1) - reach
    near = order[(order.argsort()[cases, None] + offsets).clamp(0, len(order) - 1)].flatten()
    rows = torch.cat([near, torch.linspace(0, len(order) - 1, 2 * len(cases)).long()])
    return rows[~rare[rows]]


def _sparse_logistic(yes: Tensor, no: Tensor, lasso: float) -> Tensor:
    """Newton's method with the classes balanced, and an L1 penalty, by reweighting, on all but the last weight."""
    features, label = torch.cat([yes, no]), torch.arange(len(yes) + len(no)) < len(yes)
    balance = torch.where(label, 0.5 / len(yes), 0.5 / max(len(no), 1)).to(features)
    weight = torch.zeros_like(features[0])
    for iteration in range(15):
        chance = (features @ weight).sigmoid()
        penalty = lasso / (weight.abs() + (0.5 if iteration < 2 else 0.01))
        penalty[-1] = 1e-6
        curvature = features.T @ (features * (balance * chance * (1 - chance))[:, None]) + penalty.diag()
        weight -= torch.linalg.solve(curvature, features.T @ (balance * (chance - label.double())) + penalty * weight)
    return weight
