"""Training in one call."""

import warnings
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import torch

from torchpvf.bases import Basis
from torchpvf.control.agent import LinearAgent
from torchpvf.control.explore import Exploration
from torchpvf.control.head import LinearHead
from torchpvf.control.online import OnlineRPI
from torchpvf.control.rpi import RPI, OfflineRPI
from torchpvf.data.environments import EnvLike, EnvPool
from torchpvf.data.transitions import Transitions


def train(
    env: EnvLike | Transitions,
    total_steps: int = 10_000,
    *,
    seed: int = 0,
    basis: Basis | None = None,
    head: LinearHead | None = None,
    exploration: Exploration | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    action_bins: int | None = None,
    device: torch.device | str | None = None,
) -> LinearAgent:
    """Learn a basis and a policy, and return the last policy. No evaluation is run.

    Args:
        env: A Gymnasium id or a callable that returns an environment. Or ``Transitions``, to learn offline.
        total_steps: The most environment steps that are taken.
        basis: By default ``SpectralBasis()``, or ``TabularSpectralBasis()`` for discrete observations. A
            fitted basis is kept as it is.
        head: By default ``LSPIHead()``.
        exploration: By default ``Exploration()``.
        env_kwargs, action_bins: As in ``collect``.
        device: Where to fit and solve. By default where ``basis`` is.

    Example:
        >>> agent = train("CartPole-v1", total_steps=500, seed=0)
        >>> agent.act([0.0, 0.0, 0.1, 1.0])
        1
    """
    shared: dict[str, Any] = {"basis": basis, "head": head, "seed": seed, "device": device}
    loop: RPI
    if isinstance(env, Transitions):
        loop = OfflineRPI(env, **shared)
        while not loop.done:
            loop.learn()
    else:
        with closing(EnvPool(env, env_kwargs, action_bins)) as pool:
            loop = online = OnlineRPI(pool, total_steps, exploration=exploration, **shared)
            while not online.done:
                online.explore()
                online.learn()
    for note in loop.notes():
        warnings.warn(note, stacklevel=2)
    return loop.agent
