"""Summaries of a mixture at one point, of Gaussians or of Student's t distributions.

`y` and `tail` are (outputs,).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp, ndtri

from fprior_jax._core.numerics import noise_log_prob, safe_sqrt
from fprior_jax._core.types import Array
from fprior_jax.prediction._noise import StandardNoise


class Mixture(NamedTuple):
    means: Array  # (components, outputs)
    noise: Array
    standard: StandardNoise
    spreads: Array | None  # of the function within each component, under Gaussian noise
    weights: Array | int = 1  # which average to 1; only `cdf` and `quantile` take unequal ones

    @property
    def scales(self) -> Array:
        return self.noise if self.spreads is None else jnp.hypot(self.noise, self.spreads)

    @property
    def df(self) -> Array | None:
        return self.standard.df


def mean(parts: Mixture) -> Array:
    return parts.means.mean(axis=0)


def spread(parts: Mixture) -> Array:
    within = 0 if parts.spreads is None else jnp.mean(parts.spreads**2, axis=0)
    return safe_sqrt(parts.means.var(axis=0) + within)


def noise(parts: Mixture) -> Array:
    variance = 1 if parts.df is None else parts.df / (parts.df - 2)
    return jnp.sqrt(variance * jnp.mean(parts.noise**2, axis=0))


def _log_probs(parts: Mixture, y: Array) -> Array:
    return noise_log_prob(y - parts.means, jnp.log(parts.scales), parts.df)


def log_prob(parts: Mixture, y: Array) -> Array:
    terms = jnp.where(jnp.isnan(y), 0, _log_probs(parts, jnp.where(jnp.isnan(y), 0, y)))
    return logsumexp(terms.sum(axis=1)) - jnp.log(len(parts.means))


def cdf(parts: Mixture, y: Array) -> Array:
    return jnp.mean(parts.weights * parts.standard.cdf((y - parts.means) / parts.scales), axis=0)


def quantile(parts: Mixture, tail: Array) -> Array:
    """The point with probability `tail` below it or, if that is negative, `-tail` above it.

    Found by bisection between the least and the greatest of the components' own quantiles.
    """
    # Mirror an upper quantile into the lower tail, where probabilities keep their precision.
    sign = jnp.sign(tail)
    parts, level = parts._replace(means=sign * parts.means), sign * tail

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bounds[0] + bounds[1]) / 2
        below = cdf(parts, middle) < level
        return jnp.where(below, middle, bounds[0]), jnp.where(below, bounds[1], middle)

    # A t quantile lies between the Gaussian one and the bound for 2 degrees of freedom.
    inner = ndtri(level)
    outer = inner if parts.df is None else -jax.lax.rsqrt(2 * level) * (level < 0.5)
    bounds = (
        (parts.means + parts.scales * outer).min(0),
        (parts.means + parts.scales * inner).max(0),
    )
    num_halvings = jnp.finfo(bounds[0].dtype).nmant + 4
    bounds = jax.lax.fori_loop(0, num_halvings, halve, jax.lax.stop_gradient(bounds))
    root = jax.lax.stop_gradient((bounds[0] + bounds[1]) / 2)
    # A zero whose derivative is the root's, by the implicit function theorem.
    error = cdf(parts, root) - level
    density = jax.lax.stop_gradient(jnp.mean(parts.weights * jnp.exp(_log_probs(parts, root)), 0))
    return sign * (root - (error - jax.lax.stop_gradient(error)) / jnp.maximum(density, 1e-30))


def _mean_size(centre: Array, scale: Array, standard: StandardNoise) -> Array:
    """E|centre + scale z|, averaged over the components."""
    z, df = centre / scale, standard.df
    moment = jnp.exp(noise_log_prob(z, 0.0, df)) * (1 if df is None else (df + z**2) / (df - 1))
    return jnp.mean(centre * (2 * standard.cdf(z) - 1) + 2 * scale * moment, axis=0)


def crps(parts: Mixture, y: Array) -> Array:
    """E|X - y| - E|X - X'| / 2."""
    means, scales, standard = parts.means, parts.scales, parts.standard

    def pairs(one: tuple[Array, Array]) -> Array:  # a difference of Gaussians is Gaussian
        return _mean_size(means - one[0], jnp.hypot(scales, one[1]), standard) / 2

    def area(u: Array) -> Array:  # the integral of F (1 - F), on a grid that widens outwards
        width = jnp.hypot(spread(parts), scales.mean(axis=0))
        below = cdf(parts, mean(parts) + width * jnp.sinh(u))
        return 12 * width * jnp.cosh(u) * below * (1 - below)

    if parts.df is None:
        terms = jax.lax.map(pairs, (means, scales))
    else:
        terms = jax.lax.map(area, jnp.linspace(-6, 6, 96, endpoint=False))
    return _mean_size(y - means, scales, standard) - terms.mean(axis=0)
