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

INDEX = re.compile(r"|index|Unnamed: \d+|__index_level_\d+__")  # a saved DataFrame's row labels
_NAMES = {False: "columns", True: "column_names"}  # an Arrow table's `columns` are its arrays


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


def column_names(name: str, table: ArrayLike) -> tuple[Hashable, ...]:
    """A DataFrame's column names, or none for an array."""
    names = tuple(map(plain, getattr(table, _NAMES[nw.dependencies.is_pyarrow_table(table)], ())))
    if len(set(names)) < len(names):
        raise ValueError(f"{name} has repeated column names: {list(names)}. Rename them.")
    return names


def target_names(y: ArrayLike) -> tuple[Hashable, ...]:
    """The column names of a y that has several, and so could come again in another order."""
    names = column_names("y", y)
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
    return nw.from_native(table, eager_only=True)[:, order].to_native()


def positions(
    name: str, names: tuple[Hashable, ...], columns: tuple[Hashable, ...], unused: Sequence[bool]
) -> list[int]:
    """Where each fitted column is among `names`. One that is not used may be absent, as -1."""
    places = {key: i for i, own in enumerate(names) for key in (own, NameAsText(repr(own)))}
    # A file turns every name into text.
    order = [places.get(own, places.get(str(own), -1)) for own in map(plain, columns)]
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
