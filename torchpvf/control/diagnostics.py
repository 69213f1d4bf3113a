"""Checks on an agent that was trained offline."""

import copy
import warnings
from typing import Any

import numpy as np

from torchpvf.control.agent import LinearAgent
from torchpvf.control.targets import td_errors
from torchpvf.data.transitions import RUN, Transitions

SAMPLE = 30_000


def assess(agent: LinearAgent, data: Transitions) -> dict[str, Any]:
    """What can be known of an agent's quality without running it.

    Returns:
        held_out_bellman_error: The root mean square temporal-difference error on a tenth of the data, of a
            head that was solved without that tenth. Far above the training error, it means overfitting.
        coverage: The share of states that the basis resolves; ``None`` if it has no landmarks.
        agreement: The share of rows in which the agent would take the logged action.
    """
    data = data.in_spaces(agent.spaces).sample(SAMPLE, np.random.default_rng(0))
    held = (np.arange(len(data)) // min(RUN, max(len(data) // 20, 1))) % 10 == 9
    error = None
    if held.any():
        with warnings.catch_warnings(action="ignore"):
            other = LinearAgent(agent.basis, copy.deepcopy(agent.head)).fit(data[~held])
        error = bellman_error(other, data[held])
    greedy = agent(data.obs.to(agent.device)).argmax(1).cpu()
    return {
        "held_out_bellman_error": error,
        "coverage": agent.basis.coverage(data.obs),
        "agreement": float((greedy == data.action_index).double().mean()),
    }


def bellman_error(agent: LinearAgent, data: Transitions) -> float:
    """The root mean square of ``r + γ max Q(s', ·) - Q(s, a)``."""
    q, following = (agent(obs.to(agent.description)).cpu() for obs in (data.obs, data.next_obs))
    if data.next_mask is not None:
        following = following.masked_fill(~data.next_mask, -np.inf)
    taken, discount = q.gather(1, data.action_index[:, None])[:, 0], agent.head.gamma * (~data.terminated).double()
    return float(td_errors(data.reward, discount, following.amax(1), taken).square().mean().sqrt())
