"""Correlations between a row's targets, whatever their own distributions."""

import jax.numpy as jnp
from jax.scipy.special import ndtri

from fprior_jax._core.types import Array, ArrayLike
from fprior_jax.distributions._base import Distribution, FromTails, Support

TINY = 1e-30  # keeps the logarithm and the normal score of a probability finite


class Copula(FromTails):
    """A Gaussian copula. It changes only `joint_log_prob` and `sample`; the rest are marginal.

    Args:
        base: Each target's own distribution, which must be continuous.
        correlation: That of the targets' normal scores, (..., targets, targets).
    """

    base: Distribution
    correlation: Array

    def __post_init__(self) -> None:
        if self.base.support.discrete:
            raise ValueError("base is discrete, but a Copula needs a continuous distribution.")

    @property
    def support(self) -> Support:
        return self.base.support

    def log_prob(self, y: Array) -> Array:
        return self.base.log_prob(y)

    def has_mass(self, y: Array) -> Array:
        return self.base.has_mass(y)

    def density(self, y: Array) -> Array:
        return self.base.density(y)

    def tail(self, y: Array, upper: ArrayLike) -> Array:
        return self.base.tail(y, upper)

    def quantile(self, level: ArrayLike, upper: ArrayLike = False) -> Array:
        return self.base.quantile(level, upper)

    def moments(self) -> tuple[Array, Array]:
        return self.base.moments()

    def correlations(self) -> Array:
        return self.correlation

    def joint_log_prob(self, y: Array) -> Array:
        return super().joint_log_prob(y) + self._log_dependence(y)

    def _log_dependence(self, y: Array) -> Array:
        """Each present target in turn is conditioned on those before it, which skips any gaps."""
        present, y = ~jnp.isnan(y), self.support.filled(y, jnp.isnan(y))
        # Each tail is taken from its own side, where small probabilities keep their precision.
        below, above = self.cdf(y), self.survival(y)
        scores = jnp.where(below < above, 1, -1) * ndtri(jnp.minimum(below, above) + TINY)
        covariance = self.correlation[..., None, :, :]
        means, total = jnp.zeros_like(scores), jnp.zeros(())
        for j in range(scores.shape[-1]):
            variance, error = covariance[..., j, j], scores[..., j] - means[..., j]
            change = scores[..., j] ** 2 - error**2 / variance - jnp.log(variance)
            total += present[..., j] * change / 2
            gain = present[..., j, None] * covariance[..., j, :] / variance[..., None]
            means += gain * error[..., None]
            covariance = covariance - gain[..., :, None] * covariance[..., j, None, :]
        return total
