"""Matrix products arranged so that XLA's CPU kernels get their operands in the order they like.

On a CPU, XLA folds a transpose into the product that follows it and then takes a much slower
kernel. Making the transposed copy costs less than that saves.
"""

import jax

from fprior_jax._core.types import Array


def transposed(matrix: Array) -> Array:
    return jax.lax.platform_dependent(
        matrix.T, cpu=jax.lax.optimization_barrier, default=lambda same: same
    )


@jax.custom_jvp
def few_rows_product(x: Array, kernel: Array) -> Array:
    """`x @ kernel`, with a faster gradient for the kernel."""
    return x @ kernel


few_rows_product.defjvps(
    lambda tangent, _, x, kernel: tangent @ kernel,
    lambda tangent, _, x, kernel: jax.lax.dot_general(
        transposed(x), tangent, (((0,), (0,)), ((), ()))
    ),
)
