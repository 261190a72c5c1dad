"""The columns of a DataFrame or an array, each as numbers, dates, durations or text."""

import datetime
import decimal
import numbers
import re
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from fprior_jax._core.types import ArrayLike
from fprior_jax._data.columns import column_names

DAY = datetime.timedelta(days=1)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_GAPS = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?"}  # in any case
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_DURATION = re.compile(r"(?:(-?\d+) days?,? ?\+?)?(?:(\d+):(\d\d):(\d\d(?:\.\d+)?))?")
_LIKE_A_NUMBER = re.compile(
    r"[-+\u2212(]?\s*[$€£]?\s*[-+]?[.,]?\d[\d\s.,']*(e[-+]?\d+)?[%$€£)]?", re.I
)
_LIKE_A_DATE = re.compile(r"\d{1,4}([-/.])(\d{1,2}|[A-Za-z]{3})\1\d{1,4}([ T].*)?")


class Column(NamedTuple):
    """Numbers are float64, dates are days since 1970 in UTC, and durations are days.

    In a column of text, a category or an ordered one, `values` holds positions among `levels`.
    A gap is NaN in every kind.
    """

    name: Hashable
    kind: str  # "number", "date", "duration", "text", "category" or "ordered"
    values: np.ndarray
    levels: tuple[str, ...] = ()

    def rows(self, kept: Any) -> "Column":
        return self._replace(values=self.values[kept])


def is_table(value: Any) -> bool:
    """Whether it is a DataFrame or a series, of any library that narwhals knows."""
    found = nw.from_native(value, eager_only=True, allow_series=True, pass_through=True)
    return isinstance(found, nw.DataFrame | nw.Series)


def check_numbers(whole: str, column: Column) -> None:
    """Of a column that nothing encodes. Only a category whose levels are numbers will do."""
    if column.kind in ("category", "ordered") and all(map(_LIKE_A_NUMBER.fullmatch, column.levels)):
        return
    raise ValueError(
        f"{whole} must be real numbers, but holds {column.kind} values. Only the x of fit and "
        "of Model.predict may hold text and dates; elsewhere, turn them into numbers first."
    )


def read_columns(name: str, table: ArrayLike) -> list[Column]:
    """Of a pandas, Polars or Arrow table, one of their series, an array or a list of rows."""
    names = column_names(name, table)
    frame = nw.from_native(table, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(frame, nw.Series):
        return [_of_series(0, frame)]
    if isinstance(frame, nw.DataFrame):
        return [_of_series(own, frame[:, place]) for place, own in enumerate(names)]
    array = np.asarray(table)
    array = np.asarray(table, object) if array.dtype.kind in "US" else array  # keeps its numbers
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{name} must be a table of (rows, columns), but is a {type(table).__name__} of shape "
            f"{array.shape}. Pass a DataFrame (collect a lazy one), an array or a list of rows."
        )
    if isinstance(table, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(table), np.nan, array)
    columns = array[None] if array.ndim == 1 else array.T
    return [_of_array(place, column) for place, column in enumerate(columns)]


def _of_series(name: Hashable, series: nw.Series[Any]) -> Column:
    dtype, gaps = series.dtype, series.is_null().to_numpy()
    if dtype.is_numeric() or dtype == nw.Boolean:
        values = np.full(len(series), np.nan)
        values[~gaps] = series.drop_nulls().to_numpy()
        return Column(name, "number", values)
    items = [None if gap else item for item, gap in zip(series.to_list(), gaps, strict=True)]
    if nw.is_ordered_categorical(series):
        order = dtype.categories if dtype == nw.Enum else series.cat.get_categories()  # type: ignore[attr-defined]
        return _of_levels(name, "ordered", items, list(order))
    return (
        _of_levels(name, "category", items) if dtype == nw.Categorical else _of_items(name, items)
    )


def _of_array(name: Hashable, array: np.ndarray) -> Column:
    if array.dtype.kind in "Mm":
        is_date = array.dtype.kind == "M"
        elapsed = array - np.datetime64(0, "D") if is_date else array
        return Column(name, "date" if is_date else "duration", elapsed / np.timedelta64(1, "D"))
    if array.dtype == object or array.dtype.kind == "c":
        return _of_items(name, array.tolist())
    return Column(name, "number", array.astype(float))


def _of_items(name: Hashable, items: list[Any]) -> Column:
    """Python objects, which count as text unless all that are present are of one other kind."""
    items = [None if is_gap(item) else item for item in items]
    types = {type(item) for item in items if item is not None}
    for kind, (accepted, convert) in _CONVERSIONS.items():
        if all(issubclass(own, accepted) for own in types):
            return Column(
                name, kind, np.array([np.nan if v is None else convert(v) for v in items])
            )
    for own in types:
        if issubclass(own, list | dict | set | np.ndarray | complex):
            raise TypeError(
                f"Column {name!r} holds values of type {own.__name__}. Each argument must be a "
                "string, a real number or a date: drop the column, or split it into such columns."
            )
    return _of_levels(name, "text", items)


def is_gap(item: Any) -> bool:
    if isinstance(item, numbers.Real):
        return bool(item != item)
    return str(item).strip().lower() in _GAPS


def _days(moment: datetime.date) -> float:
    if not isinstance(moment, datetime.datetime):
        moment = datetime.datetime.combine(moment, datetime.time())
    return (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH) / DAY


_CONVERSIONS: dict[str, tuple[Any, Callable[[Any], float]]] = {
    "number": (numbers.Real | decimal.Decimal | np.bool_, float),
    "date": (datetime.date, _days),
    "duration": (datetime.timedelta, lambda length: length / DAY),
}


def level_text(item: Any) -> str:
    """A level as text, which is the same for 3, 3.0 and "3"."""
    is_whole = isinstance(item, float | np.floating) and float(item).is_integer()
    return str(int(item) if is_whole else item).strip()


def _of_levels(name: Hashable, kind: str, items: list[Any], order: Any = None) -> Column:
    texts = {item: level_text(item) for item in set(items) | set(order or ())}
    texts = {item: text for item, text in texts.items() if not is_gap(text)}
    if order is None:
        levels = sorted(set(texts.values()))
    else:  # where the user ranks it, "none" is a level like any other
        texts |= {item: level_text(item) for item in order}
        levels = list(dict.fromkeys(texts[item] for item in order))
    places = {level: place for place, level in enumerate(levels)}
    codes = {item: places[text] for item, text in texts.items()}
    return Column(name, kind, np.array([codes.get(v, np.nan) for v in items], float), tuple(levels))


def as_levels(column: Column) -> Column:
    """The column with each distinct value as a level. Those of numbers are in rising order."""
    if column.kind in ("text", "category", "ordered"):
        return column
    distinct, places = np.unique(column.values, return_inverse=True)
    levels = tuple(map(level_text, distinct[~np.isnan(distinct)]))
    return Column(column.name, "ordered", np.where(np.isnan(column.values), np.nan, places), levels)


def looked_up(column: Column, values: ArrayLike) -> np.ndarray:
    """For each row, the entry of `values` for its level, or NaN at a gap."""
    return np.append(values, np.nan)[np.nan_to_num(column.values, nan=-1).astype(int)]


def _date(text: str) -> float:
    if not _ISO_DATE.fullmatch(text):
        raise ValueError(text)
    return _days(datetime.datetime.fromisoformat(text))


def _duration(text: str) -> float:
    if not (found := _DURATION.fullmatch(text)):
        raise ValueError(text)
    days, hours, minutes, seconds = map(float, found.groups("0"))
    return days + (3600 * hours + 60 * minutes + seconds) / 86400


def number(text: str) -> float:
    return float({"true": 1, "false": 0}.get(text.lower(), text))


_PARSERS = {"number": number, "date": _date, "duration": _duration}
_REMEDIES = {
    "number": 'Convert it, as pandas.read_csv does with decimal=",", thousands= or na_values=',
    "date": "Convert it, as pandas.to_datetime does with format=, or write dates as 2024-12-31",
    "duration": "Convert it, as pandas.to_timedelta does",
}


def as_quantity(name: str, column: Column, kind: str) -> np.ndarray:
    """The values of a column that is to hold numbers, dates or durations."""
    if column.kind == kind or np.isnan(column.values).all():
        return column.values
    if not column.levels:
        raise ValueError(
            f"Column {column.name!r} of {name} holds {column.kind}s, but is read as {kind}s. "
            "Convert it."
        )
    values = np.full(len(column.levels), np.nan)
    for place in used_levels(column):
        try:
            values[place] = _PARSERS[kind](column.levels[place])
        except ValueError:
            row = np.flatnonzero(column.values == place)[0]
            raise ValueError(
                f"Column {column.name!r} of {name} has the text {column.levels[place]!r} in row "
                f"{row}, which is no {kind}. {_REMEDIES[kind]}."
            ) from None
    return looked_up(column, values)


def used_levels(column: Column) -> np.ndarray:
    return np.unique(column.values[~np.isnan(column.values)]).astype(int)


def kind_of_text(name: str, column: Column) -> str:
    """What a column of text holds. If that is ambiguous, the error says how to settle it."""
    texts = [column.levels[place] for place in used_levels(column)]
    if all(text.lower() in ("true", "false") for text in texts):
        return "number"
    for kind, pattern in (("date", _ISO_DATE), ("duration", _DURATION)):
        if all(map(pattern.fullmatch, texts)):
            return kind
    for kind, pattern in (("date", _LIKE_A_DATE), ("number", _LIKE_A_NUMBER)):
        alike = np.array([bool(pattern.fullmatch(level)) for level in column.levels])
        if alike[used_levels(column)].mean() > 0.8 or np.nanmean(looked_up(column, alike)) > 0.95:
            odd = sorted(texts, key=lambda text: (bool(pattern.fullmatch(text)), text.isdigit()))
            raise ValueError(
                f"Column {column.name!r} of {name} holds text that looks like {kind}s, such as "
                f"{', '.join(map(repr, odd[:3]))}. {_REMEDIES[kind]}. If these are labels, pass "
                f'columns={{{column.name!r}: "category"}}.'
            )
    return "category"
