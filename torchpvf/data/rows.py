"""Checked numeric arrays, and their distinct rows."""

from typing import Any

import numpy as np
import torch


def as_numbers(name: str, values: Any) -> np.ndarray:
    """``values`` as an array of finite numbers, or a ``ValueError`` that names the field and the row."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths") from error
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise ValueError(f"{name} must be an array of numbers with one row a step, not {values!r:.40}")
    if array.dtype.kind == "f":
        refuse_rows(name, array, ~np.isfinite(array), "is not a finite number; mend or drop that row")
    return array


def refuse_rows(name: str, values: np.ndarray, bad: np.ndarray, reason: str) -> None:
    if bad.any():
        where = np.unravel_index(bad.argmax(), bad.shape)
        raise ValueError(f"{name}, row {where[0]}: {values[where]} {reason}")


def is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or all((part == part.round()).all() for part in (values[:64], values))


def distinct_rows(*tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of 2-D tables that stand side by side, in order of first appearance.

    Returns the index of each distinct row's first appearance, and each row's number. Rows are compared by a
    64-bit hash, which is many times faster than sorting them whole.
    """
    key = np.zeros(len(tables[0]), np.uint64)
    for table in tables:
        for column in _words(table).T:
            key ^= column
            for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's constants
                key ^= key >> np.uint64(31)
                key *= np.uint64(multiplier)
    order = key.argsort()
    key = key[order]
    starts = np.flatnonzero(np.r_[True, key[1:] != key[:-1]])
    first_of_row = np.empty_like(order)
    first_of_row[order] = np.minimum.reduceat(order, starts).repeat(np.diff(starts, append=len(key)))
    is_first = first_of_row == np.arange(len(key))
    return np.flatnonzero(is_first), (is_first.cumsum() - 1)[first_of_row]


def _words(table: np.ndarray) -> np.ndarray:
    """The table's bits in as few unsigned columns as its width allows."""
    table = np.ascontiguousarray(table + 0.0 if table.dtype.kind == "f" else table)  # -0.0 is 0.0
    return table.view(f"u{np.gcd(8, table.shape[1] * table.itemsize)}")


def nearest_rows(rows: np.ndarray, table: np.ndarray) -> np.ndarray:
    """For each of ``rows``, the position of the nearest row of a short ``table``, in units of its columns' ranges."""
    first, number = distinct_rows(rows)
    low, span = table.min(0).astype(float), np.ptp(table.astype(float), axis=0)
    points, centres = ((each - low) / np.where(span > 0, span, 1) for each in (rows[first], table))
    parts = np.array_split(points, 1 + len(points) // 4096)
    return np.concatenate([((centres**2).sum(1) - 2 * part @ centres.T).argmin(1) for part in parts])[number]
