"""Data as arrays of rows, checked. Errors name the column and the row at fault."""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.tracing import float_type, traced
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax._data import frames, text
from fprior_jax._data.columns import column_names, in_order, is_stored_index


def numbers(name: str, value: ArrayLike) -> Array:
    if not frames.is_table(value):
        return checks.numeric(name, value)
    found = [own for own in frames.read_columns(name, value) if not is_stored_index(own.name)]
    for column in found:
        if column.kind != "number":
            whole = f"column {column.name!r} of {name}" if hasattr(value, "columns") else name
            text.check_numbers(whole, column)
    values = [text.as_quantity(name, column, "number").values for column in found]
    if not hasattr(value, "columns"):
        return values[0]
    return np.stack(values, axis=1) if found else np.empty((len(value), 0))


def rows(name: str, value: ArrayLike, keep: Array | None = None, gaps: bool = False) -> Array:
    """A finite, non-empty array of rows; a vector is one column.

    Rows outside the mask `keep` may hold anything, and become zero. `gaps` lets NaN through.
    """
    array = numbers(name, value)
    if array.ndim == 0 or array.size == 0:
        raise ValueError(
            f"{name} has shape {array.shape}, which holds no rows of data. "
            "Pass an array of shape (rows, columns) with at least one of each."
        )
    array = array[:, None] if array.ndim == 1 else array
    if keep is not None:
        same_length(name, array, "mask", keep)
        where: Any = jnp.where if traced(array, keep) else np.where
        array = where(keep.reshape(-1, *[1] * (array.ndim - 1)), array, 0)
    if not traced(array) and (wrong := np.isinf(array) if gaps else ~np.isfinite(array)).any():
        row, column, *_ = np.argwhere(wrong)[0].tolist()
        label = (column_names(name, value) or range(array.shape[1]))[column]
        raise ValueError(
            f"{name} has a NaN (missing) or infinite value in row {row}, column {label!r}. "
            "Drop such rows or fill them in."
        )
    return array


def without_masked(array: Array, keep: Array | None) -> Array:
    """With a kept row in place of the others, since zeros may be out of range for the model."""
    if keep is None:
        return array
    xp: Any = jnp if traced(array, keep) else np
    first = xp.asarray(array)[keep.argmax()]
    return xp.where(keep.reshape(-1, *[1] * (array.ndim - 1)), array, first)


def working(name: str, array: Array) -> Array:
    """Finite floats in the working precision, which must be able to hold them and their detail."""
    dtype = float_type()
    if not traced(array) and (size := np.fmax.reduce(np.abs(array), axis=None)) > 1e6:
        if size > np.finfo(dtype).max:
            raise ValueError(f"{name} has values too large for {dtype}. Rescale it.")
        error = np.abs(array.astype(dtype) - array).max(axis=0)
        if np.any((error > 1e-3 * np.ptp(array, axis=0)) & (error > 0.01) & (len(array) > 1)):
            raise ValueError(
                f"{name} has so large an offset that {dtype} would blur its rows together. "
                "Subtract its mean first."
            )
    return array.astype(dtype)


def same_length(name: str, array: Array, other_name: str, other: Array) -> None:
    if len(array) != len(other):
        raise ValueError(
            f"{name} has {len(array)} rows but {other_name} has {len(other)}. "
            "They must have the same length, with one entry for each observation."
        )


def same_index(x: ArrayLike, **others: ArrayLike | None) -> None:
    """Rows are paired by position, which is wrong if pandas' labels show one side reordered."""
    given: dict[str, Any] = {"x": x} | others
    indexes = [(name, value.index) for name, value in given.items() if hasattr(value, "iloc")]
    for (first, labels), (name, own) in itertools.combinations(indexes, 2):
        if len(own) == len(labels) and not own.equals(labels) and set(own) == set(labels):
            raise ValueError(
                f"{name} has the index of {first} in another order, and rows are paired by "
                f"position. Align it by {name}.loc[{first}.index]; or, if the positions are right, "
                f"pass {name}.to_numpy()."
            )


def targets(y: ArrayLike, keep: Array | None = None, gaps: bool = False) -> tuple[Array, bool]:
    """`y` as (rows, outputs), and whether it was a vector. `gaps` lets some of several be NaN."""
    array = numbers("y", y)
    flat = array.ndim == 1
    array = rows("y", y, keep, gaps=gaps and array.ndim == 2 and array.shape[1] > 1)
    if array.ndim > 2:
        raise ValueError(f"y must be (rows,) or (rows, outputs), but has shape {array.shape}.")
    return array, flat


def mask(value: ArrayLike | None) -> Array | None:
    """A vector of booleans that keeps at least one row."""
    if value is None:
        return None
    array = checks.numeric("mask", value)
    if array.ndim != 1 or not (traced(array) or np.isin(array, (0, 1)).all()):
        raise ValueError("mask must be a vector with True or False for each row, not row numbers.")
    if not traced(array) and not array.any():
        raise ValueError("mask leaves no rows. Set it to True for the rows to use.")
    return array != 0


def weights(value: ArrayLike | None, count: int, keep: Array | None = None) -> Array | None:
    """`sample_weight` as a vector for so many rows, with zeros outside the mask `keep`."""
    if value is None:
        return None
    if numbers("sample_weight", value).shape not in ((count,), (count, 1)):
        raise ValueError(
            f"sample_weight has shape {np.shape(value)}, but there are {count} rows. Give one "
            "number for each row."
        )
    array = rows("sample_weight", value, keep)
    if not traced(array) and (array.min() < 0 or not array.any()):
        raise ValueError(
            "sample_weight must be at least 0 in every row, and not zero in all, but its least is "
            f"{array.min():g}. A weight is the number of times that its row counts."
        )
    return array[:, 0]


def exposure(value: ArrayLike, count: int, keep: Array | None = None) -> Array:
    """An exposure for each of so many rows, (rows, 1), with ones outside the mask `keep`."""
    if np.ndim(value) == 0:
        value = checks.positive("exposure", value) + np.zeros(count)
    array = rows("exposure", value, keep)
    if array.shape != (count, 1):
        raise ValueError(
            f"exposure has shape {array.shape}, but x has {count} rows. Give one number, or one "
            "for each row."
        )
    xp: Any = jnp if traced(array, keep) else np
    array = array if keep is None else xp.where(keep[:, None], array, 1)
    if not traced(array) and (array <= 0).any():
        row = int(np.argmin(array))
        raise ValueError(
            f"exposure must be positive, but is {array[row, 0]:g} in row {row}. Drop such rows."
        )
    return array


def observed(
    y: ArrayLike, columns: tuple[Any, ...], num_points: int, num_targets: int, gaps: bool = False
) -> Array:
    """The targets of a prediction's points, as (points, targets), checked."""
    table = targets(in_order("y", y, columns), gaps=gaps)[0]
    if table.shape != (num_points, num_targets):
        raise ValueError(
            f"y has {len(table)} rows of {table.shape[1]}, but the prediction has {num_points} "
            f"points with {num_targets} outputs. Pass the targets of the points that were "
            "predicted."
        )
    return table


def refuse(y: Array, wrong: Array, needs: str, remedy: str) -> None:
    """Raise an error that names the first row of a concrete y that is `wrong`, if any is."""
    if not traced(y) and np.any(wrong):
        row = int(np.argwhere(wrong)[0, 0])
        raise ValueError(f"y holds {y[wrong][0]:g} in row {row}, but {needs}. {remedy}")
