"""Reading transitions from a file, a table in memory or a Minari dataset."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torchpvf import limits
from torchpvf.data.logs import arrays, frames, grids, minari
from torchpvf.data.logs.columns import Log
from torchpvf.data.logs.moves import assemble
from torchpvf.data.logs.roles import Columns, check_mapping
from torchpvf.data.transitions import Transitions

logger = logging.getLogger("torchpvf")

TEXT_READERS: dict[str, Callable[[Path, Columns], Log | Transitions]] = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], grids.read_csv),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], frames.read_json),
}
READERS = {
    **TEXT_READERS,
    **dict.fromkeys([".parquet", ".pq"], frames.read_parquet),
    **dict.fromkeys([".h5", ".hdf5"], arrays.read_hdf5),
    ".npz": arrays.read_npz,
    ".xlsx": grids.read_workbook,
}


def read_transitions(path: Any, *, columns: Columns | None = None) -> Transitions:
    """Read a log. ``report`` on the result tells which columns were used and left, and what was dropped and why.

    A log needs ``obs_0…``, ``action`` and ``reward``, under these names, a common library's or those in ``columns``.
    Without next observations each row leads to the next one of its episode. The other columns are searched for
    signs that rows do not follow each other; where those can be taken in two ways, the error says what to map.

    Args:
        path: A CSV, Parquet, JSON Lines, xlsx, ``.npz`` or HDF5 file; a DataFrame or a dict of arrays; or a
            Minari dataset, its folder or its id.
        columns: Your names for ``obs``, ``action``, ``reward``, ``next_obs``, ``terminated``, ``truncated``,
            ``start``, ``episode`` and ``time``, and the columns to ``ignore``. Each is a name, the stem of numbered
            columns, a list, or ``None`` for "there is none".

    Example:
        >>> log = {"hour": [9, 8, 7], "temp": [20.5, 19.5, 18.5], "action": ["idle", "heat", "heat"], "gain": [0, 1, 2]}
        >>> data = read_transitions(log, columns={"time": "hour", "obs": "temp", "reward": "gain"})
        >>> data.obs.ravel().tolist(), data.next_obs.ravel().tolist()
        ([18.5, 19.5], [19.5, 20.5])
    """
    mapping = {} if columns is None else columns
    check_mapping(mapping)
    is_path = isinstance(path, str | os.PathLike)
    try:
        source = _read_path(Path(path).expanduser(), mapping) if is_path else _read_object(path)
        data = assemble(source, mapping) if isinstance(source, Log) else source
    except (ValueError, MemoryError) as error:
        cause = "does not fit in memory; read a part of it" if isinstance(error, MemoryError) else error
        raise ValueError(f"{path if is_path else f'the {type(path).__name__}'}: {cause}") from None
    logger.info(data.report)
    return data


def _read_object(source: Any) -> Log | Transitions:
    if isinstance(source, Mapping):
        return arrays.read_arrays(source)
    if hasattr(source, "iterate_episodes"):
        return minari.read_dataset(source)
    if hasattr(source, "__arrow_c_stream__") and not hasattr(source, "dtype"):
        return frames.read_frame(source)
    raise ValueError("is not a path, a DataFrame, a dict of arrays or a Minari dataset")


def _read_path(path: Path, mapping: Columns) -> Log | Transitions:
    if not path.exists():
        if not re.fullmatch(r"\w[-\w/]*-v\d+", path.as_posix()):
            raise ValueError("no such file")
        path = minari.find_dataset(path.as_posix())
    kind = path.suffix.lower()
    reader = TEXT_READERS.get(Path(path.stem).suffix.lower(), grids.read_csv) if kind == ".gz" else READERS.get(kind)
    try:
        if path.is_dir():
            return minari.read_folder(path)
        if reader is None:
            raise ValueError(f"unknown kind of file; save it as one of {', '.join(READERS)}")
        limits.FILE_BYTES.check(path.stat().st_size)
        return reader(path, mapping)
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8 text; save it as UTF-8") from None
    except PermissionError as error:
        raise ValueError(f"cannot be opened ({error.strerror})") from None
    except (ValueError, ImportError, MemoryError):
        raise
    except Exception as error:  # each parser has errors of its own for a damaged file
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise ValueError(f"is cut short, damaged or not of its kind ({cause:.200})") from None
