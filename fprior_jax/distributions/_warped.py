"""Any distribution, warped and clipped."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.numerics import safe_sqrt
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax.distributions._base import Distribution, FromTails, Support
from fprior_jax.distributions._continuous import Normal, StudentT
from fprior_jax.distributions._copula import TINY, Copula
from fprior_jax.distributions._mixture import Mixture
from fprior_jax.distributions._warping import Warping

_NUM_NODES = 32
_REACH = 4.5  # of asinh(t), beyond which even t(3) has 2 millionths of its mass


class Warped(FromTails):
    """The distribution of `warping.to_y(z)`. At a limit, `log_prob` is that of the mass there.

    Args:
        base: The distribution of z, which must be continuous. A target with a limit has no normal
            score there, so it is left out of any correlations.
        warping: The map from z to y.

    References:
        - Snelson, Rasmussen and Ghahramani (2003), *Warped Gaussian Processes*.
    """

    base: Distribution
    warping: Warping

    def __post_init__(self) -> None:
        if self.base.support.discrete:
            raise ValueError("base is discrete, but Warped needs a continuous distribution.")

    @property
    def support(self) -> Support:
        ends = self.base.support
        return Support(self.warping.to_y(ends.low), self.warping.to_y(ends.high))

    def log_prob(self, y: Array) -> Array:
        return self._log_probs(*self.warping.to_latent(y), self.warping.sides(y))

    def has_mass(self, y: Array) -> Array:
        return (
            jnp.abs(self.warping.sides(y)) == 1 if self.warping._is_limited else np.asarray(False)
        )

    def joint_log_prob(self, y: Array) -> Array:
        return self.latent_log_prob(*self.warping.to_latent(y), self.warping.sides(y), y == y)

    def latent_log_prob(self, z: Array, log_slope: Array, sides: Array, present: Array) -> Array:
        """`joint_log_prob` from `warping.to_latent(y)`, `warping.sides(y)` and where y is not NaN.

        Those can be computed beforehand in float64, which tells a limit from a value near it.
        """
        z = self.base.support.filled(z, ~present)
        total = jnp.where(present, self._log_probs(z, log_slope, sides), 0).sum(axis=-1)
        if (correlations := self.correlations()) is None:
            return total
        copula = Copula(self.base, correlations)
        return total + copula._log_dependence(jnp.where(present, z, jnp.nan))

    def _log_probs(self, z: Array, log_slope: Array, sides: Array) -> Array:
        terms = self.base.log_prob(z) + log_slope
        if self.warping._is_limited:
            terms = jnp.where(sides == 0, terms, jnp.log(self.base.tail(z, sides > 0) + TINY))
        return jnp.where(sides == 2, -jnp.inf, terms)

    def tail(self, y: Array, upper: ArrayLike) -> Array:
        inside = self.base.tail(self.warping.to_latent(y)[0], upper)
        inside = jnp.where(self.warping.is_under(y), upper, inside)
        return jnp.where(self.warping.is_top(y), jnp.logical_not(upper), inside)

    def quantile(self, level: ArrayLike, upper: ArrayLike = False) -> Array:
        return self.warping.to_y(self.base.quantile(level, upper))

    def correlations(self) -> Array | None:
        if (own := self.base.correlations()) is None:
            return None
        free = jnp.broadcast_to(jnp.logical_not(self.warping.has_limits), own.shape[-1:])
        return jnp.where(free & free[:, None], own, np.eye(len(free)))

    def moments(self) -> tuple[Array, Array]:
        mean, std = _moments(self.base, self.warping)
        return mean * self.warping.unit, std * self.warping.unit


def _moments(base: Distribution, warping: Warping) -> tuple[Array, Array]:
    """In the warping's unit: the mass at each limit, and Gauss-Legendre quadrature in between."""
    if isinstance(base, Copula):
        return _moments(base.base, warping)
    if isinstance(base, Mixture):  # one grid would miss a narrow component
        return base._pooled([_moments(part, warping) for part in base.components])
    if not (warping._is_bent or warping._is_limited):
        mean, std = base.moments()
        return warping.to_y(mean) / warping.unit, std
    loc, scale, density, nodes = _quadrature(base)
    centre = warping.to_y(loc) / warping.unit
    ends: list[Any] = [-_REACH, _REACH]
    if not (support := base.support).is_real_line:
        ends = [_reach((end - loc) / scale) for end in (support.low, support.high)]
    zeros = jnp.zeros(jnp.broadcast_shapes(jnp.shape(centre), jnp.shape(scale)))
    first = second = outside = zeros
    for end, limit in enumerate((warping.low, warping.high) * warping._is_limited):
        z, is_limit = warping.to_latent(limit)[0], jnp.isfinite(limit)
        mass = is_limit * base.tail(z, bool(end))
        gap = jnp.where(is_limit, limit, 0) / warping.unit - centre
        first, second, outside = first + mass * gap, second + mass * gap**2, outside + mass
        inner = (jnp.minimum if end else jnp.maximum)(_reach((z - loc) / scale), ends[end])
        ends[end] = jnp.where(is_limit, inner, ends[end])

    def add(sums: Any, node: Array) -> tuple[Any, None]:
        low, high = ends
        if nodes.shape[1] > 2:  # the node's third entry is its side of the centre
            middle = jnp.clip(0.0, low, high)
            low, high = jnp.where(node[2], middle, low), jnp.where(node[2], high, middle)
        growth = jnp.exp(low + (high - low) * (node[0] + 1) / 2)
        t, width = (growth - 1 / growth) / 2, high - low if nodes.shape[1] > 2 else 1
        weight = width * node[1] * (growth + 1 / growth) * density(t)
        gap = warping.to_y(loc + scale * t) / warping.unit - centre
        # Without the barrier, XLA computes each of the two again for every sum.
        weight, gap = jax.lax.optimization_barrier((weight, gap))
        return (sums[0] + weight, sums[1] + weight * gap, sums[2] + weight * gap**2), None

    sums = jax.lax.scan(jax.checkpoint(add), (zeros,) * 3, nodes.astype(zeros.dtype))[0]
    share = jnp.maximum(1 - outside, 0) / (sums[0] + 1e-15)
    first, second = first + share * sums[1], second + share * sums[2]
    return centre + first, safe_sqrt(second - first**2)


def _reach(t: Array) -> Array:
    return jnp.arcsinh(jnp.clip(t, -np.sinh(_REACH), np.sinh(_REACH)))


def _quadrature(base: Distribution) -> tuple[Array, Array, Callable[[Array], Array], np.ndarray]:
    """A location and a scale, the density of t in those units up to a factor, and the nodes."""
    nodes = np.transpose(np.polynomial.legendre.leggauss(_NUM_NODES))
    if type(base) is Normal:
        return base.loc, base._scale, lambda t: jnp.exp(-(t**2) / 2), nodes
    if type(base) is StudentT:
        df = base.df
        return (
            base.loc,
            base._scale,
            lambda t: jnp.exp(-(df + 1) / 2 * jnp.log(1 + t**2 / df)),
            nodes,
        )
    # Another density may have a kink at its centre, as Laplace's has, so each side gets the nodes.
    mean, std = base.moments()
    sides = np.c_[np.tile(nodes, (2, 1)), np.repeat([0, 1], _NUM_NODES)]
    return mean, std, lambda t: std * base.density(mean + std * t), sides
