"""A run's settings, from YAML files and flags."""

import re
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

import yaml

from torchpvf.files import PathLike
from torchpvf.options import Count, Natural, checked


class RunConfig:
    """The top level of a configuration file. ``docs/training.md`` describes each setting."""

    options: SimpleNamespace

    @checked
    def __init__(
        self,
        env: str | None = None,
        env_kwargs: dict[str, Any] | None = None,
        action_bins: Count | None = None,
        data: str | None = None,
        columns: dict[str, str | list[str] | None] | None = None,
        total_steps: Count = 10_000,
        seed: Natural = 0,
        log_dir: str = "logs",
        eval_episodes: Natural = 20,
        eval_env_kwargs: dict[str, Any] | None = None,
        accelerator: Literal["cpu", "cuda"] = "cpu",
        devices: Count = 1,
        num_nodes: Count = 1,
        basis: dict[str, Any] | None = None,
        head: dict[str, Any] | None = None,
        explore: dict[str, Any] | None = None,
    ) -> None:
        if env is None and data is None:
            raise ValueError("give --env (such as CartPole-v1), --data, --config or --resume")


class _Loader(yaml.SafeLoader):
    """YAML in which ``1e-5`` is a number and a repeated key is an error."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in keys[:place]:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def parse_yaml(text: str | bytes, source: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        raise ValueError(f"{source}{line}: {error.problem}{hint}") from None
    except yaml.YAMLError as error:
        raise ValueError(f"{source}: {str(error).splitlines()[0]}; save it as UTF-8") from None


def read_settings(path: PathLike) -> dict[str, Any]:
    settings = parse_yaml(Path(path).read_bytes(), path)
    if not isinstance(settings, dict):
        raise ValueError(f"{path} must hold 'name: value' settings, such as 'env: CartPole-v1'")
    return overridden({}, settings)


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
