"""Any policy's actions, in the terms of a log that it may not have been made for."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from torchpvf.data.categories import to_table
from torchpvf.data.layout import KeyedRow
from torchpvf.data.matching import require_same_columns
from torchpvf.data.policies import Policy, agent_of, batched
from torchpvf.data.spaces import Spaces

Actor = Callable[[np.ndarray, np.ndarray | None], np.ndarray]


def actor(policy: Policy, spaces: Spaces) -> Actor:
    """From a log's rows and masks to continuous actions ``(n, action_dim)``, or to positions ``(n,)`` in its labels.

    An action that is not among those has the position ``len(spaces.labels)``.
    """
    agent, own = agent_of(policy), spaces
    if agent is not None:
        own = agent.spaces
        alike = set(own.categories or ()) == set(spaces.categories or ()) and bool(own.categories)
        require_same_columns(own, own if alike else spaces, "the agent", "the log")
        if (own.action_dim, bool(own.action_texts)) != (spaces.action_dim, bool(spaces.action_texts)):
            raise ValueError(f"the agent has {own.describe_actions()}, the log {spaces.describe_actions()}")
    elif spaces.obs_names and callable(policy):
        policy = _by_name(policy, spaces)
    # Two logs number their texts differently, so an agent gets and gives the texts themselves.
    by_name = agent is not None and bool(own.categories or own.action_texts)
    act = batched(policy, replace(spaces, action_texts=None) if by_name else spaces)

    def choose(rows: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        if agent is not None and by_name:
            named = to_table(rows, spaces.obs_names, spaces.categories or {}) if spaces.obs_names else None
            action = agent.act(named if named and set(named) == set(own.obs_names or ()) else rows)
            if spaces.action_texts:
                matches = np.reshape(action, (-1, 1)) == np.array(spaces.action_texts)
                return np.where(matches.any(1), matches.argmax(1), len(spaces.labels))
            action = spaces.encode(action, len(rows))
        else:
            action = act(rows, mask)
        if not np.isfinite(action).all():
            raise ValueError("the policy returned NaN or infinity")
        if spaces.continuous:  # an environment clips, but a log shows only the range that was used
            return action.clip(*spaces.extent) if spaces.obs_parts else action.astype(float)
        positions = spaces.positions(action)
        exact = (spaces.enumerated[positions] == action).reshape(len(rows), -1).all(1)
        return np.where(exact | bool(spaces.action_low), positions, len(spaces.labels))

    return choose


def _by_name(policy: Callable[..., Any], spaces: Spaces) -> Callable[..., Any]:
    """The policy, given flat rows that also answer to the log's column names, with texts where it has texts."""
    places, texts = {name: place for place, name in enumerate(spaces.columns)}, spaces.categories or {}

    class NamedRow(KeyedRow):
        def __getitem__(self, key: Any) -> Any:
            if not isinstance(key, str):
                return self.view(np.ndarray)[key]
            if key in texts:
                return str(to_table(np.asarray(self)[None], spaces.obs_names or [], texts)[key][0])
            if key not in places:
                raise ValueError(f"the policy asked for '{key}'; the log has {spaces.obs_names}")
            return self[places[key]]

    @functools.wraps(policy, updated=())
    def named(obs: np.ndarray, **mask: Any) -> Any:
        row = obs.view(NamedRow)
        row.columns = spaces.columns
        return policy(row, **mask)

    return named
