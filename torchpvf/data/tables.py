"""CSV and Parquet files, parsed by DuckDB."""

import glob
from pathlib import Path
from typing import Any

import numpy as np

from torchpvf import limits
from torchpvf.data.fields import Columns, find_columns, tidy
from torchpvf.options import optional_import

HEADER_SEARCH = 50  # rows
SHAPE = "a CSV file must be UTF-8, with one kind of line ending and as many cells in each row as in its header"


def read_table(path: Path, columns: Columns) -> dict[str, np.ndarray]:
    """The fields of a CSV or Parquet file, as arrays."""
    duckdb = optional_import("duckdb", "tables")
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            connection.execute("SET enable_progress_bar = false")
            name = glob.escape(str(path.resolve()))
            if path.suffix.lower() in (".parquet", ".pq"):
                table = connection.read_parquet(name, hive_partitioning=False)
                limits.TABLE_CELLS.check(table.shape[0] * table.shape[1])
                return _fields(table, find_columns(table.columns, columns))
            # As text, because a type that is guessed from the first rows would round the later ones.
            table = connection.read_csv(
                name, header=False, all_varchar=True, null_padding=True, hive_partitioning=False
            )
            top = table.limit(HEADER_SEARCH).fetchall()
            if not top:
                raise ValueError("the file is empty")
            if len(table.columns) == 1:
                raise ValueError(f"no separator splits it into columns; {SHAPE}")
            row = _header_row(top, columns)
            found = find_columns(["" if cell is None else cell for cell in top[row]], columns)
            body, named = table.limit(2**62, offset=row + 1), max(i for i, cell in enumerate(top[row]) if cell) + 1
            for name in table.columns[named:]:  # a stray separator would have shifted that row's other cells
                if stray := body.filter(f"trim({name}) != ''").limit(1).fetchall():
                    raise ValueError(f"the row {stray[0]!s:.80} has more cells than the header; {SHAPE}")
            return _fields(body, found)
    except duckdb.Error as error:
        cause = " ".join(str(error).split("\n\n")[0].split())[:300]
        raise ValueError(f"cannot be read as a table ({cause}); {SHAPE}") from None


def _header_row(top: list[tuple[Any, ...]], columns: Columns) -> int:
    """The first row that names the actions, so that titles above it are passed over."""
    names = {tidy(columns.get("action", "action")), "actions"}
    named = [number for number, row in enumerate(top) if names & set(map(tidy, row))]
    return named[0] if named else max(range(len(top)), key=lambda number: sum(map(bool, top[number])))


def _fields(table: Any, found: dict[str, list[int]]) -> dict[str, np.ndarray]:
    quoted = ['"' + name.replace('"', '""') + '"' for name in table.columns]
    cell = {
        place: f"nullif(trim({quoted[place]}, ' \t\u00a0'), '')" if table.types[place] == "VARCHAR" else quoted[place]
        for places in found.values()
        for place in places
    }
    table = table.filter(" OR ".join(f"{text} IS NOT NULL" for text in cell.values()))  # empty rows
    wanted = [(field, place) for field, places in found.items() for place in places]

    def fetch(decimal_comma: bool) -> list[np.ndarray]:
        casts = [_cast(field, cell[place], str(table.types[place]), decimal_comma) for field, place in wanted]
        return list(table.project(", ".join(f"{c} AS c{i}" for i, c in enumerate(casts))).fetchnumpy().values())

    arrays = fetch(decimal_comma=False)
    texts = [cell[place] for field, place in wanted if table.types[place] == "VARCHAR" and field != "episode"]
    if any(map(np.ma.is_masked, arrays)) and texts and _has_decimal_commas(table, texts):
        arrays = fetch(decimal_comma=True)
    parts: dict[str, list[np.ndarray]] = {}
    for (field, place), array in zip(wanted, arrays, strict=True):
        if np.ma.is_masked(array):
            row = int(np.ma.getmaskarray(array).argmax())
            (value,) = table.project(cell[place]).limit(1, offset=row).fetchall()[0]
            problem = "is empty" if value is None else f"holds {value!r:.40}, which is not a plain number or flag"
            name = f"{field}_{found[field].index(place)}" if len(found[field]) > 1 else field
            hint = "; write numbers with one kind of decimal mark and no grouping" if "," in str(value) else ""
            raise ValueError(f"{name}, row {row} (from 0, under the header): the cell {problem}{hint}")
        listed = array.dtype == object and field != "episode" and len(array)
        parts.setdefault(field, []).append(np.stack(list(array)) if listed else np.asarray(array))
    return {field: part[0] if len(part) == 1 else np.column_stack(part) for field, part in parts.items()}


def _cast(field: str, cell: str, kind: str, decimal_comma: bool) -> str:
    if field == "episode":
        return f"hash({cell}) + CASE WHEN {cell} IS NULL THEN NULL ELSE 0 END"
    if kind == "FLOAT" or kind.endswith("]"):
        return cell
    text = f"replace({cell}, ',', '.')" if decimal_comma and kind == "VARCHAR" else cell
    number = f"try_cast({text} AS DOUBLE)"
    return number if field == "reward" else f"coalesce({number}, try_cast({cell} AS BOOLEAN)::DOUBLE)"


def _has_decimal_commas(table: Any, cells: list[str]) -> bool:
    """Whether some comma cannot be a thousands mark, and no cell has a decimal point."""
    comma = " OR ".join(
        f"contains({c}, ',') AND NOT regexp_full_match({c}, '-?[1-9]\\d?\\d?(,\\d\\d\\d)+')" for c in cells
    )
    point = " OR ".join(f"contains({c}, '.')" for c in cells)
    certain, mixed = table.aggregate(f"bool_or({comma}), bool_or({point})").fetchall()[0]
    return bool(certain and not mixed)
