"""Training in one call."""

import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from typing import Any

import torch
from tqdm.auto import tqdm

from torchpvf.bases import Basis
from torchpvf.control.agent import LinearAgent
from torchpvf.control.head import Head
from torchpvf.control.history import Round
from torchpvf.data.environments import EnvLike, EnvPool
from torchpvf.data.transitions import Transitions
from torchpvf.exploration import Explorer
from torchpvf.rpi import RPI


def train(
    env: EnvLike | Transitions | None = None,
    total_steps: int = 10_000,
    *,
    seed: int = 0,
    agent: LinearAgent | None = None,
    data: Transitions | None = None,
    basis: Basis | None = None,
    head: Head | None = None,
    exploration: Explorer | None = None,
    callback: Callable[[Round], Any] | None = None,
    progress_bar: bool | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    action_bins: int | None = None,
    device: torch.device | str | None = None,
) -> LinearAgent:
    """Learn a basis and a policy, and return the last policy. No evaluation is run, and no argument is changed.

    Ctrl-C ends the run with a warning, and returns the agent of the last finished round.

    Args:
        env: A Gymnasium id, an environment, or a callable that returns one. Or ``Transitions``, to learn offline.
        total_steps: The most environment steps that are taken.
        agent: Go on from this agent's policy and, if it has it, its experience.
        data: A log to start from or, without ``env``, to learn from offline.
        basis: By default ``SpectralBasis()``; ``TabularSpectralBasis()`` for discrete observations, and
            ``KernelSpectralBasis()`` under the actor-critic. A fitted basis is kept as it is.
        head: By default ``LSPIHead()``; ``ActorCriticHead()`` for Box actions, or for over six columns of
            state. Given a fitted one and its basis, training goes on from it.
        exploration: By default ``Exploration()``. Or your own ``Explorer``.
        callback: Called with the ``Round`` after each round. A true result stops the run.
        progress_bar: By default only in a terminal or a notebook.
        env_kwargs, action_bins: As in ``collect``.
        device: Where to fit and solve. By default where ``basis`` is.

    Example:
        >>> agent = train("CartPole-v1", total_steps=500, seed=0)
        >>> agent.act([0.0, 0.0, 0.1, 1.0])
        1
    """
    if callback is not None and not callable(callback):
        raise ValueError("callback must be a function of one Round")
    if env is None:
        if not isinstance(data, Transitions):
            raise ValueError("train needs an environment, or Transitions as data; read_transitions reads a file")
        env, data = data, None
    with ExitStack() as stack:
        pool = None
        if not isinstance(env, Transitions):
            pool = stack.enter_context(closing(EnvPool(env, env_kwargs, action_bins)))
        elif data is not None or exploration is not None or env_kwargs:
            raise ValueError("data, exploration and env_kwargs need an environment; Transitions.concatenate joins logs")
        else:
            data = env if action_bins is None else env.binned(action_bins)
        parts: dict[str, Any] = {"agent": agent, "basis": basis, "head": head, "exploration": exploration}
        loop = RPI(pool, total_steps, data=data, seed=seed, device=device, **parts)
        hidden = not progress_bar if progress_bar is not None else False if "ipykernel" in sys.modules else None
        unit = " steps" if pool else " rounds"
        bar = stack.enter_context(tqdm(total=loop.position[1], unit=unit, disable=hidden, leave=False))
        notes = _run(loop, callback, bar)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return loop.agent


def _run(loop: RPI, callback: Callable[[Round], Any] | None, bar: "tqdm[Any]") -> list[str]:
    """Take the loop to its end, or back to its last finished round if it is interrupted. Returns the notes."""
    finished = loop.state_dict(), loop.agent.experience
    try:
        while not loop.done:
            record = loop.step()
            finished = loop.state_dict(), loop.agent.experience
            if record.mean_return is not None:
                bar.set_postfix_str(f"return={record.mean_return:.1f}", refresh=False)
            bar.update(loop.position[0] - bar.n)
            if callback is not None and callback(record):
                loop.stop()
        return loop.notes()
    except KeyboardInterrupt:
        state, loop.agent.experience = finished
        if not state["agent"]["description"].numel():  # there is no policy yet
            raise
        loop.load_state_dict(state)
        return [f"training was interrupted; this is the agent after {loop.round} rounds, and agent= goes on from it"]
