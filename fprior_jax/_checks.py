"""Input checks. Shapes are always checked, and values when they are concrete.

Concrete values stay in NumPy, so that a check never compiles anything.
"""

import math
import numbers
import os
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._component import Array, ArrayLike, Key, PyTree, leaves_by_path

MAX_POINTS = 10_000  # a float32 covariance of this order and its factor take about 1.5 GB


def traced(*trees: PyTree) -> bool:
    """Whether any leaf belongs to a JAX transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def float_type() -> np.dtype:
    """The working precision: float32, or float64 once JAX has it enabled."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def unseen(tree: PyTree) -> PyTree:
    """New views of a tree's NumPy arrays.

    JAX remembers how it converted an array, and reuses that after `jax.enable_x64` has changed.
    """
    return jax.tree.map(lambda leaf: leaf.view() if isinstance(leaf, np.ndarray) else leaf, tree)


def key(value: Any) -> Key:
    """One random key, typed or old-style."""
    dtype, shape = getattr(value, "dtype", None), getattr(value, "shape", None)
    typed = dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
    if (typed and shape == ()) or (not typed and dtype == np.uint32 and np.ndim(value) == 1):
        return value
    got = f"an array of shape {shape}" if shape else repr(value)[:40]
    raise TypeError(f"key must be one JAX random key, but got {got}. Pass jax.random.key(0) first.")


def count(name: str, value: Any, minimum: int = 1) -> int:
    """A whole number that fixes a shape or the length of a loop."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a Python integer (static under jit), but got {value!r}.")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, but got {value}.")
    return int(value)


def num_points(name: str, value: Any) -> int:
    """A number of points whose covariance matrix fits in memory."""
    if count(name, value) > MAX_POINTS:
        raise ValueError(
            f"{name} is {value:,}, and a covariance of that many points would take "
            f"{4 * value**2 / 1e9:,.1f} GB. Use at most {MAX_POINTS:,}; matching draws new "
            "points at each step, so 100 usually suffice."
        )
    return int(value)


def fits_in_memory(what: str, count: int, remedy: str) -> None:
    """That a result of so many floats leaves room for one copy of itself on the host."""
    size = count * float_type().itemsize
    if hasattr(os, "sysconf") and 2 * size > os.sysconf("SC_PHYS_PAGES") * os.sysconf(
        "SC_PAGE_SIZE"
    ):
        raise ValueError(
            f"{what} would take {size / 1e9:,.0f} GB, over half of this machine's memory. {remedy}"
        )


def one_of(name: str, value: Any, options: Collection[Any]) -> None:
    if value not in options:
        raise ValueError(f"{name} must be one of {list(options)}, but got {value!r}.")


def instance(name: str, value: Any, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        got = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
        raise TypeError(f"{name} must be a {kind.__name__}, such as {example}, but got {got}.")


def real(
    name: str,
    value: ArrayLike,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    closed: bool = False,
    max_ndim: int = 0,
) -> Array:
    """A finite setting between `low` and `high`, which are allowed only if `closed`."""
    array = numeric(name, value)
    if array.ndim > max_ndim or array.size == 0:
        kind = "a number or a vector" if max_ndim else "a single number"
        raise ValueError(f"{name} must be {kind}, but has shape {array.shape}.")
    if not traced(array):
        inside = (low <= array) & (array <= high) if closed else (low < array) & (array < high)
        if not np.all(inside & np.isfinite(array)):
            wanted = {
                (-math.inf, math.inf): "finite",
                (0, math.inf): "finite and " + ("at least 0" if closed else "positive"),
            }.get((low, high), f"between {low:g} and {high:g}")
            raise ValueError(f"{name} must be {wanted}, but got {value}.")
    return array


def positive(name: str, value: ArrayLike, *, max_ndim: int = 0) -> Array:
    return real(name, value, 0, max_ndim=max_ndim)


def numeric(name: str, value: ArrayLike) -> Array:
    """`value` as floats: float64 on the host, or the working precision if traced."""
    if isinstance(value, jax.core.Tracer) or (isinstance(value, list | tuple) and traced(value)):
        return jnp.asarray(value, float)
    if hasattr(value, "columns"):
        columns = [numeric(f"column {c!r} of {name}", value[c]) for c in column_names(name, value)]
        return np.stack(columns, axis=1) if columns else np.empty((len(value), 0))
    remedy = "Encode text as numbers, turn dates into elapsed time, and fill in missing values."
    try:
        array = np.asarray(value)
        if value is None or array.dtype.kind in "USMmc":
            raise TypeError(f"it holds {'None' if value is None else array.dtype}")
        if array.dtype == object and any(isinstance(item, str) for item in array.flat):
            raise TypeError("it holds text")
        array = array.astype(np.float64, copy=False)
        masked = isinstance(value, np.ma.MaskedArray)
        return np.where(value.mask, np.nan, array) if masked else array
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be real numbers in a regular array ({error}). {remedy}"
        ) from None


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python value that it stands for."""
    return value.item() if isinstance(value, np.generic) else value


def in_order(name: str, table: ArrayLike, columns: tuple[Any, ...]) -> ArrayLike:
    """A DataFrame with its columns in the order of the one that was fitted, if one was."""
    names = column_names(name, table)
    if not (names and columns):
        return table
    if set(names) != set(columns):
        raise ValueError(
            f"{name} has the columns {list(names)}, but the model was fitted on "
            f"{list(columns)}. Rename or select them to match."
        )
    return table[list(columns)]


def column_names(name: str, table: ArrayLike) -> tuple[Any, ...]:
    """A DataFrame's column names, or none for an array."""
    names = tuple(map(plain, getattr(table, "columns", ())))
    if len(set(names)) < len(names):
        raise ValueError(f"{name} has repeated column names: {list(names)}. Rename them.")
    return names


def target_names(y: ArrayLike) -> tuple[Any, ...]:
    """The column names of a y that has several, and so could come again in another order."""
    names = column_names("y", y)
    return names if len(names) > 1 else ()


def rows(name: str, value: ArrayLike, keep: Array | None = None) -> Array:
    """A finite, non-empty array of rows; a vector is one column.

    Rows outside the mask `keep` may hold anything, and become zero.
    """
    array = numeric(name, value)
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
    if not traced(array) and not np.isfinite(array).all():
        row, column, *_ = np.argwhere(~np.isfinite(array))[0].tolist()
        label = (column_names(name, value) or range(array.shape[1]))[column]
        raise ValueError(
            f"{name} has a NaN (missing) or infinite value in row {row}, column {label!r}. "
            "Drop such rows or fill them in."
        )
    return array


def working(name: str, array: Array) -> Array:
    """Finite floats in the working precision, which must be able to hold them and their detail."""
    dtype = float_type()
    if not traced(array) and (size := max(-array.min(), array.max())) > 1e6:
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


def targets(y: ArrayLike, keep: Array | None = None) -> tuple[Array, bool]:
    """`y` as (rows, outputs), and whether it was given as a vector."""
    array = rows("y", y, keep)
    if array.ndim > 2:
        raise ValueError(f"y must be (rows,) or (rows, outputs), but has shape {array.shape}.")
    return array, numeric("y", y).ndim == 1


def mask(value: ArrayLike | None) -> Array | None:
    """A vector of booleans that keeps at least one row."""
    if value is None:
        return None
    array = numeric("mask", value)
    if array.ndim != 1 or not (traced(array) or np.isin(array, (0, 1)).all()):
        raise ValueError("mask must be a vector with True or False for each row, not row numbers.")
    if not traced(array) and not array.any():
        raise ValueError("mask leaves no rows. Set it to True for the rows to use.")
    return array != 0


def blown_up(*trees: PyTree) -> Array:
    """Whether some number is NaN, or so large that float32 cannot hold its square."""
    xp = jnp if traced(trees) else np
    return ~xp.array(
        [(xp.abs(xp.asarray(leaf)) < 1e18).all() for leaf in jax.tree.leaves(trees)]
    ).all()


def same_tree(name: str, tree: PyTree, expected: PyTree) -> PyTree:
    """A state to continue from, in the structure of a fresh one, whose shapes it must have."""
    given, fresh = leaves_by_path(tree), leaves_by_path(expected)
    found, wanted = ({path: np.shape(leaf) for path, leaf in t.items()} for t in (given, fresh))
    for path in wanted | found:
        if found.get(path) != wanted.get(path):
            raise ValueError(
                f"{name} comes from a run with other settings: {name}{path} is "
                f"{found.get(path, 'absent')} and should be {wanted.get(path, 'absent')}. "
                f"Pass the `.state` of a result with the same parts and sizes, or omit {name}."
            )
    return jax.tree.unflatten(jax.tree.structure(expected), [given[path] for path in fresh])
