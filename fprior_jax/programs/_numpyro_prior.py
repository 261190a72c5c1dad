"""A prior over a network's parameters as a NumPyro distribution."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from numpyro import distributions

from fprior_jax._core.types import Array, Key, PyTree
from fprior_jax.priors import Prior


class NetworkPrior(distributions.Distribution):
    """Its values are vectors of the sampled leaves in units of fan-in, where NUTS moves best."""

    support = distributions.constraints.real_vector
    pytree_data_fields = ("prior",)

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        super().__init__(event_shape=(prior._layout.size,), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        def one(key: Key) -> Array:
            units = self.prior._draw(key)
            return jnp.concatenate([units[p.path].ravel() for p in self.prior._layout.sampled])

        keys = jax.random.split(key, math.prod(sample_shape))
        return jax.vmap(one)(keys).reshape(*sample_shape, -1)

    def log_prob(self, value: Array) -> Array:
        def one(vector: Array) -> Array:
            return self.prior._log_density(self.prior._layout.split(vector))

        return jnp.vectorize(one, signature="(n)->()")(value)

    @jax.jit
    def params(self, vector: Array) -> PyTree:
        return self.prior._layout.from_units(self.prior._layout.split(vector), self.prior._fixed)
