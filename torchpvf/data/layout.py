"""The structure of an observation, and its flattening to a row."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

# An array's shape, {"dict": {key: layout}} or {"tuple": [layout]}.
Layout = list[int] | dict[str, Any]


class KeyedRow(np.ndarray):
    """A flat Dict observation that knows its columns, so that an agent with another key order reads it right."""

    columns: list[str] | None

    def __array_finalize__(self, source: Any) -> None:
        same_width = self.shape[-1:] == np.shape(source)[-1:]
        self.columns = getattr(source, "columns", None) if same_width else None


def layout_of(space: spaces.Space[Any]) -> Layout:
    if isinstance(space, spaces.Dict):
        return {"dict": {str(key): layout_of(part) for key, part in space.items()}}
    if isinstance(space, spaces.Tuple):
        return {"tuple": [layout_of(part) for part in space]}
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return [int(size) for size in space.shape or ()]
    raise ValueError(f"{type(space).__name__} observations are not supported; wrap the env to give numbers")


def leaves(layout: Layout, path: str = "") -> Iterator[tuple[str, list[int]]]:
    """The name and shape of each array in an observation."""
    if isinstance(layout, list):
        yield path or "obs", layout
    elif "dict" in layout:
        for key, part in layout["dict"].items():
            yield from leaves(part, f"{path}.{key}" if path else key)
    else:
        for place, part in enumerate(layout["tuple"]):
            yield from leaves(part, f"{path or 'obs'}[{place}]")


def leaf_spaces(space: spaces.Space[Any]) -> list[spaces.Space[Any]]:
    """The spaces of those arrays, in the same order."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [space]
    return [
        leaf for part in (space.values() if isinstance(space, spaces.Dict) else space) for leaf in leaf_spaces(part)
    ]


def layout_width(layout: Layout) -> int:
    return sum(math.prod(shape) for _, shape in leaves(layout))


def has_keys(layout: Layout) -> bool:
    return isinstance(layout, dict) and ("dict" in layout or any(map(has_keys, layout["tuple"])))


def flatten(obs: Any, layout: Layout) -> np.ndarray:
    """Copy one observation, or a batch in Gymnasium's form, to an array of shape ``(*, width)``."""
    if isinstance(layout, list):
        array = np.array(obs)
        if array.ndim == 1 and [len(array)] == layout:  # the common case, on every step
            return array
        lead = array.shape[: array.ndim - len(layout)]
        if array.shape[len(lead) :] != tuple(layout):
            raise ValueError(f"obs has shape {array.shape}, which does not end in {tuple(layout)}")
        return array.reshape(*lead, math.prod(layout))
    if "dict" in layout:
        named = {str(key): value for key, value in obs.items()} if isinstance(obs, Mapping) else {}
        if missing := layout["dict"].keys() - named.keys():
            raise ValueError(f"obs lacks the keys {sorted(missing)}")
        parts = [flatten(named[key], part) for key, part in layout["dict"].items()]
    else:
        parts = [flatten(value, part) for value, part in zip(obs, layout["tuple"], strict=True)]
    return np.concatenate(parts, axis=-1)


def leading_shape(given: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    """The batch dimensions of an array of observations, each of which has ``shape`` or is flat."""
    if shape and given[-len(shape) :] == shape:
        return given[: -len(shape)]
    if len(given) >= (1 if shape else 2) and given[-1] == math.prod(shape):
        return given[:-1]
    if shape:
        raise ValueError(f"obs has shape {given}; it should end in {shape}")
    return given


def count_values(space: spaces.Space[Any]) -> float:
    if isinstance(space, spaces.MultiBinary):
        return 2.0 ** min(math.prod(space.shape), 64)
    if isinstance(space, spaces.MultiDiscrete):
        return math.prod(map(float, space.nvec.flat))
    return float(space.n) if isinstance(space, spaces.Discrete) else math.inf


def describe(space: spaces.Space[Any]) -> str:
    """A text that does not depend on Gymnasium's version, as its ``repr`` does."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        size = space.n if isinstance(space, spaces.Discrete) else space.nvec.tolist()
        start = f", start={np.asarray(space.start).tolist()}" if np.any(space.start) else ""
        return f"{type(space).__name__}({size}{start})"
    return f"{'Box' if isinstance(space, spaces.Box) else 'MultiBinary'}{tuple(map(int, space.shape or ()))}"
