"""From a run's arguments to the agent that it trains."""

import copy
import warnings
from dataclasses import replace

from torchpvf import defaults
from torchpvf.bases import BASES, Basis
from torchpvf.control import HEADS
from torchpvf.control.actor_critic import ActorCriticHead
from torchpvf.control.agent import LinearAgent
from torchpvf.control.head import Head, Task
from torchpvf.data.environments import EnvPool
from torchpvf.data.spaces import Spaces
from torchpvf.data.transitions import Transitions


def assemble(
    pool: EnvPool | None, data: Transitions | None, agent: LinearAgent | None, basis: Basis | None, head: Head | None
) -> tuple[LinearAgent, Task, Transitions | None]:
    """A new agent, its task, and the rows to start from. ``pool`` is set to the agent's columns and actions."""
    if data is not None and not isinstance(data, Transitions):
        raise ValueError(f"data must be Transitions, not {type(data).__name__}; read_transitions reads a file")
    if agent is not None:
        if not isinstance(agent, LinearAgent) or basis is not None or head is not None:
            raise ValueError("agent must be an agent, as from train or load, and brings its own basis and head")
        basis, head = agent.basis, agent.head
    source = pool or data
    assert source is not None
    spaces, experience = source.spaces, None
    if agent is not None and agent.fitted:
        if pool is not None:
            asked = pool.spaces
            pool.adopt(agent.spaces, "the agent")
            if asked.action_low and asked.action_table not in (None, agent.spaces.action_table):
                raise ValueError("action_bins differs from the agent's own actions, which it keeps; leave it out")
        spaces, experience = pool.spaces if pool else agent.spaces, agent.experience
    open_head = head is None and basis is None and data is None and defaults.may_need_model(spaces)
    head = HEADS[defaults.head_name(spaces, basis)]() if head is None else head
    spaces = spaces.binned() if getattr(head, "enumerates", False) else spaces
    if pool is not None:
        pool.spaces = spaces
    parts = [_in_spaces(part, spaces) for part in (experience, data) if part is not None]
    data = Transitions.concatenate(parts) if len(parts) > 1 else next(iter(parts), None)

    open_basis = basis is None and pool is not None and defaults.may_be_readings(spaces)
    if basis is None:
        basis = BASES[defaults.basis_name(spaces, data, modelled=isinstance(head, ActorCriticHead))]()
    new = LinearAgent(copy.deepcopy(basis), copy.deepcopy(head))
    new.basis.check_width(spaces.obs_width)
    keep_basis = basis.fitted
    if agent is not None and agent.fitted:
        keep_basis, new.history = agent.facts.get("keep_basis", basis.needs_random_walk), list(agent.history)
        new.bind(**{**agent.facts, "spaces": spaces})
    elif head.fitted and basis.fitted and head.fits(basis, spaces):
        new.bind(spaces)
    elif head.fitted:
        message = "the head's weights are not for this basis and these actions, so only its settings are used"
        warnings.warn(f"{message}; to go on from a trained agent, pass it as agent=", stacklevel=4)
    new.experience = data
    horizon = pool.time_limit if pool else None
    return new, Task(spaces, horizon, new.fitted, keep_basis, len(experience or ()), open_basis, open_head), data


def _in_spaces(data: Transitions, spaces: Spaces) -> Transitions:
    """``data.in_spaces(spaces)``, where a Box's actions are first moved to the nearest of its bins."""
    if spaces.continuous or spaces.action_low is None or data.spaces == spaces:
        return data.in_spaces(spaces)
    data = data.in_spaces(replace(spaces, labels=[], action_table=None))
    action = spaces.enumerated[spaces.positions(data.action.numpy())]
    columns = (data.obs, action, data.reward, data.next_obs, data.terminated, data.truncated)
    return Transitions(*columns, episode=data.episode, spaces=spaces, dropped=data.dropped)
