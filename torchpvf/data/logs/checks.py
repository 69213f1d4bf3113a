"""Signs that rows are not in the order in which they were taken. Each ends in a question that names its column."""

from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from torchpvf.data.logs.clocks import Trend, is_even, is_known_clock
from torchpvf.data.logs.columns import Column
from torchpvf.data.logs.evidence import Pairs
from torchpvf.data.logs.order import HEAD, Order, Sequencer
from torchpvf.data.logs.roles import ask, how_to_map, listed, words

SEARCHED = 6  # columns, of which every pair is tried as the episode and the time of shuffled rows
FEW_ROWS = 30  # with fewer, observations are weak evidence


def check_order(log: Sequencer, joined: Pairs, ids: list[Column]) -> None:
    """Raise if the columns speak against the pairs that would be ``joined``. Any of ``ids`` may be an episode's."""
    follows = log.evidence.follows(joined)
    _check_interleaving(log, joined, ids)
    _check_repeated_times(log, ids)
    _check_direction(log, joined)
    _check_shuffling(log, joined, ids, follows)
    _check_ends(log)
    if not follows and joined.size >= FEW_ROWS:
        log.notes.append("consecutive rows are no more alike than any two; if they were shuffled, the moves are wrong")


def _ask_for_episode(log: Sequencer, column: Column, finding: str) -> NoReturn:
    names = dict.fromkeys(other.name for other in (*log.roles["episode"], column))
    ask(column, finding, f"If so, pass {how_to_map('episode', *names)}")


def _baseline(joined: Pairs, everything: Pairs) -> Pairs:
    """What another order must beat: the pairs that are left after the cuts, if enough are."""
    return joined if 3 * joined.size >= everything.size else everything


def _check_interleaving(log: Sequencer, joined: Pairs, ids: list[Column]) -> None:
    if not ids and not log.clocks:
        return
    head = Order(log.order.rows[:HEAD], log.order.group)
    everything = log.joined(head)
    baseline = _baseline(joined.where(np.isin(joined.source, head.rows)), everything)
    gains = {}
    for column in ids:
        pairs = log.joined(head.grouped(column.labels))
        same = column.labels[everything.source] == column.labels[everything.target]
        if pairs.size > same.sum() and 3 * pairs.size >= everything.size:
            gain = log.evidence.gain(pairs, baseline)
            gains[column] = gain if gain > 1 and not log.evidence.restates(column.labels) else 0.0
    if any(gains.values()):
        _ask_for_episode(log, max(gains, key=gains.__getitem__), "seems to tell interleaved episodes apart")
    for column in filter(is_known_clock, log.clocks):
        trend = Trend(log.clocks[column], head.neighbours)
        if trend.rises and 2 * trend.ties >= trend.ups:  # several rows for each time, and no column that says whose
            starts = np.flatnonzero(np.r_[True, trend.steps != 0])
            turn = np.zeros(len(log.ended), np.int64)
            turn[head.rows] = np.arange(len(head.rows)) - starts.repeat(np.diff(starts, append=len(head.rows)))
            if log.evidence.gain(log.joined(head.grouped(turn)), baseline) > 1:
                ask(column, "repeats its values, as if episodes were interleaved", "Add an 'episode' column")


def _check_repeated_times(log: Sequencer, ids: list[Column]) -> None:
    if log.times is None or (ties := Trend(log.times, log.order.pairs).ties) <= max(1, len(log.ended) // 10):
        return
    for column in ids:
        if 10 * Trend(log.times, log.order.grouped(column.labels).pairs).ties < ties:
            _ask_for_episode(log, column, "seems to tell apart the rows that share a time")
    raise ValueError(
        f"{ties:,} rows repeat a time of {listed(log.roles['time'])}, so their order is not known. Map a finer "
        f"time, or the column that tells their series apart: {how_to_map('episode', 'NAME')}"
    )


def _check_direction(log: Sequencer, joined: Pairs) -> None:
    if not log.clocks:
        return
    pairs, rows, apart = log.joined(log.order), log.order.rows, ~log.order.together
    ends_come_last = log.ended[rows[np.r_[apart, True]]].sum() > log.ended[rows[np.r_[True, apart]]].sum()
    for column, times in log.clocks.items():
        trend, known = Trend(times, pairs), is_known_clock(column)
        if trend.rises or not (falling := trend.backwards()).rises or falling.ups < 2:
            continue
        steady = falling.counts_steps or (falling.ups > max(2, falling.ties, 10 * falling.downs))
        steady |= bool(falling.period) and not (falling.ties or falling.downs)
        if not (known or steady) or log.sums_rewards(trend):
            continue
        if not (ends_come_last or (not known and log.rising_clock()) or log.evidence.runs_forward(joined)):
            finding = "falls from row to row, as the time of a log that is newest first"
            ask(column, finding, f"If it is the time, pass {how_to_map('time', column.name)}")


def _check_shuffling(log: Sequencer, joined: Pairs, ids: list[Column], follows: bool) -> None:
    for episode, column, order in _other_orders(log, ids, follows):
        even, everything = Trend(log.clocks[column], order.pairs), log.joined(log.order)
        if even.ties or 3 * order.pairs.size < everything.size:
            continue
        gain = log.evidence.gain(log.joined(order), _baseline(joined, everything))
        if episode or not even.period:
            wrong = gain > 1 and (bool(even.period) or not follows)
        elif everything.size < FEW_ROWS:
            wrong = gain > 0
        else:  # a count in no order is an old index, unless the rows plainly follow each other
            wrong = gain > 1 or not (log.rising_clock() or log.evidence.runs_forward(joined))
        if wrong:
            also = f" and {how_to_map('episode', episode.name)}" if episode else ""
            finding = "is out of order, as the time of rows that were shuffled"
            ask(column, finding, f"If it is the time, pass {how_to_map('time', column.name)}{also}")


def _other_orders(log: Sequencer, ids: list[Column], follows: bool) -> Iterator[tuple[Column | None, Column, Order]]:
    """The rows sorted by each column that is in no order, alone and within each of ``ids``."""
    some = log.order.pairs.sample()
    trends = {column: Trend(times, some) for column, times in log.clocks.items()}
    unordered = [column for column, trend in trends.items() if trend.ups and trend.downs]
    counts = [column for column in unordered if is_even(log.clocks[column])]
    for column in counts + [column for column in unordered if column not in counts and not follows][:SEARCHED]:
        if log.order.group.any() or column not in log.labelled:
            yield None, column, log.order.sorted(log.clocks[column])
    for episode in ids[:SEARCHED] if not follows or len(log.ended) < FEW_ROWS else ():
        for column in counts[:SEARCHED]:
            if column is not episode and (episode.labels.max() + 1) * (column.labels.max() + 1) >= len(log.order.rows):
                yield episode, column, log.order.grouped(episode.labels).sorted(log.clocks[column])


def _check_ends(log: Sequencer) -> None:
    """An episode has one end, which is its last step."""
    if [words(column.name) for column in log.roles["episode"]] != ["episode"]:
        return
    rows = log.order.rows
    ends, lasts = np.flatnonzero(log.ended[rows]), np.flatnonzero(np.r_[~log.order.together, True])
    early = lasts[np.searchsorted(lasts, ends)] - ends > 1  # one more row may hold the last observation
    if len(np.unique(log.order.group[rows[ends]])) == len(ends) and early.sum() > max(1, len(ends) / 2):
        raise ValueError(
            f"{early.sum():,} episodes of {listed(log.roles['episode'])} go on after their end, so the rows are "
            f"not in order. Name the column that orders them, {how_to_map('time', 'NAME')}, or list under 'episode' "
            "all the columns that it takes to tell episodes apart"
        )
