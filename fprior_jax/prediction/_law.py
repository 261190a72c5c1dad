"""The distribution of y under one draw, which likelihoods and their predictions share.

Each target is a mixture of Gaussians or of Student's t distributions in a latent number. A
`Support` may map that to y, and a Gaussian copula may tie the targets' noise together.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp, ndtri

from fprior_jax._core.numerics import noise_log_prob, safe_sqrt
from fprior_jax._core.types import Array
from fprior_jax.prediction._noise import standard_noise
from fprior_jax.prediction._support import Support

_NUM_NODES = 32
_REACH = 4.5  # of asinh(t), beyond which even t(3) has 2 millionths of its mass
_TINY = 1e-30


class Observed(NamedTuple):
    """Targets in latent terms, each (..., targets)."""

    z: Array
    log_slope: Array
    sides: Array  # as `Support.sides` gives them
    present: Array


def as_observed(y: Array, support: Support | None) -> Observed:
    present = y == y
    if support is None:
        zeros = np.zeros(y.shape, np.int32)
        return Observed(jnp.where(present, y, 0), zeros, zeros, present)
    return Observed(*support.to_latent(y), support.sides(y), present)


class Law(NamedTuple):
    """The first three are (components, ..., points, targets), or broadcast to that."""

    log_weights: Array
    means: Array
    log_scales: Array
    df: Array | None
    correlation: Array | None = None  # (..., targets, targets)
    support: Support | None = None

    def log_prob(self, y: Observed) -> Array:
        """(..., points): a density, except that a target at a limit counts by its mass there."""
        terms = self._mixed(noise_log_prob(y.z - self.means, self.log_scales, self.df))
        if self.support is not None:
            terms += y.log_slope
            if self.support.is_limited:
                beyond = self._tail(y.z, jnp.where(y.sides > 0, -1, 1))
                terms = jnp.where(y.sides == 0, terms, jnp.log(beyond + _TINY))
            terms = jnp.where(y.sides == 2, -jnp.inf, terms)
        total = jnp.where(y.present, terms, 0).sum(axis=-1)
        if self.correlation is None:
            return total
        # Each tail is taken from its own side, where small probabilities keep their precision.
        below, above = (self._tail(y.z, sign) for sign in (1, -1))
        scores = jnp.where(below < above, 1, -1) * ndtri(jnp.minimum(below, above) + _TINY)
        return total + _log_copula(scores, self.tied(), y.present)

    def tied(self) -> Array:
        """The correlations that count. A target with a limit has no score there, and so none."""
        assert self.correlation is not None
        if self.support is None:
            return self.correlation
        free = ~self.support.has_limits
        return jnp.where(free & free[:, None], self.correlation, np.eye(len(free)))

    def _mixed(self, terms: Array) -> Array:
        return terms[0] if len(terms) == 1 else logsumexp(self.log_weights + terms, axis=0)

    def _tail(self, z: Array, sign: Array | int) -> Array:
        """The probability below z or, if `sign` is -1, above it."""
        standard = sign * (z - self.means) * jnp.exp(-self.log_scales)
        return jnp.sum(jnp.exp(self.log_weights) * standard_noise(self.df).cdf(standard), axis=0)

    def moments(self) -> tuple[Array, Array]:
        """The mean and standard deviation of y, in the support's unit if there is one."""
        weights = jnp.exp(self.log_weights)
        if self.support is None:
            excess = 1 if self.df is None else self.df / (self.df - 2)
            means, variances = self.means, excess * jnp.exp(2 * self.log_scales)
        else:
            means, variances = self._mapped_moments(self.support)
        mean = jnp.sum(weights * means, axis=0)
        return mean, safe_sqrt(jnp.sum(weights * (variances + (means - mean) ** 2), axis=0))

    def _mapped_moments(self, support: Support) -> tuple[Array, Array]:
        """Of each component: the mass at each limit, and Gauss-Legendre quadrature in between."""
        scales, cdf = jnp.exp(self.log_scales), standard_noise(self.df).cdf
        centre = support.to_y(self.means) / support.unit
        ends: list[Any] = [-_REACH, _REACH]
        first = second = outside = jnp.zeros_like(centre)
        for end, limit in enumerate((support.low, support.high) * support.is_limited):
            t, is_limit = (support.to_latent(limit)[0] - self.means) / scales, jnp.isfinite(limit)
            mass = is_limit * cdf(-t if end else t)
            gap = jnp.where(is_limit, limit, 0) / support.unit - centre
            first, second, outside = first + mass * gap, second + mass * gap**2, outside + mass
            ends[end] = jnp.where(is_limit, jnp.clip(jnp.arcsinh(t), -_REACH, _REACH), ends[end])

        def add(sums: Any, node: Array) -> tuple[Any, None]:
            growth = jnp.exp(ends[0] + (ends[1] - ends[0]) * (node[0] + 1) / 2)
            t, df = (growth - 1 / growth) / 2, self.df
            log_density = -(t**2) / 2 if df is None else -(df + 1) / 2 * jnp.log(1 + t**2 / df)
            weight = node[1] * (growth + 1 / growth) * jnp.exp(log_density)
            gap = support.to_y(self.means + scales * t) / support.unit - centre
            # Without the barrier, XLA computes each of the two again for every sum.
            weight, gap = jax.lax.optimization_barrier((weight, gap))
            return (sums[0] + weight, sums[1] + weight * gap, sums[2] + weight * gap**2), None

        nodes = np.transpose(np.polynomial.legendre.leggauss(_NUM_NODES)).astype(centre.dtype)
        sums = jax.lax.scan(jax.checkpoint(add), (jnp.zeros_like(centre),) * 3, nodes)[0]
        share = jnp.maximum(1 - outside, 0) / (sums[0] + 1e-15)
        first, second = first + share * sums[1], second + share * sums[2]
        return centre + first, jnp.maximum(second - first**2, 0)


def _log_copula(scores: Array, correlation: Array, present: Array) -> Array:
    """Each present target in turn is conditioned on those before it, which skips any gaps."""
    covariance, means, total = correlation[..., None, :, :], jnp.zeros_like(scores), jnp.zeros(())
    for j in range(scores.shape[-1]):
        variance, error = covariance[..., j, j], scores[..., j] - means[..., j]
        total += (
            present[..., j] * (scores[..., j] ** 2 - error**2 / variance - jnp.log(variance)) / 2
        )
        gain = present[..., j, None] * covariance[..., j, :] / variance[..., None]
        means += gain * error[..., None]
        covariance = covariance - gain[..., :, None] * covariance[..., j, None, :]
    return total
