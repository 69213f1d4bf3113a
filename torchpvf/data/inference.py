"""The spaces of data that came without any, and of several data sets together."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from torchpvf import limits
from torchpvf.data.categories import Table, as_column, as_table, is_text, row_names, to_rows
from torchpvf.data.layout import flatten
from torchpvf.data.matching import require_same_columns
from torchpvf.data.rows import as_numbers, distinct_rows, is_whole
from torchpvf.data.spaces import Spaces


def observation_arrays(obs: Any, next_obs: Any, spaces: Spaces | None) -> tuple[Any, Any, dict[str, Any]]:
    """Observations by name as rows, with the fields of ``Spaces`` that the names give. Others pass unchanged."""
    if spaces and isinstance(spaces.layout, dict) and isinstance(obs, Mapping):
        return flatten(obs, spaces.layout), flatten(next_obs, spaces.layout), {}
    before, after = as_table(obs, series=False), as_table(next_obs, series=False)
    if not before or not after:
        return obs, next_obs, {}
    if set(before) != set(after):
        if isinstance(obs, Mapping) or len(before) != len(after):
            raise ValueError(f"next_obs has the columns {list(after)}, but obs has {list(before)}")
        after = dict(zip(before, after.values(), strict=True))  # two selections from one DataFrame
    if any(column.ndim > 1 for column in before.values()):  # a batch of Dict observations
        layout = {"dict": {name: list(column.shape[1:]) for name, column in before.items()}}
        return flatten(before, layout), flatten(after, layout), {"layout": layout}
    named = vars(spaces) if spaces and spaces.obs_names else _name_columns(before, after)
    obs, next_obs = (to_rows(table, named["obs_names"], named["categories"] or {}) for table in (before, after))
    return obs, next_obs, named


def _name_columns(obs: Table, next_obs: Table) -> dict[str, Any]:
    names = list(obs)
    categories = {name: np.union1d(obs[name], next_obs[name]).tolist() for name in names if is_text(obs[name])}
    if categories and len(row_names(names, categories)) > limits.OBSERVATION_WIDTH.most:
        name = max(categories, key=lambda name: len(categories[name]))
        raise ValueError(
            f"{name} holds {len(categories[name]):,} different texts, too many for a category; leave it out"
        )
    return {"obs_names": names, "categories": categories or None}


def infer_observations(obs: np.ndarray, next_obs: np.ndarray, named: dict[str, Any]) -> dict[str, Any]:
    """The fields of ``Spaces`` that describe observations ``(N, *shape)``; see ``observation_arrays``."""
    shape = (obs.shape[1:] if obs.shape[1] > 1 else ()) if named else obs.shape[1:]
    layout = list(shape or ((1,) if obs.dtype.kind == "f" else ()))
    if named.get("categories") and len(named["categories"]) == len(named["obs_names"]):
        return {"layout": layout, "discrete": True, **named}
    discrete = len(shape) < 2 and is_whole(obs) and is_whole(next_obs)
    if discrete:  # whole numbers that seldom recur are readings from a sensor, not the names of states
        states = np.concatenate([obs.reshape(len(obs), -1), next_obs.reshape(len(obs), -1)])
        discrete = len(distinct_rows(states)[0]) <= max(len(obs) // 2, 64)
    return {"layout": layout, "discrete": discrete, "inferred": True, **named}


def action_array(action: Any, names: list[str] | None) -> tuple[np.ndarray, list[str] | None]:
    """Logged actions as one array of numbers or texts, and their columns' names."""
    table = as_table(action, series=False)
    if table is not None:
        names = names or list(table)
        action = table[names[0]] if len(names) == 1 else to_rows(table, names, {})
    with suppress(ValueError, TypeError, RuntimeError):  # whatever is no column of texts is judged as numbers
        if is_text(texts := as_column(action)):
            return texts, names
    return as_numbers("action", action), names


def infer_actions(action: np.ndarray) -> dict[str, Any]:
    """The fields of ``Spaces`` that describe logged actions ``(N, *shape)``."""
    flat, floats = action.reshape(len(action), -1), action.dtype.kind == "f"
    if is_text(action):
        texts = np.unique(action).tolist()
        limits.ACTIONS.check(len(texts))
        return {"labels": list(range(len(texts))), "action_texts": texts}
    if flat.shape[1] == 1 and is_whole(flat):
        values = np.unique(flat)
        # Replay buffers keep Discrete actions as a column of floats; any other such column is a quantity.
        counts_up = action.ndim == 1 or (values == np.arange(len(values))).all()
        if not floats or (counts_up and len(values) <= limits.ACTIONS.most):
            limits.ACTIONS.check(len(values))
            return {"labels": values.astype(np.int64).tolist()}
    arrays = {"action_shape": list(action.shape[1:]), "action_dtype": action.dtype.name}
    if not floats and len(first := distinct_rows(flat)[0]) <= limits.ACTIONS.most:
        return {"labels": list(range(len(first))), "action_table": sorted(action[first].tolist()), **arrays}
    return {"labels": [], "action_low": flat.min(0).tolist(), "action_high": flat.max(0).tolist(), **arrays}


def unite(parts: Sequence[Spaces]) -> Spaces:
    """Spaces that hold the observations and actions of all ``parts``, in the first one's column order."""
    first = parts[0]
    if all(part is first or (part == first and part.columns == first.columns) for part in parts):
        return first
    if first.categories and all(set(part.categories or ()) == set(first.categories) for part in parts):
        texts = {
            name: sorted({t for part in parts for t in (part.categories or {})[name]}) for name in first.categories
        }
        parts = [_with_categories(part, texts) for part in parts]
    first = parts[0]
    for part in parts:
        require_same_columns(first, part, "one part", "another")
        kinds = [(one.array_actions, one.action_dim, bool(one.action_texts)) for one in (first, part)]
        if kinds[0] != kinds[1]:
            raise ValueError(f"one part has {first.describe_actions()}, another {part.describe_actions()}")
    known = [part for part in parts if not part.inferred]
    united = replace(first, discrete=all(part.discrete for part in known or parts), inferred=not known)
    if not first.obs_parts and first.columns == (known or parts)[0].columns:
        united = replace(united, obs_parts=(known or parts)[0].obs_parts, num_states=(known or parts)[0].num_states)
    return _unite_actions(united, parts)


def _with_categories(spaces: Spaces, categories: dict[str, list[str]]) -> Spaces:
    width = len(row_names(spaces.obs_names or [], categories))
    return replace(spaces, categories=categories, layout=spaces.layout and [width])


def _unite_actions(united: Spaces, parts: Sequence[Spaces]) -> Spaces:
    if united.action_texts:
        texts = sorted({text for part in parts for text in part.action_texts or ()})
        return replace(united, labels=list(range(len(texts))), action_texts=texts)
    if not united.array_actions:
        return replace(united, labels=sorted({label for part in parts for label in part.labels}))
    united = replace(united, action_dtype=np.result_type(*(part.action_dtype for part in parts)).name)
    if any(part.action_low for part in parts):
        ends = np.concatenate([part.extent for part in parts])
        united = replace(united, action_low=ends.min(0).tolist(), action_high=ends.max(0).tolist())
    if any(part.continuous for part in parts):
        return replace(united, labels=[], action_table=None)
    return united.with_table(np.unique(np.concatenate([part.enumerated for part in parts]), axis=0))
