"""Finding the fields of a transition among a file's columns, and turning logged steps into transitions."""

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from torchpvf.data.rows import as_numbers, refuse_rows
from torchpvf.data.spaces import Spaces
from torchpvf.data.transitions import D4RL_NAMES, Transitions, column, flags
from torchpvf.options import refuse_unknown

# From a field to its column, a list of columns, the stem of numbered ones, or None for "there is none".
Columns = Mapping[str, str | Sequence[str] | None]

FIELDS = [*D4RL_NAMES, "episode"]
REQUIRED = ["obs", "action", "reward", "terminated"]
DONE = (
    "the column '{0}' may or may not include time-outs. Does it mean terminated? If so, pass "
    "columns={{'terminated': '{0}'}} (--columns.terminated {0}); if it marks only time-outs, map 'truncated' to it"
)


def tidy(name: object) -> str:
    """A header without its case, padding or choice of word separator."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().lower())


def find_columns(header: Sequence[object], columns: Columns) -> dict[str, list[int]]:
    """The positions in ``header`` of each field that is there."""
    refuse_unknown(columns, FIELDS, "columns.")
    names = [tidy(name) for name in header]
    found = {}
    for field in FIELDS:
        wanted = columns.get(field, field)
        if isinstance(wanted, str):
            stems = [wanted] if field in columns else [field, D4RL_NAMES.get(field, field)]
            places = next(filter(None, (_places(names, tidy(stem), "obs" in field) for stem in stems)), [])
        else:
            parts = [_places(names, tidy(name), numbered=False) for name in wanted or ()]
            places = [place for part in parts for place in part] if all(parts) else []
        if places:
            found[field] = places
        elif field in columns and wanted is not None:
            raise ValueError(f"columns.{field}={wanted!r} is not among the columns {_listed(header)}")

    unused = [name for place, name in enumerate(names) if not any(place in places for places in found.values())]
    for field in (field for field in FIELDS if field not in found and field not in columns):
        if field == "terminated" and (done := {"done", "dones"} & set(names)):
            if done.isdisjoint(unused):
                continue
            raise ValueError(DONE.format(min(done)))
        # An optional column that is misspelt would otherwise be ignored, and join episodes that are apart.
        similar = difflib.get_close_matches(field, [re.sub(r"_?\d+$", "", name) for name in unused], 1, 0.8)
        if field in REQUIRED or (similar and not (field == "episode" and "next_obs" in found)):
            guess = similar[0] if similar else "NAME"
            raise ValueError(
                f"no '{field}' column among {_listed(header)}; name it with columns={{'{field}': '{guess}'}} "
                f"(--columns.{field} {guess})" + ("" if field in REQUIRED[:3] else ", or null if there is none")
            )
    if missing := [field for field in REQUIRED[:3] if field not in found]:
        raise ValueError(f"columns.{missing[0]} cannot be null")
    return found


def _places(names: list[str], stem: str, numbered: bool) -> list[int]:
    pattern = re.compile(re.escape(stem) + (r"(?:_?(\d+))?" if numbered else "()"))
    matches = [(int(m[1] or -1), place) for place, name in enumerate(names) if (m := pattern.fullmatch(name))]
    numbers = [number for number, _ in matches]
    if len(set(numbers)) < len(numbers) or (-1 in numbers and len(numbers) > 1):
        raise ValueError(f"more than one column could be '{stem}'; give the columns distinct names")
    return [place for _, place in sorted(matches)]


def _listed(header: Sequence[object]) -> str:
    return ", ".join(repr(str(name)[:30]) for name in header[:30]) + (", …" if len(header) > 30 else "")


def assemble(fields: Mapping[str, Any], spaces: Spaces | None = None) -> Transitions:
    """Transitions from logged steps. Without ``next_obs``, each row leads to its episode's next row.

    A row that ends an episode without terminating it then has no successor: it is dropped and counted.
    """
    obs = as_numbers("obs", fields["obs"])
    size = len(obs)
    if size == 0:
        raise ValueError("the file has 0 rows of data")
    action, reward = (column(name, fields[name], size) for name in ("action", "reward"))
    terminated, truncated = (flags(name, fields.get(name), size) for name in ("terminated", "truncated"))
    if "next_obs" in fields:
        return Transitions(obs, action, reward, fields["next_obs"], terminated, truncated, spaces=spaces)
    refuse_rows("action", action, action % 1 != 0, "is not a whole number; bin the actions")
    episode = np.asarray(fields.get("episode", np.zeros(size))).reshape(size)
    order = np.argsort(episode, kind="stable")  # episodes may be interleaved
    following = np.full(size, -1)
    following[order[:-1]] = np.where(episode[order[1:]] == episode[order[:-1]], order[1:], -1)
    following = np.where(terminated, np.arange(size), np.where(truncated, -1, following))
    keep = following >= 0
    if not keep.any():
        raise ValueError(f"none of the {size} rows is followed by another of its episode; add next_obs columns")
    kept = obs[keep], action[keep], reward[keep], obs[following[keep]], terminated[keep], truncated[keep]
    return Transitions(*kept, spaces=spaces, dropped=int(size - keep.sum()))
