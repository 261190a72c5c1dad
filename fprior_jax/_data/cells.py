"""One column of a table, as numbers, dates, durations or levels, and how cells become one."""

import dataclasses
import datetime
import decimal
import numbers
import unicodedata
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from fprior_jax._core.types import ArrayLike

DAY = datetime.timedelta(days=1)
MAX_EXACT = 2**53  # float64 holds every integer up to here
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_GAP_WORDS = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?"}  # in any case


class Column(NamedTuple):
    """Numbers are float64, dates are days since 1970 in UTC, and durations are days.

    In a column of text, a category or an ordered one, `values` holds positions among `levels`.
    A gap is NaN in every kind. `cells` has the objects wherever `values` lose something of them:
    a time's zone, an integer's last digits, or a word such as "none" among numbers.
    """

    name: Hashable
    kind: str  # "number", "date", "duration", "text", "category", "ordered", or a type of no use
    values: np.ndarray
    levels: tuple[str, ...] = ()
    cells: np.ndarray | None = None

    def rows(self, kept: Any) -> "Column":
        cells = None if self.cells is None else self.cells[kept]
        return self._replace(values=self.values[kept], cells=cells)


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns that have been read already, which pass wherever a DataFrame does."""

    read: list[Column]
    columns: tuple[Hashable, ...]  # their names, if they have any


def reads_as_gap(item: Any) -> bool:
    """Whether it is one among numbers or dates, where a word such as "NA" is nothing else."""
    if isinstance(item, numbers.Real):
        return bool(item != item)
    return str(item).strip().lower() in _GAP_WORDS


def is_gap(item: Any) -> bool:
    """Whether a cell holds nothing. Any text that is not blank may be a level."""
    return not item.strip() if isinstance(item, str) else reads_as_gap(item)


def is_long_integer(item: Any) -> bool:
    is_exact = isinstance(item, numbers.Integral | decimal.Decimal)
    return is_exact and MAX_EXACT <= abs(float(item)) < np.inf and item == int(item)


def days(moment: datetime.date) -> float:
    if not isinstance(moment, datetime.datetime):
        moment = datetime.datetime.combine(moment, datetime.time())
    return (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH) / DAY


_CONVERSIONS: dict[str, tuple[Any, Callable[[Any], float]]] = {
    "number": (numbers.Real | decimal.Decimal | np.bool_, float),
    "date": (datetime.date, days),
    "duration": (datetime.timedelta, lambda length: length / DAY),
}


def of_items(name: Hashable, items: list[Any]) -> Column:
    """Python objects, which count as text unless all that are present are of one other kind."""
    items = [None if is_gap(item) else getattr(item, "start_time", item) for item in items]
    words = {item for item in items if isinstance(item, str) and reads_as_gap(item)}
    present = [None if isinstance(item, str) and item in words else item for item in items]
    types = {type(item) for item in present if item is not None}
    for kind, (accepted, convert) in _CONVERSIONS.items():
        if (types or not words) and all(issubclass(own, accepted) for own in types):
            values = np.array([np.nan if item is None else convert(item) for item in present])
            is_lossy = (
                words
                or (np.any(abs(values) >= MAX_EXACT) and any(map(is_long_integer, present)))
                or (kind == "date" and any(getattr(item, "tzinfo", None) for item in present))
            )
            return Column(name, kind, values, (), np.array(items, object) if is_lossy else None)
    return of_levels(name, "text", items)


def level_text(item: Any) -> str:
    """A level as text, which is the same for 3, 3.0 and "3", and however accents are encoded."""
    is_whole = isinstance(item, float | np.floating) and float(item).is_integer()
    return " ".join(unicodedata.normalize("NFC", str(int(item) if is_whole else item)).split())


def of_levels(name: Hashable, kind: str, items: list[Any], order: Any = None) -> Column:
    for own in dict.fromkeys(map(type, [*items, *(order or ())])):
        if issubclass(own, list | dict | set | np.ndarray | complex):
            return Column(name, own.__name__, np.zeros(len(items)))
    texts = {item: level_text(item) for item in set(items) if not is_gap(item)}
    if order is None:
        levels = sorted(set(texts.values()))
    else:
        texts |= {item: level_text(item) for item in order}
        levels = list(dict.fromkeys(texts[item] for item in order))
    places = {level: place for place, level in enumerate(levels)}
    codes = {item: places[text] for item, text in texts.items()}
    return Column(name, kind, np.array([codes.get(v, np.nan) for v in items], float), tuple(levels))


def as_levels(column: Column) -> Column:
    """The column with each distinct value as a level: in rising order, and then any words."""
    if column.kind in ("text", "category", "ordered"):
        return column
    items: list[Any] = column.values.tolist()
    for row, cell in enumerate(() if column.cells is None else column.cells):
        if isinstance(cell, str) or is_long_integer(cell):
            items[row] = cell if isinstance(cell, str) else int(cell)
    distinct = sorted({v for v in items if v == v}, key=lambda v: (isinstance(v, str), v))
    is_date = column.kind == "date"
    texts = {
        v: level_text(_EPOCH + v * DAY if is_date and isinstance(v, float) else v) for v in distinct
    }
    return of_levels(column.name, "ordered", [texts.get(v) for v in items], [*texts.values()])


def looked_up(column: Column, values: ArrayLike) -> np.ndarray:
    """For each row, the entry of `values` for its level, or NaN at a gap."""
    return np.append(values, np.nan)[np.nan_to_num(column.values, nan=-1).astype(int)]


def used_levels(column: Column) -> np.ndarray:
    return np.unique(column.values[~np.isnan(column.values)]).astype(int)


def used_texts(column: Column) -> list[str]:
    return [column.levels[place] for place in used_levels(column)]
