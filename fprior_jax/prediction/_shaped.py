"""Predictions whose noise has several modes, bounds, or correlations between targets."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp, ndtr

from fprior_jax._core import checks
from fprior_jax._core.numerics import cholesky, in_pieces
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data.scaler import Scaler
from fprior_jax.prediction import _mixture
from fprior_jax.prediction._base import precise
from fprior_jax.prediction._law import Law, Observed, as_observed
from fprior_jax.prediction._noise import standard_noise
from fprior_jax.prediction._regression import RegressionPrediction

_NUM_NODES = 64  # on each side of y, for the CRPS


class ShapedPrediction(RegressionPrediction):
    """What `Mixture`, `Bounded` and `Correlated` predict.

    `functions` holds each draw's mean of y, and `noise` its standard deviation about that mean. At
    a limit, `log_prob` is the logarithm of the probability there, and an interval includes it.
    """

    _law: Law = dataclasses.field(kw_only=True)

    @classmethod
    def _of(cls, law: Law, flat: bool) -> Self:
        units = None if law.support is None else (0 * law.support.unit, law.support.unit)
        mean, std = law.moments()
        return cls(mean, std + 0 * mean, flat=flat, units=units, _law=law)

    def correlation(self) -> Array:
        """The posterior mean of the correlations in the targets' noise, (targets, targets)."""
        if self._law.correlation is None:
            return np.eye(self._shape()[3])
        return self._law.tied().mean(axis=(0, 1))

    def log_prob(self, y: ArrayLike) -> Array:
        if self._law.support is not None:
            return precise(self._log_prob(as_observed(self._observed(y, True), self._law.support)))
        y = self._to_standard(y, gaps=True)
        return self._density_in_units(self._log_prob(as_observed(y, None)), y)

    def cdf(self, y: ArrayLike) -> Array:
        y = self._everywhere_or_each(y)
        if (support := self._law.support) is None:
            return self._shaped(self._latent(_mixture.cdf, self._to_standard(y)))
        y = self._observed(y)
        below = self._latent(_mixture.cdf, support.to_latent(y)[0])
        return self._shaped(
            jnp.where(
                (y > support.high) | (support.sides(y) == 1),
                1,
                jnp.where(support.is_under(y), 0, below),
            )
        )

    def _quantile(self, q: Array) -> Array:
        return self._to_y(self._latent(_mixture.quantile, self._tails(q)))

    def crps(self, y: ArrayLike) -> Array:
        support = self._law.support
        if support is None:
            return self._shaped(self._stretch(self._latent(_crps, self._to_standard(y))))
        y = self._observed(y)
        xp: Any = jnp if traced(self, y) else np
        least = xp.where(support.bends, support.origin + 1e-6 * support.knee, -np.inf)
        inner = xp.clip(y, xp.maximum(support.low, least), support.high)
        scores = self._latent(_crps, support.to_latent(inner)[0], mapped=True)
        return self._shaped(self._stretch(scores) + abs(y - inner))

    def sample(self, key: Key, num_samples: int = 1) -> Array:
        pick_key, key = jax.random.split(checks.key(key))
        shape, (chains, draws, _, _) = (checks.count("num_samples", num_samples),), self._shape()
        picks = jax.random.randint(pick_key, shape, 0, chains * draws)
        return self._shaped(self._to_y(self._new(key, picks)))

    def _observe(self, key: Key) -> Array:
        shape = self._shape()
        return self._shaped(
            self._to_y(self._new(key, np.arange(shape[0] * shape[1])).reshape(shape))
        )

    def _narrowest_level(self, y: ArrayLike) -> Array:
        y, support = self._observed(y), self._law.support
        if support is None:
            return super()._narrowest_level(y)
        below, sides = self._latent(_mixture.cdf, support.to_latent(y)[0]), support.sides(y)
        at_limit = jnp.maximum(sides * (2 * below - 1), 0)
        return self._shaped(
            jnp.where(sides == 2, 1, jnp.where(sides, at_limit, abs(2 * below - 1)))
        )

    def _decoded(self, scaler: Scaler) -> RegressionPrediction:
        if self._law.support is None:
            return super()._decoded(scaler)
        return self.replace(columns=scaler.y_columns)

    def _picked(self, pick: Callable[[Any], Any]) -> Self:
        alone = self.replace(_law=self._law._replace(correlation=None))
        return super(ShapedPrediction, alone)._picked(pick)

    def _possible(self, low: Array, high: Array) -> tuple[Array, Array]:
        if (support := self._law.support) is None:
            return low, high
        return low.clip(support.to_y(np.array(-np.inf))), high.clip(None, support.high)

    def _to_y(self, z: Array) -> Array:
        support = self._law.support
        return self._from_standard(z) if support is None else support.to_y(precise(z))

    def _parts(self) -> list[Array]:
        """The weights, means and scales, (components, draws, points, targets)."""
        law, shape = self._law, self._shape()
        parts = jnp.exp(law.log_weights), law.means, jnp.exp(law.log_scales)
        full = (len(law.means), *shape)
        return [jnp.broadcast_to(part, full).reshape(full[0], -1, *shape[2:]) for part in parts]

    @jax.jit
    def _log_prob(self, y: Observed) -> Array:
        terms = self._law.log_prob(y)
        return logsumexp(terms, axis=(0, 1)) - np.log(terms.shape[0] * terms.shape[1])

    @partial(jax.jit, static_argnames=("summary", "mapped"))
    def _latent(
        self, summary: Callable[..., Array], argument: Array, mapped: bool = False
    ) -> Array:
        """A summary of the latent mixture over all draws, at each point."""
        by_point = [part.reshape(-1, *part.shape[2:]).swapaxes(0, 1) for part in self._parts()]
        noise, count = standard_noise(self._law.df), len(self._law.means)

        def one(weights: Array, means: Array, scales: Array, argument: Array) -> Array:
            parts = _mixture.Mixture(means, scales, noise, None, count * weights)
            return summary(parts, argument, *[self._law.support] * mapped)

        cost = 4 * by_point[0][0].size
        return in_pieces(
            lambda rows: jax.vmap(one)(*rows), [*by_point, argument], cost, _mixture.PIECE
        )

    @jax.jit
    def _new(self, key: Key, picks: Array) -> Array:
        """A latent observation under each of these draws, by inverting its distribution."""
        law, parts, shape = self._law, self._parts(), self._shape()
        noise = standard_noise(law.df)

        def at_point(weights: Array, means: Array, scales: Array, score: Array) -> Array:
            tail = jnp.where(score < 0, 1, -1) * ndtr(-jnp.abs(score))
            mixture = _mixture.Mixture(means, scales, noise, None, len(means) * weights)
            return _mixture.quantile(mixture, tail)

        def under(draw: tuple[Key, Array]) -> Array:
            scores = jax.random.normal(draw[0], shape[2:])
            if law.correlation is not None:
                scores @= cholesky(law.tied().reshape(-1, shape[3], shape[3])[draw[1]]).T
            weights, means, scales = (part[:, draw[1]] for part in parts)
            return jax.vmap(at_point, (1, 1, 1, 0))(weights, means, scales, scores)

        return jax.lax.map(under, (jax.random.split(key, len(picks)), picks))


def _crps(parts: _mixture.Mixture, z: Array, support: Any = None) -> Array:
    """The integral of F^2 below y and of (1 - F)^2 above it, on grids that widen outwards."""
    quartiles = jax.vmap(lambda tail: _mixture.quantile(parts, tail + 0 * z))(
        jnp.array([0.25, -0.25])
    )
    middle, width = quartiles.mean(axis=0), (quartiles[1] - quartiles[0]) / 2
    ends = [-5.5 + 0 * z, jnp.arcsinh((z - middle) / width), 5.5 + 0 * z]
    if support is not None:
        for end, limit in ((0, support.low), (2, support.high)):
            own = jnp.arcsinh((support.to_latent(limit)[0] - middle) / width)
            ends[end] = jnp.where(jnp.isfinite(limit), own, ends[end])
    starts = jnp.stack([jnp.minimum(ends[0], ends[1]), ends[1]])
    stops = jnp.stack([ends[1], jnp.maximum(ends[1], ends[2])])

    def area(node: Array) -> Array:
        u = starts + (stops - starts) * (node[0] + 1) / 2
        at, slope = middle + width * jnp.sinh(u), width * jnp.cosh(u) * (stops - starts) / 2
        if support is not None:
            slope *= jnp.where(support.bends, jax.nn.sigmoid(support.shift + support.scale * at), 1)
        below = jax.vmap(partial(_mixture.cdf, parts))(at)
        return node[1] * (slope[0] * below[0] ** 2 + slope[1] * (1 - below[1]) ** 2)

    nodes = np.transpose(np.polynomial.legendre.leggauss(_NUM_NODES)).astype(middle.dtype)
    return jax.lax.map(area, nodes).sum(axis=0)
