"""The columns of a DataFrame or an array, each as numbers, dates, durations or text."""

import contextlib
import datetime
import decimal
import numbers
import re
import unicodedata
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
_MANY_LEVELS = 12  # fewer, such as 2WD and 4WD, are labels even if they look like measures


class Column(NamedTuple):
    """Numbers are float64, dates are days since 1970 in UTC, and durations are days.

    In a column of text, a category or an ordered one, `values` holds positions among `levels`.
    A gap is NaN in every kind.
    """

    name: Hashable
    kind: str  # "number", "date", "duration", "text", "category", "ordered", or a type of no use
    values: np.ndarray
    levels: tuple[str, ...] = ()

    def rows(self, kept: Any) -> "Column":
        return self._replace(values=self.values[kept])


def is_table(value: Any) -> bool:
    """Whether it is a DataFrame or a series, of any library that narwhals knows."""
    return _table_of(value) is not None


def _table_of(value: Any) -> Any:
    if isinstance(value, np.ndarray | list):  # which narwhals is slow to rule out
        return None
    found = nw.from_native(value, eager_only=True, allow_series=True, pass_through=True)
    return found if isinstance(found, nw.DataFrame | nw.Series) else None


def check_numbers(whole: str, column: Column) -> None:
    """Of a column that nothing encodes. Only a category whose levels are numbers will do."""
    if column.kind in ("category", "ordered") and all(map(_LIKE_A_NUMBER.fullmatch, column.levels)):
        return
    raise ValueError(
        f"{whole} must be real numbers, but it holds {column.kind} values. Only the x of fit and "
        "of a model may hold others. Here, encode text as numbers, and dates as elapsed time."
    )


def read_columns(name: str, table: ArrayLike) -> list[Column]:
    """Of a pandas, Polars or Arrow table, one of their series, an array or a list of rows."""
    names, frame = column_names(name, table), _table_of(table)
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
    if dtype == nw.Enum:
        return _of_levels(name, "ordered", items, list(dtype.categories))  # type: ignore[attr-defined]
    if dtype != nw.Categorical:
        return _of_items(name, items)
    native = series.to_native()
    kind = getattr(native, "type", getattr(getattr(native, "dtype", None), "pyarrow_dtype", None))
    if not getattr(kind, "ordered", False):
        return _of_levels(name, "category", items)
    return _of_levels(name, "ordered", items, _dictionary(series.to_arrow()))


def _dictionary(array: Any) -> list[Any]:
    """The levels of an Arrow array."""
    return getattr(array, "combine_chunks", lambda: array)().dictionary.to_pylist()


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
    items = [getattr(item, "start_time", item) for item in items]  # of a period
    types = {type(item) for item in items if item is not None}
    for kind, (accepted, convert) in _CONVERSIONS.items():
        if all(issubclass(own, accepted) for own in types):
            return Column(
                name, kind, np.array([np.nan if v is None else convert(v) for v in items])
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
    """A level as text, which is the same for 3, 3.0 and "3", and however accents are encoded."""
    is_whole = isinstance(item, float | np.floating) and float(item).is_integer()
    return " ".join(unicodedata.normalize("NFC", str(int(item) if is_whole else item)).split())


def _of_levels(name: Hashable, kind: str, items: list[Any], order: Any = None) -> Column:
    for own in dict.fromkeys(map(type, [*items, *(order or ())])):
        if issubclass(own, list | dict | set | np.ndarray | complex):
            return Column(name, own.__name__, np.zeros(len(items)))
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
    distinct = distinct[~np.isnan(distinct)]
    levels = tuple(level_text(_EPOCH + v * DAY if column.kind == "date" else v) for v in distinct)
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


def _number(text: str) -> float:
    return float({"true": 1, "false": 0}.get(text.lower(), text))


_PARSERS = {"number": _number, "date": _date, "duration": _duration}


def value_of(level: str) -> Hashable:
    """What a level's text stands for, which is the same however a file has written it."""
    for kind, parse in _PARSERS.items():
        with contextlib.suppress(ValueError):
            value = parse(level)
            is_exact = kind == "date" or value.is_integer() or abs(value) > 1e30
            return round(value, 8) if is_exact else float(np.float32(value))
    return level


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
    alikes = [("date", _LIKE_A_DATE), ("number", _LIKE_A_NUMBER)]
    alikes += [("number", _LIKE_A_MEASURE)] * (len(texts) > _MANY_LEVELS)
    for kind, pattern in alikes:
        # A level such as "-" marks a gap, and counts for neither side.
        alike = np.array([bool(pattern.fullmatch(level)) for level in column.levels], float)
        alike[[not any(map(str.isalnum, level)) for level in column.levels]] = np.nan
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
