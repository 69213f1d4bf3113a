"""A run's folder."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from torchpvf.files import PathLike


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
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    def transitions(self, rank: int = 0) -> Path:
        return self.path / (f"transitions.rank{rank}.npz" if rank else "transitions.npz")


def folder_name(name: str) -> str:
    return re.sub(r"[^\w.,=+-]+", "_", name).strip("._")[:100] or "run"
