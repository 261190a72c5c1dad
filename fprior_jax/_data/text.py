"""What a column of text stands for: numbers, dates, durations or labels."""

import contextlib
import datetime
import re
import unicodedata
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from fprior_jax._data.cells import (
    MAX_EXACT,
    Column,
    days,
    looked_up,
    reads_as_gap,
    used_levels,
    used_texts,
)

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_DURATION = re.compile(r"(?:(-?\d+) days?,? ?\+?)?(?:(\d+):(\d\d):(\d\d(?:\.\d+)?))?")
_NUMBER = r"[-+\u2212(]?[.,]?\d[\d\s.,']*(e[-+]?\d+)?\)?"
_SIGN = r"(\s*[^\w\s#]\s*)?"  # of a currency, or per cent
_LIKE_A_NUMBER = re.compile(f"-?{_SIGN}{_NUMBER}{_SIGN}", re.I)
_LIKE_A_MEASURE = re.compile(rf"([A-Z]{{3}} |[A-Z]\$ ?)?{_NUMBER} ?[A-Za-z°/]{{0,4}}")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_LIKE_A_DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}([ T].*)?|\d{4}-(0\d|1[012])"
    rf"|(\d{{1,4}}[-/ ])?{_MONTH}[-/ ](\d\d?,? )?\d{{2,4}}( .*)?",
    re.I,
)
_NO_OFFSET = datetime.timezone(datetime.timedelta(0), "+00:00")  # UTC, or a winter in London
_MANY_LEVELS = 12  # fewer, such as 2WD and 4WD, are labels even if they look like measures
_UNITS_OF_TIME = "date|time|hour|day|week|wk|month|quarter|qtr|year|fy|period"
_NAMES_A_TIME = re.compile(
    rf"(.*[\W_]|.*[a-z](?=[A-Z]))?(?i:({_UNITS_OF_TIME})[\W_]?id)"  # week_id, fiscalWeekId
)
_LIKE_A_TIME = re.compile(
    rf"\d{{4}}[-/ ]?[qwhm] ?\d\d?(-\d)?|[qwh]\d\d?[-/ ']+\d{{2,4}}|\d{{4}}[-/]\d\d|\d\d?:\d\d.*"
    rf"|{_MONTH}|({_UNITS_OF_TIME})[-_ ]?\d+",
    re.I,
)


def _moment(text: str) -> datetime.datetime:
    if not _ISO_DATE.fullmatch(text):
        raise ValueError(text)
    moment = datetime.datetime.fromisoformat(text)
    return moment.replace(tzinfo=_NO_OFFSET) if text.endswith("+00:00") else moment


def _duration(text: str) -> float:
    if not (found := _DURATION.fullmatch(text)):
        raise ValueError(text)
    days, hours, minutes, seconds = map(float, found.groups("0"))
    return days + (3600 * hours + 60 * minutes + seconds) / 86400


def _number(text: str) -> float:
    return float({"true": 1, "false": 0}.get(text.lower(), text))


_PARSERS: dict[str, Callable[[str], float]] = {
    "number": _number,
    "date": lambda text: days(_moment(text)),
    "duration": _duration,
}


def value_of(level: str) -> Any:
    """What a level's text stands for, which is the same however a file has written it.

    It is an `int` only for an integer that a float may not hold.
    """
    for kind, parse in _PARSERS.items():
        with contextlib.suppress(ValueError):
            value = parse(level)
            if MAX_EXACT <= abs(value) < np.inf and level.lstrip("+-").isdigit():
                return int(level)
            is_exact = kind == "date" or value.is_integer() or abs(value) > 1e30
            return round(value, 8) if is_exact else float(np.float32(value))
    return level


def folded(level: str) -> str:
    """The same for levels that differ only in case, spacing, width or a trailing period."""
    return "".join(unicodedata.normalize("NFKC", level).casefold().split()).rstrip(".")


def check_numbers(whole: str, column: Column) -> None:
    """Of a column that nothing encodes. Only a category whose levels are numbers will do."""
    is_number = (_LIKE_A_NUMBER.fullmatch(own) or reads_as_gap(own) for own in column.levels)
    if _is_void(column) or (column.kind in ("category", "ordered") and all(is_number)):
        return
    if column.kind == "duration":
        raise ValueError(
            f"{whole} must be real numbers, but it holds durations. Give them a unit, as pandas' "
            ".dt.total_seconds() / 86400 gives days."
        )
    raise ValueError(
        f"{whole} must be real numbers, but it holds {column.kind} values. Only the x of fit and "
        "of a model may hold others. Here, encode text as numbers, and dates as elapsed time."
    )


def _is_void(column: Column) -> bool:
    return bool(column.levels) and all(map(reads_as_gap, used_texts(column)))


def check_readable(column: Column) -> None:
    if column.kind not in (*_PARSERS, "text", "category", "ordered"):
        raise TypeError(
            f"Column {column.name!r} holds values of type {column.kind}. Each argument must be a "
            "string, a real number or a date: split it into such columns, or pass "
            f'columns={{{column.name!r}: "ignore"}}.'
        )


_REMEDIES = {
    "number": 'Convert it, as pandas.read_csv does with decimal=",", thousands= or na_values=',
    "date": "Convert it, as pandas.to_datetime does with format=, or write dates as 2024-12-31",
    "duration": "Convert it, as pandas.to_timedelta does",
}


def as_quantity(name: str, column: Column, kind: str) -> Column:
    """A column that is to hold numbers, dates or durations."""
    if column.kind == kind:
        return column
    if np.isnan(column.values).all():
        return Column(column.name, kind, column.values)
    if not column.levels:
        raise ValueError(
            f"Column {column.name!r} of {name} holds {column.kind}s, but is read as {kind}s. "
            "Convert it."
        )
    values = np.full(len(column.levels), np.nan)
    moments = np.full(len(column.levels), None)
    for place in used_levels(column):
        if reads_as_gap(text := column.levels[place]):
            continue
        try:
            values[place] = _PARSERS[kind](text)
        except ValueError:
            row = np.flatnonzero(column.values == place)[0]
            raise ValueError(
                f"Column {column.name!r} of {name} has the text {text!r} in row {row}, which is "
                f"no {kind}. {_REMEDIES[kind]}."
            ) from None
        moments[place] = _moment(text) if kind == "date" else None
    cells = looked_up(column, moments) if kind == "date" else None
    return Column(column.name, kind, looked_up(column, values), (), cells)


def names_a_time(name: Hashable) -> bool:
    return bool(_NAMES_A_TIME.fullmatch(str(name).strip()))


def check_is_no_time(name: str, column: Column) -> None:
    """Of levels that never repeat. They teach nothing, unless they have an order."""
    texts = used_texts(column)
    if np.mean([bool(_LIKE_A_TIME.fullmatch(t)) for t in texts]) > 0.8:
        raise ValueError(
            f"Column {column.name!r} of {name} seems to hold times, such as {texts[0]!r}, but text "
            "that never repeats tells nothing. Convert it to dates, durations or numbers, or pass "
            f'columns={{{column.name!r}: "ignore"}}.'
        )


def kind_of_text(name: str, column: Column) -> str:
    """What a column of text holds. If that is ambiguous, the error says how to settle it."""
    if not (texts := [text for text in used_texts(column) if not reads_as_gap(text)]):
        return "category"
    if all(text.lower() in ("true", "false") for text in texts):
        return "number"
    for kind, pattern in (("date", _ISO_DATE), ("duration", _DURATION)):
        if all(map(pattern.fullmatch, texts)):
            return kind
    alikes = [("date", _LIKE_A_DATE), ("number", _LIKE_A_NUMBER)]
    alikes += [("number", _LIKE_A_MEASURE)] * (len(texts) > _MANY_LEVELS)
    for kind, pattern in alikes:
        # A level such as "-" marks a gap, and counts for neither side.
        alike = np.array([bool(pattern.fullmatch(level)) for level in column.levels], float)
        alike[[reads_as_gap(v) or not any(map(str.isalnum, v)) for v in column.levels]] = np.nan
        shares = (
            own[~np.isnan(own)] for own in (alike[used_levels(column)], looked_up(column, alike))
        )
        if any(
            own.size and own.mean() > least for own, least in zip(shares, (0.8, 0.95), strict=True)
        ):
            odd = sorted(texts, key=lambda text: (bool(pattern.fullmatch(text)), text.isdigit()))
            raise ValueError(
                f"Column {column.name!r} of {name} holds text that looks like {kind}s, such as "
                f"{', '.join(map(repr, odd[:3]))}. {_REMEDIES[kind]}. If these are labels, pass "
                f'columns={{{column.name!r}: "category"}}.'
            )
    return "category"
