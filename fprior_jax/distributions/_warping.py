"""The map from an unbounded latent number to a target that is positive, skewed or limited."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.component import Component, static
from fprior_jax._core.numerics import softplus
from fprior_jax._core.tracing import inside_transformation, traced
from fprior_jax._core.types import Array, ArrayLike


class Warping(Component):
    """The map `y = clip(origin + softness * softplus(shift + scale * z), low, high)`.

    Well below `softness` z acts on the logarithm of y, and above it on y itself. So Student's t
    noise in z, whose exponential would have no mean, gives y a finite mean and variance. Each
    argument is a number or (targets,). It computes in float64 on the host, unless something is
    traced.

    Args:
        low, high: Limits at which y piles up, or infinities.
        softness: Where it is 0, `softness * softplus` is left out.
    """

    _: dataclasses.KW_ONLY
    low: ArrayLike = -np.inf
    high: ArrayLike = np.inf
    softness: ArrayLike = 0.0
    origin: ArrayLike = 0.0
    shift: ArrayLike = 0.0
    scale: ArrayLike = 1.0
    _is_limited: bool = static(default=True)  # False spares the work if no target has a limit
    _is_bent: bool = static(default=True)  # likewise if none has a softness

    def __post_init__(self) -> None:
        if not traced(self.low, self.high):
            self._set(_is_limited=bool(np.any(self.has_limits)))

    def _numpy(self, *others: Array) -> Any:
        # Inside a transformation, arithmetic on a concrete array of JAX's is traced too.
        is_jax = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves((self, others)))
        return jnp if is_jax and inside_transformation(self, others) else np

    @property
    def _step(self) -> Array:
        return self._numpy().where(self.softness > 0, self.softness, 1)

    @property
    def unit(self) -> Array:
        """The size of y."""
        return self._step * self.scale

    @property
    def has_limits(self) -> Array:
        """For each target, whether it is clipped at either end."""
        return (self.low > -np.inf) | (self.high < np.inf)

    def to_y(self, z: Array) -> Array:
        """The map itself."""
        xp, t = self._numpy(z), self.shift + self.scale * z
        t = xp.where(self.softness > 0, _softplus(xp, t), t) if self._is_bent else t
        return xp.clip(self.origin + self._step * t, self.low, self.high)

    def to_latent(self, y: Array) -> tuple[Array, Array]:
        """z, and the logarithm of its slope in y. Both are finite, even if y is not possible."""
        xp = self._numpy(y)
        u = (xp.where(xp.isfinite(y), y, self.origin + self._step) - self.origin) / self._step
        log_share = xp.where(self.softness > 0, xp.log(-xp.expm1(-xp.where(u > 0, u, 1))), 0)
        return (u + log_share - self.shift) / self.scale, -log_share - xp.log(self.unit)

    def is_under(self, y: Array) -> Array:
        """Whether y is below all that is possible."""
        is_cut = (y < self.low) & ~self._is_at(y, self.low)
        return is_cut | ((self.softness > 0) & (y <= self.origin))

    def is_top(self, y: Array) -> Array:
        """Whether y is at the upper limit, or above it."""
        return (y > self.high) | self._is_at(y, self.high)

    def _is_at(self, y: Array, limit: Array) -> Array:
        """To within the rounding of float32, in which y is sampled and may have been saved."""
        xp = self._numpy(y)
        size = xp.maximum(xp.abs(xp.where(xp.isfinite(limit), limit, 0)), 1e-3 * self.unit)
        return xp.abs(y - limit) <= 3e-7 * size

    def sides(self, y: Array) -> Array:
        """-1 at the lower limit, 1 at the upper, 0 between them, and 2 where y is not possible."""
        sides = 1 * self._is_at(y, self.high) - 1 * self._is_at(y, self.low)
        return self._numpy(y).where((sides == 0) & (self.is_under(y) | (y > self.high)), 2, sides)


def _softplus(xp: Any, t: Array) -> Array:
    return np.logaddexp(t, 0) if xp is np else softplus(t)
