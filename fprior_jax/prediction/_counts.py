"""Predictions of counts: a mixture of Poisson or of negative binomial distributions."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betainc, gammaincc, gammaln, logsumexp

from fprior_jax._core.component import static
from fprior_jax._core.numerics import HALF_LOG_TWO_PI, in_pieces, safe_sqrt
from fprior_jax._core.random import gamma
from fprior_jax._core.tracing import in_float64, traced
from fprior_jax._core.types import Array, ArrayLike, Key, PyTree
from fprior_jax.prediction._base import precise
from fprior_jax.prediction._regression import RegressionPrediction

_WALK = 64  # below this, adding up probabilities is quicker than the distribution function
_LARGE = 1e4  # jax.random.poisson is in float32, whose rounding spoils it at large rates
_NUM_LEVELS = 128


def _stirling(z: Array) -> Array:
    """log Gamma(z) less (z - 1/2) log z - z, which stays small however large z is."""
    small, large = jnp.minimum(z, 10), jnp.maximum(z, 10)
    series = HALF_LOG_TWO_PI + (1 - 1 / (30 * large**2)) / (12 * large) + large**-5 / 1260
    return jnp.where(z < 10, gammaln(small) - (small - 0.5) * jnp.log(small) + small, series)


def count_log_prob(y: Array, log_mean: Array, log_dispersion: Array | None) -> Array:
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


class _Counts(NamedTuple):
    """The components at some points, (components, points, outputs). Summaries drop that axis."""

    log_means: Array
    dispersions: Array | None

    def log_probs(self, y: Array) -> Array:
        logs = None if self.dispersions is None else jnp.log(self.dispersions)
        return count_log_prob(y, self.log_means, logs)

    def mean(self) -> Array:
        return jnp.exp(self.log_means).mean(axis=0)

    def spread(self) -> Array:
        return self.mean() * safe_sqrt((jnp.exp(self.log_means) / self.mean()).var(axis=0))

    def noise(self) -> Array:
        if self.dispersions is None:
            return jnp.sqrt(self.mean())
        excess = self.dispersions * (jnp.exp(self.log_means) / self.mean()) ** 2
        return self.mean() * jnp.sqrt(1 / self.mean() + excess.mean(axis=0))

    def log_prob(self, y: Array) -> Array:
        terms = jnp.where((y >= 0) & (y == jnp.round(y)), self.log_probs(y), -jnp.inf)
        return logsumexp(terms.sum(axis=2), axis=0) - jnp.log(len(terms))

    def cdf(self, y: Array) -> Array:
        y = jnp.floor(y)
        return jax.lax.cond(y.max() < _WALK, self._summed, self._closed_form, y)

    def _summed(self, y: Array) -> Array:
        def add(k: Array, total: Array) -> Array:
            return total + (k <= y) * self._mass(jnp.full_like(y, k))

        return jax.lax.fori_loop(0, y.max().astype(int) + 1, add, jnp.zeros_like(y))

    def _closed_form(self, y: Array) -> Array:
        means, count = jnp.exp(self.log_means), jnp.maximum(y, 0) + 1
        if self.dispersions is None:
            below = gammaincc(count, means)
        else:
            below = betainc(1 / self.dispersions, count, 1 / (1 + self.dispersions * means))
        return (y >= 0) * below.mean(axis=0)

    def _mass(self, y: Array) -> Array:
        return jnp.exp(self.log_probs(y)).mean(axis=0)

    def quantile(self, level: Array) -> Array:
        """The least count whose distribution function reaches `level`: bisect, and then walk."""
        mean, std = self.mean(), jnp.hypot(self.spread(), self.noise())
        odds = jnp.sqrt(level / (1 - level))  # Cantelli's inequality brackets the answer
        low, high = jnp.maximum(jnp.floor(mean - std / odds) - 1, -1), jnp.ceil(mean + std * odds)
        low, high = jax.lax.stop_gradient((low, high))
        counts: _Counts = jax.lax.stop_gradient(self)

        def is_wide(bounds: PyTree) -> Array:
            resolution = 4 * jnp.finfo(mean.dtype).eps * bounds[1]
            return jnp.any(bounds[1] - bounds[0] > jnp.maximum(_WALK, resolution))

        def halve(bounds: PyTree) -> PyTree:
            middle = jnp.floor((bounds[0] + bounds[1]) / 2)
            below = counts.cdf(middle) < level
            return jnp.where(below, middle, bounds[0]), jnp.where(below, bounds[1], middle)

        def is_short(carry: PyTree) -> Array:
            return jnp.any((carry[2] < level) & (carry[1] < high)) & (carry[0] < _WALK)

        def step(carry: PyTree) -> PyTree:
            steps, k, total = carry
            short = (total < level) & (k < high)
            return steps + 1, k + short, total + short * counts._mass(k + 1)

        low, high = jax.lax.while_loop(is_wide, halve, (low, high))
        return jax.lax.while_loop(is_short, step, (jnp.int32(0), low, counts.cdf(low)))[1]

    def crps(self, y: Array) -> Array:
        """The integral of (F(k) - [y <= k])^2, over at most `_NUM_LEVELS` runs of counts."""
        low, high = (self.quantile(jnp.full_like(y, level)) for level in (1e-4, 1 - 1e-4))
        width = jnp.ceil((high - low + 1) / _NUM_LEVELS)

        def add(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            start, (total, before) = low + i * width, carry
            after = jax.lax.cond(
                width.max() == 1,
                lambda: before + self._mass(start),
                lambda: self._closed_form(start + width - 1),
            )
            level = after - (after - before) * (width - 1) / (2 * width)
            under = jnp.clip(y - start, 0, width)
            return total + under * level**2 + (width - under) * (1 - level) ** 2, after

        num_runs = jnp.ceil((high - low + 1) / width).max().astype(int)
        total, _ = jax.lax.fori_loop(0, num_runs, add, (jnp.zeros_like(y), self.cdf(low - 1)))
        return total + jnp.maximum(low - y, 0) + jnp.maximum(y - low - num_runs * width, 0)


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

    def log_prob(self, y: ArrayLike) -> Array:
        log_prob = self._over_points(_Counts.log_prob, self._observed(y))
        return log_prob if self.units is None else precise(log_prob)

    def cdf(self, y: ArrayLike) -> Array:
        """The probability of a new count of at most y, which may be one number for all."""
        return self._precise_summary(_Counts.cdf, self._observed(self._everywhere_or_each(y)))

    def _quantile(self, q: Array) -> Array:
        table = self.replace(flat=False)
        return table._precise_summary(_Counts.quantile, q + np.zeros(self._shape()[2:]))

    def crps(self, y: ArrayLike) -> Array:
        return self._precise_summary(_Counts.crps, self._observed(y))

    def _summary(self, summary: Callable[..., Array]) -> Array:
        return self._shaped(self._stretch(self._over_points(summary)))

    def _precise_summary(self, summary: Callable[..., Array], argument: Array) -> Array:
        def compute(prediction: CountPrediction, argument: Array) -> Array:
            return prediction._over_points(summary, argument)

        bare = self.replace(units=None)
        result = compute(bare, argument) if traced(self) else in_float64(compute, bare, argument)
        return self._shaped(self._stretch(result))

    @partial(jax.jit, static_argnums=1)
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
        rate_key, count_key, normal_key = jax.random.split(key, 3)
        rates = jnp.exp(values) * (1 if self.poisson else scales * gamma(rate_key, 1 / scales))
        # Only this generator can draw from a Poisson.
        count_key = jax.random.key(jax.random.bits(count_key, (), "u4"), impl="threefry2x32")
        small = jax.random.poisson(count_key, jnp.minimum(rates, _LARGE))
        large = jnp.round(rates + jnp.sqrt(rates) * jax.random.normal(normal_key, rates.shape))
        return jnp.where(rates < _LARGE, small, large)
