"""Settings as text, in YAML files and flags. A value is read as it was typed, or refused."""

import functools
import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from torchpvf.files import PathLike
from torchpvf.limits import Limit

SIZE = Limit("its size in characters, with aliases written out,", 2_000_000, "put large values in files of their own")
TAG = "tag:yaml.org,2002:"


class Switch(str):
    """A bare ``yes``, ``no``, ``on`` or ``off``: text or a truth value, as the setting's type decides."""

    @property
    def truth(self) -> bool:
        return self.lower() in ("yes", "on")


class _Loader(yaml.SafeLoader):
    """Plain values only. Numbers are decimal, so ``1e-5`` is one, and ``010`` and ``1:30`` are text."""

    yaml_implicit_resolvers = {}  # noqa: RUF012
    yaml_constructors: ClassVar = {
        **{
            tag: yaml.SafeLoader.yaml_constructors[tag]
            for tag in (None, *(TAG + name for name in ("null", "bool", "int", "float", "str", "seq", "map")))
        },
        "!switch": lambda loader, node: Switch(loader.construct_scalar(node)),
    }

    def compose_mapping_node(self, anchor: Any) -> Any:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a name must be plain text", problem_mark=key.start_mark)
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        @functools.cache
        def size(node: yaml.Node) -> int:
            if isinstance(node, yaml.ScalarNode):
                return 1 + len(node.value)
            pairs = isinstance(node, yaml.MappingNode)
            return 1 + sum(size(part) for item in node.value for part in (item if pairs else [item]))

        SIZE.check(size(node))
        return super().construct_document(node)


class _Dumper(yaml.SafeDumper):
    """Quotes text that either ``_Loader`` or a YAML 1.1 reader would take for something else."""


_Dumper.add_representer(Switch, lambda dumper, word: dumper.represent_str(str(word)))
_WHOLE = r"(0|[1-9][0-9]*(_[0-9]+)*)"
for _tag, _pattern in {
    TAG + "null": "~|null|Null|NULL|",
    TAG + "bool": "true|True|TRUE|false|False|FALSE",
    TAG + "int": rf"[-+]?{_WHOLE}",
    TAG + "float": rf"[-+]?(({_WHOLE}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?|\.(inf|Inf|INF))|\.(nan|NaN|NAN)",
    TAG + "merge": "<<",
    "!switch": "(?i:yes|no|on|off)",
}.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(_tag, re.compile(rf"(?:{_pattern})\Z"), None)


def parse_yaml(text: str | bytes, source: object) -> Any:
    try:
        SIZE.check(len(text))
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        raise ValueError(f"{source}{line}: {error.problem}{hint}") from None
    except yaml.YAMLError as error:
        raise ValueError(f"{source}: {str(error).splitlines()[0]}; save it as UTF-8") from None
    except RecursionError:
        raise ValueError(f"{source}: it is nested too deeply, or an alias holds itself") from None
    except (ValueError, LookupError) as error:
        raise ValueError(f"{source}: {error}") from None


def read_yaml(path: PathLike) -> Any:
    with Path(path).expanduser().open("rb") as file:
        return parse_yaml(file.read(SIZE.most + 1), path)


def parse_flag(text: str, source: str) -> Any:
    """A list, a mapping or quoted text is YAML. Anything else is one value, in which no sign is special."""
    if text.startswith(("[", "{", "'", '"')):
        return parse_yaml(text, source)
    tag = _Loader("").resolve(yaml.ScalarNode, text, (True, False))
    return text if not text or tag in (TAG + "str", TAG + "merge") else parse_yaml(text, source)


def dump_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
