"""What the actions do on cells, in the way that suits the kind of motion."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from torchpvf.data.transitions import Transitions
from torchpvf.models import outcomes, partition, replay
from torchpvf.models.outcomes import Steps


def action_matrices(data: Transitions, steps: Steps, table: Tensor) -> dict[str, Any]:
    """A ``SpectralModel``'s matrices, by name. Those that this kind of motion has no use for are empty."""
    size, motion, spaces, nothing = steps.size, steps.motion, data.spaces, sp.csr_array((0, 0))
    unused = {"effects": nothing, "replayed": nothing, "headings": np.zeros((0, 0)), "stalls": np.zeros((size, 0))}
    if motion.drifts:
        moves, rows = replay.replayed_moves(steps, table)
        return {**unused, "moves": moves, "replayed": rows}
    if not (spaces.continuous or len(motion.rates)):
        action = data.action_index.numpy()
        choices = outcomes.enumerated_choices(steps.source, size, action, len(spaces.labels))
    elif len(motion.stride):
        moves, headings = outcomes.steered_moves(steps)
        return {**unused, "moves": moves, "headings": headings}
    else:
        choices = outcomes.continuous_choices(steps)
    ends = (steps.before, steps.source), (steps.after, steps.target)
    before, after = (partition.blends(*end, torch.from_numpy(steps.points), table, steps.gap) for end in ends)
    effects = choices.levers @ (
        (after - before) * (steps.weight * steps.plain)[:, None]
        + (steps.arrivals[:, :size] - before) * ~steps.plain[:, None]
    )
    effects = sp.hstack([effects, choices.levers @ steps.arrivals[:, size:]])
    stalls = (choices.levers @ (steps.lengths == 0)).reshape(-1, size).T
    return {**unused, "moves": outcomes.counted_moves(steps, choices), "effects": effects, "stalls": stalls}
