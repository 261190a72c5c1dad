"""Each draw f of a network gives way to a draw g of the target as its input leaves the data.

    mean + rho (f - mean) + sqrt(1 - rho^2) g,    rho = exp(-(excess / reach)^2 / 2)

The excess is the distance from the data beyond the usual one, and each draw has its own reach.
Fitted lengthscales, a shorter reach and a smaller radius each cost more on validation rows.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy

from fprior_jax import kernels
from fprior_jax._core.component import Component
from fprior_jax._core.numerics import matmul, safe_sqrt, widened
from fprior_jax._core.random import host_generator
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import float_type
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data.encoder import Encoder
from fprior_jax._far.extent import Extent
from fprior_jax.kernels import Kernel
from fprior_jax.networks import Corrected, Framed, Network
from fprior_jax.networks.basis import Basis, fourier_features
from fprior_jax.tables import Rows
from fprior_jax.targets import Belief, is_vague

_NUM_FEATURES = 64
# These forget all at a distance. Any other kernel states a trend, a level or a period that lasts.
_FADING = (
    kernels.RBF,
    kernels.Matern12,
    kernels.Matern32,
    kernels.Matern52,
    kernels.RationalQuadratic,
)
_RANGE_LENGTHSCALE = 3.0  # in standard deviations, or quarters of the range if those are greater


@saved()
class Reversion(Component):
    """How each draw gives way to a draw of the target, as its input leaves the data.

    Attributes:
        kernel: The target's, with a lengthscale and a variance of 1.
        weights, range_weights: One over each input's lengthscale, for its distance from the
            nearest row and for that beyond its range; 0 for an input that does not count.
        size: The median standard deviation of the target, for each of the leading outputs.
        reach_spread, variance_spread: The standard deviations of two logarithms, over draws.
    """

    kernel: Kernel
    weights: Array
    range_weights: Array
    size: Array
    reach_spread: float
    variance_spread: float

    @classmethod
    def of(cls, target: Any, network: Network, rows: Rows) -> "Reversion | None":
        """The return of a network that was matched to `target`, and is fitted to these rows.

        It is None unless the target is a GP whose kernel fades with distance. It is None too for a
        network of tokens, for one that is monotonic in every input, and for a shaped or a corrected
        one, which returns by itself.

        Example:
            ```python
            rows, target = fp.tables.encode(x, y), fp.targets.vague_gp(1)
            reversion = fp.Reversion.of(target, network, rows)
            print(reversion.add_to(key, model.posterior, rows.x).predict([50.0]).std())
            ```
        """
        belief: Any = Belief.of(target)
        has_distances = not (network._tokens or network.layout.vocabulary) and _free(network).any()
        if not (belief and has_distances) or network.find(Basis) or network.find(Corrected):
            return None
        kernel, places = belief.process.kernel, np.arange(rows.x[0].size)
        if isinstance(kernel, kernels.On):
            places, kernel = kernel._places(len(places)), kernel._kernel
        if type(kernel) not in _FADING:
            return None
        x, spread = (
            np.asarray(network._inputs(rows.x), float),
            getattr(belief.process, "_spread", None),
        )
        reach_spread, variance_spread = (
            float(spread(name)) if spread else 0.0 for name in ("lengthscale", "variance")
        )
        size = np.full(rows.num_functions(network.num_outputs), np.sqrt(kernel.variance))
        if is_vague(target):
            weights, reach_spread = vague_weights(x, rows.scaler.encoder), 1.0
            size = size * network.y_scale if isinstance(network, Framed) else size
        else:
            weights = np.zeros((2, x[0].size))
            weights[0, places] = 1 / kernel.lengthscale
        unit = kernel.replace(lengthscale=1.0, variance=1.0)
        return cls(unit, weights[0], weights[1], size, reach_spread, variance_spread)

    def add_to(self, key: Key, posterior: Any, x: ArrayLike) -> Any:
        """The same `Posterior`, with draws that return to the target away from the rows x.

        Distance along a monotonic input does not count, as returning would break its direction.
        """
        network, is_free = posterior.network, _free(posterior.network)
        if not is_free.any():
            return posterior
        x, frame = np.asarray(network._inputs(x), float), network.find(Framed)
        x = x.reshape(len(x), -1)
        known = x[:0] if frame is None or frame.known is None else np.asarray(frame.known.x)
        weights = (np.asarray(own) * is_free for own in (self.weights, self.range_weights))
        extent = Extent.of(x, next(weights), next(weights), known)
        return posterior.replace(_residual=self._drawn(key, extent, math.prod(posterior.shape)))

    def _drawn(self, key: Key, extent: Extent, num_draws: int) -> "Residual":
        """In pairs of opposite sign, so that they leave the mean as it is."""
        random, count = host_generator(key), -(-num_draws // 2)
        shocks = [scipy.special.ndtri((random.permutation(count) + 0.5) / count) for _ in range(2)]
        sizes = np.exp(self.variance_spread * shocks[0] / 2)[:, None, None] * self.size
        weights = sizes * random.normal(size=(count, _NUM_FEATURES, len(self.size)))
        weights = np.stack([weights, -weights], axis=1).reshape(-1, *weights.shape[1:])
        reaches = np.repeat(np.exp(self.reach_spread * shocks[1]), 2)
        parts = (part[:num_draws].astype(float_type()) for part in (weights, reaches))
        return Residual(extent, self.kernel, *parts)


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
        frame = network.find(Framed) if network._origin is not None else None
        mean = 0 if frame is None else widened(frame._mean(x), count)
        kept = mean + jnp.exp(-exponents / 2) * (outputs - mean)
        return jnp.where(exponents == 0, outputs, kept + safe_sqrt(-jnp.expm1(-exponents)) * draws)


def _free(network: Network) -> np.ndarray:
    return np.array(getattr(network.module, "directions", 0)) == 0


def vague_weights(x: np.ndarray, encoder: Encoder | None) -> np.ndarray:
    """The two kinds that `Extent` has. The first are those of the vague GP on standardised x."""
    table, count = x.reshape(len(x), -1), x[0].size
    ranges = np.ptp(table, axis=0)
    units = np.where(ranges > 0, table.std(axis=0), np.maximum(np.abs(table[0]), 1))
    if x.ndim > 2:
        units[:] = x.std() or 1
    elif encoder is not None:  # a level is as far from another, however rare it is
        units[len(encoder.quantities) :], count = 1, len(set(encoder.sources.tolist()))
    return 1 / np.array(
        [np.sqrt(2 * count) * units, _RANGE_LENGTHSCALE * np.maximum(units, ranges / 4)]
    )
