"""The prior of a corrected network, which ties the basis's weights to the network's function."""

from typing import Any

import jax
import jax.numpy as jnp

from fprior_jax._core.numerics import HALF_LOG_TWO_PI, matmul
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, Flat, Key, PyTree
from fprior_jax.networks import TRUST, WEIGHTS, Bare, Corrected, Network
from fprior_jax.priors._base import Prior, as_given


@saved(network="part")
class CorrectedPrior(Prior):
    """What `correct_prior` makes of a prior. The network's own weights keep the one they had.

    Under that prior the network's coordinates, less `centre` and turned by `axes`, are c, with
    independent variances. The basis's weights along those axes are `shrink c + fill v`, for a
    standard normal v, and so have a variance of 1. In any other direction they are v alone.

    Chains move in the weights themselves and not in v, so the data meet the network only through
    this loose tie. That suits a sampler far better than the likelihood's sharp ridges.
    """

    network: Corrected
    _inner: Prior
    centre: Array
    axes: Array
    shrink: Array
    fill: Array
    share: Array

    @property
    def uncorrected(self) -> Any:
        """The prior of the network's own weights."""
        return as_given(self._inner.replace(_source=self._source))

    @property
    def scales(self) -> Flat:
        """Those of that prior, if it has any."""
        return self.uncorrected.scales

    def framed(self, network: Network) -> Network:
        if network.find(Corrected):
            return network
        given, own = (getattr(n.find(Bare), "_forward", None) for n in (network, self.network))
        if given != own and (network.module is None or network.module != self.network.module):
            raise ValueError(
                "prior was corrected for another network of the same shapes. Pass prior.network; "
                "or correct this one, from prior.uncorrected."
            )
        return self.network

    def log_prob(self, params: PyTree) -> Array:
        units, own = self._layout.to_units(params), self.network.own(params)
        return self._inner.log_prob(own) + self._log_tie(units)

    def _suits(self, network: Network) -> bool:
        return network.layout in (self._layout, self._inner._layout)

    def _draw(self, key: Key) -> Flat:
        own_key, key = jax.random.split(key)
        return self._completed(key, self._inner._draw(own_key))

    def _start(self, key: Key) -> Flat:
        own_key, key = jax.random.split(key)
        return self._completed(key, self._inner._start(own_key)) | {TRUST: jnp.zeros(())}

    def _start_at(self, key: Key, params: PyTree, name: str = "params") -> Flat:
        if type(params) is dict and "correction" in params:
            return super()._start_at(key, params, name)
        return self._completed(key, self._inner._start_at(key, params, name))

    def _completed(self, key: Key, units: Flat) -> Flat:
        """With the correction's leaves drawn, given the network's."""
        shape = next(leaf.shape for leaf in self._layout.leaves if leaf.path == WEIGHTS)
        noise = jax.random.normal(key, (shape[0] + 1, shape[1]))
        change = self._carried(units) + (self.fill - 1) * self._along(noise[1:])
        change = matmul(self.axes, change).reshape(-1, shape[1])
        weights = noise[1:] + matmul(self.network.directions.T, change)
        return units | {WEIGHTS: weights, TRUST: noise[0, 0]}

    def _log_density(self, units: Flat) -> Array:
        own = {leaf.path: units[leaf.path] for leaf in self._inner._layout.sampled}
        return self._inner._log_density(own) + self._log_tie(units)

    def _log_tie(self, units: Flat) -> Array:
        """The density of the correction's leaves, given the network's."""
        weights = units[WEIGHTS]
        along = self._along(weights)
        squares = jnp.sum(weights**2) + units[TRUST] ** 2
        squares += jnp.sum(((along - self._carried(units)) / self.fill) ** 2 - along**2)
        return -squares / 2 - jnp.sum(jnp.log(self.fill)) - (weights.size + 1) * HALF_LOG_TWO_PI

    def _along(self, weights: Array) -> Array:
        return matmul(matmul(self.network.directions, weights).ravel(), self.axes)

    def _carried(self, units: Flat) -> Array:
        own = self._inner._layout.from_units(units, self._fixed)
        return self.shrink * matmul(self.network.coordinates(own).ravel() - self.centre, self.axes)


def uncorrected(network: Any, prior: Any) -> tuple[Any, Any]:
    """Both without any correction, from which to match or correct again."""
    network = network.network if isinstance(network, Corrected) else network
    return network, prior.uncorrected if isinstance(prior, CorrectedPrior) else prior
