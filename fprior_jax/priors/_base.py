"""What every prior offers, and the functions that a prior makes a network draw."""

import dataclasses
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.memory import check_fits
from fprior_jax._core.records import saved
from fprior_jax._core.trees import adopt
from fprior_jax._core.types import Array, ArrayLike, Flat, Key, PyTree
from fprior_jax.networks import Bare, Framed, Layout, Leaf, Network, checked_network
from fprior_jax.networks.basis import Basis

Setting = ArrayLike | dict[str, ArrayLike]
_TUNED_STEP = 0.1
_START_SPREAD = 0.1  # of a log scale, since a column that starts faint may never be found


class Prior(Component):
    """A distribution over a network's parameter tree.

    Any object with `sample` and `log_prob` can stand in. If it is a pytree, matching tunes
    its leaves, which must then be free to take any real value.
    """

    _layout: Layout = static()
    _fixed: Flat  # the leaves whose prior is a point mass
    _frame: Framed | Basis | None = dataclasses.field(default=None, kw_only=True)
    _source: Any = dataclasses.field(default=None, kw_only=True)  # the fit that made it, if one did

    def framed(self, network: Network) -> Network:
        """`network` with the mean and the units in which this prior was matched, if there are any.

        Every function that takes a network and a prior does this itself. Call it only to use
        `network.apply` on this prior's draws.
        """
        is_target = network.find(Basis) and getattr(network, "numbers", None) is None
        if self._frame is None or network.find(Framed) or is_target:
            return network
        return (
            self._frame if isinstance(self._frame, Basis) else self._frame.replace(network=network)
        )

    def sample(self, key: Key) -> PyTree:
        """One parameter tree, differentiable in the prior's own parameters."""
        self._layout.check_fits()
        return self._layout.from_units(self._draw(checks.key(key)), self._fixed)

    def log_prob(self, params: PyTree) -> Array:
        """The normalised log density of one parameter tree's sampled leaves."""
        jacobian = sum(leaf.size * jnp.log(leaf.unit) for leaf in self._layout.sampled)
        return self._log_density(self._layout.to_units(params)) - jacobian

    def _suits(self, network: Network) -> bool:
        return self._layout == network.layout

    # The rest works in the layout's units.

    def _draw(self, key: Key) -> Flat:
        raise NotImplementedError

    def _log_density(self, units: Flat) -> Array:
        raise NotImplementedError

    def _start(self, key: Key) -> Flat:
        """Where a chain or an optimiser begins: a draw, shrunk where it would saturate units."""
        draw = self._draw(key)
        return {
            leaf.path: (u := draw[leaf.path])
            * (
                _START_SPREAD
                if leaf.role == "log_scale"
                else jax.lax.rsqrt(jnp.maximum(1, jnp.mean(u**2)))
            )
            for leaf in self._layout.sampled
        }

    def _start_at(self, key: Key, params: PyTree, name: str = "params") -> Flat:
        """Where one begins that is given this parameter tree."""
        self._layout.flatten(params, name)
        return self._layout.to_units(params)

    def _free(self) -> PyTree:
        """What matching tunes, as unconstrained numbers."""
        return {}

    def _with_free(self, free: PyTree) -> Self:
        return self

    def _tunable(self) -> PyTree:
        """`_free`, and the network's tuned leaves, which take smaller steps."""
        tuned = {leaf.path: self._fixed[leaf.path] / _TUNED_STEP for leaf in self._layout.tuned}
        return self._free(), tuned

    def _tuned(self, tunable: PyTree) -> Self:
        free, tuned = tunable
        fixed = self._fixed | {path: value * _TUNED_STEP for path, value in tuned.items()}
        return self._with_free(free).replace(_fixed=fixed)


@saved(own="part")
class _OwnPrior(Prior):
    """A user's object with `sample` and `log_prob`, whose other members it passes on."""

    own: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "own":
            raise AttributeError(name)
        return getattr(self.own, name)

    def log_prob(self, params: PyTree) -> Array:
        return self.own.log_prob(params)

    def _draw(self, key: Key) -> Flat:
        return self._layout.to_units(self.own.sample(key))

    def _log_density(self, units: Flat) -> Array:
        return self.log_prob(self._layout.from_units(units, self._fixed))

    def _tunable(self) -> PyTree:
        return self.own

    def _tuned(self, tunable: PyTree) -> Self:
        return self.replace(own=tunable)


def prior_for(network: Network, prior: Any) -> Prior:
    """`prior`, checked against the network."""
    checked_network(network)
    if not isinstance(prior, Prior):
        prior = _OwnPrior(
            network.layout, network.fixed, adopt("prior", prior, "sample", "log_prob")
        )
    if not prior._suits(network):
        raise ValueError(
            f"prior was made for another network: it has {prior._layout}, and this network "
            f"{network.layout}. Make it from this one, as in fp.priors.gaussian(network)."
        )
    # Frozen leaves are the network's, which may have been trained again since the prior was made.
    tuned = {leaf.path: prior._fixed[leaf.path] for leaf in prior._layout.tuned}
    frame = network.replace(network=None) if isinstance(network, Framed) else prior._frame
    return prior.replace(_fixed=network.fixed | tuned, _frame=frame, _source=None)


def as_given(prior: Prior) -> Any:
    """The inverse of `prior_for`, unless a user's own prior would lose something by that."""
    is_bare = prior._frame is None and prior._source is None
    return prior.own if isinstance(prior, _OwnPrior) and is_bare else prior


def per_group(name: str, value: Setting, network: Network, per_input: bool | str = False) -> Flat:
    """A setting for each group, from one number or from a dictionary in which 1 is the default."""
    checked_network(network)
    paths = [leaf.path for leaf in network.layout.sampled]
    given = value if isinstance(value, dict) else dict.fromkeys(paths, value)
    for path in given:
        checks.one_of(f"each key of {name}", path, paths)
    first = _first_layer(network, per_input) if per_input else None

    def setting(leaf: Leaf) -> Array:
        value: Any = given.get(leaf.path, 1.0)
        column = (*leaf.shape[:1], 1)
        if leaf.path != first and not (len(leaf.shape) == 2 and np.shape(value) == column):
            return checks.positive(name, value)
        if np.shape(value) not in ((), column[:1], column):
            raise ValueError(
                f"{name} of {leaf.path!r} has shape {np.shape(value)}, but that layer has "
                f"{column[0]} inputs. Give one number, or one for each input."
            )
        vector = checks.positive(name, checks.numeric(name, value).reshape(-1), max_ndim=1)
        return vector[:, None] * np.ones(column)

    return {leaf.path: setting(leaf) for leaf in network.layout.sampled}


def _first_layer(network: Network, per_input: bool | str) -> str:
    matrices = {leaf.path: leaf.shape for leaf in network.layout.sampled if len(leaf.shape) == 2}
    if isinstance(per_input, str):
        checks.one_of("per_input", per_input, matrices)
        return per_input
    fitting = [path for path, shape in matrices.items() if shape[:1] == network.input_shape]
    if (
        (bare := network.find(Bare))
        and bare.is_builtin
        and "Dense_0/kernel" in matrices
        and network.input_shape != bare.input_shape
    ):  # a wrapper widens the first layer
        return "Dense_0/kernel"
    if len(fitting) != 1 and "Dense_0/kernel" not in fitting:
        raise ValueError(
            "per_input is True, but it is unclear which weights meet the inputs. Give their path "
            f"instead, one of {list(matrices)}."
        )
    return fitting[0] if len(fitting) == 1 else "Dense_0/kernel"


def sample_functions(
    key: Key, network: Network, prior: Prior, x: ArrayLike, num_samples: int
) -> Array:
    """Draw networks from a prior and evaluate them at x (points, inputs).

    Returns:
        An array (samples, points, outputs), differentiable in the prior's parameters.
    """
    network, num_samples = checked_network(network, x), checks.count("num_samples", num_samples)
    prior = prior_for(network, prior)
    network = prior.framed(network)
    x = network._inputs(x)
    size = num_samples * len(x) * network.num_outputs
    check_fits("The functions", size, "Lower num_samples, or use fewer points.")
    return _sample_functions(checks.key(key), network, prior, x, num_samples)


@partial(jit_if_large, static_argnums=4)
def _sample_functions(
    key: Key, network: Network, prior: Prior, x: Array, num_samples: int
) -> Array:
    return network._outputs_of_each(prior.sample, jax.random.split(key, num_samples), x)
