"""Numbers, arrays and times, as people write them in cells."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from torchpvf.options import optional_import

MISSING = {"", "na", "n/a", "nan", "nat", "null", "<na>", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?"}
NO_NUMBER = {"none", "-", "--", "–", "—", "?", "."}  # missing among numbers, but labels among texts
TRUTHS = {"true": 1.0, "false": 0.0}
ANSWERS = {**dict.fromkeys(["yes", "y", "t"], "true"), **dict.fromkeys(["no", "n", "f"], "false")}
DAY = 86_400

_NUMBER = re.compile(r"[+-]?(?=\.?\d)([1-9]\d{0,2}(?:[, '’]\d{3})+|\d*)(\.\d*)?(e[+-]?\d+)?|[+-]?inf(inity)?")
_UNGROUP = str.maketrans("", "", ", '’")
_SWAP_MARKS = str.maketrans(".,", ",.")
_ARRAY = re.compile(r"(?:\w+\()?\[(.*)\](?:, *\w+=.*)?\)?|\(([^,]*,.*)\)", re.DOTALL)  # also array([…], dtype=…)
_TIME_OF_DAY = re.compile(r"(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?", re.IGNORECASE)


class CellError(ValueError):
    """A text that cannot be read. Its column adds where it stands."""

    def __init__(self, text: str, problem: str) -> None:
        super().__init__(problem)
        self.text = text


def number(text: str, mark: str = ".") -> float | None:
    """The number in ``text``, if it is one when ``mark`` is the decimal mark."""
    text = (text if text.isascii() else unicodedata.normalize("NFKC", text).replace("−", "-")).lower()
    text = text.translate(_SWAP_MARKS) if mark == "," else text
    if _NUMBER.fullmatch(text):
        return float(text.translate(_UNGROUP))
    return np.nan if text in NO_NUMBER else TRUTHS.get(text)


def is_number(text: str) -> bool:
    return text.lower() not in NO_NUMBER and (number(text) is not None or number(text, ",") is not None)


def is_numeric(text: str) -> bool:
    """Whether ``text`` is meant as numbers, even if it has a unit or a sign in an odd place."""
    if match := _ARRAY.fullmatch(text):
        quoted = re.search("['\"]", match[1] or match[2] or "")
        return not quoted and bool(re.search(r"\d|true|false", match[0].lower()))
    return is_number(text) or bool(re.fullmatch(r"\W{0,3}\d[\d.,]*(?:\W\D{0,8})?|\W{0,3}\d+[.,]\d+\D{0,8}", text))


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The mark of most of the numbers that can be read in one way only."""
    marked = (text for text in texts if "," in text or "." in text)
    votes = sum((number(text, ",") is None) - (number(text) is None) for text in marked)
    return "." if votes > 0 else "," if votes < 0 else None


def numbers(texts: Sequence[str], file_mark: str | None) -> np.ndarray:
    """A number or an array for each of a column's distinct texts, which must agree on the decimal mark."""
    if any(_ARRAY.fullmatch(text) and not (file_mark == "," and re.search(r"\d,\d", text)) for text in texts[:3]):
        return _arrays(texts)
    mark = decimal_mark(texts[:1_000]) or file_mark or decimal_mark(texts)
    grouper = "." if mark == "," else ","
    values = [number(text, mark or ".") for text in texts]
    if None in values:
        text = texts[values.index(None)]
        raise CellError(text, "has another decimal mark than the other cells" if is_number(text) else "is not a number")
    grouped = [text for text in texts if grouper in text and text not in NO_NUMBER]
    # 1,234 among whole numbers follows the file's mark. Among decimals that are never grouped, it may be a slip.
    unproven = grouped and all(number(text, grouper) is not None for text in grouped)
    if unproven and (mark is None or any(mark in text for text in texts)):
        raise CellError(grouped[0], "may have a decimal mark or a thousands mark; write it without grouping")
    return np.array(values, float)


def _arrays(texts: Sequence[str]) -> np.ndarray:
    rows: list[list[float | None]] = []
    for text in texts:
        match = _ARRAY.fullmatch(text)
        inside = re.sub(r"np\.\w+|[][(),;]", " ", match[1] or match[2] or "") if match else text
        rows.append([np.nan if part.lower() in MISSING else number(part) for part in inside.split()])
        if not match or None in rows[-1] or len(rows[-1]) != len(rows[0]):
            raise CellError(text, f"is not an array of {len(rows[0])} numbers")
    return np.array(rows, float)


def is_time(text: str) -> bool:
    """Whether ``text`` has the look of a date, a time of day or a duration."""
    date = r"\d+[-/.]\d+[-/.]\d+|\d{4}-\d\d$|\d+[ -][a-z]{3,9}[ -]\d\d|[a-z]{3,9}\.? \d+,? \d{4}|\d{8}[t _]\d"
    return bool(re.match(rf"(\w+,? )?({date}|\d+:\d\d|-?\d+ days? \+?\d+:)", text.lower()))


def seconds(texts: Sequence[str]) -> np.ndarray:
    """Each text's time in seconds."""
    if _TIME_OF_DAY.fullmatch(texts[0]):
        return np.array([_time_of_day(text) for text in texts])
    pandas = optional_import("pandas", "tables")
    if " day" in texts[0]:
        readings = [pandas.to_timedelta(texts, errors="coerce").total_seconds().to_numpy()]
    else:
        with warnings.catch_warnings(action="ignore"):
            guess = pandas.tseries.api.guess_datetime_format
            formats = {guess(texts[0], dayfirst=first) or "mixed": first for first in (False, True)}
            ways = [(way, first) for way in formats for first in ((False, True) if way == "mixed" else (False,))]
            if re.match(r"\d{4}", texts[0]):  # the year is never followed by the day
                ways = [("ISO8601" if texts[0][4] == "-" else next(iter(formats)), False)]

            def parse(some: Sequence[str], way: tuple[str, bool]) -> np.ndarray:
                times = pandas.to_datetime(some, format=way[0], dayfirst=way[1], utc=True, errors="coerce")
                return as_seconds(times.tz_localize(None).to_numpy())

            fitting = [way for way in ways if not np.isnan(parse(texts[:: 1 + len(texts) // 200], way)).any()]
            readings = [parse(texts, way) for way in fitting or ways]
    readings.sort(key=lambda times: (np.isnan(times).sum(), _uneven_steps(times)))
    best, other = readings[0], readings[-1]
    if np.isnan(best).any():
        raise CellError(texts[int(np.isnan(best).argmax())], f"is not a time in the form of {texts[0]!r}")
    as_good = not np.isnan(other).any() and _uneven_steps(best) == _uneven_steps(other)
    if as_good and (best.argsort() != other.argsort()).any():
        raise CellError(texts[0], "may have the day or the month first; write dates as 2026-01-31")
    return best


def _uneven_steps(times: np.ndarray) -> int:
    steps = np.diff(np.sort(times))
    return int((steps > 1.5 * steps.min(initial=np.inf)).sum())


def _time_of_day(text: str) -> float:
    if not (match := _TIME_OF_DAY.fullmatch(text)):
        raise CellError(text, "is not a time of day")
    hour = int(match[1]) % 12 + 12 * (match[4].lower() == "pm") if match[4] else int(match[1])
    return hour * 3_600 + int(match[2]) * 60 + float(match[3] or 0)


def as_seconds(times: np.ndarray) -> np.ndarray:
    """NumPy's dates or durations as seconds, with NaN for NaT."""
    return (times - np.datetime64(0, "s") if times.dtype.kind == "M" else times) / np.timedelta64(1, "s")
