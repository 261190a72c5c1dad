"""The map from an unbounded latent number to a target that is positive, skewed or limited.

    y = clip(origin + knee * softplus(shift + scale * z), low, high)

Under the knee z acts on the logarithm of y, and above it on y itself. So Student's t noise in z,
whose exponential would have no mean, gives y a finite mean and variance.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from fprior_jax._core.component import Component, static
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array


class Support(Component):
    """Each field is (targets,). It computes in float64 on the host, unless something is traced.

    Attributes:
        low, high: Limits at which y piles up, or infinities.
        bends: Whether the softplus is there. Without it, `knee` is just a unit.
    """

    low: Array
    high: Array
    bends: Array
    origin: Array
    knee: Array
    shift: Array
    scale: Array
    is_limited: bool = static(default=True)  # False spares the work if no target has a limit

    def _numpy(self, *others: Array) -> Any:
        return jnp if traced(self, others) else np

    @property
    def unit(self) -> Array:
        """The size of y."""
        return self.knee * self.scale

    def to_y(self, z: Array) -> Array:
        xp, t = self._numpy(z), self.shift + self.scale * z
        y = self.origin + self.knee * xp.where(self.bends, xp.logaddexp(t, 0), t)
        return xp.clip(y, self.low, self.high)

    def to_latent(self, y: Array) -> tuple[Array, Array]:
        """z, and the logarithm of its slope in y. Both are finite, even if y is not possible."""
        xp = self._numpy(y)
        u = (xp.where(xp.isfinite(y), y, self.origin + self.knee) - self.origin) / self.knee
        log_share = xp.where(self.bends, xp.log(-xp.expm1(-xp.where(u > 0, u, 1))), 0)
        return (u + log_share - self.shift) / self.scale, -log_share - xp.log(self.unit)

    def is_under(self, y: Array) -> Array:
        """Whether y is below all that is possible."""
        return ((y < self.low) & ~self._is_at(y, self.low)) | (self.bends & (y <= self.origin))

    def _is_at(self, y: Array, limit: Array) -> Array:
        """To within the rounding of float32, in which y is sampled and may have been saved."""
        xp = self._numpy(y)
        size = xp.maximum(xp.abs(xp.where(xp.isfinite(limit), limit, 0)), 1e-3 * self.unit)
        return xp.abs(y - limit) <= 3e-7 * size

    def sides(self, y: Array) -> Array:
        """-1 at the lower limit, 1 at the upper, 0 between them, and 2 where y is not possible."""
        sides = 1 * self._is_at(y, self.high) - 1 * self._is_at(y, self.low)
        return self._numpy(y).where((sides == 0) & (self.is_under(y) | (y > self.high)), 2, sides)

    @property
    def has_limits(self) -> Array:
        return (self.low > -np.inf) | (self.high < np.inf)
