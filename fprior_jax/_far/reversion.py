"""Each draw f of a network gives way to a draw g of the target as its input leaves the data.

    mean + rho (f - mean) + sqrt(1 - rho^2) g,    rho = exp(-(excess / reach)^2 / 2)

The excess is the distance from the data beyond the usual one, and each draw has its own reach.
"""

import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from fprior_jax._core.component import Component
from fprior_jax._core.numerics import matmul, safe_sqrt
from fprior_jax._core.random import host_generator
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import float_type
from fprior_jax._core.types import Array, Key
from fprior_jax._far.extent import Extent
from fprior_jax.kernels import Kernel
from fprior_jax.networks import Network
from fprior_jax.networks._fourier import fourier_features
from fprior_jax.networks._frame import Frame
from fprior_jax.networks._stage import widened

_NUM_FEATURES = 64


@saved()
class Reversion(Component):
    """The law of g and of the reach.

    Attributes:
        kernel: The target's, with a lengthscale and a variance of 1.
        size: The median standard deviation of g for each of the leading outputs.
        reach_spread, variance_spread: The standard deviations of two logarithms, over draws.
    """

    extent: Extent
    kernel: Kernel
    size: Array
    reach_spread: float
    variance_spread: float

    def drawn(self, key: Key, num_draws: int) -> "Residual":
        """In pairs of opposite sign, so that they leave the mean as it is."""
        random, count = host_generator(key), -(-num_draws // 2)
        shocks = [ndtri((random.permutation(count) + 0.5) / count) for _ in range(2)]
        sizes = np.exp(self.variance_spread * shocks[0] / 2)[:, None, None] * self.size
        weights = sizes * random.normal(size=(count, _NUM_FEATURES, len(self.size)))
        weights = np.stack([weights, -weights], axis=1).reshape(-1, *weights.shape[1:])
        reaches = np.repeat(np.exp(self.reach_spread * shocks[1]), 2)
        parts = (part[:num_draws].astype(float_type()) for part in (weights, reaches))
        return Residual(self.extent, self.kernel, *parts)


@saved()
class Residual(Component):
    """Draws of g, as `weights` (draws, features, targets) on Fourier features, with their reach."""

    extent: Extent
    kernel: Kernel
    weights: Array
    reaches: Array

    def exponents(self, x: Array) -> Array:
        """`-log(rho^2)`, (draws, points)."""
        excess = jnp.maximum(self.extent.distances(x) - self.extent.radius, 0)
        return (excess / self.reaches[:, None]) ** 2

    def blended(self, network: Network, x: Array, outputs: Array) -> Array:
        """Of outputs (draws, points, outputs). Those for the noise go to 0, their prior's mean."""
        exponents, count = self.exponents(x)[..., None], outputs.shape[2]
        features = fourier_features(self.kernel, self.extent.scaled(x), _NUM_FEATURES, jnp.ones(()))
        draws = matmul(features, self.weights)
        draws = jnp.pad(draws, ((0, 0), (0, 0), (0, count - draws.shape[2])))
        mean = widened(network._stage.mean(x), count) if isinstance(network._stage, Frame) else 0
        kept = mean + jnp.exp(-exponents / 2) * (outputs - mean)
        return jnp.where(exponents == 0, outputs, kept + safe_sqrt(-jnp.expm1(-exponents)) * draws)
