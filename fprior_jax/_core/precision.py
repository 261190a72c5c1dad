"""Float64 for one step of a program that is otherwise in float32, under any transformation.

`jax.enable_x64` holds only while a function is being traced. A later `grad` or `vmap` of the traced
program would retrace its parts without it, so the step is sealed, and carries its own rules.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.tracing import float_type, fresh_views, host_float64
from fprior_jax._core.types import Array, PyTree

RowWise = Callable[[PyTree, Array], PyTree]
_FAR, _BLUR = 8, 1e-3  # times a column's range, and times its step


def precise_rows(fn: RowWise, parts: PyTree, x: Array) -> PyTree:
    """`fn(parts, x)`, computed in float64 and returned in the working precision.

    `fn` must be hashable, and row i of each result may depend on no row of x (rows, inputs) but i.
    """
    return _jitted(fn, *fresh_views((parts, x)))


def far_origin(x: np.ndarray) -> np.ndarray:
    """For each column, a number to subtract: its mean if it lies far from zero, and else 0."""
    widths = np.ptp(x, axis=0)
    return rounded(np.where((abs(x).min(axis=0) > _FAR * widths) & (widths > 0), x.mean(axis=0), 0))


def is_blurred(x: np.ndarray) -> bool:
    """Whether rounding would move the values of a far column, beside their usual step."""
    columns = (np.unique(own) for own in x.reshape(len(x), -1).T[far_origin(x).ravel() != 0])
    return any(abs(rounded(own) - own).max() > _BLUR * np.median(np.diff(own)) for own in columns)


def precise_at(x: np.ndarray) -> contextlib.AbstractContextManager[None]:
    """The working precision, or float64 if these points need it."""
    return host_float64() if is_blurred(x) else contextlib.nullcontext()


def rounded(tree: PyTree) -> PyTree:
    """Host numbers as `jit` will see them, so that float64 on the host gives the same function."""
    return _cast(jax.tree.map(np.asarray, tree), float_type())


def in_double(tree: PyTree) -> PyTree:
    """On the host, with every float in float64."""
    return _cast(jax.tree.map(np.asarray, tree), np.float64)


def _cast(tree: PyTree, dtype: Any) -> PyTree:
    return jax.tree.map(
        lambda leaf: leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf, tree
    )


@functools.partial(jit_if_large, static_argnums=0)
def _jitted(fn: RowWise, parts: PyTree, x: Array) -> PyTree:
    return _differentiable(fn, float_type(), *jax.tree.map(jnp.asarray, (parts, x)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _differentiable(fn: RowWise, dtype: np.dtype, parts: PyTree, x: Array) -> PyTree:
    with jax.enable_x64():
        return _sealed(fn, dtype)(parts, x)


@functools.lru_cache(maxsize=64)
def _sealed(fn: RowWise, dtype: np.dtype) -> RowWise:
    @jax.custom_batching.custom_vmap
    def sealed(parts: PyTree, x: Array) -> PyTree:
        with jax.enable_x64():
            return _cast(fn(*_cast((parts, x), np.float64)), dtype)

    @sealed.def_vmap
    def rule(size: int, batched: PyTree, parts: PyTree, x: Array) -> tuple[PyTree, PyTree]:
        def lane(index: Array) -> PyTree:
            own = jax.tree.map(lambda b, v: v[index] if b else v, tuple(batched), (parts, x))
            return sealed(*own)

        if any(jax.tree.leaves(batched[0])):  # in turn, as batched LAPACK calls can deadlock
            result = jax.lax.map(lane, jnp.arange(size))
        else:  # a batch of x is only more rows
            rows = sealed(parts, x.reshape(-1, x.shape[-1]))
            result = jax.tree.map(lambda y: y.reshape(*x.shape[:2], *y.shape[1:]), rows)
        return result, jax.tree.map(lambda _: True, result)

    return sealed


@dataclasses.dataclass(frozen=True)
class _Jacobian:
    """In one leaf of `parts`, or with None in each row's own inputs, along a last axis."""

    fn: RowWise
    leaf: int | None

    def __call__(self, parts: PyTree, x: Array) -> PyTree:
        if self.leaf is None:
            return jax.jacfwd(lambda step: self.fn(parts, x + step))(jnp.zeros(x.shape[1]))
        leaves, structure = jax.tree.flatten(parts)
        before, (leaf, *after) = leaves[: self.leaf], leaves[self.leaf :]

        def moved(vector: Array) -> PyTree:
            return self.fn(
                jax.tree.unflatten(structure, [*before, vector.reshape(leaf.shape), *after]), x
            )

        return jax.jacfwd(moved)(leaf.ravel())


def _jvp(fn: RowWise, dtype: np.dtype, primals: PyTree, tangents: PyTree) -> tuple[PyTree, PyTree]:
    result = _differentiable(fn, dtype, *primals)
    change = jax.tree.map(jnp.zeros_like, result)
    for leaf, tangent in (*enumerate(jax.tree.leaves(tangents[0])), (None, tangents[1])):
        if not isinstance(tangent, SymbolicZero):
            jacobian = _differentiable(_Jacobian(fn, leaf), dtype, *primals)
            step = tangent if leaf is None else tangent.reshape(1, -1)
            change = jax.tree.map(functools.partial(_moved, step), change, jacobian)
    return result, change


def _moved(step: Array, total: Array, jacobian: Array) -> Array:
    return total + jnp.sum(jacobian * jnp.expand_dims(step, range(1, total.ndim)), axis=-1)


_differentiable.defjvp(_jvp, symbolic_zeros=True)
