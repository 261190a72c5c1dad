"""A network of unit size, set in the user's units, around a target's mean and known values."""

from typing import NamedTuple

import jax.numpy as jnp

from fprior_jax._core.component import static
from fprior_jax._core.numerics import cholesky, followed_by, matmul, solve_lower
from fprior_jax._core.precision import precise_rows
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, PyTree
from fprior_jax.kernels import Kernel
from fprior_jax.networks._network import Network, Wrapper
from fprior_jax.networks.trend import KnownValues, Trend

_TILT = 1e-3  # keeps a monotone network from being flat between two known values


class _Features(NamedTuple):
    inner: PyTree
    mean: Array
    tilt: Array | None
    shares: Array | None  # of each known value's error, (points, values)


@saved(network="part", kernel="part")
class Framed(Wrapper):
    """What `prior.framed` makes: `mean(x) + y_scale * network((x - origin) / x_scale)`.

    Only the leading outputs, one for each entry of `y_scale`, are moved.

    Attributes:
        known: Values that every draw passes through, or None.
        kernel: What spreads the correction at those. It is None for a monotone network, which is
            shifted to one value, or in one input stretched between several.
        direction: That of the monotone network's one input, if there are several values.
    """

    origin: Array
    x_scale: Array
    y_scale: Array
    trend: Trend
    known: KnownValues | None = None
    kernel: Kernel | None = None
    direction: int = static(default=0)

    features = Network.features

    def outputs(self, params: PyTree, features: _Features) -> Array:
        values, others = self._uncorrected(params, features)
        if (known := self.known) is not None:
            x = jnp.reshape(known.x, (-1, *self.origin.shape))
            found = self._uncorrected(params, self.replace(kernel=None)._features(x))[0]
            if self.direction:
                values = _stretched(values, found, known.y)
            elif features.shares is None:
                values = known.y + (values - found)
            else:
                values = values + matmul(features.shares, known.y - found)
        return followed_by(values, others)

    @property
    def _origin(self) -> Array:
        return self.origin

    def _mean(self, x: Array) -> Array:
        mean = self.trend.mean_at(x.reshape(len(x), -1), self.origin.ravel())
        return jnp.broadcast_to(mean, (len(x), len(self.y_scale)))

    def _features(self, x: Array) -> _Features:
        shares, standard = None, x / self.x_scale
        if self.kernel is not None:
            parts = self.kernel, self.known, self.origin.ravel()
            shares = precise_rows(_shares, parts, x.reshape(len(x), -1))
        tilt = _TILT * self.direction * standard if self.direction else None
        return _Features(self.network.features(standard), self._mean(x), tilt, shares)

    def _uncorrected(self, params: PyTree, features: _Features) -> tuple[Array, Array]:
        outputs, count = self.network.outputs(params, features.inner), len(self.y_scale)
        own = outputs[:, :count] if features.tilt is None else outputs[:, :count] + features.tilt
        return features.mean + self.y_scale * own, outputs[:, count:]


def _shares(parts: tuple[Kernel, KnownValues, Array], x: Array) -> Array:
    """The weights of GP regression on the known values."""
    kernel, known, origin = parts
    identity = jnp.eye(len(known.x))
    inverse = solve_lower(
        cholesky(kernel(origin + known.x) + known.noise_std**2 * identity), identity
    )
    return matmul(matmul(kernel(origin + x, origin + known.x), inverse.T), inverse)


def _stretched(values: Array, found: Array, wanted: Array) -> Array:
    """A rising, piecewise linear map that takes `found` to `wanted`, both in rising order."""
    steps = jnp.maximum(jnp.diff(found, axis=0), jnp.finfo(values.dtype).tiny)
    passed = jnp.clip((values[:, None] - found[:-1]) / steps, 0, 1)
    beyond = jnp.minimum(values - found[0], 0) + jnp.maximum(values - found[-1], 0)
    return wanted[0] + jnp.sum(passed * jnp.diff(wanted, axis=0), axis=1) + beyond
