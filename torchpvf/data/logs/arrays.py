"""Named arrays, in ``.npz`` and HDF5 files or in a dict, and the layouts in which RL libraries keep them."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from torchpvf import limits
from torchpvf.data.logs.columns import Column, Log, columns_of_objects
from torchpvf.data.logs.roles import Columns
from torchpvf.data.transitions import HEADER, Transitions
from torchpvf.options import optional_import

PICKLED = "holds pickled objects, which could run code and are not read (allow_pickle=False)"


def read_npz(path: Path, mapping: Columns) -> Log | Transitions:
    """Every array's header is checked against the file before any array is read."""
    npy = np.lib.format
    with zipfile.ZipFile(path) as archive:
        members, pickled, rows = {}, [], 0
        for member in (member for member in archive.infolist() if member.filename.endswith(".npy")):
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as file:
                read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
                shape, _, dtype = read_header(file)
            if dtype.hasobject:
                pickled.append(Column.unusable(name, PICKLED))
            elif math.prod(shape) * dtype.itemsize > member.file_size:
                raise ValueError(f"is cut short: {name!r} claims the shape {shape}, but has {member.file_size:,} bytes")
            else:
                members[name], rows = member, max(rows, *shape[:1], 0)
        size = sum(member.file_size for member in members.values())
        limits.FILE_BYTES.check(size)
        limits.check_unpacked(size, path.stat().st_size, rows=rows)
        arrays = {}
        for name, member in members.items():
            with archive.open(member) as file:
                arrays[name] = npy.read_array(file)
    if HEADER in arrays and not mapping:
        data = Transitions.from_saved(arrays)
        data.report = f"Read {len(data):,} transitions, as they were saved."
        return data
    return Log(read_arrays(arrays).columns + pickled, typed=True)


def read_hdf5(path: Path, mapping: Columns) -> Log:
    with optional_import("h5py", "tables").File(path, "r") as file:
        return read_arrays({name: array[()] for name, array in hdf5_arrays(file).items()})


def hdf5_arrays(file: Any) -> dict[str, Any]:
    """The arrays of an open file, not yet read. They must lie in that file, and be of a size that it can hold."""
    members: dict[str, Any] = {}
    file.visititems(members.__setitem__)  # it follows no links to other files
    arrays = {name: member for name, member in members.items() if getattr(member, "shape", None) is not None}
    for name, array in arrays.items():
        if array.external or array.is_virtual:
            raise ValueError(f"keeps {name!r} in other files, which are not opened; save it as one file")
    # A chunk is unpacked whole, however little of it the array fills.
    size = sum(max(math.prod(a.shape), math.prod(a.chunks or ())) * a.dtype.itemsize for a in arrays.values())
    limits.FILE_BYTES.check(size)
    rows = max((array.shape[0] for array in arrays.values() if array.shape), default=0)
    limits.check_unpacked(size, Path(file.filename).stat().st_size, rows=rows)
    return arrays


def read_arrays(arrays: Mapping[Any, Any]) -> Log:
    arrays = dict(_leaves(arrays))
    if {"obs", "acts", "indices", "terminal"} <= arrays.keys():
        arrays = _from_imitation(arrays)
    elif "observations_0" in arrays and "rewards_0" in arrays:
        arrays = _from_d3rlpy(arrays)
    elif np.ndim(arrays.get("rewards", 0)) == 2 and "next_observations" in arrays:
        arrays = _from_replay_buffer(arrays)
    columns: list[Column] = []
    for name, values in arrays.items():
        columns += columns_of_objects(name, values) if isinstance(values, list) else [Column.of(name, values)]
    return Log(columns, typed=True)


def _leaves(arrays: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, values in arrays.items():
        if isinstance(values, Mapping):
            yield from _leaves(values, f"{prefix}{name}.")
        elif fields := getattr(getattr(values, "dtype", None), "names", None):
            yield from _leaves({field: values[field] for field in fields}, "" if len(arrays) == 1 else f"{name}.")
        else:
            yield f"{prefix}{name}", values if isinstance(values, list) else np.asarray(values)


def _from_imitation(arrays: dict[str, Any]) -> dict[str, Any]:
    """Episodes end to end, each with one more observation than it has steps; ``indices`` are where they start."""
    obs, terminal = np.asarray(arrays.pop("obs")), np.asarray(arrays.pop("terminal"))
    lengths = np.diff(np.r_[0, arrays.pop("indices"), len(arrays["acts"])]).astype(int)
    if (lengths <= 0).any() or len(terminal) != len(lengths) or len(obs) != lengths.sum() + len(lengths):
        raise ValueError("has imitation's names, but its 'indices' and 'terminal' do not fit 'obs' and 'acts'")
    episode = np.arange(len(lengths)).repeat(lengths)
    rows, last = np.arange(len(episode)) + episode, np.diff(episode, append=-1) != 0
    ended = last & (terminal[episode] != 0)
    steps = {"obs": obs[rows], "next_obs": obs[rows + 1], "terminal": ended, "truncated": last & ~ended}
    return {**steps, "episode": episode, **arrays}


def _from_d3rlpy(arrays: dict[str, Any]) -> dict[str, Any]:
    """``observations_0``, ``actions_0``, ``rewards_0`` and so on: arrays for each episode, and whether it ended."""
    count = sum(name.startswith("rewards_") for name in arrays)
    parts = {name: [arrays[f"{name}_{n}"] for n in range(count)] for name in ("observations", "actions", "rewards")}
    for number, episode_parts in enumerate(zip(*parts.values(), strict=True)):
        if len(set(map(len, episode_parts))) > 1:
            raise ValueError(f"episode {number} has unequal numbers of observations, actions and rewards")
    episode = np.arange(count).repeat(list(map(len, parts["rewards"])))
    ended = np.array([bool(arrays[f"terminated_{n}"]) for n in range(count)])
    terminated = (np.diff(episode, append=-1) != 0) & ended[episode]
    return {**{name: np.concatenate(part) for name, part in parts.items()}, "terminals": terminated, "episode": episode}


def _from_replay_buffer(arrays: dict[str, Any]) -> dict[str, Any]:
    """Stable-Baselines' ``(steps, environments, …)``, whose ``dones`` include its ``timeouts``."""
    lead = np.shape(arrays["rewards"])
    if np.shape(arrays["next_observations"])[:2] != lead or not {"dones", "timeouts"} <= arrays.keys():
        return arrays
    flat = {
        name: np.swapaxes(values, 0, 1).reshape(-1, *np.shape(values)[2:])
        for name, values in arrays.items()
        if np.shape(values)[:2] == lead
    }
    return {**flat, "terminals": (flat["dones"] != 0) & (flat["timeouts"] == 0)}
