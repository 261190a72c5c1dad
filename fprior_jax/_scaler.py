"""Standardisation of a table or of images, in float64 on the host."""

from typing import Any

import numpy as np

from fprior_jax import _checks, _labels
from fprior_jax._component import ArrayLike, Component, static


class Scaler(Component):
    """Maps data to standard units: `(x - x_shift) / x_scale`, and likewise for y.

    Attributes:
        columns: The names in the DataFrame that was fitted, if it was one.
        y_columns: Likewise, for a y of several columns.
        classes: The sorted labels if y holds labels, which become their positions here.
    """

    x_shift: np.ndarray
    x_scale: np.ndarray
    y_shift: np.ndarray
    y_scale: np.ndarray
    columns: tuple[Any, ...] = static(default=())
    y_columns: tuple[Any, ...] = static(default=())
    classes: tuple[Any, ...] | None = static(default=None)

    @classmethod
    def of(
        cls, x: ArrayLike, y: ArrayLike, *, standardize: bool = True, labels: bool = False
    ) -> "Scaler":
        """The scaler that gives each column mean 0 and variance 1, or else changes nothing.

        The pixels of an image share one shift and scale for each colour. With `labels`, y is
        taken as classes.
        """
        columns, x = _checks.column_names("x", x), _checks.rows("x", x)
        y_columns, classes = _checks.target_names(y), _labels.classes_of(y) if labels else None
        y = np.zeros((1, 1)) if labels else _checks.targets(y)[0]
        x_moments, y_moments = _identity(x), _identity(y)
        if standardize:
            pooled = _moments(x.reshape(-1, 1 if x.ndim == 3 else x.shape[-1]), 1.0)
            x_moments = pooled[0] + x_moments[0], pooled[1] * x_moments[1]
        if standardize and not labels:
            # A constant target gets a tiny scale, so that its predictions are that constant.
            y_moments = _moments(y, 1e-9)
        return cls(*x_moments, *y_moments, columns, y_columns, classes)

    def _sparing(self, inputs: np.ndarray) -> "Scaler":
        """The scaler that leaves the marked inputs as they are."""
        shift, scale = np.where(inputs, 0, self.x_shift), np.where(inputs, 1, self.x_scale)
        return self.replace(x_shift=shift, x_scale=scale)

    def transform_x(self, x: ArrayLike) -> np.ndarray:
        """Inputs in standard units. A DataFrame's columns are matched by name."""
        x = _checks.in_order("x", x, self.columns)
        return _apply("x", _checks.rows("x", x), self.x_shift, self.x_scale)

    def transform_y(self, y: ArrayLike) -> np.ndarray:
        """Targets in standard units, in the shape they came in; or the positions of labels."""
        if self.classes is not None:
            return _labels.encode(y, self.classes)
        y, flat = _checks.targets(_checks.in_order("y", y, self.y_columns))
        y = _apply("y", y, self.y_shift, self.y_scale)
        return y[:, 0] if flat else y


def _identity(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(rows.shape[1:]), np.ones(rows.shape[1:])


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
        sizes = ", ".join(map(str, shift.shape))
        fitted = f"{sizes} columns" if shift.ndim == 1 else f"inputs of shape {shift.shape}"
        raise ValueError(
            f"{name} has shape {table.shape}, but the model was fitted on {fitted}. "
            f"Pass an array of shape (rows, {sizes}); one point is one row."
        )
    return (table - shift) / scale
