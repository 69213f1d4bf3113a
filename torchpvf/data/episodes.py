"""Which steps belong to one episode."""

from collections import defaultdict, deque
from typing import Any

import numpy as np

from torchpvf.data.categories import as_column


def number_episodes(labels: Any, obs: np.ndarray, next_obs: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """A number for each row's episode. Without ``labels``, one lasts while each row starts where the last led."""
    if labels is None:
        starts = np.r_[False, ended[:-1]]
        starts[1 + np.flatnonzero(next_obs[:-1] != obs[1:]) // obs.shape[1]] = True
        return starts.cumsum()
    array = as_column(labels)
    if array.size != len(obs) or (array != array).any():
        raise ValueError(f"episode has shape {array.shape}; it needs a label for each of the {len(obs)} rows")
    return (array if array.dtype.kind in "iu" else np.unique(array, return_inverse=True)[1]).ravel().astype(np.int64)


def join_episodes(labels: list[np.ndarray], obs: np.ndarray, next_obs: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """Episode numbers for parts that were put end to end, each with its own ``labels``.

    An episode that one part leaves unfinished is taken up by the first of a later part that starts in its last state.
    """
    unfinished: dict[bytes, deque[int]] = defaultdict(deque)
    joined, offset, count = [], 0, 0
    for part in labels:
        runs = np.flatnonzero(np.r_[True, part[1:] != part[:-1]])  # so that only these few are sorted
        _, first, run_episode = np.unique(part[runs], return_index=True, return_inverse=True)
        lengths, last = np.diff(runs, append=len(part)), np.zeros(len(first), int)
        np.maximum.at(last, run_episode, offset + runs + lengths - 1)
        numbers = np.full(len(first), -1)
        for episode, row in enumerate(offset + runs[first] if unfinished else ()):
            if waiting := unfinished.get(obs[row].tobytes()):
                numbers[episode] = waiting.popleft()
        new = np.flatnonzero(numbers < 0)
        numbers[new] = count + np.arange(len(new))
        for episode in np.flatnonzero(~ended[last]).tolist():
            unfinished[next_obs[last[episode]].tobytes()].append(numbers[episode])
        joined.append(numbers[run_episode].repeat(lengths))
        offset, count = offset + len(part), count + len(new)
    return np.concatenate(joined)
