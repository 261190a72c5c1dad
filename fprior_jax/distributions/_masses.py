"""A few values, each with its probability, for use beside a continuous distribution."""

from typing import Any

import jax.numpy as jnp

from fprior_jax._core.numerics import safe_sqrt
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax.distributions._base import FromTails, Support


class PointMasses(FromTails):
    """In a `Mixture` with a continuous distribution, these make a hurdle model.

    Args:
        values: (values, targets), rising along the first axis. One with fewer repeats its last.
        log_weights: Their log probabilities, (values, points, targets).
        tolerances: How near to each value a y must be to count as it.
    """

    values: Array
    log_weights: Array
    tolerances: ArrayLike = 0.0

    @property
    def support(self) -> Support:
        tolerances = self.tolerances + 0 * self.values
        return Support(self.values[0], self.values[-1], atoms=(self.values, tolerances))

    def _gaps(self, y: Array) -> tuple[Any, Any]:
        """y less each value, (..., values, points, targets), and the tolerances."""
        y = jnp.broadcast_arrays(jnp.asarray(y, float), self.log_weights[0])[0]
        values, tolerances = jnp.broadcast_arrays(self.values, self.tolerances)
        return y[..., None, :, :] - values[:, None], tolerances[:, None]

    def has_mass(self, y: Array) -> Array:
        gaps, tolerances = self._gaps(y)
        return (abs(gaps) <= tolerances).any(axis=-3)

    def log_prob(self, y: Array) -> Array:
        gaps, tolerances = self._gaps(y)
        is_at = abs(gaps) <= tolerances
        is_first = is_at & (jnp.diff(self.values, axis=0, prepend=-jnp.inf) > 0)[:, None]
        found = jnp.where(is_first, self.log_weights, 0).sum(axis=-3)
        return jnp.where(is_at.any(axis=-3), found, -jnp.inf)

    def tail(self, y: Array, upper: ArrayLike) -> Array:
        gaps, tolerances = self._gaps(y)
        upper = jnp.asarray(upper)[..., None, :, :] if jnp.ndim(upper) > 1 else upper
        return jnp.where((gaps < -tolerances) == upper, jnp.exp(self.log_weights), 0).sum(axis=-3)

    def moments(self) -> tuple[Array, Array]:
        weights, values = jnp.exp(self.log_weights), self.values[:, None]
        mean = values[0] + jnp.sum(weights * (values - values[0]), axis=0)
        return mean, safe_sqrt(jnp.sum(weights * (values - mean) ** 2, axis=0))
