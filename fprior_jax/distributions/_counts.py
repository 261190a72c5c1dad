"""Distributions of counts."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.scipy.special import gammainc, gammaincc, gammaln

from fprior_jax._core.numerics import HALF_LOG_TWO_PI
from fprior_jax._core.random import gamma
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax.distributions._base import Distribution, Support
from fprior_jax.distributions._beta import incomplete_beta

_LARGE = 1e4  # jax.random.poisson is in float32, whose rounding spoils it at large rates


class _Counts(Distribution):
    log_mean: ArrayLike = dataclasses.field(kw_only=True)

    @property
    def support(self) -> Support:
        return Support(low=0.0, discrete=True)

    def _log_mass(self, y: Array, log_dispersion: Array | None) -> Array:
        terms = _count_log_prob(y, self.log_mean, log_dispersion)
        return jnp.where((y < 0) | (y > jnp.floor(y)), -jnp.inf, terms)

    def _factors(self, key: Key, shape: tuple[int, ...]) -> Array:
        """Draws of the factor on the rate."""
        return jnp.ones(shape)

    def sample(self, key: Key, shape: tuple[int, ...]) -> Array:
        rate_key, count_key, normal_key = jax.random.split(key, 3)
        rates = jnp.exp(self.log_mean) * self._factors(rate_key, shape)
        # Only this generator can draw from a Poisson.
        count_key = jax.random.key(jax.random.bits(count_key, (), "u4"), impl="threefry2x32")
        small = jax.random.poisson(count_key, jnp.minimum(rates, _LARGE))
        large = jnp.round(rates + jnp.sqrt(rates) * jax.random.normal(normal_key, shape))
        return jnp.where(rates < _LARGE, small, large)


class Poisson(_Counts):
    """Counts whose variance is their mean, `exp(log_mean)`."""

    def log_prob(self, y: Array) -> Array:
        return self._log_mass(y, None)

    def cdf(self, y: Array) -> Array:
        return jnp.where(y < 0, 0, gammaincc(_next(y), jnp.exp(self.log_mean)))

    def survival(self, y: Array) -> Array:
        return jnp.where(y < 0, 1, gammainc(_next(y), jnp.exp(self.log_mean)))

    def moments(self) -> tuple[Array, Array]:
        return jnp.exp(self.log_mean), jnp.exp(self.log_mean / 2)


class NegativeBinomial(_Counts):
    """Counts with the mean `m = exp(log_mean)` and the variance `m + exp(log_dispersion) * m^2`."""

    log_dispersion: ArrayLike = dataclasses.field(kw_only=True)

    def log_prob(self, y: Array) -> Array:
        return self._log_mass(y, self.log_dispersion)

    def cdf(self, y: Array) -> Array:
        share = jax.nn.sigmoid(-self.log_mean - self.log_dispersion)
        return jnp.where(y < 0, 0, incomplete_beta(jnp.exp(-self.log_dispersion), _next(y), share))

    def survival(self, y: Array) -> Array:
        share = jax.nn.sigmoid(self.log_mean + self.log_dispersion)
        return jnp.where(y < 0, 1, incomplete_beta(_next(y), jnp.exp(-self.log_dispersion), share))

    def moments(self) -> tuple[Array, Array]:
        mean = jnp.exp(self.log_mean)
        return mean, jnp.hypot(jnp.exp(self.log_mean / 2), mean * jnp.exp(self.log_dispersion / 2))

    def _factors(self, key: Key, shape: tuple[int, ...]) -> Array:
        dispersion = jnp.broadcast_to(jnp.exp(self.log_dispersion), shape)
        return dispersion * gamma(key, 1 / dispersion)


def _next(y: Array) -> Array:
    return jnp.floor(jnp.maximum(y, 0)) + 1.0


def _stirling(z: Array) -> Array:
    """log Gamma(z) less (z - 1/2) log z - z, which stays small however large z is."""
    small, large = jnp.minimum(z, 10), jnp.maximum(z, 10)
    series = HALF_LOG_TWO_PI + (1 - 1 / (30 * large**2)) / (12 * large) + large**-5 / 1260
    return jnp.where(z < 10, gammaln(small) - (small - 0.5) * jnp.log(small) + small, series)


def _count_log_prob(y: Array, log_mean: Array, log_dispersion: Array | None) -> Array:
    """The log mass, in terms of y's ratio to the mean, so that float32 serves for large counts."""
    count = jnp.maximum(y, 1)
    gap = log_mean - jnp.log(count)
    peak = -jnp.log(count) / 2 - _stirling(count)  # a Poisson's log mass at its own mean
    if log_dispersion is None:
        return jnp.where(y == 0, -jnp.exp(log_mean), peak - count * (jnp.expm1(gap) - gap))
    size = jnp.exp(-log_dispersion)
    peak += _stirling(count + size) - _stirling(size) - jnp.log1p(count / size) / 2
    # The fall from the peak is symmetric in these two, and its terms cancel least with the smaller.
    smaller, gap = jnp.where(count < size, count, size), jnp.where(count < size, gap, -gap)
    share = smaller / (count + size)
    near = jnp.log1p(share * jnp.expm1(jnp.minimum(gap, 30)))
    far = jnp.logaddexp(jnp.log1p(-share), jnp.log(share) + gap)
    fall = smaller * gap - (count + size) * jnp.where(gap < 30, near, far)
    return jnp.where(y == 0, -size * jax.nn.softplus(log_mean + log_dispersion), peak + fall)
