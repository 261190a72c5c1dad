"""The continuous ranked probability score of any distribution: the integral of (F - [y <= t])^2."""

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.types import Array
from fprior_jax.distributions import Distribution, Warping

_NUM_NODES = 64  # on each side of y
_NUM_RUNS = 128
_REACH = 5.5  # of asinh, in halves of the interquartile range


def crps(distribution: Distribution, y: Array) -> Array:
    support = distribution.support
    if support.outcomes is not None:
        return _over_outcomes(distribution, y, jnp.asarray(support.outcomes))
    if support.discrete:
        return _over_whole_numbers(distribution, y)
    inner = jnp.clip(y, support.low, support.high)
    return by_quadrature(distribution, inner) + jnp.abs(y - inner)


def by_quadrature(distribution: Distribution, z: Array, warping: Warping | None = None) -> Array:
    """On grids that widen outwards. Given a warping, it is the score of y, in that one's unit."""
    quartiles = jax.vmap(lambda upper: distribution.quantile(0.25 + 0 * z, upper))(np.arange(2) > 0)
    middle, width = quartiles.mean(axis=0), (quartiles[1] - quartiles[0]) / 2
    if not (support := distribution.support).is_real_line:  # a limit may hold both quartiles
        width = jnp.where(width > 0, width, distribution.moments()[1] + 1e-15)

    def position(limit: Array, at: Array, otherwise: Array) -> Array:
        at = jnp.where(jnp.isfinite(limit), at, 0)
        return jnp.where(jnp.isfinite(limit), jnp.arcsinh((at - middle) / width), otherwise)

    # A rare, wide part of a mixture shows only in its standard deviation.
    reach = jnp.fmax(_REACH, jnp.arcsinh(jnp.fmin(30 * distribution.moments()[1] / width, 1e12)))
    reach = _REACH + 0 * z if warping is not None or support.is_real_line else reach + 0 * z
    first, last = (
        position(support.low, support.low, -reach),
        position(support.high, support.high, reach),
    )
    if warping is not None:
        first = position(warping.low, warping.to_latent(warping.low)[0], first)
        last = position(warping.high, warping.to_latent(warping.high)[0], last)
    own = jnp.arcsinh((z - middle) / width)
    # The integrand jumps at y, and at each point mass.
    cuts = jnp.stack([jnp.minimum(first, own), own, jnp.maximum(own, last)])
    if support.atoms is not None:
        jumps = jnp.arcsinh((support.atoms[0][:, None] - middle) / width)
        cuts = jnp.sort(jnp.concatenate([cuts, jumps]), axis=0)
    starts, stops = cuts[:-1], cuts[1:]

    def area(node: Array) -> Array:
        u = starts + (stops - starts) * (node[0] + 1) / 2
        at, slope = middle + width * jnp.sinh(u), width * jnp.cosh(u) * (stops - starts) / 2
        if warping is not None:
            bend = jax.nn.sigmoid(warping.shift + warping.scale * at)
            slope *= jnp.where(warping.softness > 0, bend, 1)
        below = jax.vmap(distribution.cdf)(at)
        return node[1] * jnp.sum(slope * (below - (starts >= own)) ** 2, axis=0)

    count = max(4, min(_NUM_NODES, 3 * _NUM_NODES // len(starts)))
    nodes = np.transpose(np.polynomial.legendre.leggauss(count)).astype(middle.dtype)
    return jax.lax.map(area, nodes).sum(axis=0)


def _over_whole_numbers(distribution: Distribution, y: Array) -> Array:
    """In at most `_NUM_RUNS` runs, along each of which F is taken for a straight line."""
    low, high = (distribution.quantile(jnp.full_like(y, level)) for level in (1e-4, 1 - 1e-4))
    width = jnp.ceil((high - low + 1) / _NUM_RUNS)

    def add(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        start, (total, before) = low + i * width, carry
        after = jax.lax.cond(
            width.max() == 1,
            lambda: before + distribution.density(start),
            lambda: distribution.cdf(start + width - 1),
        )
        level = after - (after - before) * (width - 1) / (2 * width)
        under = jnp.clip(y - start, 0, width)
        return total + under * level**2 + (width - under) * (1 - level) ** 2, after

    num_runs = jnp.ceil((high - low + 1) / width).max().astype(int)
    total, _ = jax.lax.fori_loop(0, num_runs, add, (jnp.zeros_like(y), distribution.cdf(low - 1)))
    return total + jnp.maximum(low - y, 0) + jnp.maximum(y - low - num_runs * width, 0)


def _over_outcomes(distribution: Distribution, y: Array, outcomes: Array) -> Array:
    def between(ends: tuple[Array, Array]) -> Array:
        level, width = distribution.cdf(ends[0] + 0 * y), ends[1] - ends[0]
        under = jnp.clip(y - ends[0], 0, width)
        return under * level**2 + (width - under) * (1 - level) ** 2

    inside = jax.lax.map(between, (outcomes[:-1], outcomes[1:])).sum(axis=0)
    return inside + abs(y - jnp.clip(y, outcomes[0], outcomes[-1]))
