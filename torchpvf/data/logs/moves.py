"""From a log's columns to transitions, with an account of every column and row."""

from typing import Any, NamedTuple

import numpy as np

from torchpvf.data.logs.checks import check_order
from torchpvf.data.logs.columns import Column, Log, lacking
from torchpvf.data.logs.evidence import Pairs
from torchpvf.data.logs.marks import Cuts, adopt_named_ends, check_unnamed_ends
from torchpvf.data.logs.order import Order, Sequencer
from torchpvf.data.logs.roles import Columns, Roles, check_stray_observations, find_roles, how_to_map, listed, words
from torchpvf.data.logs.successors import adopt_successors
from torchpvf.data.rows import distinct_rows, is_whole
from torchpvf.data.transitions import Transitions

MOST_SETTINGS = 32  # past this many combinations, whole numbers in several action columns are quantities


class Moves(NamedTuple):
    """Each row in order, the row that holds its next observation, and the rows that are dropped for each reason."""

    rows: np.ndarray
    target: np.ndarray
    episode: np.ndarray | None
    lost: dict[str, np.ndarray]


def assemble(log: Log, mapping: Columns) -> Transitions:
    roles = find_roles(log.columns, mapping)
    for column in roles["obs"] + roles["next_obs"] + roles["action"] if not log.typed else ():
        if column.texts is None and column.values.ndim == 1 and column.values.dtype.kind in "biu":
            column.values = column.values.astype(float)
    terminated, truncated = _flags(roles, "terminated"), _flags(roles, "truncated")
    for column in adopt_named_ends(roles):
        if (more := (column.flags == 1) & ~terminated & ~truncated).any():
            roles.adopt("truncated", column)
            truncated = truncated | more
    if [words(column.name) for column in roles["terminated"]] in (["done"], ["dones"]) and terminated[truncated].all():
        terminated = terminated & ~truncated  # as in Gym, it was raised for time-outs too
    rows = _filled_rows(log, roles)
    sequencer = Sequencer(roles, terminated | truncated, rows)
    adopt_successors(roles, sequencer.joined(sequencer.order))
    moves = _given_moves(sequencer) if roles["next_obs"] else _joined_moves(sequencer, terminated)
    check_stray_observations(roles, mapping)

    own = [*roles["obs"], *roles["action"], *roles["reward"]]
    empty = {column: column.missing[moves.rows] for column in own}
    for column in roles["next_obs"] or roles["obs"]:
        empty[column] = empty.get(column, False) | (column.missing[moves.target] & ~terminated[moves.rows])
    empty |= {column: np.isnan(column.flags[moves.rows]) for column in roles["terminated"] + roles["truncated"]}
    keep, dropped = np.ones(len(moves.rows), bool), {}
    for reason, lost in moves.lost.items():
        dropped[reason], keep = int((lost & keep).sum()), keep & ~lost
    empty = {column: lost for column, lost in empty.items() if (lost & keep).any()}
    if empty:
        lost = np.logical_or.reduce(list(empty.values())) & keep
        dropped[f"for a missing cell in {listed(empty, 5)}"], keep = int(lost.sum()), keep & ~lost
    dropped["without a time or an episode"] = len(rows) - len(moves.rows)
    reasons = "; ".join(f"{count:,} {reason}" for reason, count in dropped.items() if count)
    if not keep.any():
        raise ValueError(f"none of the {len(rows):,} rows gives a transition ({reasons}). Used: {_used(roles)}")

    source, target = moves.rows[keep], moves.target[keep]
    obs, next_obs = _observations(roles, source, target)
    data = Transitions(
        obs,
        _actions(roles["action"], source),
        roles["reward"][0].scalars(roles["reward"][0].numbers)[source],
        next_obs,
        terminated[source],
        truncated[source],
        episode=None if moves.episode is None else moves.episode[keep],
        dropped=len(rows) - len(source),
    )
    used = {column for role, columns in roles.columns.items() if role != "ignore" for column in columns}
    notes = sequencer.notes + ([] if roles["terminated"] else ["no 'terminated' column, so no state is an end"])
    lines = {
        "Used": _used(roles),
        "Left": "; ".join(
            filter(None, [listed(column for column in log.columns if column.name and column not in used), *log.notes])
        ),
        "Dropped": reasons,
        "Note": "; ".join(notes),
    }
    data.report = "\n".join(
        [f"Read {len(data):,} transitions from {len(rows):,} rows."]
        + [f"{title}: {text or 'nothing'}." for title, text in lines.items() if text or title != "Note"]
    )
    return data


def _used(roles: Roles) -> str:
    return "; ".join(f"{role} {listed(found)}" for role, found in roles.columns.items() if found and role != "ignore")


def _flags(roles: Roles, role: str) -> np.ndarray:
    return np.logical_or.reduce([np.zeros(len(roles["obs"][0]), bool), *(c.flags == 1 for c in roles[role])])


def _filled_rows(log: Log, roles: Roles) -> np.ndarray:
    """All rows but those that are blank from end to end."""
    blank = np.ones(len(roles["obs"][0]), bool)
    for column in (column for column in log.columns if len(column) == len(blank) and blank.any()):
        blank &= column.values < 0 if column.texts else lacking(column.values) & column.is_scalar
    if blank.all():
        raise ValueError("has 0 rows of data")
    return np.flatnonzero(~blank)


def _joined_moves(sequencer: Sequencer, terminated: np.ndarray) -> Moves:
    """Each row leads to the next one of its episode. An end state needs no next observation."""
    sequencer.arrange()
    ids = sequencer.ids
    cuts = Cuts(sequencer)
    check_order(sequencer, cuts.pairs.where(cuts.joined), ids)
    cuts.ask_about_doubts()
    rows, (source, target) = sequencer.order.rows, cuts.pairs
    ends, gaps, going = np.r_[cuts.ends, True], np.r_[cuts.gaps, False], ~terminated[rows]
    breaks = np.zeros(len(terminated), bool)
    breaks[rows] = ends
    check_unnamed_ends(sequencer.roles, breaks)
    # A row whose place is not known may belong between any two that stand on either side of it.
    astride = np.searchsorted(sequencer.unplaced, source) != np.searchsorted(sequencer.unplaced, target)
    lost = {
        "at the end of an episode or of the log, with no next observation": ends & going,
        "before a gap in time": gaps & going,
        "before a row without a time or an episode": np.r_[astride, False] & going,
    }
    episode = np.r_[0, (cuts.ends if cuts.ends.any() else cuts.gaps).cumsum()]
    return Moves(rows, np.where(going, np.r_[target, rows[-1]], rows), episode, lost)


def _given_moves(sequencer: Sequencer) -> Moves:
    """Each row holds its own next observation, so order matters only to episodes. Any order is accepted."""
    roles, size = sequencer.roles, len(sequencer.ended)
    if len(roles["next_obs"]) != len(roles["obs"]):
        shapes = [sum(column.content[0].size for column in roles[role]) for role in ("obs", "next_obs")]
        if shapes[0] != shapes[1] or any(column.is_text for column in roles["obs"] + roles["next_obs"]):
            raise ValueError(
                f"the observation {listed(roles['obs'])} and the next one {listed(roles['next_obs'])} differ in "
                f"width; pass {how_to_map('next_obs', 'NAME', '…')}, or null to take it from the next row"
            )
    if sequencer.times is not None:
        sequencer.follow_time()

    def chained(pairs: Pairs) -> np.ndarray:
        now, then = (
            np.column_stack(
                [column.content[rows].reshape(pairs.size, column.content[0].size) for column in roles[role]]
            )
            for role, rows in (("obs", pairs.target), ("next_obs", pairs.source))
        )
        return (now == then).all(1) if now.shape == then.shape else np.zeros(pairs.size, bool)

    def share(order: Order) -> float:
        return float(chained(pairs).mean()) if (pairs := sequencer.joined(order).sample()).size else 0.0

    order = sequencer.order
    if share(order) <= 0.5 and sequencer.times is None:  # interleaved or newest first, if not shuffled
        sequencer.arrange()
        order = max(sequencer.order, sequencer.order.reversed(), key=share)
    in_order = share(order) > 0.5 or bool(roles["time"])
    if roles.spare and not roles["terminated"]:
        breaks = np.ones(size, bool)
        breaks[order.pairs.source] = ~chained(order.pairs)
        check_unnamed_ends(roles, breaks)
    rows = np.r_[order.rows, sequencer.unplaced]
    rows, episode = rows if in_order else np.sort(rows), None
    if roles["episode"] and not len(sequencer.unplaced):
        after_ends = np.r_[0, (~order.together | sequencer.ended[rows[:-1]]).cumsum()]
        episode = after_ends if in_order else order.group[rows]
    return Moves(rows, rows, episode, {})


def _observations(roles: Roles, source: np.ndarray, target: np.ndarray) -> tuple[Any, Any]:
    """Both as arrays, or as columns by name."""
    columns, following = roles["obs"], roles["next_obs"] or roles["obs"]
    before, after = [c.content.take(source, 0) for c in columns], [c.content.take(target, 0) for c in following]
    if len(before) != len(after):
        before, after = [np.column_stack(before)], [np.column_stack(after)]
    for column, other, now, then in zip(columns, following, before, after, strict=False):
        if column.is_text != other.is_text or now.size != then.size:
            raise ValueError(f"{other.name!r} is not of the kind and shape of {column.name!r}, whose successor it is")
        if other is not column and (empty := other.missing[target]).any():  # after an end state
            then[empty] = now[empty].reshape(then[empty].shape)
    if len(before) == 1 and before[0].ndim > 1:
        return before[0], after[0]
    return _by_name(columns, before), _by_name(columns, after)


def _by_name(columns: list[Column], parts: list[np.ndarray]) -> dict[str, np.ndarray]:
    table: dict[str, np.ndarray] = {}
    for column, part in zip(columns, parts, strict=True):
        flat = part.reshape(len(part), -1)
        table |= {column.name + f"[{n}]" * (flat.shape[1] > 1): flat[:, n] for n in range(flat.shape[1])}
    return table


def _actions(columns: list[Column], rows: np.ndarray) -> Any:
    parts = [column.content.take(rows, 0) for column in columns]
    if len(parts) == 1:
        return parts[0] if parts[0].ndim > 1 else {columns[0].name: parts[0]}
    table = _by_name(columns, parts)
    if any(column.is_text for column in columns):  # one label for each combination
        texts = [part if part.dtype.kind == "U" else np.char.mod("%g", part) for part in table.values()]
        return {", ".join(table): np.array([", ".join(cells) for cells in zip(*texts, strict=True)])}
    numbers = np.column_stack(list(table.values()))
    settings = is_whole(numbers) and len(distinct_rows(numbers)[0]) <= MOST_SETTINGS
    return {name: part.astype(np.int64 if settings else float) for name, part in table.items()}
