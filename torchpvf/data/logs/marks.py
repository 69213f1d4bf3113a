"""Where rows that stand next to each other do not follow each other: between episodes, and across gaps."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torchpvf.data.logs.clocks import Trend, is_known_clock
from torchpvf.data.logs.columns import Column, lacking
from torchpvf.data.logs.evidence import Pairs
from torchpvf.data.logs.order import Sequencer, is_known_id
from torchpvf.data.logs.roles import Roles, ask, how_to_map, misspelt, words

FEW = 4  # values, each of which is tried as a flag
_END_NAME = re.compile(r"(is_|episode_)?(dones?|last|ends?|terminals|truncat\w*|time_?outs?)")


class Mark(NamedTuple):
    """Places where a spare column would part the rows. A likely mark stands unless the observations go on smoothly."""

    column: Column
    role: str
    places: np.ndarray
    likely: bool


def as_flags(column: Column) -> np.ndarray | None:
    try:
        return column.flags == 1
    except ValueError:
        return None


def ask_what_ends(column: Column) -> ValueError:
    return ValueError(
        f"the column {column.name!r} may mark the ends of episodes, with or without time-outs. Does it mean "
        f"terminated? If so, pass {how_to_map('terminated', column.name)}; if it marks only time-outs, map "
        "'truncated' to it; if it marks no ends, map 'ignore' to it"
    )


def adopt_named_ends(roles: Roles) -> list[Column]:
    """Flags such as ``done`` end an episode for either reason, so they say nothing without ``terminated``."""
    flags = [column for column in roles.spare if column.is_scalar and as_flags(column) is not None]
    for role in ("terminated", "truncated"):
        name = None if roles[role] or role in roles.absent else misspelt(role, flags)
        if name and not _END_NAME.fullmatch(words(name)):
            raise ValueError(f"no '{role}' column; name it with {how_to_map(role, name)}, or null if there is none")
    ends = [column for column in flags if _END_NAME.fullmatch(words(column.name))]
    for column in ends:
        only_time_outs = re.search("trunc|time", words(column.name))
        if not (roles["terminated"] or "terminated" in roles.absent or only_time_outs):
            raise ask_what_ends(column)
    return [] if "truncated" in roles.absent else ends


class Cuts:
    """For each row of an order but the last, whether an episode ends after it, or a gap in time follows."""

    def __init__(self, sequencer: Sequencer) -> None:
        self.sequencer, self.roles = sequencer, sequencer.roles
        self.pairs = source, target = sequencer.order.neighbours
        self.ends = ~sequencer.order.together | sequencer.ended[source]
        self.gaps = np.zeros_like(self.ends)
        self.doubts: list[Mark] = []
        for column in self.roles["start"]:
            self.ends |= column.flags[target] == 1
        if sequencer.times is not None:
            self._cut_at_time(sequencer.times)
        for column in filter(is_known_id, sequencer.ids):
            if 0 < 2 * (changes := self._changes(column.labels) & self.joined).sum() <= self.joined.sum() + 1:
                self._take(Mark(column, "episode", changes, True))
        self._cut_at_clocks()
        for mark in self._marks():
            self._weigh(mark)
        self._cut_at_reused_ids()
        self._cut_at_automatic_resets()

    @property
    def joined(self) -> np.ndarray:
        return ~(self.ends | self.gaps)

    def _changes(self, values: np.ndarray) -> np.ndarray:
        return values[self.pairs.source] != values[self.pairs.target]

    def _trend(self, times: np.ndarray) -> Trend:
        return Trend(times, self.pairs.where(self.joined))

    def _spread(self, chosen: np.ndarray) -> np.ndarray:
        """From a mask over the joined pairs to one over all."""
        places = np.zeros_like(self.ends)
        places[self.joined] = chosen
        return places

    def _gaps(self, trend: Trend) -> np.ndarray:
        gaps, whole = trend.gaps, Trend(trend.times, Pairs.of(np.arange(len(trend.times))))
        if gaps.any() and whole.ups == whole.pairs.size:  # the time between may have gone to other episodes' rows
            passed = np.r_[0, whole.gaps.cumsum()]
            gaps &= passed[trend.pairs.source] != passed[trend.pairs.target]
        return gaps

    def _cut_at_time(self, times: np.ndarray) -> None:
        trend = self._trend(times)
        restarts, gaps = self._spread(trend.steps < 0), self._spread(self._gaps(trend) | (trend.steps == 0))
        self.ends, self.gaps = self.ends | restarts, self.gaps | gaps

    def _cut_at_clocks(self) -> None:
        timed = self.sequencer.rising_clock() is not None
        for column, times in self.sequencer.clocks.items():
            trend, known = Trend(times, self.sequencer.order.pairs), is_known_clock(column)
            sign = 1 if trend.rises else -1
            if not (trend.rises or Trend(-times, trend.pairs).rises):
                continue
            sums, trend = self.sequencer.sums_rewards(self._trend(times)), self._trend(sign * times)
            if trend.ties > trend.ups and not column.is_time:
                continue
            gaps, falls = self._gaps(trend), self._spread(trend.steps < 0)
            if known and sign > 0:
                if column.is_time and trend.ties > trend.ups:  # days that never skip one, or dates of something else
                    gaps &= bool(trend.period)
                    falls &= not timed
                if gaps.any() or falls.any():
                    self.gaps |= self._spread(gaps)
                    self._take(Mark(column, "time", falls, True))
                continue
            if sign > 0 and not (timed or sums) and self._misses_ticks(trend, gaps):
                self.gaps |= self._spread(gaps)
                self.roles.adopt("time", column)
            self._weigh(Mark(column, "time", falls, trend.counts_steps and not sums))

    def _misses_ticks(self, trend: Trend, gaps: np.ndarray) -> bool:
        """Whether the long steps of a rising column are gaps in time, rather than the bursts of a meter."""
        if not gaps.any() or trend.ties or (trend.downs and not trend.restarts):
            return False
        ticks = trend.steps[gaps] / trend.usual_step
        whole = bool(trend.period) and trend.ups > 2 and np.allclose(ticks, ticks.round(), rtol=0, atol=0.02)
        lone = gaps.sum() <= max(1, trend.ups // 50) and not (gaps[1:] & gaps[:-1]).any()
        return whole or bool(lone and ticks.min() > 10)

    def _marks(self) -> Iterator[Mark]:
        (source, target), order = self.pairs, self.sequencer.order
        first, last = order.rows[[0, -1]]
        sparse = [c for c in self.roles.spare if c.texts is None and c.is_scalar and lacking(c.values).mean() > 0.5]
        for column in [c for c in self.roles.spare if c in self.sequencer.labelled or c in sparse]:
            labels = lacking(column.values).astype(int) if column in sparse else column.labels + 1
            counts, flags = np.bincount(labels[order.rows]), as_flags(column)
            changes = self._changes(labels) & order.together
            if column in self.sequencer.ids and not counts[0]:
                firsts = np.r_[first, target[changes | ~order.together]]
                lengths = np.diff(np.flatnonzero(np.r_[True, changes | ~order.together, True]))
                never_recur = len(np.unique(order.group[firsts] * len(counts) + labels[firsts])) == len(firsts)
                if never_recur and np.quantile(lengths, 0.25) >= 2:
                    yield Mark(column, "episode", changes, True)
                    continue
            rare = [v for v in np.flatnonzero(counts) if 2 * counts[v] <= len(labels)] if len(counts) <= FEW + 1 else []
            for value in rare:
                flagged = labels == value
                if 3 * (flagged[source] & flagged[target]).sum() > flagged.sum():  # a state that lasts is no mark
                    continue
                if flags is None and counts[value] == 1 and not flagged[first]:  # nor is a remark
                    continue
                plain = flags is not None and not (flagged[first] and flagged[last])
                if "truncated" not in self.roles.absent:
                    yield Mark(column, "truncated", flagged[source], plain and bool(flagged[last]))
                if "start" not in self.roles.absent:
                    starts = plain and bool(flagged[first] and flagged[target[self.ends]].all())
                    yield Mark(column, "start", flagged[target], starts)
            if column in self.sequencer.ids:
                yield Mark(column, "episode", changes, False)

    def _weigh(self, mark: Mark) -> None:
        joined, evidence = self.joined, self.sequencer.evidence
        places = mark.places & joined
        if not 0 < 2 * places.sum() <= joined.sum() + 1:
            return
        verdict = evidence.verdict(self.pairs.where(places), self.pairs.where(joined & ~places), likely=mark.likely)
        if verdict == "smooth" or (verdict == "unknown" and not mark.likely):
            return
        if mark.likely and (mark.role == "episode" or (mark.role == "time" and verdict == "jump")):
            self._take(mark)
        elif (mark.likely and verdict == "jump") or not evidence.restates(mark.column.labels, self.pairs.where(places)):
            self.doubts.append(mark)
            self.ends |= places

    def _take(self, mark: Mark) -> None:
        self.ends |= mark.places
        self.roles.adopt(mark.role, mark.column)

    def _cut_at_reused_ids(self) -> None:
        """Two runs in one file may each have an episode 0."""
        joined = self.joined
        apart = joined & (abs(self.pairs.target - self.pairs.source) > 1)
        if self.sequencer.times is None and self.roles["episode"] and 0 < 2 * apart.sum() <= joined.sum():
            suspects, ordinary = self.pairs.where(apart), self.pairs.where(joined & ~apart)
            verdict = self.sequencer.evidence.verdict(suspects, ordinary, likely=True)
            self.ends |= apart & (verdict == "jump" or (verdict == "unknown" and 4 * apart.sum() < joined.sum()))

    def _cut_at_automatic_resets(self) -> None:
        """After an end, a vector environment spends a step with no reward on going from that state to a new start."""
        joined, evidence = self.joined, self.sequencer.evidence
        resets = joined & np.r_[False, self.sequencer.ended[self.pairs.source] & self.sequencer.order.together][:-1]
        if resets.sum() > 2 and not self.roles["reward"][0].numbers[self.pairs.source[resets]].any():
            verdict = evidence.verdict(self.pairs.where(resets), self.pairs.where(joined & ~resets), likely=False)
            self.ends |= resets & (verdict == "jump" and not evidence.states_recur)

    def ask_about_doubts(self) -> None:
        for column, role, _, _ in self.doubts[:1]:
            flags = as_flags(column)
            if role in ("truncated", "start") and (flags is None or 2 * flags.sum() > len(flags)):
                ask(column, "seems to mark where episodes part", "If so, add a true/false column 'truncated' from it")
            if role == "truncated" and not (self.roles["terminated"] or "terminated" in self.roles.absent):
                raise ask_what_ends(column)
            finding = {"truncated": "mark the ends of", "start": "mark the starts of"}.get(role, "tell apart")
            if role == "time":
                ways = f"If it counts their steps, pass {how_to_map('time', column.name)}; if it names them, 'episode'"
                ask(column, "starts again and again, as if for episodes", ways)
            ask(column, f"seems to {finding} episodes", f"If so, pass {how_to_map(role, column.name)}")


def check_unnamed_ends(roles: Roles, breaks: np.ndarray) -> None:
    """With no ``terminated``, ask about a flag that is raised just at the ``breaks``, from which no row goes on."""
    if roles["terminated"] or "terminated" in roles.absent:
        return
    for column in roles.spare:
        flags = as_flags(column) if column.is_scalar else None
        if flags is not None and 0 < 2 * flags.sum() <= len(flags) and breaks[flags].mean() > 0.8:
            raise ask_what_ends(column)
