"""What every prior offers, and the functions that a prior makes a network draw."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp

from fprior_jax import _checks
from fprior_jax._component import Array, ArrayLike, Component, Key, PyTree, adopt, static
from fprior_jax._numerics import in_pieces
from fprior_jax.networks._layout import Flat, Layout
from fprior_jax.networks._network import Network, check_network

Setting = ArrayLike | dict[str, ArrayLike]


class Prior(Component):
    """A distribution over a network's parameter tree.

    Any object with `sample` and `log_prob` can stand in. If it is a pytree, matching tunes
    its leaves, which must then be free to take any real value.
    """

    _layout: Layout = static()
    _fixed: Flat  # the leaves whose prior is a point mass

    def sample(self, key: Key) -> PyTree:
        """One parameter tree, differentiable in the prior's own parameters."""
        return self._layout.from_units(self._draw(_checks.key(key)), self._fixed)

    def log_prob(self, params: PyTree) -> Array:
        """The normalised log density of one parameter tree's sampled leaves."""
        jacobian = sum(leaf.size * jnp.log(leaf.unit) for leaf in self._layout.sampled)
        return self._log_density(self._layout.to_units(params)) - jacobian

    # The rest works in the layout's units.

    def _draw(self, key: Key) -> Flat:
        raise NotImplementedError

    def _log_density(self, units: Flat) -> Array:
        raise NotImplementedError

    def _start(self, key: Key) -> Flat:
        """Where a chain or an optimiser begins: a draw, shrunk where it would saturate units."""
        return jax.tree.map(
            lambda u: u * jax.lax.rsqrt(jnp.maximum(1, jnp.mean(u**2))), self._draw(key)
        )

    def _free(self) -> PyTree:
        """What matching tunes, as unconstrained numbers."""
        return {}

    def _with_free(self, free: PyTree) -> Self:
        return self


class _OwnPrior(Prior):
    """A user's object with `sample` and `log_prob`."""

    own: Any

    def log_prob(self, params: PyTree) -> Array:
        return self.own.log_prob(params)

    def _draw(self, key: Key) -> Flat:
        return self._layout.to_units(self.own.sample(key))

    def _log_density(self, units: Flat) -> Array:
        return self.log_prob(self._layout.from_units(units, self._fixed))

    def _free(self) -> PyTree:
        return self.own

    def _with_free(self, free: PyTree) -> Self:
        return self.replace(own=free)


def prior_for(network: Network, prior: Any) -> Prior:
    """`prior`, checked against the network."""
    check_network(network)
    if not isinstance(prior, Prior):
        return _OwnPrior(
            network._layout, network._fixed, adopt("prior", prior, "sample", "log_prob")
        )
    if prior._layout != network._layout:
        raise ValueError(
            f"prior was made for another network: it has {prior._layout}, and this network "
            f"{network._layout}. Make it from this one, as in fp.priors.gaussian(network)."
        )
    return prior


def as_given(prior: Prior) -> Any:
    """The inverse of `prior_for`."""
    return prior.own if isinstance(prior, _OwnPrior) else prior


def per_group(
    name: str,
    value: Setting,
    network: Network,
    check: Callable[[str, Any], Array] = _checks.positive,
) -> Flat:
    """A setting for each group, from one number or from a dictionary in which 1 is the default."""
    check_network(network)
    paths = [leaf.path for leaf in network._layout.sampled]
    given = value if isinstance(value, dict) else dict.fromkeys(paths, value)
    for path in given:
        _checks.one_of(f"each key of {name}", path, paths)
    return {path: check(name, given.get(path, 1.0)) for path in paths}


def sample_functions(
    key: Key, network: Network, prior: Prior, x: ArrayLike, num_samples: int
) -> Array:
    """Draw networks from a prior and evaluate them at x (points, inputs).

    Returns:
        An array (samples, points, outputs), differentiable in the prior's parameters.
    """
    prior, num_samples = prior_for(network, prior), _checks.count("num_samples", num_samples)
    return _sample_functions(_checks.key(key), network, prior, network._inputs(x), num_samples)


@partial(jax.jit, static_argnums=4)
def _sample_functions(
    key: Key, network: Network, prior: Prior, x: Array, num_samples: int
) -> Array:
    draw = jax.vmap(lambda key: network.apply(prior.sample(key), x))
    cost = 2 * network._layout.size + len(x) * network._width
    return in_pieces(draw, jax.random.split(key, num_samples), cost)
