"""Standardisation of a table, in float64 on the host."""

from typing import Any

import numpy as np

from fprior_jax import _checks
from fprior_jax._component import ArrayLike, Component, static


class Scaler(Component):
    """Maps data to standard units: `(x - x_shift) / x_scale`, and likewise for y.

    `columns` holds the names of the DataFrame that was fitted, if it was one.
    """

    x_shift: np.ndarray
    x_scale: np.ndarray
    y_shift: np.ndarray
    y_scale: np.ndarray
    columns: tuple[Any, ...] = static(default=())

    @classmethod
    def of(cls, x: ArrayLike, y: ArrayLike, *, standardize: bool = True) -> "Scaler":
        """The scaler that gives each column mean 0 and variance 1, or else changes nothing."""
        columns, x, y = _checks.column_names("x", x), _checks.rows("x", x), _checks.targets(y)[0]
        if x.ndim != 2:
            raise ValueError(f"x must be a table (rows, inputs), but has shape {x.shape}.")
        if not standardize:
            zeros_x, zeros_y = np.zeros(x.shape[1]), np.zeros(y.shape[1])
            return cls(zeros_x, zeros_x + 1, zeros_y, zeros_y + 1, columns)
        # A constant target gets a tiny scale, so that its predictions are that constant.
        return cls(*_moments(x, 1.0), *_moments(y, 1e-9), columns)

    def transform_x(self, x: ArrayLike) -> np.ndarray:
        """Inputs in standard units. A DataFrame's columns are matched by name."""
        names = _checks.column_names("x", x)
        if names and self.columns:
            if set(names) != set(self.columns):
                raise ValueError(
                    f"x has the columns {list(names)}, but the model was fitted on "
                    f"{list(self.columns)}. Rename or select them to match."
                )
            x = x[list(self.columns)]
        return _apply("x", _checks.rows("x", x), self.x_shift, self.x_scale)

    def transform_y(self, y: ArrayLike) -> np.ndarray:
        """Targets in standard units, in the shape they came in."""
        y, flat = _checks.targets(y)
        y = _apply("y", y, self.y_shift, self.y_scale)
        return y[:, 0] if flat else y


def _moments(table: np.ndarray, constant_scale: float) -> tuple[np.ndarray, np.ndarray]:
    # Rounding alone gives a constant column a tiny spread, which must not be blown up to 1.
    size = np.abs(table).max(axis=0)
    constant = np.ptp(table, axis=0) <= 4 * np.spacing(size)
    size = np.where(size == 0, 1, size)
    centred = (table - table[0]) / size  # neither squares nor sums can overflow
    scale = np.where(constant, constant_scale * np.maximum(size, 1), size * centred.std(axis=0))
    return table[0] + size * centred.mean(axis=0), scale


def _apply(name: str, table: np.ndarray, shift: np.ndarray, scale: np.ndarray) -> np.ndarray:
    if table.shape[1:] != shift.shape:
        raise ValueError(
            f"{name} has shape {table.shape}, but the model was fitted on {len(shift)} columns. "
            f"Pass an array of shape (rows, {len(shift)}); one point is one row."
        )
    return (table - shift) / scale
