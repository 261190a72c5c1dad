"""Predictions of counts: a mixture of Poisson or of negative binomial distributions."""

import dataclasses
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from fprior_jax._core.component import static
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.numerics import in_pieces, safe_sqrt
from fprior_jax._core.tracing import in_float64, precise, traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax.distributions import Distribution, NegativeBinomial, Poisson, Support
from fprior_jax.prediction._crps import crps
from fprior_jax.prediction._regression import RegressionPrediction

_WALK = 64  # below this, adding up probabilities is quicker than the distribution function


def _components(log_means: Array, dispersions: Array | None) -> Distribution:
    if dispersions is None:
        return Poisson(log_mean=log_means)
    return NegativeBinomial(log_mean=log_means, log_dispersion=jnp.log(dispersions))


class _Counts(Distribution):
    """The components at some points, (components, points, outputs). Summaries drop that axis."""

    log_means: Array
    dispersions: Array | None

    @property
    def each(self) -> Distribution:
        return _components(self.log_means, self.dispersions)

    @property
    def support(self) -> Support:
        return self.each.support

    def moments(self) -> tuple[Array, Array]:
        return self.mean(), jnp.hypot(self.spread(), self.noise())

    def mean(self) -> Array:
        return jnp.exp(self.log_means).mean(axis=0)

    def spread(self) -> Array:
        return self.mean() * safe_sqrt((jnp.exp(self.log_means) / self.mean()).var(axis=0))

    def noise(self) -> Array:
        if self.dispersions is None:
            return jnp.sqrt(self.mean())
        excess = self.dispersions * (jnp.exp(self.log_means) / self.mean()) ** 2
        return self.mean() * jnp.sqrt(1 / self.mean() + excess.mean(axis=0))

    def joint_log_prob(self, y: Array) -> Array:
        return logsumexp(self.each.joint_log_prob(y), axis=0) - jnp.log(len(self.log_means))

    def log_tail(self, y: Array, upper: ArrayLike) -> Array:
        return logsumexp(self.each.log_tail(y, upper), axis=0) - jnp.log(len(self.log_means))

    def density(self, y: Array) -> Array:
        return self.each.density(y).mean(axis=0)

    def cdf(self, y: Array) -> Array:
        return jax.lax.cond(y.max() < _WALK, self._summed, lambda y: self.each.cdf(y).mean(0), y)

    def _summed(self, y: Array) -> Array:
        def add(k: Array, total: Array) -> Array:
            return total + (k <= y) * self.density(jnp.full_like(y, k))

        return jax.lax.fori_loop(0, y.max().astype(int) + 1, add, jnp.zeros_like(y))


class CountPrediction(RegressionPrediction):
    """What `Poisson` and `NegativeBinomial` predict. Quantiles and samples are whole numbers.

    `log_prob` is a log probability. An interval includes its ends, so it holds at least its level.
    `functions` are on the log scale, as the target is: each is the logarithm of a rate for an
    exposure of 1. `noise` is the dispersion.
    """

    poisson: bool = static(default=False, kw_only=True)
    offset: Array | None = dataclasses.field(default=None, kw_only=True)  # the log exposure

    def mean(self) -> Array:
        return self._summary(_Counts.mean)

    def epistemic_std(self) -> Array:
        return self._summary(_Counts.spread)

    def noise_std(self) -> Array:
        return self._summary(_Counts.noise)

    def _log_tail(self, y: Array, upper: Array) -> Array:
        return self._over_points(_Counts.log_tail, y, upper)

    def _log_density(self, y: ArrayLike) -> Array:
        log_prob = self._over_points(_Counts.joint_log_prob, self._observed(y))
        return log_prob if self.units is None else precise(log_prob)

    def cdf(self, y: ArrayLike) -> Array:
        """The probability of a new count of at most y, which may be one number for all."""
        return self._precise_summary(_Counts.cdf, self._observed(self._everywhere_or_each(y)))

    def _quantile(self, q: Array) -> Array:
        table = self.replace(flat=False)
        return table._precise_summary(_Counts.quantile, q + np.zeros(self._shape()[2:]))

    def crps(self, y: ArrayLike) -> Array:
        return self._precise_summary(crps, self._observed(y))

    def _summary(self, summary: Callable[..., Array]) -> Array:
        return self._shaped(self._stretch(self._over_points(summary)))

    def _precise_summary(self, summary: Callable[..., Array], argument: Array) -> Array:
        def compute(prediction: CountPrediction, argument: Array) -> Array:
            return prediction._over_points(summary, argument)

        bare = self.replace(units=None)
        result = compute(bare, argument) if traced(self) else in_float64(compute, bare, argument)
        return self._shaped(self._stretch(result))

    @partial(jit_if_large, static_argnums=1)
    def _over_points(self, summary: Callable[..., Array], *args: Array) -> Array:
        parts = [part.astype(float).swapaxes(0, 1) for part in self._components()]

        def piece(rows: list[Array]) -> Array:
            log_means, dispersions = (part.swapaxes(0, 1) for part in rows[:2])
            return summary(_Counts(log_means, None if self.poisson else dispersions), *rows[2:])

        return in_pieces(piece, [*parts, *args], 64 * parts[0][0].size)

    def _components(self) -> tuple[Array, Array]:
        log_rates, dispersions = super()._components()
        return log_rates if self.offset is None else log_rates + self.offset, dispersions

    def _possible(self, low: Array, high: Array) -> tuple[Array, Array]:
        return abs(-low.clip(0) // 1), high // 1

    def _expected(self) -> Array:
        return jnp.exp(self._components()[0]).reshape(self._shape())

    def _narrowest_level(self, y: ArrayLike) -> Array:
        y = self._observed(y)
        return jnp.maximum(jnp.maximum(2 * self.cdf(y - 1) - 1, 1 - 2 * self.cdf(y)), 0)

    def _around(self, key: Key, values: Array, scales: Array) -> Array:
        return _components(values, None if self.poisson else scales).sample(key, values.shape)
