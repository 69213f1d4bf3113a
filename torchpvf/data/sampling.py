"""A small sample of a log that still shows what is to be gained or lost."""

import numpy as np

from torchpvf.data.transitions import RUN, Transitions


def with_rare_rewards(data: Transitions, size: int, rng: np.random.Generator) -> Transitions:
    """About ``size`` rows in random runs, and up to half as many that lead to endings and to unusual rewards."""
    if len(data) <= 1.5 * size:
        return data
    runs = -(-len(data) // RUN)
    taken = (rng.permutation(runs) < size / RUN).repeat(RUN)[: len(data)]
    for event in (data.terminated.numpy(), (data.reward != data.reward.median()).numpy() & ~data.terminated.numpy()):
        missed, wanted = np.flatnonzero(event & ~taken), size // RUN // 2 - int((event & taken).sum())
        for row in rng.choice(missed, min(max(wanted, 0), len(missed)), replace=False):
            taken[max(row - RUN, 0) : row + 1] = True
    return data[taken]
