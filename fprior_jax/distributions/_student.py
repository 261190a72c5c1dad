"""A fast distribution function for Student's t of unit scale.

The t's usual formula, an incomplete beta function, loops over a continued fraction for every
number. But all the draws share one `df`, so a short series can be fitted once for them all. With
`w^2 = df log(1 + z^2 / df)`, the probability beyond |z| is

    exp(-w^2 / 2) g(w),    g(w) = C integral over v > 0 of exp(-w v - v^2 / 2) h(w + v),

where `h(u)^2 = s / (1 - exp(-s))` at `s = u^2 / df`, and C makes g(0) = 1 / 2. The factor g is
smooth and varies slowly, so the series is precise relative to the probability, far into the tails.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev, legendre

from fprior_jax._core.numerics import matmul, noise_log_prob
from fprior_jax._core.tracing import float_type
from fprior_jax._core.types import Array

_HALFWAY = 4.0  # g is a Chebyshev series in 1 / (1 + w / _HALFWAY)


def student_cdf(z: Array, sign: Array, df: Array) -> Array:
    """At `sign * z`. The two come apart so that XLA can share a logarithm with the density at z."""
    u, weights, to_series = _quadrature(float_type())
    s = u**2 / jnp.asarray(df)[..., None, None]  # df may differ by output
    g = jnp.sum(weights * jnp.sqrt(s / -jnp.expm1(-s)), axis=-1)
    return _student_cdf(z, sign, df, jnp.moveaxis(matmul(g / (2 * g[..., :1]), to_series.T), -1, 0))


def _least_ratio(dtype: np.dtype) -> float:
    """1 / (1 + w / _HALFWAY) at the w beyond which every probability rounds to zero."""
    return float(1 / (1 + np.sqrt(-2 * np.log(np.finfo(dtype).tiny)) / _HALFWAY))


@functools.cache
def _quadrature(dtype: np.dtype) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points u and weights for g at each Chebyshev node, from w = 0; and the map to the series."""
    size, least = 22 if dtype == np.float32 else 56, _least_ratio(dtype)
    nodes = chebyshev.chebpts2(size)[::-1]
    w = _HALFWAY * (1 / (least + (1 - least) * (nodes[:, None] + 1) / 2) - 1)
    reach = np.sqrt(w**2 + 80) - w  # there the integrand has fallen by exp(-40)
    points, weights = legendre.leggauss(size + 8)
    v = reach * (points + 1) / 2
    to_series = np.linalg.inv(chebyshev.chebvander(nodes, size - 1))
    parts = w + v, reach * weights * np.exp(-w * v - v**2 / 2), to_series
    return parts[0].astype(dtype), parts[1].astype(dtype), parts[2].astype(dtype)


@jax.custom_jvp
def _student_cdf(z: Array, sign: Array, df: Array, series: Array) -> Array:
    square, least = df * jnp.log1p(z**2 / df), _least_ratio(float_type())
    ratio = jnp.maximum(_HALFWAY / (_HALFWAY + jnp.sqrt(square)), least)
    t = (ratio - least) * (2 / (1 - least)) - 1
    latest = earlier = jnp.zeros_like(t)
    for index in range(len(series) - 1, 0, -1):  # Clenshaw's recurrence
        latest, earlier = series[index] + 2 * t * latest - earlier, latest
    tail = jnp.exp(-square / 2) * (series[0] + t * latest - earlier)
    return jnp.where(sign * z < 0, tail, 1 - tail)


_student_cdf.defjvps(
    lambda t, _, z, sign, df, series: t * sign * jnp.exp(noise_log_prob(z, 0.0, df)),
    None,
    None,
    None,
)
