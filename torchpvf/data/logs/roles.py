"""Which columns hold the observation, the action and the rest: as the user maps them, or by the field's own names."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NoReturn

from torchpvf.data.logs.columns import Column
from torchpvf.options import refuse_unknown

# From a role to its column, a list of columns, the stem of numbered ones, or None for "there is none".
Columns = Mapping[str, str | Sequence[str] | None]

_OBS = ["obs", "observations", "observation", "state", "states"]
# In order of preference. They are those of Gymnasium, D4RL, d3rlpy, Stable-Baselines, imitation, RLlib, RLDS and R.
NAMES = {
    "obs": _OBS,
    "action": ["action", "actions", "acts", "act"],
    "reward": ["reward", "rewards", "rews", "rew"],
    "next_obs": [form.format(name) for name in _OBS for form in ("next_{}", "{}_next", "new_{}")],
    "terminated": ["terminated", "terminals", "terminal", "terminations", "terminateds", "is_terminal"],
    "truncated": ["truncated", "timeouts", "timeout", "truncations", "truncateds", "time_limit_truncated"],
    "start": ["episode_starts", "episode_start", "is_first"],
    "episode": ["episode"],
    "time": [],
    "ignore": [],
}
REQUIRED = ["obs", "action", "reward"]
SEVERAL = ["obs", "next_obs", "action"]  # the roles whose name may be the stem of several columns


@lru_cache(maxsize=1 << 16)
def words(name: str) -> str:
    """A header's words, in lower case, joined by "_" and without a unit in brackets."""
    name = re.sub(r"(?<=\S)\s*[(\[](?![\d, ]+[)\]]).*[)\]]\s*$", "", name[:200])
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z\d])", "_", name).lower()).strip("_")


def how_to_map(role: str, *names: str) -> str:
    value, flag = (repr(names[0]), names[0]) if len(names) == 1 else (repr(list(names)), f"[{', '.join(names)}]")
    flag = flag if re.fullmatch(r"[\w.]+", flag) else f"'{flag}'"
    return f"columns={{{role!r}: {value}}} (--columns.{role} {flag})"


def ask(column: Column, finding: str, advice: str) -> NoReturn:
    """Refuse a log that can be read in two ways, with the mapping for each."""
    ignore = f"if it says nothing about the order of the rows, pass {how_to_map('ignore', column.name)}"
    raise ValueError(f"the column {column.name!r} {finding}. {advice}; {ignore}")


def listed(columns: Iterable[Column], most: int = 30) -> str:
    names = [repr(column.name[:40]) for column in columns]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def names_of(role: str, mapping: Columns) -> list[str]:
    wanted = mapping.get(role, NAMES[role])
    return [] if wanted is None else list(map(str, [wanted] if isinstance(wanted, str | int) else wanted))


def count_roles(header: Sequence[str], mapping: Columns) -> int:
    """How many roles a row of cells names. The row that names most is a table's header."""
    stems = {_squeezed(cell).rstrip("0123456789") for cell in header if cell} - {""}
    return sum(any(_squeezed(name).rstrip("0123456789") in stems for name in names_of(role, mapping)) for role in NAMES)


def check_mapping(mapping: Columns) -> None:
    if not isinstance(mapping, Mapping):
        raise ValueError(f"columns must map roles to names, such as {{'obs': ['x', 'v']}}, not {mapping!r:.60}")
    refuse_unknown(mapping, NAMES, "columns.")
    for role in REQUIRED:
        if not names_of(role, mapping):
            raise ValueError(f"columns.{role} cannot be null")


@dataclass
class Roles:
    """The columns of each role, those that have none yet, and the roles that the user said are absent."""

    columns: dict[str, list[Column]]
    spare: list[Column]
    absent: set[str]

    def __getitem__(self, role: str) -> list[Column]:
        return self.columns[role]

    def adopt(self, role: str, column: Column) -> None:
        """Give a spare column the role that its content shows."""
        if column in self.spare:
            self.spare.remove(column)
            self.columns[role].append(column)


def find_roles(columns: list[Column], mapping: Columns) -> Roles:
    found = {role: _mapped(role, columns, mapping) for role in NAMES if role in mapping}
    for role in (role for role in NAMES if role not in mapping):
        taken = {column for chosen in found.values() for column in chosen}
        free = [column for column in columns if column not in taken]
        found[role] = next(filter(None, (_named(free, name, role) for name in NAMES[role])), [])
        if role in ("obs", "next_obs") and not found[role]:
            found[role] = next(filter(None, (_prefixed(free, name) for name in NAMES[role])), [])
    taken = {column for chosen in found.values() for column in chosen}
    spare = [column for column in columns if column not in taken]
    for role in REQUIRED:
        if not found[role]:
            raise ValueError(
                f"no '{role}' column among {listed(columns)}; name it with "
                + how_to_map(role, misspelt(role, spare) or "NAME")
            )
    size = len(found["reward"][0])
    for column in (c for role in ["reward", *found] if role != "ignore" for c in found[role]):
        if column.fault:
            raise ValueError(f"the column {column.name!r} {column.fault}")
        if len(column) != size:
            raise ValueError(f"{column.name!r} has {len(column):,} rows, but {listed(found['reward'])} has {size:,}")
    if size == 0:
        raise ValueError("has 0 rows of data")
    if len(found["reward"]) > 1:
        raise ValueError(f"columns.reward must be one column, not {listed(found['reward'])}")
    now, then = _by_ending(found["obs"]), _by_ending(found["next_obs"])
    if now.keys() == then.keys() and len(then) == len(found["next_obs"]):
        found["next_obs"] = [then[ending] for ending in now]
    absent = {role for role in mapping if not names_of(role, mapping)}
    return Roles({role: found[role] for role in NAMES}, [c for c in spare if len(c) == size and not c.fault], absent)


def misspelt(role: str, spare: Sequence[Column]) -> str | None:
    """The name of a column, or the stem of some, that is a slip away from the role's."""
    stems = {re.sub(r"_?\d+$", "", words(column.name)): re.sub(r"[ _]?\d+$", "", column.name) for column in spare}
    return next((stems[close] for close in difflib.get_close_matches(role, stems, 1, 0.8)), None)


def _mapped(role: str, columns: list[Column], mapping: Columns) -> list[Column]:
    found = []
    for name in names_of(role, mapping):
        exact = [column for column in columns if column.name == name]
        part = exact if len(exact) == 1 else _named(columns, name, role)
        part = part or (_prefixed(columns, name) if role in (*SEVERAL, "ignore") else [])
        if not part:
            raise ValueError(f"columns.{role}={name!r} is not among the columns {listed(columns)}")
        found += part
    return list(dict.fromkeys(found))


def _squeezed(name: str) -> str:
    return words(name).replace("_", "")


def _named(columns: list[Column], name: str, role: str) -> list[Column]:
    """The column called ``name``, or those that add a number to it, in numeric order."""
    found = [column for column in columns if _squeezed(column.name) == _squeezed(name)]
    numbered: dict[int, list[tuple[bool, Column]]] = {}
    if role in SEVERAL and not (found and role == "action"):
        pattern = re.compile("_?".join(map(re.escape, words(name).split("_"))) + r"_?(\d+)(_.*)?")
        for column in columns:
            if match := pattern.fullmatch(words(column.name)):
                numbered.setdefault(int(match[1]), []).append((bool(match[2]), column))
    # obs_2_speed is an observation, unless it is a remark on obs_2.
    parts = [[c for more, c in part if not more] or [c for _, c in part] for _, part in sorted(numbered.items())]
    for part in [found + (parts[0] if parts else [])] * bool(found) + parts:
        if len({words(column.name) for column in part}) < len(part) or (found and len(part) > 1):
            raise ValueError(f"more than one column could be '{name}' ({listed(part)}); give them distinct names")
    return found or [column for part in parts for column in part]


def _prefixed(columns: list[Column], name: str) -> list[Column]:
    """Columns such as ``obs.angle`` and ``obs.speed``, but for their successors, such as ``obs.angle_next``."""
    stem = words(name) + "_"
    return [c for c in columns if (w := words(c.name)).startswith(stem) and "next" not in w[len(stem) :].split("_")]


def _by_ending(columns: list[Column]) -> dict[str, Column]:
    """Columns by what is left of their names without the stem that they share."""
    names = [words(column.name).split("_") for column in columns]
    stem = next((place for place, parts in enumerate(zip(*names, strict=False)) if len(set(parts)) > 1), 0)
    return {"_".join(name[stem:]): column for name, column in zip(names, columns, strict=True)}


def check_stray_observations(roles: Roles, mapping: Columns) -> None:
    """Ask about a column of numbers that is named as the observation's are, but has not been taken for one."""
    stems = {re.sub(r"_?\d+(_.*)?$", "", words(column.name)) for column in roles["obs"]}
    if len(stems) > 1 or not isinstance(mapping.get("obs", ""), str) or words(roles["obs"][0].name) in stems:
        return
    stem, taken = stems.pop(), tuple(words(column.name) + "_" for column in roles["obs"])
    for column in roles.spare:
        name = words(column.name)
        alike = name.startswith(stem + "_") or (name[-1:].isdigit() and misspelt(stem, [column]))
        if alike and not (name.startswith(taken) or column.is_text or column.is_time):
            raise ValueError(
                f"the column {column.name!r} may be a part of the observation. If so, number it as the others are, or "
                f"pass {how_to_map('obs', roles['obs'][0].name, '…', column.name)}; if not, map 'ignore' to it"
            )
