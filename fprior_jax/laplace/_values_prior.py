"""A GP as a prior on a network's values at some points (Cinquin et al. 2024)."""

from typing import Any

import jax
import jax.numpy as jnp

from fprior_jax import measurement, priors
from fprior_jax._core.component import static
from fprior_jax._core.numerics import cholesky, matmul, solve_lower
from fprior_jax._core.types import Array, ArrayLike, Flat, Key, PyTree
from fprior_jax._data import tables
from fprior_jax.networks import Network
from fprior_jax.priors import GaussianPrior
from fprior_jax.targets import GP

_NUM_POINTS, _NUGGET = 256, 1e-4
_SEARCH_SCALE = 3.0  # of the weights, while the mode is sought
_SLACK = 5.0  # the weights' prior alone would give functions this many times as wide as the GP's


class ValuesPrior(GaussianPrior):
    """The GP's density at the points, times a wide prior for what those values leave open."""

    network: Network
    features: PyTree
    mean: Array
    variance: Array  # on average over the points
    whitener: Array
    num_targets: int = static()

    def values(self, units: Flat) -> Array:
        params = self._layout.from_units(units, self._fixed)
        return self.network.outputs(params, self.features)[:, : self.num_targets]

    def errors(self, units: Flat) -> Array:
        """A vector that is N(0, I) under the GP."""
        return matmul(self.whitener, self.values(units) - self.mean).ravel()

    def wide_scale(self, key: Key, units: Flat) -> Array:
        """The factor for `scales` that gives the network, linearised at `units`, that slack."""
        along = jax.linearize(self.values, units)[1]
        changes = jax.lax.map(lambda key: along(self._draw(key)), jax.random.split(key, 8))
        return _SLACK * jnp.sqrt(self.variance / jnp.mean(changes**2))

    def _log_density(self, units: Flat) -> Array:
        return super()._log_density(units) - jnp.sum(self.errors(units) ** 2) / 2


def values_prior(
    key: Key, network: Network, target: GP, points: Any, x: ArrayLike, num_targets: int
) -> ValuesPrior:
    points = measurement.around_data(x, size=_NUM_POINTS) if points is None else points
    points = tables.rows("points", points.sample(key) if hasattr(points, "sample") else points)
    inputs, flat = network._inputs(points, name="points"), points.reshape(len(points), -1)
    covariance = target.kernel(flat)
    variance, identity = jnp.diagonal(covariance).mean(), jnp.eye(len(points))
    return ValuesPrior(
        network.layout,
        network.fixed,
        priors.gaussian(network, _SEARCH_SCALE).scales,
        network,
        network._features(inputs),
        target._mean_at(flat, num_targets),
        variance,
        solve_lower(cholesky(covariance + _NUGGET * variance * identity), identity),
        num_targets,
    )
