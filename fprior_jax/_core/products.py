"""Matrix products arranged so that XLA's CPU kernels get their operands in the order they like.

On a CPU, XLA folds a transpose into the product that follows it and then takes a much slower
kernel. Making the transposed copy costs less than that saves.
"""

import functools

import jax
from jax.custom_derivatives import SymbolicZero

from fprior_jax._core.types import Array, PyTree

_FIRST_AXES = ((0,), (0,)), ((), ())


def transposed(matrix: Array) -> Array:
    return jax.lax.platform_dependent(
        matrix.T, cpu=jax.lax.optimization_barrier, default=lambda same: same
    )


def few_rows_product(x: Array, kernel: Array) -> Array:
    """`x @ kernel`, with a faster gradient for the kernel."""
    # The rules below are traced later, when the setting may no longer hold.
    return _product(jax.default_matmul_precision.value, x, kernel)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _product(precision: str | None, x: Array, kernel: Array) -> Array:
    with jax.default_matmul_precision(precision):
        return x @ kernel


@functools.partial(_product.defjvp, symbolic_zeros=True)
def _product_jvp(precision: str | None, primals: PyTree, tangents: PyTree) -> tuple[Array, Array]:
    (x, kernel), terms = primals, []
    with jax.default_matmul_precision(precision):
        if not isinstance(tangents[0], SymbolicZero):
            terms.append(tangents[0] @ kernel)
        if not isinstance(tangents[1], SymbolicZero):
            terms.append(jax.lax.dot_general(transposed(x), tangents[1], _FIRST_AXES))
    return _product(precision, x, kernel), sum(terms[1:], terms[0])


def many_columns_product(kernel: Array, x: Array) -> Array:
    """`kernel.T @ x`, with faster gradients."""
    return _by_columns(jax.default_matmul_precision.value, kernel, x)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _by_columns(precision: str | None, kernel: Array, x: Array) -> Array:
    with jax.default_matmul_precision(precision):
        return transposed(kernel) @ x


@functools.partial(_by_columns.defjvp, symbolic_zeros=True)
def _by_columns_jvp(
    precision: str | None, primals: PyTree, tangents: PyTree
) -> tuple[Array, Array]:
    (kernel, x), terms = primals, []
    with jax.default_matmul_precision(precision):  # with no transposed copy, for gradients to undo
        if not isinstance(tangents[0], SymbolicZero):
            terms.append(jax.lax.dot_general(tangents[0], x, _FIRST_AXES))
        if not isinstance(tangents[1], SymbolicZero):
            terms.append(jax.lax.dot_general(kernel, tangents[1], _FIRST_AXES))
    return _by_columns(precision, kernel, x), sum(terms[1:], terms[0])
