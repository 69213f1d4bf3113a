"""From settings to a loop that is ready to run. Every mistake is found here, before anything is written."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from torchpvf import defaults, io
from torchpvf.bases import BASES, Basis
from torchpvf.control import HEADS
from torchpvf.control.agent import LinearAgent
from torchpvf.control.lspi import without_unused
from torchpvf.data.environments import EnvPool, make_env
from torchpvf.data.logs.read import read_transitions
from torchpvf.data.spaces import Spaces
from torchpvf.data.transitions import Transitions
from torchpvf.files import write_text
from torchpvf.options import build, refuse_unknown
from torchpvf.rpi import RPI
from torchpvf.training.config import ENV_KWARGS, RunConfig, anchored
from torchpvf.training.environment import env_arguments
from torchpvf.training.folder import RunFolder
from torchpvf.training.saved import load_agent
from torchpvf.training.syntax import dump_yaml

PARTS: dict[str, Mapping[str, Any]] = {"basis": BASES, "head": HEADS}


class Plan:
    """A checked configuration and the loop that it describes.

    Attributes:
        config: Every setting, with the defaults filled in and paths made absolute.
        resumed: The folder to continue in, if any. Its own copies of the run's inputs are used.
        log, start, saved_basis: The inputs that the run was given, if any.
    """

    def __init__(self, settings: Mapping[str, Any], resumed: RunFolder | None = None) -> None:
        self.config = config = build(RunConfig, anchored(settings))
        self.resumed = resumed
        if config.accelerator == "cuda" and torch.cuda.device_count() < config.devices:
            raise ValueError(
                f"accelerator=cuda needs {config.devices} GPUs, but torch finds {torch.cuda.device_count()}"
            )
        if resumed and resumed.checkpoint.exists() and config.head:
            self._record(head=without_unused(config.head))
        self.pool = self._make_pool()
        self.log, self.saved_basis = self._read_log(), self._load_basis()
        if self.pool is not None and self.log is not None:
            self.pool.spaces = _named(self.pool.spaces, self.log.spaces)
        self.start = load_agent(self._own("start", config.start_from)) if config.start_from else None
        pool, data = (None, self._offline_data()) if config.data else (self.pool, self.log)
        self.loop = RPI(pool, config.total_steps, data=data, seed=config.seed, **self._parts(pool, data))
        self.loop.explorer = explorer = build(type(self.loop.explorer), config.explore or {}, "explore")
        self._record(explore=dict(vars(explorer)))
        if self.loop.task.open_head:
            return
        self._record(head=_described("head", self.loop.agent.head))
        if self.saved_basis is None and not self.loop.task.open_basis:
            self._record(basis=_described("basis", self.loop.agent.basis))

    @property
    def name(self) -> str:
        return Path(self.config.data).stem if self.config.data else str(self.config.env)

    @property
    def eval_env_kwargs(self) -> dict[str, Any]:
        return {**(self.config.env_kwargs or {}), **(self.config.eval_env_kwargs or {})}

    def save(self, folder: RunFolder) -> None:
        """Put into ``folder`` all that a resumed run needs, so that the sources may change or go."""
        copies = self._copies(folder)
        for name, part in [("basis", self.saved_basis), ("start", self.start)]:
            if part is not None and not copies[name].exists():
                io.save(part, copies[name])
        if self.log is not None and not copies["log"].exists():
            self.log.save(copies["log"])
        write_text(folder.config, dump_yaml(asdict(self.config)))

    def _copies(self, folder: RunFolder) -> dict[str, Path]:
        log = folder.transitions() if self.config.data else folder.prior_data
        return {"basis": folder.basis, "start": folder.start, "log": log}

    def _own(self, name: str, source: str) -> Path:
        """A resumed run's copy of an input, or else its source."""
        if self.resumed and (copy := self._copies(self.resumed)[name]).exists():
            return copy
        return Path(source)

    def _record(self, **settings: Any) -> None:
        self.config = replace(self.config, **settings)

    def _make_pool(self) -> EnvPool | None:
        if (env := self.config.env) is None:
            return None
        for name in ENV_KWARGS:
            self._record(**{name: env_arguments(env, getattr(self.config, name) or {}) or None})
        if self.config.eval_env_kwargs:
            make_env(env, self.eval_env_kwargs).close()
        return EnvPool(env, self.config.env_kwargs, None if self.config.data else self.config.action_bins)

    def _read_log(self) -> Transitions | None:
        if (source := self.config.data or self.config.prior_data) is None:
            return None
        path = self._own("log", source)
        return read_transitions(path, columns=self.config.columns if path == Path(source) else None)

    def _offline_data(self) -> Transitions:
        data, bins = self.log, self.config.action_bins
        assert data is not None
        if self.pool is not None:  # the environment knows the structure, and the actions that were not logged
            spaces = self.pool.spaces
            if spaces.continuous and data.spaces.action_table is not None and bins is None:
                data.spaces.require_fit(spaces, "the data")
                spaces = spaces.with_table(data.spaces.enumerated)
            data = data.in_spaces(spaces)
        return data if bins is None else data.binned(bins)

    def _load_basis(self) -> Basis | None:
        options = self.config.basis or {}
        name = str(options.get("name"))
        if name in BASES or not (Path(name).suffix or Path(name).is_file() or Path(name).is_absolute()):
            return None
        if len(options) > 1:
            raise ValueError(f"the saved basis {name} is used as it is; leave out the other basis settings")
        saved = io.load(self._own("basis", name))
        return saved.basis if isinstance(saved, LinearAgent) else saved  # type: ignore[no-any-return, unused-ignore]

    def _parts(self, pool: EnvPool | None, data: Transitions | None) -> dict[str, Any]:
        """The loop's ``basis`` and ``head``, as far as they are set; or the ``agent`` that brings its own."""
        source, parts = pool or data, dict[str, Any]()
        assert source is not None
        for section, classes in PARTS.items():
            options = dict(getattr(self.config, section) or {})
            if section == "basis" and self.saved_basis is not None:
                parts[section] = self.saved_basis
            elif options:
                name = str(options.pop("name", None) or _default_name(section, source.spaces, data, parts)).lower()
                refuse_unknown([name], classes, f"{section}.name=")
                parts[section] = build(classes[name], options, section)
        if self.start is None:
            return parts
        for section, part in parts.items():
            if _described(section, part) != _described(section, getattr(self.start, section)):
                raise ValueError(
                    f"the agent of --start_from brings its own {section}; leave out the {section} settings"
                )
        return {"agent": self.start}


def _named(spaces: Spaces, logged: Spaces) -> Spaces:
    """An environment's spaces with a log's names for the columns of a plain vector, which has none of its own."""
    if spaces.layout == [len(logged.obs_names or ())] and not logged.categories:
        spaces = replace(spaces, obs_names=logged.obs_names)
    same_width = len(logged.action_names or ()) == spaces.action_dim
    return replace(spaces, action_names=logged.action_names) if same_width else spaces


def _default_name(section: str, spaces: Spaces, data: Transitions | None, parts: Mapping[str, Any]) -> str:
    return defaults.basis_name(spaces, data) if section == "basis" else defaults.head_name(spaces, parts.get("basis"))


def _described(section: str, part: Any) -> dict[str, Any]:
    """A basis or head as a section of a configuration."""
    (name,) = (name for name, cls in PARTS[section].items() if type(part) is cls)
    return {"name": name, **part.settings()}
