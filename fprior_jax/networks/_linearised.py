"""A network's first-order expansion in its sampled weights."""

import jax
import jax.numpy as jnp

from fprior_jax._core.numerics import precise_products
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, Flat, PyTree
from fprior_jax.networks._layout import by_path
from fprior_jax.networks._network import Wrapper


@saved(network="part")
class Linearised(Wrapper):
    """A network that is linear in its sampled leaves, and equals `network` at `centre`.

    Args:
        network: The network.
        centre: Those leaves, by path.
    """

    centre: Flat

    def outputs(self, params: PyTree, features: PyTree) -> Array:
        leaves = by_path(params)[0]
        centre = {path: jnp.asarray(value, float) for path, value in self.centre.items()}
        steps = {path: jnp.asarray(leaves[path], float) - centre[path] for path in centre}

        def outputs(sampled: Flat) -> Array:
            return self.network.outputs(self.layout.unflatten(leaves | sampled), features)

        with precise_products():
            at_centre, change = jax.jvp(outputs, (centre,), (steps,))
        return at_centre + change

    def _features(self, x: Array) -> PyTree:
        return self.network._features(x)

    @property
    def _origin(self) -> Array | None:
        return self.network._origin

    @property
    def _has_features(self) -> bool:
        return self.network._has_features
