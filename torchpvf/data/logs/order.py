"""The order in which a log's rows happened: by episode, then by time."""

import re
from functools import cached_property

import numpy as np

from torchpvf.data.logs.clocks import Trend, is_known_clock, times_of
from torchpvf.data.logs.columns import Column, by_appearance, lacking
from torchpvf.data.logs.evidence import Evidence, Pairs
from torchpvf.data.logs.roles import Roles, listed, words

HEAD = 20_000  # rows, in which interleaved episodes are looked for

# As with clocks, a name only settles that a column which behaves as an id may be followed without asking.
_ID_NAME = re.compile(
    r"(eps?|episodes?|trial|traj|trajectory|rollout|run|session|game|env|worker)_?(id|idx|index|no|nr|num|number)?"
)


def is_known_id(column: Column) -> bool:
    return bool(_ID_NAME.fullmatch(words(column.name)))


class Order:
    """Rows in the order in which they happened. ``group`` numbers those that belong together."""

    def __init__(self, rows: np.ndarray, group: np.ndarray) -> None:
        self.rows, self.group = rows, group

    @cached_property
    def neighbours(self) -> Pairs:
        return Pairs.of(self.rows)

    @cached_property
    def together(self) -> np.ndarray:
        return np.diff(self.group[self.rows]) == 0

    @cached_property
    def pairs(self) -> Pairs:
        return self.neighbours.where(self.together)

    def grouped(self, labels: np.ndarray) -> "Order":
        """Each group split by ``labels``."""
        group, rows = self.group.copy(), self.rows
        group[rows] = by_appearance(self.group[rows] * (labels.max() + 2) + labels[rows])
        return Order(rows[group[rows].argsort(kind="stable")], group)

    def sorted(self, times: np.ndarray) -> "Order":
        """Each group in order of time, and the groups by their first times."""
        rows = self.rows[times[self.rows].argsort(kind="stable")]
        return Order(rows, self.group).grouped(np.zeros_like(self.group))

    def reversed(self) -> "Order":
        return Order(self.rows[::-1], self.group)


class Sequencer:
    """Puts a log's rows in order, by the columns that are mapped and those whose meaning is plain."""

    def __init__(self, roles: Roles, ended: np.ndarray, rows: np.ndarray) -> None:
        self.roles, self.ended = roles, ended
        self.notes: list[str] = []
        self.times = _joined(roles["time"]).times if roles["time"] else None
        self.order, self.unplaced = Order(rows, np.zeros(len(ended), np.int64)), rows[:0]
        if self.times is not None:
            self._set_aside(lacking(self.times))
        for column in roles["episode"]:
            self._set_aside(column.labels < 0)
            self.order = self.order.grouped(column.labels)

    def _set_aside(self, unplaced: np.ndarray) -> None:
        """Take out the rows whose episode or time is missing."""
        rows = self.order.rows
        self.unplaced = np.union1d(self.unplaced, rows[unplaced[rows]])
        self.order = Order(rows[~unplaced[rows]], self.order.group)
        if not len(self.order.rows):
            raise ValueError(f"no row has a value in {listed(self.roles['episode'] + self.roles['time'])}")

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence(self.roles["obs"], self.roles["action"])

    @cached_property
    def clocks(self) -> dict[Column, np.ndarray]:
        """The spare columns that could be clocks, dates first."""
        if self.roles["time"] or "time" in self.roles.absent:
            return {}
        found = {column: times for column in self.roles.spare if (times := times_of(column)) is not None}
        return dict(sorted(found.items(), key=lambda item: (not item[0].is_time, not is_known_clock(item[0]))))

    @cached_property
    def labelled(self) -> list[Column]:
        """The spare columns whose values are few enough to be ids or flags."""
        found = []
        for column in (column for column in self.roles.spare if column.is_scalar and not column.is_time):
            some = column.values.reshape(-1)[:HEAD]
            whole = some.dtype.kind != "f" or not (np.nan_to_num(some, posinf=0, neginf=0) % 1).any()
            if (whole or 2 * len(np.unique(some)) <= len(some)) and 0 < 3 * column.labels.max() + 3 <= 2 * len(column):
                found.append(column)
        return found

    @property
    def ids(self) -> list[Column]:
        """Those of ``labelled`` that could still turn out to name episodes."""
        spare = [column for column in self.labelled if column in self.roles.spare and not is_known_clock(column)]
        return [] if "episode" in self.roles.absent else spare

    def joined(self, order: Order) -> Pairs:
        return order.pairs.where(~self.ended[order.pairs.source])

    def arrange(self) -> None:
        for column in filter(is_known_id, self.ids):
            self._group_by(column)
        if self.times is not None:
            self.follow_time()
        for column, times in self.clocks.items():
            if is_known_clock(column) and self._follow(column, times):
                break

    def _group_by(self, column: Column) -> None:
        """Take interleaved episodes apart. Where ids come in blocks, it is enough to cut between those."""
        labels, before = column.labels, self.joined(self.order)
        same = labels[before.source] == labels[before.target]
        grouped = self.order.grouped(labels)
        after = self.joined(grouped)
        if after.size <= same.sum() or not (rejoined := after.target != after.source + 1).any():
            return
        gain, blocks = self.evidence.gain(after, before), 4 * same.sum() > 3 * before.size
        if 2 * same.sum() > before.size and gain <= 1:
            verdict = self.evidence.verdict(after.where(rejoined), after.where(~rejoined), likely=True)
            right = verdict == "smooth" or (verdict == "unknown" and not blocks)
        else:
            right = gain > -0.5
        if right or any(self._needs(grouped, times) for times in self._known_times()):
            self.roles.adopt("episode", column)
            self.order = grouped
            self._set_aside(labels < 0)

    def _known_times(self) -> list[np.ndarray]:
        known = [times for column, times in self.clocks.items() if is_known_clock(column)]
        return known if self.times is None else [self.times]

    def _needs(self, grouped: Order, times: np.ndarray) -> bool:
        """Whether ``times`` recur, but not within the groups."""
        before, after = (Trend(times, order.sorted(times).pairs).ties for order in (self.order, grouped))
        return before > 0 == after

    def follow_time(self) -> None:
        """Sort by the mapped time, unless it starts again for each episode."""
        assert self.times is not None
        trend, in_time = Trend(self.times, self.order.pairs), self.order.sorted(self.times)
        even = Trend(self.times, in_time.pairs)
        runs = trend if trend.rises else trend.backwards()
        # Sorting would shuffle episodes into each other if it made their times collide, or lie closer.
        overlap = runs.rises and even.ties > runs.ties
        overlap |= runs.rises and even.ups > 0 and not even.period and even.usual_step < 0.7 * runs.usual_step
        if not overlap:
            self.order = in_time
        elif runs is not trend:
            self.order = self.order.reversed()
        if trend.downs and (not overlap or runs is not trend):
            self.notes.append(f"the rows were put in order of {listed(self.roles['time'])}")

    def _follow(self, column: Column, times: np.ndarray) -> bool:
        """Whether a column of dates, or one that is named as a time, settles the order."""
        trend = Trend(times, self.order.pairs)
        if not trend.downs or trend.ties >= trend.ups + trend.downs:
            return False
        in_time = self.order.sorted(times)
        even, falling = Trend(times, in_time.pairs), trend.backwards()
        if trend.rises and (even.ties or not even.period):
            return False
        if falling.rises and (column.is_time or falling.period):
            sure = column.is_time or self.rising_clock(column) is None
        else:
            gain = self.evidence.gain(self.joined(in_time), self.joined(self.order))
            sure = not even.ties and gain > -0.5 and (column.is_time or bool(even.period))
        if sure:
            self.roles.adopt("time", column)
            self.times, self.clocks = times, {}
            self._set_aside(lacking(times))
            self.follow_time()
        return self.times is not None

    def rising_clock(self, other: Column | None = None) -> Column | None:
        """A column of dates, or one that is named as a time, that rises in most steps."""
        for column, times in self.clocks.items():
            if column is not other and is_known_clock(column):
                trend = Trend(times, self.order.pairs)
                if trend.rises and trend.ups > trend.ties:
                    return column
        return None

    def sums_rewards(self, trend: Trend) -> bool:
        """Whether a column is the return so far. With a reward that is always 1, that is a step counter too."""
        reward = self.roles["reward"][0].numbers.reshape(-1)
        sums = any(np.isclose(trend.steps, reward[rows], 1e-3).mean() > 0.7 for rows in trend.pairs if len(rows))
        return sums and bool(np.nanmin(reward) < np.nanmax(reward) or np.nanmax(trend.times) <= 0)


def _joined(columns: list[Column]) -> Column:
    """One column for a date and a time of day that stand in two."""
    if len(columns) == 1:
        return columns[0]
    if len(columns) > 2 or not all(column.is_time for column in columns):
        raise ValueError(f"columns.time must be one column, or a date and a time of day, not {listed(columns)}")
    date, time = sorted(columns, key=lambda column: -np.nanmax(column.times))
    return Column(date.name, date.times + time.times % 86_400, dated=True)
