"""Inputs and targets, read and checked once."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import numpy as np
import scipy

from fprior_jax._core.types import ArrayLike
from fprior_jax._data import tables
from fprior_jax._data.columns import column_names, target_names
from fprior_jax._data.encoder import Encoder
from fprior_jax._data.labels import read_labels
from fprior_jax._data.marks import Marks
from fprior_jax._data.ranks import middle_ranks

BY_ROW = "mask", "sample_weight", "exposure", "censored", "y_std"


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Rows in the user's units.

    Attributes:
        x: Finite inputs in float64, (rows, ...): for a table, what `encoder` makes of it.
        y: Targets in the shape that they came in, or the positions of labels among `classes`.
            Some of several may be NaN.
        columns, y_columns: The names in the DataFrames, if they were DataFrames.
        classes: The sorted labels, or None for regression.
        exposure, weights: One for each row, or None.
        codes: A table's cells as numbers. Unlike `x`, they hold nothing that was estimated.
        by_row: Which of the arguments `BY_ROW` had an effect.
        marks: Any censoring and error bars.
    """

    x: np.ndarray
    y: np.ndarray
    columns: tuple[Hashable, ...]
    y_columns: tuple[Hashable, ...]
    classes: tuple[Any, ...] | None
    exposure: np.ndarray | None = None
    weights: np.ndarray | None = None
    encoder: Encoder | None = None
    codes: np.ndarray | None = None
    by_row: tuple[str, ...] = ()
    marks: Marks | None = None

    @classmethod
    def read(cls, x: ArrayLike, y: ArrayLike, *, labels: bool) -> "Dataset":
        """Of numbers, with nothing missing."""
        tables.same_index(x, y=y)
        classes = None
        if labels:
            classes, targets = read_labels(y, None)
        else:
            table, flat = tables.targets(y)
            targets = np.asarray(table[:, 0] if flat else table)
        inputs = np.asarray(tables.rows("x", x))
        return cls(inputs, targets, column_names("x", x), target_names(y), classes)

    @property
    def num_targets(self) -> int:
        return self.y[0].size

    @property
    def cells(self) -> np.ndarray:
        """The codes, or the inputs if these are no table."""
        return self.x if self.codes is None else self.codes

    @property
    def sources(self) -> np.ndarray:
        """For each input of a table, the column that it comes from."""
        return (
            np.arange(self.x.shape[1]) if self.encoder is None else np.asarray(self.encoder.sources)
        )

    @property
    def quantities(self) -> np.ndarray:
        """The inputs that hold a column's own number."""
        return np.arange(self.x.shape[1] if self.encoder is None else len(self.encoder.quantities))

    def without_stated(self) -> "Dataset":
        """With only the inputs of a sum's unknown part, if it has one."""
        if self.encoder is None or self.encoder.stated is None:
            return self
        encoder = self.encoder.replace(stated=None)
        return dataclasses.replace(self, x=self.x[:, : len(encoder.sources)], encoder=encoder)

    def standard_x(self) -> np.ndarray:
        """A table's inputs, centred and of unit size."""
        x = (self.x - self.x[0]) / np.where(self.x.any(axis=0), np.abs(self.x).max(axis=0), 1)
        spreads = np.where(np.ptp(x, axis=0) > 1e-15, x.std(axis=0), np.inf)
        x, own = (x - x.mean(axis=0)) / spreads, len(self.quantities)
        x[:, own:] = self.x[:, own:] - self.x[:, own:].mean(axis=0)
        return x


def filled(table: np.ndarray) -> np.ndarray:
    """With each column's median in its gaps."""
    gaps = np.isnan(table)
    return np.where(gaps, np.nanmedian(table, axis=0), table) if gaps.any() else table


def normal_scores(y: np.ndarray) -> np.ndarray:
    """Targets as a table with standard normal columns, on which neither skew nor gaps matter."""
    table = y.reshape(len(y), -1)
    ranks = middle_ranks(table)
    return np.nan_to_num(scipy.special.ndtri((ranks - 0.5) / np.sum(~np.isnan(table), axis=0)))
