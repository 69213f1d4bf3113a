"""From settings to a loop that is ready to run. Every mistake is found here, before anything is written."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from torchpvf import io
from torchpvf.bases import BASES, Basis
from torchpvf.control import HEADS
from torchpvf.control.agent import LinearAgent
from torchpvf.control.explore import Exploration
from torchpvf.control.online import OnlineRPI
from torchpvf.control.rpi import RPI, OfflineRPI, default_basis_name
from torchpvf.data.environments import EnvPool, make_env
from torchpvf.data.logs.read import read_transitions
from torchpvf.data.spaces import Spaces
from torchpvf.data.transitions import Transitions
from torchpvf.files import write_text
from torchpvf.options import build, refuse_unknown
from torchpvf.training.config import ENV_KWARGS, RunConfig, anchored
from torchpvf.training.environment import env_arguments
from torchpvf.training.folder import RunFolder
from torchpvf.training.syntax import dump_yaml


class Plan:
    """A checked configuration and the loop that it describes.

    Attributes:
        config: Every setting, with the defaults filled in and paths made absolute.
        resumed: The folder to continue in, if any. Its own copies of the data and basis are used.
    """

    def __init__(self, settings: Mapping[str, Any], resumed: RunFolder | None = None) -> None:
        self.config = config = build(RunConfig, anchored(settings))
        self.resumed = resumed
        if config.accelerator == "cuda" and torch.cuda.device_count() < config.devices:
            raise ValueError(
                f"accelerator=cuda needs {config.devices} GPUs, but torch finds {torch.cuda.device_count()}"
            )
        exploration = build(Exploration, config.explore or {}, "explore")
        self._record(explore=vars(exploration.options))
        head = self._build("head", HEADS, "lspi")
        self.pool = self._make_pool()
        self.loop: RPI
        if config.data is not None:
            data = self._read_data()
            self.dropped_rows = data.dropped
            self.loop = OfflineRPI(data, basis=self._basis(data.spaces), head=head, seed=config.seed)
        else:
            assert self.pool is not None
            basis = self._basis(self.pool.spaces)
            self.loop = OnlineRPI(
                self.pool, config.total_steps, basis=basis, head=head, exploration=exploration, seed=config.seed
            )

    @property
    def name(self) -> str:
        return Path(self.config.data).stem if self.config.data else str(self.config.env)

    @property
    def eval_env_kwargs(self) -> dict[str, Any]:
        return {**(self.config.env_kwargs or {}), **(self.config.eval_env_kwargs or {})}

    def save(self, folder: RunFolder) -> None:
        """Put into ``folder`` all that a resumed run needs, so that the sources may change or go."""
        if self.loop.agent.basis.fitted and not folder.basis.exists():
            io.save(self.loop.agent.basis, folder.basis)
        if self.loop.data is not None and not folder.transitions().exists():
            self.loop.data.save(folder.transitions())
        write_text(folder.config, dump_yaml(asdict(self.config)))

    def _record(self, **settings: Any) -> None:
        self.config = replace(self.config, **settings)

    def _make_pool(self) -> EnvPool | None:
        if (env := self.config.env) is None:
            return None
        for name in ENV_KWARGS:
            self._record(**{name: env_arguments(env, getattr(self.config, name) or {}) or None})
        if self.config.eval_env_kwargs:
            make_env(env, self.eval_env_kwargs).close()
        return EnvPool(env, self.config.env_kwargs, self.config.action_bins)

    def _build(self, section: str, classes: Mapping[str, Any], default: str) -> Any:
        options = dict(getattr(self.config, section) or {})
        name = str(options.pop("name", None) or default).lower()
        refuse_unknown([name], classes, f"{section}.name=")
        built = build(classes[name], options, section)
        self._record(**{section: {"name": name, **built.settings()}})
        return built

    def _basis(self, spaces: Spaces) -> Basis:
        name = str((self.config.basis or {}).get("name"))
        if name in BASES or not (Path(name).suffix or Path(name).is_file()):
            return self._build("basis", BASES, default_basis_name(spaces))  # type: ignore[no-any-return, unused-ignore]
        if len(self.config.basis) > 1:
            raise ValueError(f"the saved basis {name} is used as it is; leave out the other basis settings")
        saved = io.load(self.resumed.basis if self.resumed and self.resumed.basis.exists() else name)
        return saved.basis if isinstance(saved, LinearAgent) else saved  # type: ignore[no-any-return, unused-ignore]

    def _read_data(self) -> Transitions:
        config = self.config
        if self.resumed and self.resumed.transitions().exists():
            return read_transitions(self.resumed.transitions())
        data = read_transitions(config.data, columns=config.columns)
        if self.pool is not None:  # the environment knows the structure, and the actions that were not logged
            spaces = data.spaces
            spaces.require_fit(self.pool.spaces, "the data")
            data.spaces = (
                self.pool.spaces if spaces.action_table is None else replace(spaces, layout=self.pool.spaces.layout)
            )
        return data
