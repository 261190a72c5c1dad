"""A network of unit size, set in the user's units, around a target's mean and through its pins.

f(x) = mean(x) + y_scale * network((x - origin) / x_scale)
"""

from typing import Any, NamedTuple

import jax.numpy as jnp

from fprior_jax._core.component import static
from fprior_jax._core.numerics import cholesky, matmul, solve_lower
from fprior_jax._core.precision import precise_rows
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, PyTree
from fprior_jax.kernels import Kernel
from fprior_jax.networks._detail import Detail
from fprior_jax.networks._stage import Forward, Pins, Stage, Trend

_TILT = 1e-3  # keeps a monotone network from being flat between two pins


class _Features(NamedTuple):
    x: Array  # in standard units
    mean: Array
    shares: Array | None  # of each pin's error, (points, pins)


@saved(kernel="part")
class Frame(Stage):
    """Only the leading outputs, one for each entry of `y_scale`, are moved.

    Attributes:
        pins: Values that every draw passes through, or None.
        kernel: What spreads the correction at the pins. It is None for a monotone network, which
            is shifted to one pin, or in one input stretched between several.
        direction: That of the monotone network's one input, if there are several pins.
        detail: Further inputs for the network, made from the standardised ones, or None.
    """

    x_scale: Array
    y_scale: Array
    trend: Trend
    pins: Pins | None = None
    kernel: Kernel | None = None
    direction: int = static(default=0)
    detail: Detail | None = None

    def standard(self, x: Array) -> Array:
        """What the network takes."""
        return x / self.x_scale if self.detail is None else self.detail.features(x / self.x_scale)

    def mean(self, x: Array) -> Array:
        mean = self.trend.mean_at(x.reshape(len(x), -1), self.origin.ravel())
        return jnp.broadcast_to(mean, (len(x), len(self.y_scale)))

    def features(self, x: Array) -> _Features:
        shares = None
        if self.kernel is not None:
            parts = self.kernel, self.pins, self.origin.ravel()
            shares = precise_rows(_shares, parts, x.reshape(len(x), -1))
        return _Features(self.standard(x), self.mean(x), shares)

    def encoded(self, features: _Features, encode: Any) -> _Features:
        return features if self.direction else features._replace(x=encode(features.x))

    def outputs(self, forward: Forward, params: PyTree, features: _Features) -> Array:
        def unpinned(x: Array, mean: Array) -> tuple[Array, Array]:
            outputs = forward(params, x)
            own = outputs[:, : mean.shape[1]] + (
                _TILT * self.direction * x if self.direction else 0
            )
            return mean + self.y_scale * own, outputs[:, mean.shape[1] :]

        values, others = unpinned(features.x, features.mean)
        if (pins := self.pins) is not None:
            x = jnp.reshape(pins.x, (-1, *self.origin.shape))
            at_pins = unpinned(self.standard(x), self.mean(x))[0]
            if self.direction:
                values = _stretched(values, at_pins, pins.y)
            elif features.shares is None:
                values = pins.y + (values - at_pins)
            else:
                values = values + matmul(features.shares, pins.y - at_pins)
        return jnp.hstack([values, others])


def _shares(parts: tuple[Kernel, Pins, Array], x: Array) -> Array:
    """The weights of GP regression on the pins."""
    kernel, pins, origin = parts
    identity = jnp.eye(len(pins.x))
    inverse = solve_lower(
        cholesky(kernel(origin + pins.x) + pins.noise_std**2 * identity), identity
    )
    return matmul(matmul(kernel(origin + x, origin + pins.x), inverse.T), inverse)


def _stretched(values: Array, at_pins: Array, wanted: Array) -> Array:
    """A rising, piecewise linear map that takes `at_pins` to `wanted`, both in rising order."""
    steps = jnp.maximum(jnp.diff(at_pins, axis=0), jnp.finfo(values.dtype).tiny)
    passed = jnp.clip((values[:, None] - at_pins[:-1]) / steps, 0, 1)
    beyond = jnp.minimum(values - at_pins[0], 0) + jnp.maximum(values - at_pins[-1], 0)
    return wanted[0] + jnp.sum(passed * jnp.diff(wanted, axis=0), axis=1) + beyond
