"""The columns of a DataFrame, a series, an array or a list of rows."""

from collections.abc import Hashable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from fprior_jax._core.types import ArrayLike
from fprior_jax._data.cells import MAX_EXACT, Column, Table, of_items, of_levels
from fprior_jax._data.columns import column_names, table_of

_TOO_WIDE = nw.Int128, nw.UInt128, nw.Decimal  # for NumPy


def is_table(value: Any) -> bool:
    """Whether it is a DataFrame or a series, of any library that narwhals knows."""
    return isinstance(value, Table) or table_of(value) is not None


def read_columns(name: str, table: ArrayLike) -> list[Column]:
    """Of a pandas, Polars or Arrow table, one of their series, an array or a list of rows."""
    if isinstance(table, Table):
        return table.read
    names, frame = column_names(name, table), table_of(table)
    if isinstance(frame, nw.Series):
        return [_of_series(0, frame)]
    if isinstance(frame, nw.DataFrame):
        return [_of_series(own, frame[:, place]) for place, own in enumerate(names)]
    array = np.asarray(table)
    # NumPy makes text of the numbers in a list, and floats of its integers.
    is_rounded = isinstance(table, list) and array.dtype == float and _has_long(array)
    array = np.asarray(table, object) if array.dtype.kind in "UST" or is_rounded else array
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{name} must be a table of (rows, columns), but is a {type(table).__name__} of shape "
            f"{array.shape}. Pass a DataFrame, an array or a list of rows."
        )
    if isinstance(table, np.ma.MaskedArray):
        array = array.astype(object) if array.dtype.kind in "iu" and _has_long(array) else array
        array = np.where(np.ma.getmaskarray(table), np.nan, array)
    columns = array[None] if array.ndim == 1 else array.T
    return [_of_array(place, column) for place, column in enumerate(columns)]


def objects(name: str, table: ArrayLike) -> np.ndarray:
    """Each cell as a Python object, in the table's shape. A library's nulls become None."""
    names, frame = column_names(name, table), table_of(table)
    if isinstance(frame, nw.Series):
        return _vector(frame)
    if isinstance(frame, nw.DataFrame) and names:
        return np.column_stack([_vector(own) for own in frame.iter_columns()])
    if isinstance(table, np.ndarray) and table.dtype == "datetime64[ns]":  # or they turn into ints
        table = table.astype("datetime64[us]")
    cells = np.asarray(table, object)
    is_masked = isinstance(table, np.ma.MaskedArray)
    return np.where(np.ma.getmaskarray(table), np.array(None), cells) if is_masked else cells


def _vector(series: Any) -> np.ndarray:
    return np.fromiter(_items(series), np.dtype(object))  # which leaves a cell's list whole


def _has_long(array: np.ndarray) -> bool:
    return bool(np.any(abs(array.astype(float)) >= MAX_EXACT))


def _items(series: nw.Series[Any]) -> list[Any]:
    gaps = series.is_null().to_numpy()
    return [None if gap else item for item, gap in zip(series.to_list(), gaps, strict=True)]


def _of_series(name: Hashable, series: nw.Series[Any]) -> Column:
    dtype = series.dtype
    if (dtype.is_numeric() or dtype == nw.Boolean) and dtype not in _TOO_WIDE:
        values = np.full(len(series), np.nan)
        values[~series.is_null().to_numpy()] = series.drop_nulls().to_numpy()
        if not (dtype.is_integer() and _has_long(values)):
            return Column(name, "number", values)
    items = _items(series)
    if dtype == nw.Enum:
        return of_levels(name, "ordered", items, list(dtype.categories))  # type: ignore[attr-defined]
    if dtype != nw.Categorical:
        return of_items(name, items)
    native = series.to_native()
    kind = getattr(native, "type", getattr(getattr(native, "dtype", None), "pyarrow_dtype", None))
    if not getattr(kind, "ordered", False):
        return of_levels(name, "category", items)
    return of_levels(name, "ordered", items, _dictionary(series.to_arrow()))


def _dictionary(array: Any) -> list[Any]:
    """The levels of an Arrow array."""
    return getattr(array, "combine_chunks", lambda: array)().dictionary.to_pylist()


def _of_array(name: Hashable, array: np.ndarray) -> Column:
    if array.dtype.kind in "Mm":
        is_date = array.dtype.kind == "M"
        elapsed = array - np.datetime64(0, "D") if is_date else array
        return Column(name, "date" if is_date else "duration", elapsed / np.timedelta64(1, "D"))
    if (
        array.dtype == object
        or array.dtype.kind == "c"
        or (array.dtype.kind in "iu" and _has_long(array))
    ):
        return of_items(name, array.tolist())
    return Column(name, "number", array.astype(float))
