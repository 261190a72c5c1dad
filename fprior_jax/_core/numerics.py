"""Numerical building blocks that stay finite, precise and small in memory."""

import contextlib
import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln

from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, PyTree, Scalar

PIECE = 2**24  # numbers held at once by work that is done in pieces
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
LOG_NOISE_MEAN, LOG_NOISE_STD = -1.5, 2.0  # the prior of an inferred noise, for y of unit size

# Accelerators multiply float32 at reduced precision by default, which breaks covariances.
matmul = partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


def precise_products() -> contextlib.AbstractContextManager[None]:
    """Full precision for products traced within, unless the user has chosen another."""
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")


def safe_sqrt(square: Array) -> jax.Array:
    """A square root whose gradient at zero is zero rather than NaN."""
    zero = square <= 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, square)))


@jax.custom_jvp
def softplus(t: Array) -> Array:
    """Without `log1p`, which is slow on a CPU. The last term undoes the rounding of the sum."""
    small = jnp.exp(-jnp.abs(t))
    total = jax.lax.optimization_barrier(1 + small)
    return jnp.maximum(t, 0) + jnp.log(total) - (total - 1 - small) / total


softplus.defjvps(lambda tangent, _, t: tangent * jax.nn.sigmoid(t))


def first_mean(values: Array) -> Array:
    """Along the first axis. As a product, since XLA's CPU sums can take ten times as long."""
    ones = np.ones(len(values), values.dtype)  # with shares, a mean of ones would not be exactly 1
    return jnp.tensordot(ones, values, 1, precision=jax.lax.Precision.HIGHEST) / len(values)


def noise_log_prob(residual: Array, log_scale: Scalar, df: Array | None = None) -> Array:
    """The log density of a Gaussian or, given its degrees of freedom, of Student's t."""
    square = (residual * jnp.exp(-log_scale)) ** 2
    if df is None:
        return -0.5 * square - log_scale - HALF_LOG_TWO_PI
    constant = gammaln((df + 1) / 2) - gammaln(df / 2) - 0.5 * jnp.log(df * jnp.pi)
    return constant - log_scale - (df + 1) / 2 * jnp.log1p(square / df)


@jax.custom_jvp
@jax.custom_batching.sequential_vmap  # two batched LAPACK calls in one program can deadlock
def cholesky(covariance: Array) -> Array:
    """The lower factor, after adding the least jitter (in powers of four) that lets it exist."""
    info, diagonal = jnp.finfo(covariance.dtype), jnp.diagonal(covariance)
    unit = jnp.diag(diagonal + info.eps * diagonal.mean() + info.tiny / info.eps)

    def attempt(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return 4 * carry[0], jnp.linalg.cholesky(covariance + carry[0] * unit)

    def failed(carry: tuple[Array, Array]) -> Array:
        return jnp.isnan(carry[1][-1, -1]) & (carry[0] < 0.05)

    jitter = jnp.asarray(4 * math.sqrt(len(covariance)) * info.eps, covariance.dtype)
    return jax.lax.while_loop(failed, attempt, (jitter, jnp.full_like(covariance, jnp.nan)))[1]


@cholesky.defjvp
def _cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    factor = cholesky(primals[0])
    whitened = solve_lower(factor, solve_lower(factor, tangents[0]).T)
    return factor, matmul(factor, jnp.tril(whitened) - jnp.diag(jnp.diagonal(whitened)) / 2)


solve_lower = partial(solve_triangular, lower=True)


def in_pieces(fn: Callable[[PyTree], PyTree], xs: PyTree, cost: int, budget: int = PIECE) -> PyTree:
    """`fn(xs)` for an `fn` that treats rows independently, each needing `cost` numbers.

    The rows go through in equal pieces that fit the budget, when differentiating too.
    """
    length = len(jax.tree.leaves(xs)[0])
    num_pieces = -(-length // max(1, budget // cost))
    if num_pieces <= 1:
        return fn(xs)
    size = -(-length // num_pieces)
    index = jnp.minimum(jnp.arange(num_pieces * size), length - 1).reshape(num_pieces, size)
    piece = jax.checkpoint(lambda rows: fn(jax.tree.map(lambda x: jnp.asarray(x)[rows], xs)))
    return jax.tree.map(lambda y: y.reshape(-1, *y.shape[2:])[:length], jax.lax.map(piece, index))


@jax.custom_batching.custom_vmap
def least(value: Array) -> Array:
    """The least value over all `vmap` lanes, unbatched, so that loops and branches stay cheap."""
    return value


@least.def_vmap
def _least_vmap(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    return least(jnp.min(value, axis=0)), False


def update_if(condition: Array, update: Callable[[PyTree], PyTree], value: PyTree) -> PyTree:
    """`update(value) if condition else value`, which skips the work when no lane needs it."""

    def some() -> PyTree:
        return jax.tree.map(partial(jnp.where, condition), update(value), value)

    return jax.lax.cond(least(~condition), lambda: value, some)


def blown_up(*trees: PyTree) -> Array:
    """Whether some number is NaN, or so large that float32 cannot hold its square."""
    xp = jnp if traced(trees) else np
    return ~xp.array(
        [(xp.abs(xp.asarray(leaf)) < 1e18).all() for leaf in jax.tree.leaves(trees)]
    ).all()


def gaussian_log_prob(covariance: Array, residuals: Array) -> Array:
    """The log density of each column of `residuals`. Given noise too, it is a GP's evidence."""
    factor = cholesky(covariance)
    normaliser = jnp.sum(jnp.log(jnp.diagonal(factor)) + HALF_LOG_TWO_PI)
    return -0.5 * jnp.sum(solve_lower(factor, residuals) ** 2, axis=0) - normaliser


def followed_by(values: Array, others: Array) -> Array:
    """Joining an empty array can cost a program its LAPACK calls in jaxlib 0.10."""
    return jnp.hstack([values, others]) if others.size else values


def widened(values: Array, num_outputs: int) -> Array:
    """(points, targets) as (points, outputs), with zeros for outputs such as the noise's."""
    return jnp.pad(values, ((0, 0), (0, num_outputs - values.shape[1])))


def all_logits(outputs: Array) -> Array:
    """A logit for each class, of which a single output gives two."""
    return outputs if outputs.shape[-1] > 1 else jnp.concatenate([0 * outputs, outputs], axis=-1)
