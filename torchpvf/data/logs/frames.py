"""Tables whose columns have names and types: DataFrames, Parquet and JSON."""

import json
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from torchpvf import limits
from torchpvf.data.logs.columns import Column, Log, columns_of_objects
from torchpvf.data.logs.grids import CHUNK, count_lines, open_text
from torchpvf.data.logs.roles import Columns
from torchpvf.options import optional_import


def read_frame(frame: Any) -> Log:
    """A pandas DataFrame, or any table that Arrow can take in, such as a Polars DataFrame."""
    if not hasattr(frame, "iloc"):
        return _read_arrow(optional_import("pyarrow", "tables").table(frame))
    series = [(name, frame.iloc[:, place]) for place, name in enumerate(frame.columns)]
    for level, name in enumerate(frame.index.names):  # it may hold the time, or show where rows were dropped
        index = frame.index.get_level_values(level)
        counts_rows = index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))
        if name not in frame.columns and (name is not None or not counts_rows):
            series.append(("index" if name is None else name, index.to_series()))
    columns: list[Column] = []
    for name, cells in series:
        name = ".".join(map(str, name)) if isinstance(name, tuple) else str(name)
        if getattr(cells.dtype, "tz", None):
            cells = cells.dt.tz_convert(None)
        if isinstance(cells.dtype, np.dtype) and cells.dtype.kind != "O":
            columns.append(Column.of(name, cells.to_numpy()))
        else:
            columns += columns_of_objects(name, cells.astype(object).where(cells.notna(), None).tolist())
    return Log(columns)


def read_parquet(path: Path, mapping: Columns) -> Log:
    parquet = optional_import("pyarrow.parquet", "tables")
    with path.open("rb") as file:
        metadata = parquet.read_metadata(file)
        groups = [metadata.row_group(place) for place in range(metadata.num_row_groups)]
        chunks = [group.column(place) for group in groups for place in range(group.num_columns)]
        limits.TABLE_CELLS.check(sum(chunk.num_values for chunk in chunks))
        widths = {leaf.path: max(4, leaf.length) for leaf in metadata.schema}
        size = sum(c.num_values * widths[c.path_in_schema] + c.total_uncompressed_size for c in chunks)
        limits.check_unpacked(size, path.stat().st_size, rows=metadata.num_rows)
        # Each distinct text is then kept once, however often it is repeated.
        texts = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
        texts -= {chunk.path_in_schema for chunk in chunks if "DELTA" in str(chunk.encodings)}
        reader = parquet.ParquetFile(file, metadata=metadata, read_dictionary=list(texts))
        return _read_arrow(reader.read(use_threads=False))


def _read_arrow(table: Any) -> Log:
    named = zip(table.column_names, table.columns, strict=True)
    return Log([column for name, cells in named for column in _arrow_columns(name, cells.combine_chunks())])


def _arrow_columns(name: str, cells: Any) -> Iterator[Column]:
    types = optional_import("pyarrow", "tables").types
    if types.is_struct(cells.type):
        for field, part in zip(cells.type, cells.flatten(), strict=True):
            yield from _arrow_columns(f"{name}.{field.name}", part)
    elif types.is_dictionary(cells.type):
        column = Column.of_objects(name, [*cells.dictionary.to_pylist(), None])
        column.values = column.values[cells.indices.cast("int64").fill_null(-1).to_numpy()]
        yield column
    elif (numbers := _arrow_numbers(cells, types)) is not None:
        yield Column.of(name, numbers)
    elif types.is_nested(cells.type) and not types.is_primitive(_item_type(cells.type)):
        yield Column.unusable(name, f"holds {cells.type}, not numbers")
    else:
        yield Column.of_objects(name, cells.to_pylist())


def _item_type(kind: Any) -> Any:
    return _item_type(kind.value_type) if hasattr(kind, "value_field") else kind


def _arrow_numbers(cells: Any, types: Any) -> np.ndarray | None:
    """Numbers, dates, or lists of numbers that are all of one length, with NaN for nulls."""
    if hasattr(cells.type, "value_field"):
        lengths = cells.value_lengths().unique().to_pylist()
        inner = _arrow_numbers(cells.flatten(), types) if len(lengths) == 1 and lengths[0] else None
        return None if inner is None else inner.reshape(len(cells), -1, *inner.shape[1:])
    if types.is_boolean(cells.type) or types.is_decimal(cells.type):
        cells = cells.cast("float64")
    plain = types.is_primitive(cells.type) and not (types.is_null(cells.type) or types.is_time(cells.type))
    return cells.to_numpy(zero_copy_only=False) if plain else None


def read_json(path: Path, mapping: Columns) -> Log:
    """A record on each line, a list of records, or a record of lists."""
    count_lines(path)
    with open_text(path) as file:
        first, second = islice(chain(filter(None, map(str.strip, file)), ["", ""]), 2)
        file.seek(0)
        whole = first == "{" or first[:1] == "[" or (not second and ".json" in map(str.lower, path.suffixes))
        records = _parse(file.read(), 0) if whole else list(_parse_lines(file))
    if isinstance(records, Mapping):
        lists = {name: cells for name, cells in records.items() if isinstance(cells, list)}
        return Log([column for name, cells in lists.items() for column in columns_of_objects(name, cells)])
    if not records:
        raise ValueError("the file is empty")
    if not isinstance(records, list) or set(map(type, records)) != {dict}:
        raise ValueError('needs one record for each step, such as {"obs": [0.5], "action": 1, "reward": 0}')
    return Log(list(columns_of_objects("", records)))


def _parse_lines(file: IO[str]) -> Iterator[Any]:
    """Many lines at a time, which is faster, and lets their records share the keys."""
    before = 0
    while lines := file.readlines(CHUNK):
        try:
            yield from json.loads(f"[{','.join(filter(str.strip, lines))}]")
        except json.JSONDecodeError:
            yield from (_parse(line, number) for number, line in enumerate(lines, before) if line.strip())
        before += len(lines)


def _parse(text: str, lines_before: int) -> Any:
    try:
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        raise ValueError(f"line {lines_before + error.lineno} is not JSON ({error.msg})") from None
