"""Predictions of a target of which some values have a probability of their own."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.tracing import precise, traced
from fprior_jax._core.types import Array
from fprior_jax._data.scaler import Scaler
from fprior_jax.distributions import Distribution
from fprior_jax.prediction._regression import RegressionPrediction
from fprior_jax.prediction._shaped import ShapedPrediction


class SemicontinuousPrediction(ShapedPrediction):
    """What the `Semicontinuous` likelihood predicts.

    At one of `outcomes`, `log_prob` is a log probability, and elsewhere a log density. A quantile
    or a sample that falls on one is exactly that value. An interval includes its ends, so it
    holds at least its level.
    """

    _: dataclasses.KW_ONLY
    _values: Any = None  # the outcomes and their tolerances, each (outcomes, targets), in y's units
    _floor: Any = None

    @property
    def outcomes(self) -> Array:
        """The values with a probability of their own, rising. Of several targets, pick one."""
        values = self._of_one_target()
        if traced(values):
            return values
        return np.unique(values[~np.isnan(values)])

    def probs(self) -> Array:
        """The probability of each of `outcomes`, (points, values). Any other y has the rest."""
        standard = self.outcomes / self.units[1]  # type: ignore[index]
        return precise(self._mixed(_masses, standard + np.zeros((self._shape()[2], 1))))

    def _of_one_target(self) -> Array:
        if (count := self._values[0].shape[1]) > 1:
            raise ValueError(
                f"y has {count} targets, each with its own outcomes. Use target(name)."
            )
        return self._values[0][:, 0]

    def _to_y(self, z: Array) -> Array:
        y, (values, tolerances) = self._from_standard(z), self._values
        xp: Any = jnp if traced(self, z) else np
        for value, tolerance in zip(values, tolerances, strict=True):
            y = xp.where(abs(y - value) <= tolerance, value, y)
        return y

    def _density_in_units(self, log_prob: Array, y: Array) -> Array:
        """A probability has no units."""
        xp: Any = jnp if traced(self, y) else np
        values, tolerances = self._values
        is_at = xp.any(abs(self._from_standard(y)[:, None] - values) <= tolerances, axis=1)
        return super()._density_in_units(log_prob, xp.where(is_at, np.nan, y))

    def _possible(self, low: Array, high: Array) -> tuple[Array, Array]:
        return low.clip(self._floor), high

    def _decoded(self, scaler: Scaler) -> RegressionPrediction:
        return self.replace(columns=scaler.y_columns)


def _masses(mixture: Distribution, values: Array) -> Array:
    """At each column of values (points, values), each of which is an outcome."""
    return jax.lax.map(lambda y: mixture.density(y[:, None])[:, 0], values.T).T
