"""Input checks. Shapes are always checked, and values when they are concrete.

Concrete values stay in NumPy, so that a check never compiles anything.
"""

import inspect
import math
import numbers
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, Key

MAX_POINTS = 10_000  # a float32 covariance of this order and its factor take about 1.5 GB

_FOR_DATA = "Encode text as numbers, turn dates into elapsed time, and fill in missing values."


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


def path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a file's path, but got {type(value).__name__}.")
    return Path(value)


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
    array = numeric(name, value, "Pass a number.")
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


def numeric(name: str, value: ArrayLike, remedy: str = _FOR_DATA) -> Array:
    """`value` as floats: float64 on the host, or the working precision if traced."""
    if isinstance(value, jax.core.Tracer) or (isinstance(value, list | tuple) and traced(value)):
        return jnp.asarray(value, float)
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


def accepts(function: Callable[..., Any], name: str) -> bool:
    """Whether a user's function can be given this keyword."""
    parameters = inspect.signature(function).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
