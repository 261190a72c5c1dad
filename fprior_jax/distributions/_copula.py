"""Correlations between a row's targets, whatever their own distributions."""

import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri
from jax.scipy.stats import norm

from fprior_jax._core.types import Array, ArrayLike
from fprior_jax.distributions._base import Distribution, FromTails, Support

TINY = 1e-30  # keeps the logarithm and the normal score of a probability finite


class Copula(FromTails):
    """A Gaussian copula. It changes only `joint_log_prob` and `sample`; the rest are marginal.

    At a point mass, the normal score is only known to lie in an interval. The density is exact for
    a row with one such target; for more, it is that of Mendell and Elston (1974).

    Args:
        base: Each target's own distribution, continuous but for any `PointMasses`.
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
        below, above = self.cdf(y), self.survival(y)
        scores = _scores(below, above)
        is_mass = present & (self.support.atoms is not None and self.has_mass(y))
        belief: tuple[Array, Array] = jnp.zeros_like(scores), self.correlation[..., None, :, :]
        total = jnp.zeros(())
        for j in range(scores.shape[-1]):
            mean, variance = belief[0][..., j], belief[1][..., j, j]
            error, counts = scores[..., j] - mean, present[..., j] & ~is_mass[..., j]
            total += counts * (scores[..., j] ** 2 - error**2 / variance - jnp.log(variance)) / 2
            belief = _updated(*belief, j, counts * error, counts)
        if self.support.atoms is None:
            return total
        mass = jnp.exp(jnp.where(is_mass, self.log_prob(y), -jnp.inf))
        lows = _scores(jnp.maximum(below - mass, 1e-4 * mass), above + mass)
        lows = jnp.minimum(lows, scores - 0.01)
        for j in range(scores.shape[-1]):
            low, high, counts = lows[..., j], scores[..., j], is_mass[..., j]
            mean, std = belief[0][..., j], jnp.sqrt(jnp.where(counts, belief[1][..., j, j], 1))
            chance, shift, fall = _truncated((low - mean) / std, (high - mean) / std)
            total += counts * (jnp.log(chance) - jnp.log(_truncated(low, high)[0]))
            belief = _updated(*belief, j, counts * std * shift, counts * fall)
        return total


def _scores(below: Array, above: Array) -> Array:
    """Each tail is taken from its own side, where small probabilities keep their precision."""
    return jnp.where(below < above, 1, -1) * ndtri(jnp.minimum(below, above) + TINY)


def _updated(
    means: Array, covariance: Array, j: int, shift: Array, fall: Array
) -> tuple[Array, Array]:
    """Once score j's mean has moved by `shift`, and this share of its variance has gone."""
    gain = covariance[..., j, :] / jnp.where(fall > 0, covariance[..., j, j], 1)[..., None]
    change = fall[..., None, None] * gain[..., :, None] * covariance[..., j, None, :]
    return means + gain * shift[..., None], covariance - change


def _truncated(low: Array, high: Array) -> tuple[Array, Array, Array]:
    """A standard normal's chance of the interval, its mean there, and the variance lost."""
    side = jnp.where(low + high > 0, -1, 1)
    chance = side * (ndtr(side * high) - ndtr(side * low)) + 1e-12
    mean = jnp.clip((norm.pdf(low) - norm.pdf(high)) / chance, low, high)
    fall = mean**2 + (high * norm.pdf(high) - low * norm.pdf(low)) / chance
    return chance, mean, jnp.clip(fall, 1e-6, 1)
