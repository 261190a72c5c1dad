"""Summaries of an equal mixture of Gaussians at one point.

`means` and `stds` are (components, outputs); `y` and `tail` are (outputs,).
"""

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp, ndtri
from jax.scipy.stats import norm

from fprior_jax._component import Array
from fprior_jax._numerics import normal_log_prob, safe_sqrt


def mean(means: Array, stds: Array) -> Array:
    return means.mean(axis=0)


def spread(means: Array, stds: Array) -> Array:
    return safe_sqrt(means.var(axis=0))


def noise(means: Array, stds: Array) -> Array:
    return jnp.sqrt(jnp.mean(stds**2, axis=0))


def log_prob(means: Array, stds: Array, y: Array) -> Array:
    joint = normal_log_prob(y - means, jnp.log(stds)).sum(axis=1)
    return logsumexp(joint) - jnp.log(len(means))


def _normal_cdf(z: Array) -> Array:
    return jax.lax.erfc(-z * 0.5**0.5) / 2


def cdf(means: Array, stds: Array, y: Array) -> Array:
    return _normal_cdf((y - means) / stds).mean(axis=0)


def quantile(means: Array, stds: Array, tail: Array) -> Array:
    """The point with probability `tail` below it or, if that is negative, `-tail` above it.

    Found by bisection between the least and the greatest of the components' own quantiles.
    """
    # Mirror an upper quantile into the lower tail, where probabilities keep their precision.
    sign = jnp.sign(tail)
    means, level = sign * means, sign * tail

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bounds[0] + bounds[1]) / 2
        below = cdf(means, stds, middle) < level
        return jnp.where(below, middle, bounds[0]), jnp.where(below, bounds[1], middle)

    own = jax.lax.stop_gradient(means + stds * ndtri(level))
    bounds = jax.lax.fori_loop(0, jnp.finfo(own.dtype).nmant + 4, halve, (own.min(0), own.max(0)))
    root = jax.lax.stop_gradient((bounds[0] + bounds[1]) / 2)
    # A zero whose derivative is the root's, by the implicit function theorem.
    error = cdf(means, stds, root) - level
    density = jax.lax.stop_gradient(norm.pdf(root, means, stds).mean(axis=0))
    return sign * (root - (error - jax.lax.stop_gradient(error)) / jnp.maximum(density, 1e-30))


def crps(means: Array, stds: Array, y: Array) -> Array:
    """E|X - y| - E|X - X'| / 2, where each difference is a mixture of Gaussians."""

    def mean_size(centre: Array, std: Array) -> Array:
        z = centre / std
        return jnp.mean(centre * (2 * _normal_cdf(z) - 1) + 2 * std * norm.pdf(z), axis=0)

    def add(total: Array, one: tuple[Array, Array]) -> tuple[Array, None]:
        return total + mean_size(means - one[0], jnp.hypot(stds, one[1])), None

    pairs, _ = jax.lax.scan(add, jnp.zeros_like(means[0]), (means, stds))
    return mean_size(y - means, stds) - pairs / (2 * len(means))
