"""Named columns, some of which hold texts, and the rows of numbers that stand for them.

A column of texts has no order, so each text gets a 0/1 column of its own. Two texts need only one such column,
and texts that are the whole observation are numbered, as the states of a table.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from torchpvf import limits

Table = Mapping[str, np.ndarray]
Categories = Mapping[str, Sequence[str]]


def as_table(values: Any, *, series: bool = True) -> dict[str, np.ndarray] | None:
    """The columns of a mapping or a DataFrame, or with ``series`` the cells of a Series; else ``None``."""
    if isinstance(values, np.ndarray) or (not series and hasattr(values, "dtype")):
        return None
    names = values.keys() if hasattr(values, "keys") else getattr(values, "columns", None)
    return None if names is None else {str(name): as_column(values[name]) for name in names}


def as_column(values: Any) -> np.ndarray:
    column = np.asarray(values)
    if column.dtype.kind != "O":
        return column
    cells = column.ravel().tolist()
    if len({isinstance(cell, str) for cell in cells}) > 1:  # NumPy would turn a missing value into the text "nan"
        row, cell = next((row, cell) for row, cell in enumerate(cells) if not isinstance(cell, str))
        raise ValueError(f"row {row} of a column of texts holds {cell!r}; mend or drop that row")
    return np.array(column.tolist())


def is_text(column: np.ndarray) -> bool:
    return column.dtype.kind in "UT"


def number_texts(name: str, column: np.ndarray, texts: Sequence[str]) -> np.ndarray:
    """Each cell's position in ``texts``."""
    distinct, inverse = np.unique(column, return_inverse=True)
    places = {text: place for place, text in enumerate(texts)}
    if unknown := [text for text in distinct.tolist() if text not in places]:
        raise ValueError(f"{name} is {unknown[0]!r}, which is not one of {list(texts)!s:.200}")
    return np.array([places[text] for text in distinct.tolist()], np.int64)[inverse].reshape(column.shape)


def _is_one_hot(name: str, names: Sequence[str], categories: Categories) -> bool:
    return len(names) > 1 and len(categories.get(name, ())) > 2


def row_names(names: Sequence[str], categories: Categories) -> list[str]:
    """A name for each column of a row."""
    return [
        label
        for name in names
        for label in (
            [f"{name}={text}" for text in categories[name]] if _is_one_hot(name, names, categories) else [name]
        )
    ]


def to_rows(table: Table, names: Sequence[str], categories: Categories) -> np.ndarray:
    """``(*, width)`` for columns of shape ``(*)``."""
    if missing := [name for name in names if name not in table]:
        raise ValueError(f"obs lacks the columns {missing}")
    if len({table[name].shape for name in names}) > 1:
        raise ValueError(f"the columns differ in shape: { {name: table[name].shape for name in names} }")
    limits.TABLE_CELLS.check(table[names[0]].size * len(row_names(names, categories)))
    parts = []
    for name in names:
        column = table[name][..., None]
        if name in categories:
            column = number_texts(name, column, categories[name])
        elif column.dtype.kind not in "biuf":
            raise ValueError(f"{name} must hold numbers, not {table[name].tolist()!r:.40}")
        parts.append(column == np.arange(len(categories[name])) if _is_one_hot(name, names, categories) else column)
    return np.concatenate(parts, axis=-1)


def to_table(rows: np.ndarray, names: Sequence[str], categories: Categories) -> dict[str, np.ndarray]:
    """The inverse of ``to_rows``, for ``(n, width)``."""
    table, start = {}, 0
    for name in names:
        width = len(categories[name]) if _is_one_hot(name, names, categories) else 1
        column = rows[:, start : start + width].argmax(1) if width > 1 else rows[:, start]
        table[name] = np.array(categories[name])[column.astype(int)] if name in categories else column
        start += width
    return table
