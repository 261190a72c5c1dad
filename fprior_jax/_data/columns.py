"""Column names, which may be any hashable value, and tables put in order by them."""

import dataclasses
import math
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from fprior_jax._core.types import ArrayLike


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
    names = tuple(map(plain, getattr(table, "columns", ())))
    if len(set(names)) < len(names):
        raise ValueError(f"{name} has repeated column names: {list(names)}. Rename them.")
    return names


def target_names(y: ArrayLike) -> tuple[Hashable, ...]:
    """The column names of a y that has several, and so could come again in another order."""
    names = column_names("y", y)
    return names if len(names) > 1 else ()


def each_column(name: str, table: ArrayLike) -> Iterator[tuple[Hashable, ArrayLike]]:
    """A DataFrame's names and columns."""
    for position, column in enumerate(column_names(name, table)):
        yield column, table.iloc[:, position] if hasattr(table, "iloc") else table[column]


def in_order(name: str, table: ArrayLike, columns: tuple[Hashable, ...]) -> ArrayLike:
    """A DataFrame with its columns in the order of the one that was fitted, if one was."""
    names = column_names(name, table)
    if not (names and columns):
        return table
    positions = {key: i for i, own in enumerate(names) for key in (own, NameAsText(repr(own)))}
    order = [positions.get(column, -1) for column in map(plain, columns)]
    if sorted(order) != list(range(len(names))):
        raise ValueError(
            f"{name} has the columns {list(names)}, but the model was fitted on "
            f"{list(columns)}. Rename or select them to match."
        )
    # By position, because pandas takes a list of booleans for a choice of rows.
    return table.iloc[:, order] if hasattr(table, "iloc") else table[[names[i] for i in order]]


def check_places(name: str, names: tuple[Hashable, ...], columns: tuple[Hashable, ...]) -> None:
    """Of a table that is part of a belief. A kernel or a mean takes its columns by position."""
    if any(own in columns and columns.index(own) != place for place, own in enumerate(names)):
        raise ValueError(
            f"{name} has the columns {list(names)}, but the data have {list(columns)}. Give both "
            "in the same order."
        )
