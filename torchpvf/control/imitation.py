"""Keeping a policy that is learned from a log no worse than the controller that made it."""

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchpvf.bases import Basis
from torchpvf.control.targets import lambda_returns
from torchpvf.data.transitions import Transitions
from torchpvf.estimation.actions import actor
from torchpvf.estimation.returns import Discount, Question, Steps
from torchpvf.estimation.simulation import Simulator
from torchpvf.models.behavior import Behavior
from torchpvf.regression.ridge import Ridge

if TYPE_CHECKING:
    from torchpvf.control.agent import LinearAgent

ROWS = 6_000  # that a clone is written into a basis on
TOLERATED = 0.03  # of a candidate's return may lie outside the data, before it is charged for that
LONGEST = 400  # steps that candidates are compared on
SKILLED = 0.1  # a controller whose favourite action is no likelier than chance by this has nothing to teach
SHARES = (0.0, 0.5, 1.0)  # of the logged controller, in the candidates for enumerated actions


class Judge:
    """Scores policies in a model that took no part in making them, from the same starts and with the same luck.

    It looks further ahead than they do, or it would reward haste for risks that the log does not show.
    """

    def __init__(self, data: Transitions, gamma: float, rng: np.random.Generator) -> None:
        steps = Steps.of(data, 3 * LONGEST)
        discount = Discount(1 - (1 - gamma) / 4, min(int(steps.time.max()) + 1, LONGEST))
        if steps.time.mean() < 1:  # rows in no order
            discount = Discount(gamma, LONGEST)
        self.question = Question(data, np.flatnonzero(steps.time == 0), discount, discount)
        self.simulator, self.seed = Simulator(data, rng, members=2), int(rng.integers(2**62))

    def __call__(self, agent: "LinearAgent") -> float:
        act, rng = actor(agent, self.question.data.spaces), np.random.default_rng(self.seed)
        return self.simulator.outcome(act, self.question, rng, steps=15_000, tolerated=TOLERATED).value


def logged_values(data: Transitions, gamma: float) -> Tensor:
    """``(N,)`` the return that followed each row, with a usual one where its episode breaks off."""
    order = data.episode.argsort(stable=True)
    follows = (data.episode[order].diff() == 0) & ~data.ended[order[:-1]]
    successor = torch.full_like(order, -1).index_put_((order[:-1][follows],), order[1:][follows])
    discount = gamma * (~data.terminated).double()
    usual = data.reward.mean() / (1 - discount.mean())
    return lambda_returns(data.reward, discount, usual.expand(len(data)), torch.ones_like(discount), successor, LONGEST)


def written_in(basis: Basis, states: Tensor, targets: Tensor, weight: Tensor | None = None) -> Tensor:
    """``(c, k + 1)``, the last a bias: the functions ``targets`` ``(n, c)`` in a basis."""
    features = pad(basis(states.to(basis.device).float()), (0, 1), value=1.0)
    penalty = pad(basis.roughness, (0, 1))
    penalty *= 1e-6 * float((features.square().sum(0)[:-1] / basis.roughness.clamp_min(1e-12)).sum())
    weight = None if weight is None else (weight / weight.mean()).to(features)
    return Ridge(features, penalty + 1e-9, weight).solve(targets.to(features))


@torch.no_grad()
def lean_on_log(agent: "LinearAgent", data: Transitions, rng: np.random.Generator, share: float | None = None) -> None:
    """Mix the logged controller's preferences into an agent's Q-values: by ``share``, or as far as does best.

    Values that were solved from a narrow log are wrong for the actions that it lacks, and those are then chosen.
    """
    sample, count = data.sample(30_000, rng), len(data.spaces.labels)
    behavior = Behavior(sample.obs, sample.action_index, count, rng)
    rows = torch.from_numpy(rng.permutation(len(sample))[:ROWS])
    states = behavior.around(sample.obs[rows], rng)
    liking = behavior.log_chances(states).double()
    if share is None and liking.amax(1).exp().mean() < 1 / count + SKILLED:
        return
    q = agent(states.to(agent.device)).cpu()
    own = q - q.mean(1, keepdim=True)
    own, liking = own / (unit := own.std().clamp_min(1e-3 * q.abs().mean() + 1e-12)), liking - liking.amax(1, True)
    liking = (liking.clamp_min(-6) - liking.clamp_min(-6).mean(1, keepdim=True)) / 1.5
    values = logged_values(sample, agent.head.gamma)[rows].repeat(2)[:, None]

    def mixed(share: float) -> "LinearAgent":
        if not share:
            return agent
        other, wanted = copy.deepcopy(agent, {id(agent.experience): None}), torch.lerp(own, liking, share)
        close = 1.05 - (1.5 * wanted).softmax(1).amax(1)  # only the order of the actions matters
        for _ in range(2 if other.basis.adapts and not agent.facts["keep_basis"] else 0):
            other.basis.refit(sample, written_in(other.basis, states, wanted, close)[:, :-1])
        level = torch.lerp(q.amax(1, keepdim=True), values, share) - unit * wanted.amax(1, keepdim=True)
        weight = unit * written_in(other.basis, states, wanted, close) + written_in(other.basis, states, level)
        weight[:, -1] -= 1e3 * unit * (sample.action_index.bincount(minlength=count) == 0).to(weight)
        other.head._store(other.head.facts, weight=weight[:, :-1].clone(), bias=weight[:, -1].clone())
        other.bind(**{**agent.facts, "spaces": agent.spaces, "imitation": share})
        return other

    candidates: Iterable[LinearAgent] = map(mixed, SHARES[::-1])  # so that a tie goes to the logged controller
    best = max(candidates, key=Judge(sample, agent.head.gamma, rng)) if share is None else mixed(share)
    agent.load_state_dict(best.state_dict())
