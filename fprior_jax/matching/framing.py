"""Matching in the user's units: set the network in a frame, and compare the two inside it.

Matching starts from scales of 1, and moves them by a factor of ten at most. So it works on a
network of unit size, and the frame carries the rest: the inputs' offset and scale, and the target's
mean, size and known values. What is of about unit size already is left exactly as it is.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax import measurement
from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.precision import in_double, precise_rows
from fprior_jax._core.tracing import float_type, host_float64, traced
from fprior_jax._core.types import Array, Key
from fprior_jax.kernels import Kernel
from fprior_jax.networks import Framed
from fprior_jax.networks.basis import formula_and_known, sample_basis
from fprior_jax.networks.trend import DrawnMean, Formula, Trend
from fprior_jax.targets import Belief

_MAX_ROWS, _NUM_DRAWS = 200, 1024
NOTHING: Any = None  # what a frame wraps until it meets its network
_OFF_CENTRE = 0.15  # a mean of this many standard deviations is five times the estimate's error


_diagonal = jit_if_large(lambda kernel, x: kernel.diagonal(x))


class Limits(NamedTuple):
    """The spreads of the inputs, and of the function, that are left as they are."""

    x: tuple[float, float]
    y: tuple[float, float]
    offset: float = 30  # of an input, over its spread


COMFORTABLE = Limits(x=(0.03, 30), y=(0.1, 10))
_REACHABLE = Limits(x=(0.01, 1000), y=(1e-3, 30))
_ANY = Limits(x=(0, math.inf), y=(0, math.inf), offset=math.inf)


def limits_for(prior: Any) -> Limits:
    """A user's prior keeps its own units where it can. One that was set up for them always can."""
    scales = jax.tree.leaves(getattr(prior, "scales", {}))
    is_plain = traced(scales) or all(np.all(np.asarray(scale) == 1) for scale in scales)
    return _REACHABLE if is_plain and getattr(prior, "link", None) != "exp" else _ANY


def far_from_unit(size: Array, limits: Limits = COMFORTABLE) -> Any:
    return ((size < limits.y[0]) | (size > limits.y[1])).any()


def input_units(x: Array, limits: Limits, codes: Any) -> tuple[Array, Array]:
    """An origin and a scale for each input: 0 and 1, unless some input is far from unit size."""
    xp: Any = jnp if traced(x) else np
    pooled = x.reshape(-1, 1 if x.ndim == 3 else x.shape[-1])  # as the scaler treats images
    mean, std = pooled.mean(axis=0), pooled.std(axis=0)
    varies = std > 1e-12 * abs(mean)
    odd = abs(mean) + std > limits.x[1]
    odd |= varies & ((std < limits.x[0]) | (abs(mean) / limits.offset > std))
    moved = xp.logical_not(codes) & np.ones(x.shape[1:], bool)
    moved &= xp.any(odd & moved)
    return xp.where(moved, mean, 0.0).astype(float_type()), xp.where(moved & varies, std, 1.0)


def frame_for(
    target: Any, x: Array, num_targets: int, limits: Limits, *, codes: Any, y_shift: Any = 0.0
) -> Framed | None:
    """The frame in which a network can match `target` over x, or None if it needs none."""
    origin, x_scale = input_units(x, limits, codes)
    rows = x[np.linspace(0, len(x) - 1, min(len(x), _MAX_ROWS)).astype(int)]
    known = kernel = None
    if (belief := Belief.of(target)) is not None:
        trend: Trend
        trend, known = formula_and_known(belief, origin.ravel(), num_targets, y_shift)
        known, kernel = (known, belief.process.kernel) if len(known.x) else (None, None)
        size = kernel_variances(belief.process.kernel, rows).mean() ** 0.5 * np.ones(num_targets)
    else:
        trend, size = _from_draws(target, x, rows, num_targets)
    xp: Any = jnp if traced(size) else np
    y_scale = xp.where(far_from_unit(size, limits) & (size > 0).all(), size, 1.0)
    return needed(Framed(NOTHING, origin, x_scale, y_scale, trend, known, kernel))


def kernel_variances(kernel: Kernel, rows: Array) -> Array:
    if traced(kernel, rows):
        return kernel.diagonal(rows)
    with host_float64():
        return np.asarray(_diagonal(in_double(kernel), rows))


def needed(frame: Framed) -> Framed | None:
    """The frame, unless it is known to change nothing."""
    trend = frame.trend
    if traced(frame):
        return frame
    centred = isinstance(trend, Formula) and trend.mean is None and not np.any(trend.level)
    same_units = np.all(frame.x_scale == 1) and np.all(frame.y_scale == 1)
    return None if centred and same_units and not frame.origin.any() and not frame.known else frame


def _from_draws(target: Any, x: Any, rows: Array, num_targets: int) -> tuple[Trend, Array]:
    points = jnp.asarray(rows.astype(float_type()))
    draws = checks.numeric(
        "target", target.sample(jax.random.key(0), points, _NUM_DRAWS, num_targets)
    )
    mean, size = draws.mean(axis=0), draws.var(axis=0).mean(axis=0) ** 0.5
    if traced(draws):
        return DrawnMean(target, num_targets), size
    if np.all(np.sqrt(np.mean(mean**2, axis=0)) <= _OFF_CENTRE * size):
        return Formula(np.zeros(num_targets)), size
    is_level = np.all(mean.std(axis=0) <= _OFF_CENTRE * size)
    basis = None if is_level else sample_basis(target, x, num_targets)
    return basis or Formula(mean.mean(axis=0)), size


class StandardPoints(Component):
    """Measurement points as the network inside a frame sees them."""

    points: Any
    frame: Framed

    def sample(self, key: Key) -> Array:
        points, origin = self.points, self.frame.origin
        if isinstance(points, measurement.Shifted):
            origin, points = origin - points.origin, points.points
        x = points.sample(key)
        return (x.reshape(len(x), *origin.shape) - origin) / self.frame.x_scale


def standard_target(target: Any, frame: Framed, in_float64: bool) -> Any:
    """A target as the network inside a frame should draw it: no mean, units or known values."""
    if (belief := Belief.of(target)) is None:
        return _StandardDraws(target, frame)
    units = frame.origin.ravel(), frame.x_scale.ravel(), frame.y_scale[0]
    kernel = _StandardKernel(belief.process.kernel, *units, in_float64)
    return belief.process.replace(kernel=kernel, mean=0.0)._for_matching()


class _StandardDraws(Component):
    target: Any
    frame: Framed

    def sample(self, key: Key, x: Array, num_samples: int, num_outputs: int = 1) -> Array:
        x, frame = x * self.frame.x_scale, self.frame
        draws = self.target.sample(key, frame.origin + x, num_samples, num_outputs)
        return (draws - frame._mean(x)[:, :num_outputs]) / frame.y_scale[:num_outputs]


class _StandardKernel(Kernel):
    """It can compute in float64, as an origin near 1e6 would swallow the points' detail."""

    kernel: Kernel
    _origin: Array
    _x_scale: Array
    _y_scale: Array
    _in_float64: bool = static()

    def __call__(self, x: Array, z: Array | None = None) -> Array:
        x, z = (points.reshape(len(points), -1) for points in (x, x if z is None else z))
        if not self._in_float64:
            return _standard_covariance((self, z), x)
        return precise_rows(_standard_covariance, (self, z), x)


def _standard_covariance(parts: tuple[_StandardKernel, Array], x: Array) -> Array:
    own, z = parts
    return own.kernel(*(own._origin + own._x_scale * p for p in (x, z))) / own._y_scale**2
