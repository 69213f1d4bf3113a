"""Minari datasets."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from torchpvf import limits
from torchpvf.data.layout import flatten
from torchpvf.data.logs.arrays import hdf5_arrays
from torchpvf.data.spaces import Spaces
from torchpvf.data.transitions import Transitions
from torchpvf.options import optional_import

# Without the two spaces, Minari would import and run the environment that the file names.
METADATA = ["dataset_id", "minari_version", "data_format", "total_episodes", "observation_space", "action_space"]


def find_dataset(dataset_id: str) -> Path:
    """The folder of a dataset that Minari has downloaded."""
    folder: Path = optional_import("minari.storage", "minari").get_dataset_path(dataset_id)
    if not folder.is_dir():
        raise ValueError(f"no such file, nor a Minari dataset on this machine; try: minari download {dataset_id}")
    return folder


def read_folder(path: Path) -> Transitions:
    folder = next((f for f in (path / "data", path) if (f / "metadata.json").is_file()), None)
    if folder is None:
        raise ValueError("is a folder, but not a Minari dataset (it has no data/metadata.json)")
    metadata = json.loads((folder / "metadata.json").read_bytes())
    if missing := [key for key in METADATA if key not in metadata]:
        raise ValueError(f"is not a whole Minari dataset: its metadata.json lacks {', '.join(missing)}")
    limits.check_unpacked(0, sum(file.stat().st_size for file in folder.rglob("*")), rows=metadata["total_episodes"])
    if metadata["data_format"] == "hdf5":
        with optional_import("h5py", "minari").File(folder / "main_data.hdf5", "r") as file:
            hdf5_arrays(file)
    return read_dataset(optional_import("minari", "minari").MinariDataset(folder))


def read_dataset(dataset: Any) -> Transitions:
    spaces = Spaces.of(dataset.observation_space, dataset.action_space)
    limits.TABLE_CELLS.check(dataset.total_steps * spaces.obs_width)
    episodes = []
    for episode in dataset.iterate_episodes():
        obs = flatten(episode.observations, spaces.layout)
        steps = (episode.actions, episode.rewards, episode.terminations, episode.truncations)
        if {len(part) for part in steps} != {len(obs) - 1}:
            counts = "{} observations, {} actions, {} rewards, {} terminations and {} truncations"
            raise ValueError(
                f"episode {episode.id} has {counts.format(*map(len, (obs, *steps)))}; "
                "it needs one more observation than it has of the others"
            )
        episodes.append((obs[:-1], *steps[:2], obs[1:], *steps[2:], np.full(len(obs) - 1, episode.id)))
    if not episodes:
        raise ValueError("has 0 episodes")
    *fields, numbers = map(np.concatenate, zip(*episodes, strict=True))
    data = Transitions(*fields, episode=numbers, spaces=spaces)
    data.report = f"Read {len(data):,} transitions in {len(episodes):,} episodes of {dataset.id}; none dropped."
    return data
