"""Arguments checked against their annotations, whether they come from Python, YAML or flags."""

import difflib
import functools
import importlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar, dataclass_transform, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]


@functools.cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(hint, config=ConfigDict(arbitrary_types_allowed=True))


def convert(name: str, value: Any, hint: Any) -> Any:
    """Return ``value`` as the type ``hint`` (``"1e-5"`` becomes a float), or raise ``ValueError``."""
    try:
        converted = _adapter(hint).validate_python(value)
    except ValidationError as error:
        if isinstance(value, str) and value != value.lower():
            return convert(name, value.lower(), hint)
        reasons = dict.fromkeys(e["msg"].removeprefix("Input should be ") for e in error.errors())
        raise ValueError(f"{name}={value!r:.60} is not valid; expected: {'; or '.join(reasons)}") from None
    if isinstance(value, bool) and not isinstance(converted, bool):
        raise ValueError(f"{name}={value!r} is not valid; expected: a number")
    return converted


@dataclass_transform(frozen_default=True)
class Options:
    """Settings. A subclass is a frozen dataclass whose fields are converted to their annotations, or refused."""

    def __init_subclass__(cls, *, kw_only: bool = False) -> None:
        dataclass(frozen=True, kw_only=kw_only)(cls)

    def __post_init__(self) -> None:
        hints = get_type_hints(type(self), include_extras=True)
        vars(self).update({name: convert(name, value, hints[name]) for name, value in vars(self).items()})


def takes(options: Callable[P, T]) -> Callable[[Callable[[S, T], None]], Callable[Concatenate[S, P], None]]:
    """Decorate ``__init__(self, options)`` so that callers, mypy and ``help`` see the options' fields as arguments."""

    def decorate(init: Callable[[S, T], None]) -> Callable[Concatenate[S, P], None]:
        @functools.wraps(init)
        def wrapper(self: S, /, *args: P.args, **kwargs: P.kwargs) -> None:
            init(self, options(*args, **kwargs))

        vars(wrapper)["__signature__"] = inspect.signature(vars(options)["__init__"])
        return wrapper

    return decorate


def refuse_unknown(names: Iterable[str], known: Iterable[str], prefix: str = "") -> None:
    """Raise ``ValueError`` on the first name that is not known, suggesting the nearest one."""
    known = list(known)
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(str(name).lower(), known, n=1)
            hint = f"did you mean '{prefix}{close[0]}'?" if close else f"choose from {', '.join(known)}"
            raise ValueError(f"unknown setting '{prefix}{name}'; {hint}")


def build(cls: Callable[..., T], settings: Mapping[str, Any], section: str = "") -> T:
    """Call ``cls(**settings)``, naming the configuration's ``section`` in any complaint."""
    prefix = f"{section}." if section else ""
    refuse_unknown(settings, inspect.signature(cls).parameters, prefix)
    try:
        return cls(**settings)
    except ValueError as error:
        raise ValueError(f"{prefix}{error}") from None


def optional_import(module: str, extra: str) -> Any:
    """Import a module that one of the package's extras provides."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{error}; it comes with an extra: pip install 'torchpvf[{extra}]'") from error
