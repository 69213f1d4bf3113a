"""Columns that hold the next observation, under names that do not say so."""

import numpy as np

from torchpvf.data.logs.columns import Column
from torchpvf.data.logs.evidence import PAIRS, Pairs
from torchpvf.data.logs.roles import Roles, ask, how_to_map, misspelt

LARGEST = 64  # observation columns, to each of which every spare column is compared


def adopt_successors(roles: Roles, pairs: Pairs) -> None:
    """Take the spare columns that hold the observation of the next row, or ask about those that may."""
    if roles["next_obs"] or "next_obs" in roles.absent:
        return
    pairs = pairs.sample(PAIRS // 8)
    partners: dict[Column, Column] = {}
    for column in roles["obs"]:
        spare = [other for other in roles.spare if other not in partners.values() and _alike(column, other)]
        for other in spare[:]:  # the observation before, which would pass for a clock where that one rises
            if pairs.size > 3 and _share(_cells(other), _cells(column), pairs.target, pairs.source) == 1:
                roles.adopt("ignore", other)
                spare.remove(other)
        scores = {other: _foretells(_cells(other), _cells(column), pairs) for other in spare}
        if scores and scores[best := max(scores, key=scores.__getitem__)] >= 0.4:
            partners[column] = best
        elif len(roles["obs"]) > LARGEST:
            break
        elif spare:
            states = np.unique(_cells(column)[:, 0])
            for other in (other for other in spare if _same_states(_cells(other), _cells(column), states, pairs)):
                ask(other, f"holds the values of {column.name!r} in other rows", _advice(roles, other))
    hits = {other: _equal(_cells(other)[pairs.source], _cells(c)[pairs.target]) for c, other in partners.items()}
    if len(partners) == len(roles["obs"]) and all(hit.sum() >= 2 for hit in hits.values()):
        for other in partners.values():
            roles.adopt("next_obs", other)
        return
    for column, other in partners.items():
        # A perfect forecast of one reading is harmless. One that is wrong for a few rows shows where they part.
        if not hits[other].all():
            ask(other, f"mostly holds the next row's {column.name!r}", _advice(roles, other))
    if name := misspelt("next_obs", roles.spare):
        raise ValueError(f"no 'next_obs' column; name it with {how_to_map('next_obs', name)}, or null if there is none")


def _advice(roles: Roles, column: Column) -> str:
    names = [column.name] + ["…"] * (len(roles["obs"]) > 1)
    return f"If it is the next observation, pass {how_to_map('next_obs', *names)}"


def _cells(column: Column) -> np.ndarray:
    return column.content.reshape(len(column), -1)


def _alike(column: Column, other: Column) -> bool:
    if column.is_text != other.is_text or other.is_time or (other.is_text and len(other.texts or ()) > 10_000):
        return False
    try:
        return _cells(other).shape == _cells(column).shape
    except ValueError:
        return False


def _equal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Row by row, but for the digits that float32 loses."""
    return (first == second if first.dtype.kind == "U" else np.isclose(first, second, 2e-7, 0, True)).all(1)


def _share(other: np.ndarray, obs: np.ndarray, rows: np.ndarray, obs_rows: np.ndarray) -> float:
    """How often ``other`` in ``rows`` is ``obs`` in ``obs_rows``."""
    return float(_equal(other[rows], obs[obs_rows]).mean()) if len(rows) else 0.0


def _foretells(other: np.ndarray, obs: np.ndarray, pairs: Pairs) -> float:
    """Where the observation changes, how much more often ``other`` holds the new one than chance would have it."""
    if _share(other, obs, *pairs) < 0.25:
        return 0.0
    source, target = pairs.where(~_equal(obs[pairs.source], obs[pairs.target]))
    if not len(source) or (other.dtype.kind != "U" and len(other) > 2 and _counts(other[:PAIRS, 0])):
        return 0.0
    hits = _equal(other[source], obs[target]).mean()
    chance = max(_equal(other[source], obs[source]).mean(), _equal(other[source], obs[np.roll(target, 1)]).mean())
    if hits == 1 and len(source) >= 3:
        return 1.0 - chance / 2
    return float(hits - chance - (0.5 / np.sqrt(len(source)) if len(np.unique(obs[target])) <= 3 < len(source) else 0))


def _counts(values: np.ndarray) -> bool:
    steps = np.diff(values.astype(float))
    return bool((steps == steps[0]).all())


def _same_states(other: np.ndarray, obs: np.ndarray, states: np.ndarray, pairs: Pairs) -> bool:
    """Whether ``other`` could be the next observation of rows that are in no order."""
    if _share(other, obs, pairs.target, pairs.source) > 0.7 or _share(other, obs, pairs.source, pairs.source) > 0.9:
        return False  # the observation before, or a copy
    other, obs = other[:, 0], obs[:, 0]
    some = other[pairs.source]
    if len(states) < 4 or not len(some) or (other.dtype.kind != "U" and _counts(other[:PAIRS])):
        return False
    shared = (states.take(np.searchsorted(states, some), mode="clip") == some).mean()
    if 10 * len(states) >= 9 * len(obs):  # readings that never recur by chance
        return bool(shared >= 0.5 and 10 * len(np.unique(some)) >= 9 * len(some))
    if shared < 0.8 or 2 * len(np.unique(some)) < len(np.unique(obs[pairs.source])) or len(some) < 30:
        return False
    now = np.searchsorted(states, obs[pairs.source])
    moves = [len(np.unique(now + 1j * np.searchsorted(states, to))) for to in (some, obs[pairs.target])]
    return len(np.unique(now)) < moves[0] < 0.7 * moves[1]
