"""Recognising the rows that an agent was fitted to, without keeping them."""

import numpy as np

from torchpvf.data.transitions import Transitions

WINDOW, MARKS = 64, 16


def fingerprint(data: Transitions) -> list[int]:
    """The least few hashes of runs of rows. A log that holds much of ``data`` holds some of those runs."""
    hashes = _hashes(data)
    return np.partition(hashes, min(MARKS, len(hashes) - 1))[:MARKS].tolist()


def overlaps(marks: list[int], data: Transitions) -> bool:
    return bool(marks) and bool(np.isin(marks, _hashes(data)).any())


def _hashes(data: Transitions) -> np.ndarray:
    cells = np.column_stack([data.obs, data.action, data.next_obs])
    keys = (np.sin(cells @ np.sqrt(np.arange(2.0, cells.shape[1] + 2))) * 2**30).astype(np.int64)
    sums, window = np.r_[0, keys.cumsum()], min(WINDOW, len(data))
    return (sums[window:] - sums[:-window]) * 1_000_003 % 2**40
