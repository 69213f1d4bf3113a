"""A run's folder."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from torchpvf.files import PathLike
from torchpvf.training.config import overridden, read_settings
from torchpvf.training.environment import require_named


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, log_dir: PathLike, name: str) -> Self:
        """Claim the next ``log_dir/name/version_N``. No existing folder is ever reused."""
        parent = Path(log_dir).expanduser() / folder_name(name)
        parent.mkdir(parents=True, exist_ok=True)
        taken = [int(path.name[8:]) for path in parent.glob("version_*") if path.name[8:].isdigit()]
        number = max(taken, default=-1) + 1
        while True:
            try:
                (parent / f"version_{number}").mkdir()
                return cls(parent / f"version_{number}")
            except FileExistsError:  # another run has just started
                number += 1

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's only writer. The system lifts the lock when the process ends, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        for path in (self.checkpoint.parent, self.path / ".lock"):
            if path.is_symlink():
                raise ValueError(f"{path} is a link, and a run writes only inside its folder; replace it by a copy")
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise ValueError(f"another process is training in {self.path}; stop it, or let it finish") from None
        with lock:
            for path in [*self.path.glob(".*.partial"), *self.checkpoint.parent.glob(".*.partial")]:
                path.unlink()  # left by a process that was killed
            yield

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def agent(self) -> Path:
        return self.path / "agent.pt"

    @property
    def basis(self) -> Path:
        """A copy of the saved basis that the run was given, if it was given one."""
        return self.path / "checkpoints" / "basis.pt"

    @property
    def start(self) -> Path:
        """A copy of the agent that the run started from, if it did."""
        return self.path / "checkpoints" / "start.pt"

    @property
    def prior_data(self) -> Path:
        """A copy of the log that the run started from, if it did."""
        return self.path / "checkpoints" / "prior_data.npz"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    def transitions(self, rank: int = 0) -> Path:
        return self.path / (f"transitions.rank{rank}.npz" if rank else "transitions.npz")


def folder_name(name: str) -> str:
    return re.sub(r"[^\w.,=+-]+", "_", name).strip("._")[:100] or "run"


def configured(path: PathLike | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """A file's settings under the command line's. A run's own file may be a stranger's, and can import nothing."""
    if path is None:
        return overridden({}, flags)
    settings, folder = overridden(read_settings(path), flags), RunFolder(Path(path).expanduser().parent)
    marks = (folder.agent, folder.checkpoint.parent, folder.transitions(), folder.summary)
    if Path(path).name == folder.config.name and any(mark.exists() for mark in marks):
        require_named(settings, overridden({}, flags), path)
    return settings
