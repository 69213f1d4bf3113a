"""Reading what a run left in its folder, with a way forward where some of it is damaged or gone."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from torchpvf import io
from torchpvf.control.agent import LinearAgent
from torchpvf.data.logs.read import read_transitions
from torchpvf.data.transitions import Transitions
from torchpvf.training.folder import RunFolder

CHECKPOINT_VERSION = 2  # the loop's load_state_dict takes version 1 too


def load_agent(path: Path) -> LinearAgent:
    """The agent in a file, or in a run's folder."""
    folder = RunFolder(path if path.is_dir() else path.parent)
    file = folder.agent if path.is_dir() else path
    try:
        agent = io.load(file)
    except (ValueError, FileNotFoundError) as error:
        if file == folder.agent and folder.checkpoint.exists():
            error.add_note(f"rebuild it with torchpvf train --resume {shlex.quote(str(folder.path))}")
        raise
    if not isinstance(agent, LinearAgent):
        raise ValueError(f"{path} holds a basis, which has no policy; train one on it with --basis {path}")
    return agent


def has_agent(folder: RunFolder) -> bool:
    with suppress(ValueError, FileNotFoundError):
        return load_agent(folder.agent).fitted
    return False


def read_checkpoint(folder: RunFolder, offline: bool) -> dict[str, Any] | None:
    """The state after the last finished round, or ``None`` if the run has nothing to lose yet."""
    worked = folder.agent.exists() or (not offline and folder.transitions().exists())
    if not worked and not folder.checkpoint.exists():
        return None
    with resuming(folder, offline):
        if not folder.checkpoint.exists():
            raise ValueError(f"{folder.checkpoint} is missing")
        saved: dict[str, Any] = io.read_torch(folder.checkpoint)["torchpvf"]
        if saved["version"] > CHECKPOINT_VERSION:
            raise ValueError(f"{folder.checkpoint} is of the newer format {saved['version']}; upgrade torchpvf")
    return saved


def read_experience(folder: RunFolder, rank: int, rows: int) -> Transitions | None:
    """The first ``rows`` of a rank's file. A run that was killed may have written more than its checkpoint counts."""
    if not rows:
        return None
    data = read_transitions(folder.transitions(rank))
    if len(data) < rows:
        raise ValueError(f"{folder.transitions(rank)} has {len(data):,} rows of the checkpoint's {rows:,}")
    return data[:rows]


@contextmanager
def resuming(folder: RunFolder, offline: bool) -> Iterator[None]:
    """Turn a failure to restore a run into advice on starting a new one from the files that still open."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        cause = error if isinstance(error, ValueError) else f"{folder.checkpoint} is damaged ({error!r:.100})"
        words = ["--config", folder.config, *(["--start_from", folder.agent] if has_agent(folder) else [])]
        with suppress(ValueError):
            read_transitions(folder.transitions())
            words += ["--data" if offline else "--prior_data", folder.transitions()]
        advice = f"start a new run from what is left with {shlex.join(map(str, words))}"
        raise ValueError(f"{cause}; nothing was changed; {advice}") from None
