"""Predictions of positive amounts: a mixture of log-normal distributions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

from fprior_jax._core.numerics import safe_sqrt
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax.distributions import LogNormal
from fprior_jax.prediction._mixture import Mixture
from fprior_jax.prediction._regression import RegressionPrediction


class LogNormalPrediction(RegressionPrediction):
    """What the `LogNormal` likelihood predicts. The summaries are in y's units.

    `functions` are on the log scale, as the target is: each is the logarithm of a median.
    """

    def mean(self) -> Array:
        return self._summary(_mean)

    def epistemic_std(self) -> Array:
        return self._summary(_spread)

    def noise_std(self) -> Array:
        return self._summary(_noise)

    def _log_density(self, y: ArrayLike) -> Array:
        xp, logs, positive = self._logs(y)
        return xp.where(
            positive.all(axis=1), super()._log_density(logs) - logs.sum(axis=1), -np.inf
        )

    def _log_tail(self, y: Array, upper: Array) -> Array:
        xp, logs, positive = self._logs(y)
        return xp.where(positive, super()._log_tail(logs, upper), xp.where(upper, 0, -np.inf))

    def cdf(self, y: ArrayLike) -> Array:
        _, logs, positive = self._logs(self._everywhere_or_each(y))
        return super().cdf(logs) * self._shaped(positive)

    def _quantile(self, q: Array) -> Array:
        logs = super()._quantile(q)
        return (np if isinstance(logs, np.ndarray) else jnp).exp(logs)

    def crps(self, y: ArrayLike) -> Array:
        return self._summary(_crps, self._observed(y))

    def _summary(self, summary: Any, *args: Array) -> Array:
        return self._shaped(self._stretch(self._per_point(summary, *args)))

    def _logs(self, y: ArrayLike) -> tuple[Any, Array, Array]:
        y = self._observed(y)
        xp: Any = jnp if traced(self, y) or self.units is None else np
        return xp, xp.log(xp.where(y > 0, y, 1)), y > 0

    def _possible(self, low: Array, high: Array) -> tuple[Array, Array]:
        return low.clip(0), high

    def _expected(self) -> Array:
        return LogNormal(self.values, self.noise).moments()[0]

    def _around(self, key: Key, values: Array, scales: Array) -> Array:
        return LogNormal(values, scales).sample(key, values.shape)


def _means(parts: Mixture) -> Array:
    return LogNormal(parts.means, parts.scales).moments()[0]


def _mean(parts: Mixture) -> Array:
    return _means(parts).mean(axis=0)


def _relative_squares(parts: Mixture) -> tuple[Array, Array]:
    """Each component's mean over the mixture's, whose square cannot overflow; and its growth."""
    return _means(parts) / _mean(parts), jnp.expm1(parts.scales**2 - parts.noise**2)


def _spread(parts: Mixture) -> Array:
    ratios, growth = _relative_squares(parts)
    return _mean(parts) * safe_sqrt(ratios.var(axis=0) + jnp.mean(ratios**2 * growth, axis=0))


def _noise(parts: Mixture) -> Array:
    ratios, growth = _relative_squares(parts)
    terms = ratios**2 * (1 + growth) * jnp.expm1(parts.noise**2)
    return _mean(parts) * jnp.sqrt(terms.mean(axis=0))


def _crps(parts: Mixture, y: Array) -> Array:
    """E|X - y| - E|X - X'| / 2, each in closed form."""
    centres, scales, means = parts.means, parts.scales, _means(parts)
    z = (jnp.log(jnp.maximum(y, jnp.finfo(means.dtype).tiny)) - centres) / scales
    to_y = y * (2 * ndtr(z) - 1) + means * (1 - 2 * ndtr(z - scales))

    def half_between(one: tuple[Array, Array, Array]) -> Array:
        above = ndtr((one[0] + one[1] ** 2 - centres) / jnp.hypot(one[1], scales))
        return one[2] * (2 * above.mean(axis=0) - 1)

    return to_y.mean(axis=0) - jax.lax.map(half_between, (centres, scales, means)).mean(axis=0)
