"""Checks on an agent that was trained offline."""

import copy
from typing import Any

import numpy as np

from torchpvf.control.agent import LinearAgent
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
    data = data.sample(SAMPLE, np.random.default_rng(0))
    held = (np.arange(len(data)) // min(RUN, max(len(data) // 20, 1))) % 10 == 9
    error = None
    if held.any():
        other = LinearAgent(agent.basis, copy.deepcopy(agent.head))
        other.solve(other.head.batch(other.basis, data[~held]))
        test = data[held]
        q, following = (other(obs.double().to(other.device)).cpu() for obs in (test.obs, test.next_obs))
        target = test.reward + agent.head.gamma * ~test.terminated * following.amax(1)
        error = float((target - q.gather(1, test.action_index[:, None])[:, 0]).square().mean().sqrt())
    greedy = agent(data.obs.to(agent.device)).argmax(1).cpu()
    return {
        "held_out_bellman_error": error,
        "coverage": agent.basis.coverage(data.obs),
        "agreement": float((greedy == data.action_index).double().mean()),
    }
