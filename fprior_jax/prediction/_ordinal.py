"""Predictions of a target with few values, such as a rating: a probability for each."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from fprior_jax._core import checks
from fprior_jax._core.numerics import safe_sqrt
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data.scaler import Scaler
from fprior_jax.prediction._base import precise
from fprior_jax.prediction._regression import RegressionPrediction

LOG_UNLISTED = float(np.log(1e-6))
_FAR = 1e6  # stands for an infinite cut


class Latent(NamedTuple):
    """y is the value whose cell holds `centre + scale * logistic noise`."""

    centre: Array  # (..., points)
    scale: Array
    cuts: Array  # (..., values - 1), rising

    def log_mass(self, places: Array) -> Array:
        """Of the value at one place, or at each point's own."""
        far = jnp.full((*self.cuts.shape[:-1], 1), _FAR)
        edges = jnp.concatenate([-far, self.cuts, far], axis=-1)
        low, high = (edges[..., jnp.atleast_1d(places) + step] for step in (0, 1))
        inside = jax.nn.log_sigmoid((high - self.centre) / self.scale)
        inside += jax.nn.log_sigmoid((self.centre - low) / self.scale)
        return inside + jnp.log(-jnp.expm1((low - high) / self.scale))


def places_of(y: Array, outcomes: Array) -> tuple[Array, Array]:
    """The position of the outcome nearest to each y, and whether y is that one."""
    distances: Any = abs(y[:, None] - outcomes)
    return distances.argmin(axis=1), distances.min(axis=1) <= _tolerance(outcomes)


def _tolerance(outcomes: Array) -> Array:
    return 1e-3 * (outcomes[1:] - outcomes[:-1]).min()


class OrdinalPrediction(RegressionPrediction):
    """What the `Ordinal` likelihood predicts. Quantiles and samples are among `outcomes`.

    `log_prob` is a log probability; any value that is not an outcome gets one in a million. An
    interval includes its ends, so it holds at least its level. `functions` holds each draw's mean.

    Attributes:
        outcomes: The possible values of y, rising.
    """

    _: dataclasses.KW_ONLY
    outcomes: Array
    _latent: Latent
    _log_probs: Array  # (points, values)

    @classmethod
    def _of(cls, latent: Latent, outcomes: Array, flat: bool) -> Self:
        outcomes = jnp.asarray(outcomes)
        unit, count = outcomes[-1] - outcomes[0], np.prod(latent.centre.shape[:2])
        standard = (outcomes - outcomes[0]) / unit
        # Moments are taken about the median, or else rounding would swallow a small variance.
        median = standard[jnp.sum(latent.centre[..., None] > latent.cuts[..., None, :], axis=-1)]

        def add(sums: jax.Array, place: Array) -> tuple[jax.Array, Array]:
            log_mass, gap = latent.log_mass(place), standard[place] - median
            sums += jnp.exp(log_mass) * jnp.stack([gap, gap**2])
            return sums, logsumexp(log_mass, axis=(0, 1)) - np.log(count)

        start = jnp.zeros((2, *median.shape))
        (first, second), log_probs = jax.lax.scan(add, start, jnp.arange(len(outcomes)))
        mean, std = median + first, safe_sqrt(jnp.maximum(second - first**2, 1e-12))
        own: dict[str, Any] = {"outcomes": outcomes, "_latent": latent, "_log_probs": log_probs.T}
        units = outcomes[:1], unit[None]
        return cls(mean[..., None], std[..., None], flat=flat, units=units, **own)

    def probs(self) -> Array:
        """The probability of each of `outcomes`, (points, values)."""
        self._shape()
        probs = self._numpy().exp(precise(self._log_probs))
        return probs / probs.sum(axis=1, keepdims=True)

    def log_prob(self, y: ArrayLike) -> Array:
        xp = self._numpy(y)
        places, listed = places_of(self._observed(y)[:, 0], self.outcomes)
        found = xp.take_along_axis(precise(self._log_probs), places[:, None], axis=1)[:, 0]
        return xp.where(listed, found, LOG_UNLISTED)

    def cdf(self, y: ArrayLike) -> Array:
        """The probability of a new observation of at most y, which may be one number for all."""
        y = self._observed(self._everywhere_or_each(y))
        return self._shaped(self._mass(self.outcomes <= y + _tolerance(self.outcomes)))

    def _quantile(self, q: Array) -> Array:
        places = (self.probs().cumsum(axis=1)[:, :-1] < q).sum(axis=1, keepdims=True)
        return self._outcomes(places)

    def crps(self, y: ArrayLike) -> Array:
        y, probs = self._observed(y), self.probs()
        below, gaps = probs.cumsum(axis=1)[:, :-1], self.outcomes[1:] - self.outcomes[:-1]
        scores = (probs * abs(self.outcomes - y)).sum(axis=1) - (below * (1 - below)) @ gaps
        return self._shaped(scores[:, None])

    def sample(self, key: Key, num_samples: int = 1) -> Array:
        pick_key, key = jax.random.split(checks.key(key))
        shape = (checks.count("num_samples", num_samples),)
        picks = jax.random.randint(pick_key, shape, 0, np.prod(self._shape()[:2]))
        return self._new(
            key, jax.tree.map(lambda a: a.reshape(-1, a.shape[-1])[picks], self._latent)
        )

    def _observe(self, key: Key) -> Array:
        return self._new(key, self._latent)

    def _new(self, key: Key, latent: Latent) -> Array:
        z = latent.centre + latent.scale * jax.random.logistic(key, latent.centre.shape)
        places = jnp.sum(z[..., None] > latent.cuts[..., None, :], axis=-1, keepdims=True)
        return self._shaped(self._outcomes(places))

    def _outcomes(self, places: Array) -> Array:
        return self._numpy(places).asarray(self.outcomes)[places]

    def _possible(self, low: Array, high: Array) -> tuple[Array, Array]:
        under = (self.outcomes[:-1] < low).sum(axis=1, keepdims=True)
        return self._outcomes(under), self._outcomes(
            (self.outcomes[1:] <= high).sum(1, keepdims=True)
        )

    def _mass(self, chosen: Array) -> Array:
        return (self.probs() * chosen).sum(axis=1, keepdims=True)

    def _narrowest_level(self, y: ArrayLike) -> Array:
        y, tolerance = self._observed(y), _tolerance(self.outcomes)
        under, over = self.outcomes < y - tolerance, self.outcomes > y + tolerance
        xp = self._numpy(y)
        return self._shaped(xp.maximum(2 * xp.maximum(self._mass(under), self._mass(over)) - 1, 0))

    def _decoded(self, scaler: Scaler) -> RegressionPrediction:
        return self.replace(columns=scaler.y_columns)

    def _picked(self, pick: Callable[[Any], Any]) -> Self:
        return self.replace(flat=True)

    def _numpy(self, *others: Any) -> Any:
        return jnp if traced(self, others) else np
