"""Priors in which every parameter is independent, with one scale for each group."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.numerics import HALF_LOG_TWO_PI
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, Flat, Key, PyTree
from fprior_jax.networks import Network, checked_network
from fprior_jax.priors._base import Prior, Setting, per_group

_LINKS = {  # from an unconstrained number to a scale, and back
    "exp": (jnp.exp, jnp.log),
    "softplus": (jax.nn.softplus, lambda scale: scale + jnp.log(-jnp.expm1(-scale))),
}


class ScaledPrior(Prior):
    """A standard distribution, stretched by each group's scale."""

    scales: Flat
    link: str = static(default="softplus", kw_only=True)

    def _standard(self, key: Key) -> Flat:
        raise NotImplementedError

    def _standard_log_density(self, path: str, z: Array) -> Array:
        raise NotImplementedError

    def _draw(self, key: Key) -> Flat:
        return jax.tree.map(jnp.multiply, self._standard(key), self.scales)

    def _log_density(self, units: Flat) -> Array:
        terms = (
            self._standard_log_density(path, u * (1 / self.scales[path]))
            - u.size * jnp.mean(jnp.log(self.scales[path]))
            for path, u in units.items()
        )
        return jnp.asarray(sum(terms))

    def _free(self) -> PyTree:
        return {"scales": jax.tree.map(_LINKS[self.link][1], self.scales)}

    def _with_free(self, free: PyTree) -> Self:
        return self.replace(scales=jax.tree.map(_LINKS[self.link][0], free["scales"]))


@saved()
class GaussianPrior(ScaledPrior):
    """What `gaussian` returns. `scales` holds each group's scale, by path."""

    def _standard(self, key: Key) -> Flat:
        return self._layout.split(jax.random.normal(key, (self._layout.size,)))

    def _standard_log_density(self, path: str, z: Array) -> Array:
        return -0.5 * jnp.sum(z**2) - z.size * HALF_LOG_TWO_PI


@saved()
class LaplacePrior(ScaledPrior):
    """What `laplace` returns. `scales` holds each group's scale, by path."""

    def _standard(self, key: Key) -> Flat:
        return self._layout.split(jax.random.laplace(key, (self._layout.size,)))

    def _standard_log_density(self, path: str, z: Array) -> Array:
        return -jnp.sum(jnp.abs(z)) - z.size * jnp.log(2.0)


@saved()
class FlatPrior(Prior):
    def _draw(self, key: Key) -> Flat:
        raise ValueError(
            "prior is uniform over all real numbers, so nothing can be drawn from it. "
            "Use fp.priors.gaussian(network, scale=...) with a large scale instead."
        )

    def _start(self, key: Key) -> Flat:
        return self._layout.split(jax.random.normal(key, (self._layout.size,)))

    def _log_density(self, units: Flat) -> Array:
        return jnp.zeros(())


def gaussian(
    network: Network, scale: Setting = 1.0, *, per_input: bool | str = False, link: str = "softplus"
) -> GaussianPrior:
    """The layer-wise Gaussian prior: the paper's FG as it stands, and its GPiG once matched.

    Args:
        network: The network.
        scale: One number, or a dictionary by path such as `{"Dense_0/kernel": 3.0}`.
        per_input: Give the first layer's weights a scale for each input, as a target with a
            lengthscale for each input needs. Pass their path if True cannot find them.
        link: How matching keeps scales positive. The paper's "softplus" is the steadier; "exp"
            moves them by ratios, and so reaches scales above 15 in few steps.
    """
    checks.one_of("link", link, _LINKS)
    scales = per_group("scale", scale, network, per_input)
    return GaussianPrior(network.layout, network.fixed, scales, link=link)


def is_standard(prior: Any) -> bool:
    """Whether it is known to be `gaussian(network)`, under which a shaped network is its target."""
    if type(prior) is not GaussianPrior or traced(prior.scales):
        return False
    return all(np.all(scale == 1) for scale in jax.tree.leaves(prior.scales))


def laplace(
    network: Network, scale: Setting = 1.0, *, per_input: bool | str = False
) -> LaplacePrior:
    """Density proportional to `exp(-|w| sqrt(fan_in) / scale)`. Its MAP estimate is the lasso.

    The arguments are those of `gaussian`.
    """
    scales = per_group("scale", scale, network, per_input)
    return LaplacePrior(network.layout, network.fixed, scales)


def uniform(network: Network) -> Prior:
    """The improper flat prior. Its MAP estimate is maximum likelihood, such as least squares."""
    checked_network(network)
    return FlatPrior(network.layout, network.fixed)
