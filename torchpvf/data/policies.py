"""Agents and functions as choosers of an environment's actions."""

import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch

from torchpvf.data.environments import EnvPool
from torchpvf.data.layout import KeyedRow, has_keys
from torchpvf.data.spaces import Spaces
from torchpvf.data.walker import Chooser


@runtime_checkable
class Agent(Protocol):
    @property
    def spaces(self) -> Spaces: ...

    def act(self, obs: Any, *, mask: Any = None) -> Any: ...


Policy = Agent | Callable[..., Any]


def agent_of(policy: Policy | None) -> Agent | None:
    """The agent that a policy is, or whose ``act`` it is."""
    owner = getattr(policy, "__self__", None) if getattr(policy, "__name__", None) == "act" else policy
    return owner if isinstance(owner, Agent) and isinstance(owner.spaces, Spaces) else None


def is_formula(policy: Policy | None) -> bool:
    """Whether this is a function that can remember nothing, as it reaches only its arguments, NumPy and ``math``."""
    if not isinstance(policy, FunctionType) or policy.__closure__ or policy.__defaults__ or policy.__kwdefaults__:
        return False
    reached = [policy.__globals__.get(name, np) for name in policy.__code__.co_names]
    nested = any(isinstance(constant, CodeType) for constant in policy.__code__.co_consts)
    return not nested and all(value is np or value is math for value in reached)


def random_chooser(spaces: Spaces, rng: np.random.Generator) -> Chooser:
    return lambda obs, which, mask: spaces.sample(len(obs), rng, mask)


def policy_chooser(policy: Policy | None, pool: EnvPool, epsilon: float, rng: np.random.Generator) -> Chooser:
    """With the chance ``epsilon``, a random action replaces the policy's. The pool adopts an agent's spaces."""
    if policy is None:
        return random_chooser(pool.spaces, rng)
    if (agent := agent_of(policy)) is not None:
        pool.adopt(agent.spaces, "the agent")
    spaces = pool.spaces
    act, labels = batched(policy, spaces), set(() if spaces.array_actions else spaces.labels)

    def choose(obs: np.ndarray, which: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        chosen = act(obs, mask)
        if not (labels and chosen.dtype.kind == "i" and labels.issuperset(chosen.tolist())):
            chosen = _allowed(chosen, spaces)
        if epsilon and (random := rng.random(len(obs)) < epsilon).any():
            chosen[random] = spaces.sample(int(random.sum()), rng, None if mask is None else mask[random])
        return chosen

    return choose


def batched(policy: Policy, spaces: Spaces) -> Callable[[np.ndarray, np.ndarray | None], np.ndarray]:
    """A function from rows and masks in ``spaces`` to the policy's actions, in the form of ``Transitions.action``."""
    agent = agent_of(policy)
    if agent is not None:
        return _agent_actions(agent, spaces)
    if not callable(policy):
        raise ValueError(f"the policy must be an agent or a function of one observation, not {type(policy).__name__}")
    takes_mask, keyed = False, has_keys(spaces.layout)
    with suppress(ValueError):  # some built-in functions have no signature
        takes_mask = "mask" in inspect.signature(policy).parameters

    def act(obs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        rows: Any = obs.copy()  # the policy may change what it is given
        if keyed:
            rows = rows.view(KeyedRow)
            rows.columns = spaces.columns
        if takes_mask:
            masks = [None] * len(obs) if mask is None else mask.copy()
            actions = [_numbers(policy(row, mask=one), spaces) for row, one in zip(rows, masks, strict=True)]
        else:
            actions = [_numbers(policy(row), spaces) for row in rows]
        return spaces.encode(actions, len(obs)) if spaces.action_texts else np.array(actions)

    return act


def _agent_actions(agent: Agent, spaces: Spaces) -> Callable[[np.ndarray, np.ndarray | None], np.ndarray]:
    mine = agent.spaces
    order = mine.column_order(spaces.columns)

    def act(obs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        rows = obs if order is None else obs.take(order, 1)
        if mask is None:
            return spaces.encode(agent.act(rows), len(obs))
        known = spaces.positions(mine.enumerated)  # an agent that learned from a log may know fewer actions
        return spaces.encode(agent.act(rows, mask=mask[:, known]), len(obs))

    return act


def _numbers(action: Any, spaces: Spaces) -> Any:
    """One action that a function returned, flat and in memory of its own."""
    if (isinstance(action, (int, np.integer)) and not spaces.array_actions) or (
        isinstance(action, str) and spaces.action_texts
    ):
        return action
    with suppress(ValueError):  # ragged
        array = np.asarray(action.detach().cpu() if isinstance(action, torch.Tensor) else action)
        if array.size == spaces.action_dim and array.dtype.kind in "biuf":
            return array.ravel().tolist() if spaces.array_actions else array.item()
    raise ValueError(f"the policy returned {action!r:.60}; the environment has {spaces.describe_actions()}")


def _allowed(actions: np.ndarray, spaces: Spaces) -> np.ndarray:
    """The actions for ``env.step``. Box actions are clipped, or moved to the nearest bin; others must be exact."""
    if actions.dtype.kind == "f" and not np.isfinite(actions).all():
        raise ValueError("the policy returned NaN or infinity")
    if spaces.continuous:
        return spaces.decode(actions)
    positions = spaces.positions(actions)
    if not spaces.action_low and (wrong := spaces.enumerated[positions] != actions).any():
        listed = f"the action labels are {spaces.action_table or spaces.labels!s:.200}"
        raise ValueError(f"the policy returned {actions[np.argwhere(wrong)[0, 0]]}; {listed}")
    return spaces.decode(positions)
