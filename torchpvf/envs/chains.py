"""The chain walks of Lagoudakis and Parr (2003)."""

from collections.abc import Sequence

import numpy as np

from torchpvf.envs.finite import FiniteMDP

PUBLISHED_REWARDS = {4: (2, 3), 50: (10, 41)}


def chain(
    num_states: int = 50, rewarded: Sequence[int] | None = None, *, closed: bool = False, success: float = 0.9
) -> FiniteMDP:
    """States in a line or, if ``closed``, a ring. Action 0 is left and 1 is right; episodes never end.

    Args:
        rewarded: The states that pay 1 a step, counted from 1 as in the paper (observations count from 0).
            By default the paper's: 2 and 3 of 4, 10 and 41 of 50, otherwise both ends.
        success: The chance that a move goes the chosen way, and not the other.
    """
    rewarded = PUBLISHED_REWARDS.get(num_states, (1, num_states)) if rewarded is None else rewarded
    if not all(1 <= state <= num_states for state in rewarded):
        raise ValueError(f"rewarded={rewarded} must lie between 1 and num_states={num_states}")
    states = np.arange(num_states)
    moved = states[:, None, None] + np.array([[-1, 1], [1, -1]])
    return FiniteMDP(
        successors=moved % num_states if closed else moved.clip(0, num_states - 1),
        probabilities=np.broadcast_to([success, 1 - success], moved.shape),
        rewards=np.broadcast_to(np.isin(states + 1, rewarded)[:, None, None].astype(float), moved.shape),
        terminal=np.zeros(num_states, bool),
        start=np.full(num_states, 1 / num_states),
    )
