"""Summaries of a mixture at one point, of Gaussians or of Student's t distributions.

`y` and `tail` are (outputs,).
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import betaln, logsumexp, ndtri

from fprior_jax._core.numerics import noise_log_prob, safe_sqrt, update_if
from fprior_jax._core.types import Array
from fprior_jax.prediction._noise import StandardNoise

# Points go through in pieces that fit a cache, and so few wait for one whose quantile is slow.
PIECE = 2**18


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


def log_prob(parts: Mixture, y: Array) -> Array:
    errors = jnp.where(jnp.isnan(y), 0, y) - parts.means
    terms = jnp.where(jnp.isnan(y), 0, noise_log_prob(errors, jnp.log(parts.scales), parts.df))
    return logsumexp(terms.sum(axis=1)) - jnp.log(len(parts.means))


def cdf(parts: Mixture, y: Array) -> Array:
    return jnp.mean(parts.weights * parts.standard.cdf((y - parts.means) / parts.scales), axis=0)


def _density(parts: Mixture, y: Array) -> Array:
    terms = jnp.exp(noise_log_prob((y - parts.means) / parts.scales, 0.0, parts.df))
    return jnp.mean(parts.weights * terms / parts.scales, axis=0)


def quantile(parts: Mixture, tail: Array) -> Array:
    """The point with probability `tail` below it or, if that is negative, `-tail` above it."""
    # Mirror an upper quantile into the lower tail, where probabilities keep their precision.
    sign = jnp.sign(tail)
    parts, level = parts._replace(means=sign * parts.means), sign * tail
    root = _lower_quantile(*jax.lax.stop_gradient((parts, level)))
    # The root's derivative, by the implicit function theorem.
    density = jax.lax.stop_gradient(jnp.maximum(_density(parts, root), 1e-30))
    return sign * _moving_with(root, (level - cdf(parts, root)) / density)


@jax.custom_jvp
def _moving_with(value: Array, other: Array) -> Array:
    """`value`, with the derivative of `other`, which XLA computes only if that is wanted."""
    return value


_moving_with.defjvps(None, lambda tangent, *_: tangent)


class _Search(NamedTuple):
    point: Array
    low: Array
    high: Array
    moved: Array  # the size of the latest step
    done: Array
    count: Any  # of steps; Any, as it hides tuple.count


def _lower_quantile(parts: Mixture, level: Array) -> Array:
    """Newton's method on log F, which bisects where a step leaves the bracket or fails to halve."""
    # The root lies between the least and the greatest of the components' own quantiles, and a t
    # quantile between the Gaussian one and the bound for 2 degrees of freedom.
    inner = ndtri(level)
    outer = inner if parts.df is None else -jax.lax.rsqrt(2 * level) * (level < 0.5)
    low = (parts.means + parts.scales * outer).min(0)
    high = (parts.means + parts.scales * inner).max(0)
    centre = jnp.mean(parts.weights * parts.means, axis=0)
    variance = jnp.mean(parts.weights * (parts.scales**2 + (parts.means - centre) ** 2), axis=0)
    precision = jnp.finfo(low.dtype)

    def improve(search: _Search) -> _Search:
        point, below = search.point, cdf(parts, search.point)
        error = jnp.log(level / below)
        step = error * below / _density(parts, point)
        low, high = (
            jnp.where(error > 0, point, search.low),
            jnp.where(error > 0, search.high, point),
        )
        is_sound = (low <= point + step) & (point + step <= high) & (2 * abs(step) <= search.moved)
        is_near = abs(error) < precision.eps**0.5 / 4  # one more step squares this error
        new = jnp.select([is_sound, is_near], [point + step, point], (low + high) / 2)
        new = jnp.where(search.done, point, new)
        done = search.done | is_near | (new == point)
        return _Search(new, low, high, abs(new - point), done, search.count + 1)

    def goes_on(search: _Search) -> Array:
        return ~search.done.all() & (search.count < 4 * precision.nmant)

    guess = jnp.clip(centre + jnp.sqrt(variance) * inner, low, high)
    first = _Search(guess, low, high, 2 * (high - low), jnp.zeros(low.shape, bool), 0)
    return jax.lax.while_loop(goes_on, improve, first).point


def _mean_size(centre: Array, scale: Array, standard: StandardNoise) -> Array:
    """E|centre + scale z|, averaged over the components."""
    z, df = centre / scale, standard.df
    moment = jnp.exp(noise_log_prob(z, 0.0, df)) * (1 if df is None else (df + z**2) / (df - 1))
    return jnp.mean(centre * (2 * standard.cdf(z) - 1) + 2 * scale * moment, axis=0)


def crps(parts: Mixture, y: Array) -> Array:
    """E|X - y| - E|X - X'| / 2."""
    half = _by_pairs(parts) if parts.df is None else _area(parts)
    return _mean_size(y - parts.means, parts.scales, parts.standard) - half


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
        return _mean_size(parts.means - one[0], combined(one[1]), parts.standard) / 2

    return jax.lax.map(from_one, (parts.means, parts.scales)).mean(axis=0)


def _area(parts: Mixture) -> Array:
    """The same as the integral of F (1 - F), on a grid that widens outwards, if one resolves F."""
    centre, width = mean(parts), jnp.hypot(spread(parts), parts.scales.mean(axis=0))

    def height(u: Array) -> Array:
        below = cdf(parts, centre + width * jnp.sinh(jnp.sinh(u)))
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
