"""Checks on an agent that was trained offline."""

import copy
import warnings
from typing import Any

import numpy as np

from torchpvf.control.agent import LinearAgent
from torchpvf.control.imitation import lean_on_log
from torchpvf.control.targets import td_errors
from torchpvf.data.transitions import Transitions
from torchpvf.estimation.estimate import estimate_return, held_out

SAMPLE = 30_000


def assess(agent: LinearAgent, data: Transitions) -> dict[str, Any]:
    """What can be known of an agent's quality without running it.

    The agent has seen every row, so it is judged by a twin: a head that is solved without a third of the episodes.

    Returns:
        estimate, estimate_interval, estimate_supported, estimate_reason, estimate_text, logged_return: From
            ``estimate_return`` on that third: the twin's, or the agent's own if that is lower.
        held_out_bellman_error: The twin's root mean square temporal-difference error on it. Far above the training
            error, it means overfitting.
        imitation: The logged controller's share in the policy: 1 if nothing else did better in a model of the log.
        coverage: The share of states that the basis resolves; ``None`` if it has no landmarks.
        agreement: The share of rows in which the agent would take the logged action, if actions are enumerated.
    """
    rng, enumerated = np.random.default_rng(0), agent.head.enumerates
    data = data.in_spaces(agent.spaces)
    found: dict[str, Any] = {"estimate": None, "held_out_bellman_error": None, "agreement": None}
    found["imitation"] = agent.facts.get("imitation", 0.0)
    if split := held_out(data, agent.head.gamma):
        rest, held, starts = split
        twin = LinearAgent(agent.basis, copy.deepcopy(agent.head))
        rest = rest.sample(None if agent.basis.discrete else SAMPLE, rng)
        with warnings.catch_warnings(action="ignore"):
            twin.fit(rest)
        if enumerated:
            found["held_out_bellman_error"] = bellman_error(twin, held.sample(SAMPLE, rng))
            if found["imitation"]:
                lean_on_log(twin, rest, rng, found["imitation"])
        try:
            both = [estimate_return(one, held, gamma=agent.head.gamma, starts=starts) for one in (twin, agent)]
        except ValueError as error:  # past a limit, which must not cost the run its summary
            found["estimate_reason"] = str(error)
        else:
            lower = min(both, key=lambda estimate: estimate.value)
            found |= {"estimate": lower.value, "estimate_interval": lower.interval, "logged_return": lower.logged}
            found |= {"estimate_supported": lower.supported, "estimate_reason": lower.reason}
            found["estimate_text"] = str(lower)
    data = data.sample(SAMPLE, rng)
    if enumerated:
        greedy = agent(data.obs.to(agent.device)).argmax(1).cpu()
        found["agreement"] = float((greedy == data.action_index).double().mean())
    return {**found, "coverage": agent.basis.coverage(data.obs)}


def bellman_error(agent: LinearAgent, data: Transitions) -> float:
    """The root mean square of ``r + γ max Q(s', ·) - Q(s, a)``."""
    q, following = (agent(obs.to(agent.description)).cpu() for obs in (data.obs, data.next_obs))
    if data.next_mask is not None:
        following = following.masked_fill(~data.next_mask, -np.inf)
    taken, discount = q.gather(1, data.action_index[:, None])[:, 0], agent.head.gamma * (~data.terminated).double()
    return float(td_errors(data.reward, discount, following.amax(1), taken).square().mean().sqrt())
