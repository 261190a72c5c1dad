"""Inputs and targets, read and checked once."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import numpy as np

from fprior_jax._core.types import ArrayLike
from fprior_jax._data import tables
from fprior_jax._data.columns import column_names, target_names
from fprior_jax._data.labels import read_labels


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Finite rows in the user's units.

    Attributes:
        x: Inputs in float64, (rows, ...).
        y: Targets in the shape that they came in, or the positions of labels among `classes`.
        columns, y_columns: The names in the DataFrames, if they were DataFrames.
        classes: The sorted labels, or None for regression.
        exposure: One for each row, or None.
    """

    x: np.ndarray
    y: np.ndarray
    columns: tuple[Hashable, ...]
    y_columns: tuple[Hashable, ...]
    classes: tuple[Any, ...] | None
    exposure: np.ndarray | None = None

    @classmethod
    def read(
        cls, x: ArrayLike, y: ArrayLike, *, labels: bool, mask: ArrayLike | None = None
    ) -> "Dataset":
        """The rows that `mask` keeps. The others may hold anything."""
        keep, classes = tables.mask(mask), None
        kept = slice(None) if keep is None else np.asarray(keep)
        inputs = np.asarray(tables.rows("x", x, keep))[kept]
        if labels:
            classes, targets = read_labels(y, keep)
        else:
            table, flat = tables.targets(y, keep)
            targets = np.asarray(table[:, 0] if flat else table)[kept]
        return cls(inputs, targets, column_names("x", x), target_names(y), classes)

    @property
    def num_targets(self) -> int:
        return self.y[0].size
