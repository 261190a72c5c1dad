"""The normal distribution, Student's t, the log-normal and Weibull's."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln, log_ndtr, ndtri

from fprior_jax._core.numerics import noise_log_prob
from fprior_jax._core.random import student_t
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax.distributions._base import Distribution, FromTails, Support
from fprior_jax.distributions._student import student_cdf


class _Scaled(FromTails):
    """It takes a scale or its logarithm, since either loses range or time by way of the other."""

    loc: ArrayLike
    scale: ArrayLike | None = None
    log_scale: ArrayLike | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if (self.scale is None) == (self.log_scale is None):
            raise TypeError(f"{type(self).__name__} needs either scale or log_scale. Give one.")

    @property
    def _scale(self) -> Any:
        return self.scale if self.log_scale is None else jnp.exp(self.log_scale)

    @property
    def _log_scale(self) -> Any:
        return self.log_scale if self.scale is None else jnp.log(self.scale)

    def _standard(self, y: Array) -> Array:
        gap = y - self.loc
        return gap * jnp.exp(-self._log_scale) if self.scale is None else gap / self.scale

    def widened(self, std: Array) -> Self:
        return self.replace(scale=jnp.sqrt(self._scale**2 + std**2), log_scale=None)


class Normal(_Scaled):
    """The Gaussian distribution.

    Args:
        loc: The mean.
        scale: The standard deviation.
        log_scale: Its logarithm, in its place.
    """

    def log_prob(self, y: Array) -> Array:
        return noise_log_prob(y - self.loc, self._log_scale)

    def density(self, y: Array) -> Array:
        return jnp.exp(noise_log_prob(self._standard(y), 0.0)) / self._scale

    def tail(self, y: Array, upper: ArrayLike) -> Array:
        return jax.lax.erfc(jnp.where(upper, 1, -1) * self._standard(y) * 0.5**0.5) / 2

    def log_tail(self, y: Array, upper: ArrayLike) -> Array:
        return log_ndtr(jnp.where(upper, -1, 1) * self._standard(y))

    def quantile(self, level: ArrayLike, upper: ArrayLike = False) -> Array:
        return self.loc + self._scale * jnp.where(upper, -1, 1) * ndtri(level)

    def moments(self) -> tuple[Array, Array]:
        return self.loc, self._scale

    def sample(self, key: Key, shape: tuple[int, ...]) -> Array:
        return self.loc + self._scale * jax.random.normal(key, shape)


class StudentT(_Scaled):
    """Student's t distribution.

    Args:
        loc: The centre.
        scale: The standard deviation is `scale * sqrt(df / (df - 2))`.
        log_scale: The scale's logarithm, in its place.
        df: Degrees of freedom, above 2. `cdf` is quick if they are the same at every point, and
            has no derivative in them.
    """

    df: ArrayLike = dataclasses.field(kw_only=True)

    def log_prob(self, y: Array) -> Array:
        return noise_log_prob(y - self.loc, self._log_scale, self.df)

    def density(self, y: Array) -> Array:
        return jnp.exp(noise_log_prob(self._standard(y), 0.0, self.df)) / self._scale

    def tail(self, y: Array, upper: ArrayLike) -> Array:
        return student_cdf(self._standard(y), jnp.where(upper, -1.0, 1.0), self.df)

    def moments(self) -> tuple[Array, Array]:
        return self.loc, self._scale * jnp.sqrt(self.df / (self.df - 2))

    def sample(self, key: Key, shape: tuple[int, ...]) -> Array:
        return self.loc + self._scale * student_t(key, self.df, shape)


class LogNormal(_Scaled):
    """Positive amounts whose logarithm is `Normal(loc, scale)`. It takes the same arguments."""

    @property
    def _logs(self) -> Normal:
        return Normal(self.loc, self.scale, log_scale=self.log_scale)

    @property
    def support(self) -> Support:
        return Support(low=0.0)

    def log_prob(self, y: Array) -> Array:
        logs = jnp.log(jnp.where(y <= 0, 1, y))
        return jnp.where(y <= 0, -jnp.inf, self._logs.log_prob(logs) - logs)

    def tail(self, y: Array, upper: ArrayLike) -> Array:
        return jnp.where(y <= 0, upper, self._logs.tail(jnp.log(jnp.where(y <= 0, 1, y)), upper))

    def log_tail(self, y: Array, upper: ArrayLike) -> Array:
        logs = self._logs.log_tail(jnp.log(jnp.where(y <= 0, 1, y)), upper)
        return jnp.where(y <= 0, jnp.where(upper, 0, -jnp.inf), logs)

    widened = Distribution.widened  # type: ignore[assignment]

    def quantile(self, level: ArrayLike, upper: ArrayLike = False) -> Array:
        return jnp.exp(self._logs.quantile(level, upper))

    def moments(self) -> tuple[Array, Array]:
        mean = jnp.exp(self.loc + self._scale**2 / 2)
        return mean, mean * jnp.sqrt(jnp.expm1(self._scale**2))

    def sample(self, key: Key, shape: tuple[int, ...]) -> Array:
        return jnp.exp(self._logs.sample(key, shape))


class Weibull(FromTails):
    """Lifetimes, which outlast y with the probability `exp(-(y / scale)^shape)`.

    Args:
        log_scale: The logarithm of the scale, by which 63% have ended.
        shape: Above 1 the hazard rises with age, and below 1 it falls.
    """

    log_scale: ArrayLike
    shape: ArrayLike

    @property
    def support(self) -> Support:
        return Support(low=0.0)

    def _log_hazard(self, y: Array) -> Array:
        """Of the cumulative hazard. Past 30 it grows slowly, so that no gradient overflows."""
        logs = self.shape * (jnp.log(jnp.where(y <= 0, 1, y)) - self.log_scale)
        return jnp.minimum(logs, 30) + jnp.log1p(jnp.maximum(logs - 30, 0))

    def log_prob(self, y: Array) -> Array:
        logs = self._log_hazard(y)
        logs += jnp.log(self.shape / jnp.where(y <= 0, 1, y)) - jnp.exp(logs)
        return jnp.where(y <= 0, -jnp.inf, logs)

    def tail(self, y: Array, upper: ArrayLike) -> Array:
        hazard = jnp.where(y <= 0, 0, jnp.exp(self._log_hazard(y)))
        return jnp.where(upper, jnp.exp(-hazard), -jnp.expm1(-hazard))

    def log_tail(self, y: Array, upper: ArrayLike) -> Array:
        logs = self._log_hazard(y)
        ended = jnp.log(-jnp.expm1(-jnp.exp(jnp.maximum(logs, -15)))) + jnp.minimum(logs + 15, 0)
        return jnp.where(
            y <= 0, jnp.where(upper, 0, -jnp.inf), jnp.where(upper, -jnp.exp(logs), ended)
        )

    def quantile(self, level: ArrayLike, upper: ArrayLike = False) -> Array:
        hazard = -jnp.where(upper, jnp.log(level), jnp.log1p(-level))
        return jnp.exp(self.log_scale + jnp.log(hazard) / self.shape)

    def moments(self) -> tuple[Array, Array]:
        step = 1 / self.shape
        first, second = gammaln(1 + step), gammaln(1 + 2 * step)
        # For a large shape the difference would be all rounding, so its series serves.
        series = step**2 * (1.644934 - step * (2.404114 - 3.788131 * step))
        mean = jnp.exp(self.log_scale + first)
        return mean, mean * jnp.sqrt(jnp.expm1(jnp.where(step < 0.05, series, second - 2 * first)))

    def sample(self, key: Key, shape: tuple[int, ...]) -> Array:
        return jnp.exp(self.log_scale - jax.random.gumbel(key, shape) / self.shape)
