"""Whether JAX is tracing, and in which precision and on which device it computes."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from fprior_jax._core.types import Array, PyTree


def traced(*trees: PyTree) -> bool:
    """Whether any leaf belongs to a JAX transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def inside_transformation(*trees: PyTree) -> bool:
    """Whether a caller's `jit` or `vmap` is at work, so that host code must step aside."""
    # Under `jit` even a constant becomes a tracer; this one compiles nothing outside it.
    return traced(trees, jax.device_put(0))


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For tracing, whose many small objects would have Python visit every module many times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def float_type() -> np.dtype:
    """The working precision: float32, or float64 once JAX has it enabled."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def current_device() -> Any:
    """The one that `jax.default_device` names, or else the first."""
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def on_accelerator() -> bool:
    return bool(current_device().platform != "cpu")


def fresh_views(tree: PyTree) -> PyTree:
    """New views of a tree's NumPy arrays.

    JAX remembers how it converted an array, and reuses that after `jax.enable_x64` has changed.
    """
    return jax.tree.map(lambda leaf: leaf.view() if isinstance(leaf, np.ndarray) else leaf, tree)


def has_cpu() -> bool:
    """Whether JAX may use the CPU, as callbacks must. `JAX_PLATFORMS=cuda` denies it that."""
    return "cpu" in (jax.config.values["jax_platforms"] or "cpu")


@contextlib.contextmanager
def host_float64() -> Iterator[None]:
    """Compute in float64, which only the CPU is sure to have, unless JAX was denied the CPU."""
    device = jax.local_devices(backend="cpu")[0] if has_cpu() else None
    with jax.enable_x64(), jax.default_device(device):
        yield


def in_float64(fn: Callable[..., Any], *args: Any) -> Any:
    """`fn(*args)` in the working precision, but computed in float64 if nothing is traced."""
    if inside_transformation(args):
        return fn(*args)
    dtype = float_type()
    with host_float64():
        result = jax.device_get(fn(*fresh_views(args)))
    return jax.device_put(jax.tree.map(lambda leaf: leaf.astype(dtype), result))


def precise(array: Array) -> Array:
    """In float64 where possible, so that a large offset does not swallow the detail."""
    return array if traced(array) else np.asarray(array, np.float64)
