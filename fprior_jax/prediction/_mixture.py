"""Summaries of a mixture at one point, of Gaussians or of Student's t distributions.

`y` and `tail` are (outputs,).
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.special import betaln, logsumexp

from fprior_jax._core.numerics import first_mean, safe_sqrt, update_if
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax.distributions import Distribution, Normal, StudentT

# Points go through in pieces that fit a cache, and so few wait for one whose quantile is slow.
PIECE = 2**18


class Mixture(Distribution):
    """Equally likely components along the first axis."""

    means: Array  # (components, outputs)
    noise: Array
    df: Array | None
    spreads: Array | None  # of the function within each component, under Gaussian noise

    @property
    def scales(self) -> Array:
        return self.noise if self.spreads is None else jnp.hypot(self.noise, self.spreads)

    @property
    def each(self) -> Distribution:
        return noise_around(self.means, self.scales, self.df)

    def density(self, y: Array) -> Array:
        return first_mean(self.each.density(y))

    def cdf(self, y: Array) -> Array:
        return self.tail(y, False)

    def tail(self, y: Array, upper: ArrayLike) -> Array:
        return first_mean(self.each.tail(y, upper))

    def log_tail(self, y: Array, upper: ArrayLike) -> Array:
        return logsumexp(self.each.log_tail(y, upper), axis=0) - jnp.log(len(self.means))

    def moments(self) -> tuple[Array, Array]:
        return mean(self), jnp.hypot(spread(self), noise(self))

    def joint_log_prob(self, y: Array) -> Array:
        return logsumexp(self.each.joint_log_prob(y)) - jnp.log(len(self.means))


def noise_around(means: ArrayLike, scales: ArrayLike, df: Array | None) -> Distribution:
    return Normal(means, scales) if df is None else StudentT(means, scales, df=df)


def mean(parts: Mixture) -> Array:
    return parts.means.mean(axis=0)


def spread(parts: Mixture) -> Array:
    within = 0 if parts.spreads is None else jnp.mean(parts.spreads**2, axis=0)
    return safe_sqrt(parts.means.var(axis=0) + within)


def noise(parts: Mixture) -> Array:
    return jnp.sqrt(jnp.mean(noise_around(0.0, parts.noise, parts.df).moments()[1] ** 2, axis=0))


def quantile(distribution: Distribution, tail: Array) -> Array:
    """The point with probability `tail` below it or, if that is negative, `-tail` above it."""
    return distribution.quantile(abs(tail), tail < 0)


def _mean_size(centre: Array, scale: Array, df: Array | None) -> Array:
    """E|centre + scale z|, averaged over the components."""
    z, standard = centre / scale, noise_around(0.0, 1.0, df)
    moment = standard.density(z) * (1 if df is None else (df + z**2) / (df - 1))
    return jnp.mean(centre * (2 * standard.cdf(z) - 1) + 2 * scale * moment, axis=0)


def crps(parts: Mixture, y: Array) -> Array:
    """E|X - y| - E|X - X'| / 2."""
    half = _by_pairs(parts) if parts.df is None else _area(parts)
    return _mean_size(y - parts.means, parts.scales, parts.df) - half


def _by_pairs(parts: Mixture) -> Array:
    """E|X - X'| / 2, from the difference of each two components, which for Gaussians is Gaussian.

    That of two t is taken for a t, whose scale is exact if theirs are equal or one is negligible.
    """

    def combined(scale: Array) -> Array:
        if (df := parts.df) is None:
            return jnp.hypot(parts.scales, scale)
        power = jnp.log(2) / (jnp.log(2) + betaln(0.5, df - 0.5) - betaln(0.5, df / 2))
        return (parts.scales**power + scale**power) ** (1 / power)

    def from_one(one: tuple[Array, Array]) -> Array:
        return _mean_size(parts.means - one[0], combined(one[1]), parts.df) / 2

    return jax.lax.map(from_one, (parts.means, parts.scales)).mean(axis=0)


def _area(parts: Mixture) -> Array:
    """The same as the integral of F (1 - F), on a grid that widens outwards, if one resolves F."""
    centre, width = mean(parts), jnp.hypot(spread(parts), parts.scales.mean(axis=0))

    def height(u: Array) -> Array:
        below = parts.cdf(centre + width * jnp.sinh(jnp.sinh(u)))
        return 5 * width * jnp.cosh(jnp.sinh(u)) * jnp.cosh(u) * below * (1 - below)

    def total(count: int, offset: float) -> Array:
        return jax.lax.map(height, 5 * (jnp.arange(count) + offset) / count - 2.5).mean(axis=0)

    def is_coarse(count: int, tolerance: float) -> Array:
        """Whether the grid's steps are too wide for the components that lie there."""
        steps = 5 / count * (1 + ((parts.means - centre) / width) ** 2)  # in widths, at most
        errors = steps * jnp.exp(-5 * parts.scales / (width * steps))
        return jnp.any(errors.mean(axis=0) > tolerance)

    def refined(count: int, area: Array) -> Array:
        return (area + total(count, 0.5)) / 2

    area = total(32, 0)
    for count in (32, 64):
        area = update_if(is_coarse(count, 1e-3), partial(refined, count), area)
    return update_if(is_coarse(128, 1e-2), lambda _: _by_pairs(parts), area)
