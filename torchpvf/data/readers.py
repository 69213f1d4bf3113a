"""Reading transitions from files."""

import json
import zipfile
from pathlib import Path

import numpy as np

from torchpvf import limits
from torchpvf.data.fields import Columns, assemble, find_columns
from torchpvf.data.spaces import Spaces, flatten
from torchpvf.data.tables import read_table
from torchpvf.data.transitions import FORMAT_VERSION, Transitions
from torchpvf.files import PathLike
from torchpvf.options import optional_import

TABLES = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".pq")


def read_transitions(path: PathLike, *, columns: Columns | None = None) -> Transitions:
    """Read an ``.npz`` file, a CSV or Parquet table, or the folder of a local Minari dataset.

    The fields are ``obs_0…``, ``action``, ``reward``, ``terminated`` and, optionally, ``truncated``,
    ``next_obs_0…`` and ``episode``. D4RL's names work too, and letter case does not matter. Without next
    observations, each row leads to the next one of its episode; ``dropped`` on the result counts the rows
    that had none.

    Args:
        columns: Your names for the fields, such as ``{"obs": ["x", "v"], "terminated": "done"}``. A single
            name for ``obs`` or ``next_obs`` may be the stem of numbered columns.
    """
    path = Path(path).expanduser()
    try:
        if path.is_dir():
            return _read_minari(path)
        if not path.exists():
            raise ValueError("no such file")
        limits.FILE_BYTES.check(path.stat().st_size)
        if path.suffix.lower() == ".npz":
            return _read_npz(path, columns or {})
        if path.suffix.lower() in TABLES:
            return assemble(read_table(path, columns or {}))
        raise ValueError("unknown kind of file; save it as .csv, .parquet or .npz")
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_npz(path: Path, columns: Columns) -> Transitions:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            spaces, dropped = None, 0
            if "torchpvf" in archive:
                header = json.loads(str(archive["torchpvf"]))
                if header["version"] > FORMAT_VERSION:
                    raise ValueError(f"is of the newer format {header['version']}; upgrade torchpvf")
                spaces, dropped = Spaces(**header["spaces"]), header["dropped"]
            found = find_columns(archive.files, columns)
            parts = {field: [archive[archive.files[place]] for place in places] for field, places in found.items()}
    except (zipfile.BadZipFile, EOFError) as error:
        raise ValueError(f"is cut short or not an .npz file ({error})") from None
    data = assemble({field: p[0] if len(p) == 1 else np.column_stack(p) for field, p in parts.items()}, spaces)
    data.dropped += dropped
    return data


def _read_minari(path: Path) -> Transitions:
    folder = next((f for f in (path / "data", path) if (f / "metadata.json").is_file()), None)
    if folder is None:
        raise ValueError("is a folder, but not a Minari dataset (it has no data/metadata.json)")
    dataset = optional_import("minari", "minari").MinariDataset(folder)
    spaces = Spaces.of(dataset.observation_space, dataset.action_space)
    if spaces.action_table is not None:
        raise ValueError(f"has the actions {dataset.action_space}; offline training needs Discrete ones")
    limits.TABLE_CELLS.check(dataset.total_steps * spaces.obs_width)
    episodes = []
    for episode in dataset.iterate_episodes():
        obs = flatten(episode.observations, spaces.layout)
        episodes.append(
            (obs[:-1], episode.actions, episode.rewards, obs[1:], episode.terminations, episode.truncations)
        )
    if not episodes:
        raise ValueError("has 0 episodes")
    return Transitions(*map(np.concatenate, zip(*episodes, strict=True)), spaces=spaces)
