"""The settings that reach other code: an environment's id and its arguments."""

import importlib
import inspect
import json
import re
import shlex
import sys
from collections.abc import Mapping
from functools import partial
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from torchpvf.files import PathLike
from torchpvf.training.config import ENV_KWARGS, map_texts, texts
from torchpvf.training.syntax import Switch


def named_modules(value: Any) -> list[str]:
    """The top-level modules that texts such as ``module:Name`` and ``package.module.Name`` would import."""
    names = [text for text in texts(value) if ":" in text or re.fullmatch(r"\w+(\.\w+)+", text)]
    tops = [re.split("[.:]", name)[0] for name in names]
    return [top for top in tops if top and (_is_here(top) or _is_installed(top))]


def flags_naming_code(settings: Mapping[str, Any], besides: Any = None) -> list[str]:
    """The settings that name code, as words of a command line, but for those whose texts are in ``besides``."""
    values = {"env": settings.get("env")}
    for section in ENV_KWARGS:
        if isinstance(settings.get(section), dict):
            values |= {f"{section}.{name}": value for name, value in settings[section].items()}
    words = []
    for flag, value in values.items():
        if (":" in str(value) if flag == "env" else named_modules(value)) and {*texts(value)} - {*texts(besides)}:
            words += [f"--{flag}", value if isinstance(value, str) and value.isprintable() else json.dumps(value)]
    return words


def require_named(settings: Mapping[str, Any], flags: dict[str, Any], source: PathLike) -> None:
    """Refuse settings that name code, unless the command line has them too."""
    if words := flags_naming_code(settings, besides=flags):
        raise ValueError(f"{source} names code to import; if you trust it, say so by adding {shlex.join(words)}")


def env_arguments(env: str, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """``kwargs`` as the environment takes them. The working directory is searched only for a module named here."""
    if any(_is_here(module) and not _is_installed(module) for module in named_modules([env, dict(kwargs)])):
        sys.path.append(str(Path.cwd()))

    def settle(name: str, text: str) -> str | bool:
        if not isinstance(text, Switch):
            return text
        default = _defaults(env).get(name)
        if not isinstance(default, bool | str):
            raise ValueError(f'env_kwargs.{name}={text} is ambiguous; write {text.truth}, or "{text}" with its quotes')
        return text.truth if isinstance(default, bool) else str(text)

    return {name: map_texts(value, partial(settle, name)) for name, value in kwargs.items()}


def _defaults(env: str) -> dict[str, Any]:
    module, _, name = env.rpartition(":")
    if module:
        importlib.import_module(module)
    if (spec := gym.registry.get(name)) is None:
        return {}
    creator: Any = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    return {name: parameter.default for name, parameter in inspect.signature(creator).parameters.items()} | spec.kwargs


def _is_here(module: str) -> bool:
    return PathFinder.find_spec(module, [str(Path.cwd())]) is not None


def _is_installed(module: str) -> bool:
    return module in sys.modules or find_spec(module) is not None
