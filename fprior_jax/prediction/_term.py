"""The posterior of one term of a function, which has no noise."""

from typing import Any, Self

import jax.numpy as jnp

from fprior_jax._core.types import Array
from fprior_jax.prediction._regression import Moments, RegressionPrediction


class TermPrediction(RegressionPrediction):
    """What `Model.components` returns for each term. Its `interval` is the term's own band.

    It is on the scale of the target: under a link, such as that of counts, a logarithm or a logit.
    """

    @classmethod
    def of(cls, values: Array, moments: Moments | None, **options: Any) -> Self:
        """Where `moments` has Gaussians of no spread, as at a pinned value, they get the least."""
        if moments is not None:
            least = 1e-7 * jnp.abs(moments.means) + 1e-18
            moments = Moments(moments.means, jnp.maximum(moments.spreads, least), jnp.zeros(()))
        return cls(values, jnp.zeros(()), moments=moments, **options)

    def _quantile(self, q: Array) -> Array:
        if self.moments is not None:
            return super()._quantile(q)
        return self._from_standard(jnp.quantile(self._components()[0], q, axis=0))
