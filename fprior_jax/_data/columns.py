"""Column names, which may be any hashable value, and tables put in order by them."""

import dataclasses
import math
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.types import ArrayLike

_STORED_INDEX = re.compile(r"__index_level_\d+__")  # where Arrow keeps pandas' unnamed row labels
INDEX = re.compile(rf"|index|Unnamed: \d+|{_STORED_INDEX.pattern}")  # the same after a CSV


@dataclasses.dataclass(frozen=True, repr=False)
class NameAsText:
    """Stands for a name of a class that a file cannot rebuild, and matches any that prints so."""

    text: str

    def __repr__(self) -> str:
        return self.text


def plain(name: Any) -> Any:
    """A name or a label with Python's values in place of NumPy's, and one object for every NaN."""
    if isinstance(name, tuple):
        return tuple(map(plain, name))
    name = name.item() if isinstance(name, np.generic) else name
    # NaN is unequal to itself, but tuples and dictionaries find an identical object.
    return math.nan if isinstance(name, float) and math.isnan(name) else name


def bare(name: Hashable) -> Hashable:
    """A name without the spaces that a file may have around it."""
    return name.strip() if isinstance(name, str) else name


def is_stored_index(name: Hashable) -> bool:
    return bool(_STORED_INDEX.fullmatch(str(name)))


def table_of(value: Any) -> Any:
    """Narwhals' view of a DataFrame, a lazy frame or a series, or None for anything else."""
    if isinstance(value, np.ndarray | list):  # which narwhals is slow to rule out
        return None
    if arrow := nw.dependencies.get_pyarrow():
        value = arrow.table(value) if isinstance(value, arrow.RecordBatch) else value
        value = arrow.chunked_array([value]) if isinstance(value, arrow.Array) else value
    found = nw.from_native(value, allow_series=True, pass_through=True)
    return found if isinstance(found, nw.DataFrame | nw.LazyFrame | nw.Series) else None


def column_names(name: str, table: ArrayLike) -> tuple[Hashable, ...]:
    """A DataFrame's column names, or none for an array."""
    frame = table if nw.dependencies.is_pandas_like_dataframe(table) else table_of(table)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame. Collect it first, as by {name}.collect().")
    names = tuple(map(plain, getattr(table if frame is None else frame, "columns", ())))
    if len(set(names)) < len(names):
        raise ValueError(f"{name} has repeated column names: {list(names)}. Rename them.")
    return names


def target_names(y: ArrayLike) -> tuple[Hashable, ...]:
    """The column names of a y that has several, and so could come again in another order."""
    names = tuple(name for name in column_names("y", y) if not is_stored_index(name))
    return names if len(names) > 1 else ()


def in_order(name: str, table: ArrayLike, columns: tuple[Hashable, ...]) -> ArrayLike:
    """A DataFrame with its columns in the order of the one that was fitted, if one was."""
    names = column_names(name, table)
    if not (names and columns):
        return table
    order = positions(name, names, columns, [False] * len(columns))
    # By position, because pandas takes a list of booleans for a choice of rows.
    if hasattr(table, "iloc"):
        return table.iloc[:, order]
    return table_of(table)[:, order].to_native()


def positions(
    name: str, names: tuple[Hashable, ...], columns: tuple[Hashable, ...], unused: Sequence[bool]
) -> list[int]:
    """Where each fitted column is among `names`. One that is not used may be absent, as -1."""
    places = {bare(own): i for i, own in enumerate(names)}
    places |= {key: i for i, own in enumerate(names) for key in (own, NameAsText(repr(own)))}
    # A file turns every name into text.
    order = [places.get(own, places.get(str(own).strip(), -1)) for own in map(plain, columns)]
    lacks = any(place < 0 and not spare for place, spare in zip(order, unused, strict=True))
    others = set(range(len(names))) - set(order)
    if lacks or not all(INDEX.fullmatch(str(names[place])) for place in others):
        raise ValueError(
            f"{name} has the columns {list(names)}, but the model was fitted on "
            f"{list(columns)}. Rename or select them to match."
        )
    return order


def position_of(
    name: str, column: Any, columns: tuple[Hashable, ...], count: int, table: str = "x"
) -> int:
    """Of a column that the argument `name` gives by its name or its position."""
    if column in columns:
        return columns.index(column)
    if bare(column) in (stripped := [*map(bare, columns)]):
        return stripped.index(bare(column))
    is_position = isinstance(column, int | np.integer) and not isinstance(column, bool)
    if not (is_position and -count <= column < count):
        known = f"the columns {list(columns)}" if columns else f"{count} unnamed columns"
        raise ValueError(
            f"{name} names {column!r}, but {table} has {known}. Use a name of a DataFrame's "
            f"column, or a position from 0 to {count - 1}."
        )
    return int(column % count)


def check_places(name: str, names: tuple[Hashable, ...], columns: tuple[Hashable, ...]) -> None:
    """Of a table that is part of a belief. A kernel or a mean takes its columns by position."""
    names, columns = tuple(map(bare, names)), tuple(map(bare, columns))
    if any(own in columns and columns.index(own) != place for place, own in enumerate(names)):
        raise ValueError(
            f"{name} has the columns {list(names)}, but the data have {list(columns)}. Give both "
            "in the same order."
        )


def signs_of(name: str, given: Any, columns: tuple[Any, ...], num_inputs: int) -> tuple[int, ...]:
    """A direction for each input, from a dictionary by name or by position."""
    checks.instance(name, given, Mapping, '{"price": -1} or {0: 1}')
    signs: dict[int, int] = {}
    for column, sign in given.items():
        position = position_of(name, column, columns, num_inputs)
        if isinstance(sign, bool) or np.ndim(sign) or sign not in (-1, 0, 1):
            raise ValueError(
                f"{name}[{column!r}] is {sign!r}. Use 1 to rise, -1 to fall, or 0 for neither."
            )
        if signs.setdefault(position, int(sign)) != sign:
            raise ValueError(f"{name} gives input {position} two directions. Keep one.")
    return tuple(signs.get(position, 0) for position in range(num_inputs))
