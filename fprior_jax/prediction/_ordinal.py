"""Predictions of a target with few values, such as a rating: a probability for each."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from fprior_jax._core import checks
from fprior_jax._core.tracing import precise, traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data.outcomes import LOG_UNLISTED, places_of, tolerance
from fprior_jax._data.scaler import Scaler
from fprior_jax.distributions import Ordinal
from fprior_jax.prediction._regression import RegressionPrediction


class OrdinalPrediction(RegressionPrediction):
    """What the `Ordinal` likelihood predicts. Quantiles and samples are among `outcomes`.

    `log_prob` is a log probability; any value that is not an outcome gets one in a million. An
    interval includes its ends, so it holds at least its level. `functions` holds each draw's mean.

    Attributes:
        outcomes: The possible values of y, rising.
    """

    _: dataclasses.KW_ONLY
    outcomes: Array
    _places: Ordinal  # of y's position among the outcomes
    _log_probs: Array  # (points, values)

    @classmethod
    def of(cls, draws: Ordinal, flat: bool) -> Self:
        """From a distribution whose `loc`, `scale` and `cuts` are (chains, draws, ...)."""
        outcomes = jnp.asarray(draws.outcomes)
        unit, count = outcomes[-1] - outcomes[0], np.prod(draws.loc.shape[:2])
        mean, std = draws.replace(outcomes=(outcomes - outcomes[0]) / unit).moments()
        places = draws.replace(outcomes=jnp.arange(len(outcomes)))
        logs = jax.lax.map(lambda k: logsumexp(places.log_prob(k), axis=(0, 1, 3)), places.outcomes)
        own: dict[str, Any] = {"_places": places, "_log_probs": logs.T - np.log(count)}
        return cls(mean, std, flat=flat, units=(outcomes[:1], unit[None]), outcomes=outcomes, **own)

    def probs(self) -> Array:
        """The probability of each of `outcomes`, (points, values)."""
        self._shape()
        probs = self._numpy().exp(precise(self._log_probs))
        return probs / probs.sum(axis=1, keepdims=True)

    def _log_tail(self, y: Array, upper: Array) -> Array:
        xp, slack = self._numpy(y, upper), tolerance(self.outcomes)
        chosen = xp.where(upper, self.outcomes >= y - slack, self.outcomes <= y + slack)
        return xp.log(xp.maximum(self._mass(chosen), np.exp(LOG_UNLISTED)))

    def _log_density(self, y: ArrayLike) -> Array:
        xp = self._numpy(y)
        places, listed = places_of(self._observed(y)[:, 0], self.outcomes)
        found = xp.take_along_axis(precise(self._log_probs), places[:, None], axis=1)[:, 0]
        return xp.where(listed, found, LOG_UNLISTED)

    def cdf(self, y: ArrayLike) -> Array:
        """The probability of a new observation of at most y, which may be one number for all."""
        y = self._observed(self._everywhere_or_each(y))
        return self._shaped(self._mass(self.outcomes <= y + tolerance(self.outcomes)))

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
        loc, scale, cuts = (
            part.reshape(-1, *part.shape[2:])[picks]
            for part in (self._places.loc, self._places.scale, self._places.cuts)
        )
        return self._new(key, self._places.replace(loc=loc, scale=scale, cuts=cuts))

    def _observe(self, key: Key) -> Array:
        return self._new(key, self._places)

    def _new(self, key: Key, places: Ordinal) -> Array:
        return self._shaped(self._outcomes(places.sample(key, places.loc.shape)))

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
        y, slack = self._observed(y), tolerance(self.outcomes)
        under, over = self.outcomes < y - slack, self.outcomes > y + slack
        xp = self._numpy(y)
        return self._shaped(xp.maximum(2 * xp.maximum(self._mass(under), self._mass(over)) - 1, 0))

    def _decoded(self, scaler: Scaler) -> RegressionPrediction:
        return self.replace(columns=scaler.y_columns)

    def _picked(self, pick: Callable[[Any], Any]) -> Self:
        return self.replace(flat=True)

    def _numpy(self, *others: Any) -> Any:
        return jnp if traced(self, others) else np
