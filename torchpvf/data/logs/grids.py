"""CSV files and spreadsheets: grids of cells, in which the table has yet to be found."""

import csv
import gzip
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from torchpvf import limits
from torchpvf.data.logs import cells
from torchpvf.data.logs.columns import Column, Log
from torchpvf.data.logs.roles import Columns, count_roles, names_of, words
from torchpvf.options import optional_import

HEADER_SEARCH = 50  # rows
TOP = 300  # rows, from which the decimal mark is taken
CHUNK = 1 << 20
SEPARATORS = ",;\t| "
XML_COST = 4  # a sheet's XML is slow to parse, so its bytes count this many times


class Header(NamedTuple):
    names: list[str]
    body: int  # the first row of data
    notes: list[str]


def find_header(top: list[list[str]], mapping: Columns) -> Header:
    """The row that names most roles, so that titles above it and units below it are passed over."""
    if not any(map(any, top)):
        raise ValueError("the file is empty")
    row = max(range(len(top[:HEADER_SEARCH])), key=lambda row: _header_score(top[row], mapping))
    names, body = top[row], row + 1
    if not count_roles(names, mapping) and 2 * sum(map(cells.is_number, names)) > len(names):
        raise ValueError("has no header: add a first row that names the columns, such as obs_0,action,reward")
    notes = [f"{row} rows above the header"] if row else []
    while body < min(row + 3, len(top)) and _is_units(top[body], top[body + 1 : body + 4]):
        notes.append(f"a row of units ({', '.join(filter(None, top[body])):.60})")
        body += 1
    return Header(names, body, notes)


def _header_score(row: list[str], mapping: Columns) -> tuple[int, int]:
    roles = count_roles(row, mapping)
    return (roles if roles > 1 else 0), sum(map(bool, row))


def _is_units(row: list[str], below: list[list[str]]) -> bool:
    """Whether ``row`` has no number, but has words above the numbers of the rows below it."""
    numeric = {place for other in below for place, cell in enumerate(other) if cells.is_numeric(cell)}
    above = [cell for place, cell in enumerate(row) if place in numeric and cell.lower() not in cells.MISSING]
    return bool(above) and not any(cells.is_number(cell) or cells.is_time(cell) for cell in row)


def _is_total(row: Any) -> bool:
    return any(
        isinstance(cell, str) and re.fullmatch(r"(grand )?(totals?|sum):?", cell.strip().lower()) for cell in row
    )


def open_bytes(path: Path) -> IO[bytes]:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # type: ignore[return-value]


def open_text(path: Path) -> IO[str]:
    return io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig")


def count_lines(path: Path) -> int:
    """Go through a file a little at a time, and refuse it as soon as it has unpacked to too much."""
    size = lines = 0
    with path.open("rb") as raw, gzip.open(raw) if path.suffix.lower() == ".gz" else raw as file:
        while chunk := file.read(CHUNK):
            size, lines = size + len(chunk), lines + (chunk.count(b"\n") or chunk.count(b"\r"))
            limits.FILE_BYTES.check(size)
            limits.check_unpacked(size, raw.tell(), rows=lines)
    return lines


def read_csv(path: Path, mapping: Columns) -> Log:
    pandas = optional_import("pandas", "tables")
    lines = count_lines(path)
    with open_text(path) as file:
        start = file.read(CHUNK)
    tops = {separator: _top(start, separator) for separator in SEPARATORS}
    separator = max(SEPARATORS, key=lambda separator: _separator_score(tops[separator][0], separator, mapping))
    top, ends = tops[separator]
    header = find_header(top, mapping)
    names, body = header.names, [row for row in top[header.body :] if any(row)]
    if sum(map(bool, names)) == 1:
        raise ValueError("no separator splits it into columns")
    if not body:
        raise ValueError("has 0 rows of data")
    if all(len(row) == len(names) + 1 and row[-1] and row[0] == str(n) for n, row in enumerate(body, 1)):
        names = ["", *names]  # R names no column for its row numbers
    width = max(len(names), *map(len, body))
    limits.check_unpacked(8 * lines * width, path.stat().st_size)
    mark = cells.decimal_mark(itertools.islice((cell for row in body for cell in row), 10 * TOP))

    def parse(**options: Any) -> Any:
        plain_texts = pandas.option_context("mode.string_storage", "python")
        with open_text(path) as file, warnings.catch_warnings(action="ignore"), plain_texts:
            for _ in range(ends[header.body - 1]):
                file.readline()
            common = {"sep": separator, "names": range(width), "skipinitialspace": True, "keep_default_na": False}
            return pandas.read_csv(file, na_values=["", "NA", "nan", "NaN"], decimal=mark or ".", **common, **options)

    try:
        # Episodes 1.1 and 1.10 are two, and a column that turns to text late is text from its start.
        labels = {words(name) for name in names_of("episode", mapping)}
        frame = parse(dtype={place: object for place, name in enumerate(names) if words(name) in labels})
        if mixed := [p for p in frame if frame[p].dtype == object and frame[p].dropna().map(type).nunique() > 1]:
            frame[mixed] = parse(dtype=object)[mixed]
    except pandas.errors.ParserError as error:
        if "out of memory" in str(error):
            raise MemoryError from None
        if "EOF inside string" in str(error):
            raise ValueError('has a quote (") that is never closed') from None
        frame = None
    named, short = max(place for place, name in enumerate(names) if name) + 1, None
    if frame is None or frame[named - 1].isna().any() or frame.iloc[:, named:].notna().any(axis=None):
        most = min(len(names), int(np.median(list(map(len, body)))))
        short = _shortest_row(path, separator, ends[header.body - 1], named, most)
        frame = parse(usecols=range(len(names)), dtype=object, index_col=False) if frame is None else frame
    if _is_total(frame.iloc[-1]) and not any(map(_is_total, body[:-1])):
        frame = frame.iloc[:-1]
        header.notes.append("a row of totals")
    columns = [Column.of(name, frame[place].to_numpy(), mark) for place, name in enumerate(names)]
    for place, column in enumerate(columns):
        _refuse_swallowed_rows(column, separator, len(names))
        if short and place >= short[0]:
            column.fault = f"is cut off: line {short[1]} has {short[0]} cells, and the header has {len(names)}"
    return Log(columns, header.notes)


def _rows(file: IO[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each row's cells, and the number of its last line."""
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    return ((row, reader.line_num) for row in reader)


def _top(start: str, separator: str) -> tuple[list[list[str]], list[int]]:
    rows: list[tuple[list[str], int]] = []
    try:
        rows.extend(itertools.islice(_rows(io.StringIO(start.removeprefix("# ")), separator), TOP))
    except csv.Error:  # a cell of many kilobytes, as under the wrong separator
        rows.append(([start[:100]], 1))
    return [[cell.strip() for cell in row] for row, _ in rows], [end for _, end in rows]


def _separator_score(top: list[list[str]], separator: str, mapping: Columns) -> tuple[int, bool]:
    """A separator is right if the header then names the roles; failing that, if it splits the rows evenly."""
    widths = [len(row) for row in top if any(row)] or [0]
    roles = max((_header_score(row, mapping)[0] for row in top[:HEADER_SEARCH]), default=0)
    usual = int(np.median(widths))
    even = usual > 1 and usual in widths[: max(1, min(HEADER_SEARCH, len(widths) // 2))]
    return (0 if separator == " " and not even else roles), even


def _shortest_row(path: Path, separator: str, skip: int, named: int, most: int) -> tuple[int, int] | None:
    """The fewest cells in a row, and its line. A separator too many or too few shifts the cells after it."""
    short = None
    with open_text(path) as file:
        for row, line in _rows(file, separator):
            if line > skip and len(row) != named and any(map(str.strip, row)):
                if len(row) > most and any(map(str.strip, row[named:])):
                    raise ValueError(f"line {line} has more cells than the header: {separator.join(row):.80}")
                short = min(short or (len(row), line), (len(row), line))
    return short


def _refuse_swallowed_rows(column: Column, separator: str, width: int) -> None:
    """Two stray quotes make one cell of all the rows between them."""
    for place, text in enumerate(column.texts or () if separator != " " else ()):
        if "\n" in text and text.count(separator) >= width - 1 and re.search(rf"\{separator}-?\d+\{separator}", text):
            row = int((column.values == place).argmax())
            raise ValueError(f'{column.where(row)}: a stray quote (") takes in the rows after it')


def read_workbook(path: Path, mapping: Columns) -> Log:
    """The sheet of an ``.xlsx`` file whose header names most roles."""
    openpyxl = optional_import("openpyxl", "tables")
    size = path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        limits.check_unpacked(XML_COST * sum(member.file_size for member in archive.infolist()), size)
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        tops = {}
        for sheet in sheets:
            sheet.reset_dimensions()  # the size that a sheet claims is often wrong
            rows = itertools.islice(sheet.iter_rows(values_only=True), HEADER_SEARCH)
            tops[sheet] = [["" if cell is None else str(cell).strip() for cell in row] for row in rows]
        scores = {
            sheet: max((_header_score(row, mapping) for row in top), default=(0, 0)) for sheet, top in tops.items()
        }
        sheet = max(sheets, key=scores.__getitem__)
        header = find_header(tops[sheet], mapping)
        body, width = [], len(header.names)
        for number, row in enumerate(sheet.iter_rows(min_row=header.body + 1, max_col=width, values_only=True), 1):
            limits.check_unpacked(8 * number * width, size, rows=number)
            if row.count(None) < width:
                body.append(row)
    if not body:
        raise ValueError("has 0 rows of data")
    if _is_total(body[-1]) and not any(map(_is_total, body[:-1])):
        body.pop()
        header.notes.append("a row of totals")
    header.notes.extend(f"the sheet {other.title!r}" for other in sheets if other is not sheet and tops[other])
    grid = zip(header.names, zip(*body, strict=True), strict=True)
    return Log([Column.of_objects(name, column) for name, column in grid], header.notes)
