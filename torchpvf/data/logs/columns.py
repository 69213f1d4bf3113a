"""A named column of a log, and the ways in which its cells can be understood."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Number
from typing import Any, Self

import numpy as np

from torchpvf import limits
from torchpvf.data.logs import cells

SAMPLE = 200  # distinct texts, by which a column's kind is judged
NESTED = (list, tuple, np.ndarray)


@dataclass(eq=False)
class Column:
    """One cell for each row of a log.

    Attributes:
        values: Numbers ``(N, *shape)`` with NaN where missing; or positions in ``texts``, with -1.
        dated: Whether ``values`` are the seconds of dates or durations.
        mark: The file's decimal mark, if its numbers show one.
        fault: Why the column cannot be used. That matters only if it is needed.
    """

    name: str
    values: np.ndarray
    texts: list[str] | None = None
    dated: bool = False
    mark: str | None = None
    fault: str = ""

    @classmethod
    def of(cls, name: str, values: np.ndarray, mark: str | None = None) -> Self:
        """From an array of any type."""
        if values.ndim == 0:
            return cls.unusable(name, "is a single value, not one for each row")
        values = values[:, 0] if values.shape[1:] == (1,) and values.dtype.kind not in "biuf" else values
        if values.dtype.kind in "biuf":
            return cls(name, values)
        if values.dtype.kind in "Mm":
            return cls(name, cells.as_seconds(values), dated=True)
        return cls.of_objects(name, values.tolist(), mark)

    @classmethod
    def of_objects(cls, name: str, objects: Sequence[Any], mark: str | None = None) -> Self:
        kinds = set(map(type, objects))
        if any(issubclass(kind, NESTED) for kind in kinds):
            return cls._of_arrays(name, objects)
        if kinds == {int} and max(map(abs, objects)) < 2**63:
            return cls(name, np.array(objects))
        if all(issubclass(kind, Number | np.bool_ | None) and not issubclass(kind, complex) for kind in kinds):
            return cls(name, np.array(objects, float))
        if kinds != {str}:
            objects = list(map(_text, objects))
        firsts: dict[str, int] = {}  # each distinct cell, and its first row
        rows = np.fromiter(map(firsts.setdefault, objects, itertools.count()), np.int64, len(objects))
        codes, texts = (rows == np.arange(len(rows))).cumsum()[rows] - 1, list(firsts)
        clean = ["" if (text := raw.strip()).lower() in cells.MISSING else text for raw in texts]
        if clean != texts or "" in firsts:
            places = {"": -1}
            codes = np.array([places.setdefault(text, len(places) - 1) for text in clean])[codes]
            texts = list(places)[1:]
        return cls(name, codes, texts, mark=mark) if texts else cls(name, np.full(len(codes), np.nan))

    @classmethod
    def _of_arrays(cls, name: str, objects: Sequence[Any]) -> Self:
        rows = [row for row, cell in enumerate(objects) if isinstance(cell, NESTED) and np.iterable(cell) and len(cell)]
        lengths = np.array([len(objects[row]) for row in rows])
        if (odd := np.flatnonzero(lengths != lengths[:1])).size:
            return cls.unusable(name, f"has {lengths[odd[0]]} numbers in row {rows[odd[0]]}, and {lengths[0]} at first")
        try:
            given = np.array([objects[row] for row in rows])
            given = given if given.dtype.kind in "biuf" else given.astype(float)
        except (TypeError, ValueError):
            return cls.unusable(name, "holds lists that are not arrays of numbers of one shape")
        if len(rows) == len(objects):
            return cls(name, given)
        limits.check_unpacked(len(objects) * given[:1].nbytes, given.nbytes)
        values = np.full((len(objects), *given.shape[1:]), np.nan, np.result_type(given, np.float32))
        values[rows] = given
        return cls(name, values)

    @classmethod
    def unusable(cls, name: str, fault: str) -> Self:
        return cls(name, np.empty(0), fault=fault)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_scalar(self) -> bool:
        return self.values.size == len(self)

    @cached_property
    def is_text(self) -> bool:
        """Whether the cells are labels or dates. A few texts among numbers are bad cells instead."""
        if self.texts is None:
            return False
        rows = self.values[:: 1 + len(self) // SAMPLE]
        for texts in (self.texts[:SAMPLE], [self.texts[place] for place in rows[rows >= 0]]):
            texts = [text for text in texts if text.lower() not in cells.NO_NUMBER]
            if texts and 3 * sum(map(cells.is_numeric, texts)) >= len(texts):
                return False
        return any(text.lower() not in cells.NO_NUMBER for text in self.texts[:SAMPLE])

    @cached_property
    def is_time(self) -> bool:
        if self.texts is None:
            return self.dated
        return 2 * sum(map(cells.is_time, self.texts[:SAMPLE])) >= len(self.texts[:SAMPLE])

    @cached_property
    def numbers(self) -> np.ndarray:
        """``(N, *shape)``, with NaN for missing cells."""
        if self.dated:
            raise ValueError(f"the column {self.name!r} holds times, where numbers are needed")
        values = self.values if self.texts is None else self._read(lambda texts: cells.numbers(texts, self.mark))
        if values.dtype.kind == "f":
            self._refuse_rows(np.isinf(values), values, "is not a finite number")
        return values

    @cached_property
    def content(self) -> np.ndarray:
        """``numbers``, or for a column of labels, their texts."""
        if self.is_time:
            raise ValueError(f"the column {self.name!r} holds times; map it to 'time', and to nothing else")
        if not (self.texts and self.is_text):
            return self.numbers
        limits.check_unpacked(4 * len(self) * max(map(len, self.texts)), self.values.nbytes)
        # "Heat" and "heat." are slips for "heat", but "A" and "a" are two symbols.
        keys = [unicodedata.normalize("NFKC", t).casefold().rstrip(".") if len(t) > 2 else t for t in self.texts]
        usual = {keys[place]: self.texts[place] for place in np.bincount(self.values + 1)[1:].argsort(kind="stable")}
        return np.array([*(unicodedata.normalize("NFC", usual[key]) for key in keys), ""])[self.values]

    @cached_property
    def missing(self) -> np.ndarray:
        """The rows that lack ``content``."""
        return self.values < 0 if self.is_text else lacking(self.numbers)

    @cached_property
    def flags(self) -> np.ndarray:
        """0, 1 or NaN for each row. Where no cell says "false", an empty one does."""
        if self.texts is None:
            values = self.scalars(self.values).astype(float)
        else:
            values = self._read(lambda texts: np.array([self._flag(text) for text in texts]))
        empty = np.isnan(values)
        self._refuse_rows(~empty & (values != 0) & (values != 1), values, "is neither true (1) nor false (0)")
        return np.nan_to_num(values) if empty.sum() > (values == 0).sum() else values

    def _flag(self, text: str) -> float:
        value = cells.number(cells.ANSWERS.get(text.lower(), text).replace(",", "."))
        if value is None:
            raise cells.CellError(text, "is neither true (1) nor false (0)")
        return value

    @cached_property
    def labels(self) -> np.ndarray:
        """A number for each distinct cell, in order of first appearance; -1 where it is missing."""
        if self.texts is not None:
            return self.values
        values = self.scalars(self.values)
        return np.where(lacking(values), -1, by_appearance(values))

    @cached_property
    def times(self) -> np.ndarray:
        """Numbers that rise with the cells: for dates, numbers, and texts such as "step 7"."""
        if self.is_time and self.texts:
            times = self._read(cells.seconds)
            if times[known := ~np.isnan(times)].max() < cells.DAY:  # times of day go on across midnight
                times[known] = np.unwrap(times[known], period=cells.DAY)
            return times
        if self.is_text:
            return self._read(_numbered)
        values = self.scalars(self.values if self.dated else self.numbers)
        if re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d([0-2]\d([0-5]\d){0,2})?(\.0)?", str(values[0])):
            return _compact_dates(values)
        return (values - values.min() if values.dtype.kind in "iu" and values.max() > 2**53 else values).astype(float)

    def scalars(self, values: np.ndarray) -> np.ndarray:
        if values.size != len(self):
            raise ValueError(f"the column {self.name!r} has shape {values.shape}; it needs one value for each row")
        return values.reshape(-1)

    def _read(self, parse: Callable[[list[str]], np.ndarray]) -> np.ndarray:
        assert self.texts is not None
        try:
            parsed = parse(self.texts)
        except cells.CellError as error:
            row = int((self.values == self.texts.index(error.text)).argmax())
            raise ValueError(f"{self.where(row)}: {error.text!r:.40} {error}") from None
        limits.check_unpacked(len(self) * parsed[:1].nbytes, parsed.nbytes + self.values.nbytes)
        return np.concatenate([parsed, np.full_like(parsed[:1], np.nan)])[self.values]

    def _refuse_rows(self, bad: np.ndarray, values: np.ndarray, problem: str) -> None:
        if bad.any():
            place = np.unravel_index(bad.argmax(), bad.shape)
            raise ValueError(f"{self.where(int(place[0]))}: {values[place]} {problem}")

    def where(self, row: int) -> str:
        return f"{self.name}, row {row} (from 0, under the header)"


@dataclass
class Log:
    """What a source gives: its columns, and what it passed over to find them.

    Unless it is ``typed``, as arrays are, a whole number is only a number that happens to have no fraction.
    """

    columns: list[Column]
    notes: list[str] = field(default_factory=list)
    typed: bool = False


def columns_of_objects(name: str, objects: Sequence[Any]) -> Iterator[Column]:
    """One column, or if the cells are records, one for each of their keys."""
    if not any(issubclass(kind, dict) for kind in set(map(type, objects))):
        yield Column.of_objects(name, objects)
        return
    records = [cell if isinstance(cell, dict) else {} for cell in objects]
    keys = dict.fromkeys(itertools.chain.from_iterable(records))
    limits.check_unpacked(8 * len(keys) * len(records), sum(map(len, records)))
    for key in keys:
        yield from columns_of_objects(f"{name}.{key}" if name else str(key), [record.get(key) for record in records])


def lacking(values: np.ndarray) -> np.ndarray:
    """The rows that hold a NaN."""
    if values.dtype.kind != "f" or not (empty := np.isnan(values)).any():
        return np.zeros(len(values), bool)
    return empty.reshape(len(values), -1).any(1)


def by_appearance(values: np.ndarray) -> np.ndarray:
    """Number the distinct values in the order in which they first appear."""
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])  # so that only one cell of a run is sorted
    _, first, inverse = np.unique(values[starts], return_index=True, return_inverse=True)
    return first.argsort().argsort()[inverse].repeat(np.diff(starts, append=len(values)))


def _text(cell: Any) -> str:
    return "" if cell is None else cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def _numbered(texts: list[str]) -> np.ndarray:
    pattern = re.compile(r"(\d+)".join(map(re.escape, re.split(r"\d+", texts[0], maxsplit=1))))
    values = []
    for text in texts:
        if not (pattern.groups and (match := pattern.fullmatch(text))):
            raise cells.CellError(text, "is not a time or a number")
        values.append(float(match[1]))
    return np.array(values)


def _compact_dates(values: np.ndarray) -> np.ndarray:
    """The seconds of numbers such as 202601310800; the numbers themselves unless all of them are dates."""
    full = values.astype(float) * 10.0 ** (14 - len(str(int(values[0]))))
    year, month, day, hour, minute, second = (full // 1e10, *(full // 10**power % 100 for power in (8, 6, 4, 2, 0)))
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31) & (hour < 24) & (minute < 60) & (second < 60)
    if not valid.all():
        return values.astype(float)
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]").astype("datetime64[s]")
    return cells.as_seconds(months) + (day - 1) * cells.DAY + hour * 3_600 + minute * 60 + second
