"""A run's settings, from YAML files and flags."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from torchpvf.files import PathLike
from torchpvf.options import Count, Natural, Options
from torchpvf.training.syntax import read_yaml

SOURCES = ("data", "prior_data", "start_from")  # settings that name what a run learns from
ENV_KWARGS = ("env_kwargs", "eval_env_kwargs")


class RunConfig(Options):
    """The top level of a configuration file. ``docs/training.md`` describes each setting."""

    env: str | None = None
    env_kwargs: dict[str, Any] | None = None
    action_bins: Count | None = None
    data: str | None = None
    prior_data: str | None = None
    columns: dict[str, str | list[str] | None] | None = None
    start_from: str | None = None
    total_steps: Count = 10_000
    target_return: Annotated[float, Field(allow_inf_nan=False)] | None = None
    seed: Natural = 0
    log_dir: str = "logs"
    eval_episodes: Natural = 20
    eval_env_kwargs: dict[str, Any] | None = None
    accelerator: Literal["cpu", "cuda"] = "cpu"
    devices: Count = 1
    num_nodes: Count = 1
    basis: dict[str, Any] | None = None
    head: dict[str, Any] | None = None
    explore: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.env is None and self.data is None:
            raise ValueError("give --env (such as CartPole-v1), --data, --config or --resume")
        if self.data and self.prior_data:
            raise ValueError("give either --data, to train offline, or --prior_data, to go on online")
        if self.target_return is not None and not self.evaluates:
            raise ValueError("--target_return needs evaluation: give --env, and eval_episodes above 0")

    @property
    def evaluates(self) -> bool:
        return bool(self.env and self.eval_episodes)


def read_settings(path: PathLike) -> dict[str, Any]:
    settings = read_yaml(path)
    if not isinstance(settings, dict):
        raise ValueError(f"{path} must hold 'name: value' settings, such as 'env: CartPole-v1'")
    return overridden({}, settings)


def map_texts(value: Any, change: Callable[[str], Any]) -> Any:
    """A copy of a nested value with ``change`` applied to each text but the keys."""
    if isinstance(value, dict):
        return {key: map_texts(part, change) for key, part in value.items()}
    if isinstance(value, list):
        return [map_texts(part, change) for part in value]
    return change(value) if isinstance(value, str) else value


def texts(value: Any) -> list[str]:
    found: list[str] = []
    map_texts(value, found.append)
    return found


def named_file(text: str) -> Path | None:
    """The file that a free-form value names. A bare word, such as ``maze`` or ``rbf``, is a name instead."""
    try:
        path = Path(text).expanduser()
        return path.absolute() if (path.suffix or path.name != text) and path.is_file() else None
    except (OSError, RuntimeError):  # too long for a path, or the home of an unknown user
        return None


def anchored(settings: Mapping[str, Any]) -> dict[str, Any]:
    """``settings`` with absolute paths for their inputs, so that they mean the same in any working directory."""
    result = dict(settings)
    for name, value in settings.items():
        if name in SOURCES and isinstance(value, str) and Path(value).expanduser().exists():
            result[name] = str(Path(value).expanduser().resolve())
        elif name in (*ENV_KWARGS, "basis"):
            result[name] = map_texts(value, lambda text: str(path) if (path := named_file(text)) else text)
    return result


def overridden(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of ``settings`` with ``changes``, whose keys may be dotted, as in ``basis.num_features``.

    ``basis: rbf`` is short for ``basis.name``. Changing a name drops the options of the old one.
    """
    result = dict(settings)
    for key, value in sorted(changes.items(), key=lambda item: _sets_option(str(item[0]))):
        section, _, rest = str(key).partition(".")
        if rest:
            value = {rest: value}
        elif section in ("basis", "head") and isinstance(value, str):
            value = {"name": value}
        old = result.get(section)
        if isinstance(value, dict) and isinstance(old, dict):
            renamed = section in ("basis", "head") and value.get("name", old.get("name")) != old.get(
                "name", value.get("name")
            )
            value = value if renamed else {**old, **value}
        result[section] = value
    return result


def _sets_option(key: str) -> bool:
    return "." in key and not key.endswith(".name")
