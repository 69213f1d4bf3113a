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
    """``(n,)`` one over the root of the visits to each of ``states``, averaged over pairs of columns; about 1 at most.

    A sparse reward depends on few columns, and pairs are covered far sooner than the whole space.
    """
    low, width, bins = states.amin(0), states.shape[1], defaults.NOVELTY_BINS
    size = (states.amax(0) - low).clamp_min(1e-9) / bins
    pairs = torch.triu_indices(width, width, int(width > 1))
    first, second = pairs[:, torch.randperm(pairs.shape[1], generator=generator)[: defaults.NOVELTY_PAIRS]]

    def cells(rows: Tensor) -> Tensor:
        place = ((rows - low) / size).clamp(0, bins - 1).long()
        return (torch.arange(len(first)) * bins + place[:, first]) * bins + place[:, second]

    counts = cells(visited).flatten().bincount(minlength=len(first) * bins**2)
    roots = (1 + counts[cells(states)]).rsqrt().mean(1)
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
    found = model.next_states[rare][torch.searchsorted(chance.cumsum(0), torch.linspace(0, 0.999, 500) * chance.sum())]
    middle = model.coordinates.lift(found).median(0).values

    def features(states: Tensor) -> Tensor:
        offset = model.coordinates.lift(states) - middle
        return pad(torch.cat([offset, (offset.square() + 0.1).sqrt()], 1), (0, 1), value=1.0)

    some = slice(None, None, model.rows // 3_000 + 1)
    known, found = features(model.next_states[some]), features(found)
    lasso = 0.1 / float(chance.sum()) ** 0.25
    weight = _sparse_logistic(found.double(), known[~rare[some]].double(), lasso).float()
    weight[-1] -= (found @ weight).median()
    temperatures = torch.logspace(-1.5, 2, 80)
    felt = (2 * ((known @ weight)[:, None] / temperatures).sigmoid()).clamp_max(1).mean(0)
    chosen = torch.searchsorted(felt, share + torch.tensor(defaults.SHAPED_SHARES)).clamp_max(len(felt) - 1)
    slopes = weight[:, None] / temperatures[chosen]
    height = (high - float(usual.median())) * (2 * flat - 1)
    return lambda states: height * (2 * (features(states) @ slopes).sigmoid()).clamp_max(1.2).mean(1)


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
