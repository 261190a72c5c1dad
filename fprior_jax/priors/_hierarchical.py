"""A Gaussian prior whose variances are unknown, and the Gibbs step that resamples them."""

from typing import Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.scipy.special import gammaln

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.random import gamma
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, ArrayLike, Flat, Key, PyTree
from fprior_jax.networks import Network
from fprior_jax.priors._base import Prior, Setting, per_group
from fprior_jax.priors._scaled import GaussianPrior

_LEAST_SHAPE = 0.5  # for matching: below it functions have no mean size, and distances no value


@saved()
class HierarchicalPrior(Prior):
    """What `hierarchical` returns. `shapes` and `rates` hold each group's, by path.

    `log_prob` integrates the variances out, which leaves a multivariate t for each group.
    """

    shapes: Flat
    rates: Flat
    gibbs_every: int = static()

    @property
    def scales(self) -> Flat:
        """Each group's typical scale, `sqrt(rate / shape)`, at which chains start."""
        return {path: (self.rates[path] / self.shapes[path]) ** 0.5 for path in self.shapes}

    def conditional(self, key: Key, params: PyTree, temperature: ArrayLike = 1.0) -> GaussianPrior:
        """The Gaussian prior under variances drawn given `params`: one Gibbs step.

        A group of n parameters w, in units of fan-in, has variance
        InverseGamma(shape + n / 2, rate + sum(w^2) / 2). A temperature T raises that density to
        the power 1 / T, as it does the rest of the posterior.
        """
        shapes, rates = self._updated(self._layout.to_units(params))
        return self._gaussian(
            key,
            {path: (shape + 1) / temperature - 1 for path, shape in shapes.items()},
            {path: rate / temperature for path, rate in rates.items()},
        )

    def _updated(self, units: Flat) -> tuple[Flat, Flat]:
        def half_squares(u: Array, rate: Array) -> Array:  # a variance for each input has a row
            return jnp.sum(u**2, axis=1, keepdims=True) / 2 if rate.ndim else jnp.sum(u**2) / 2

        rates = self.rates
        return (
            {path: self.shapes[path] + u.size / rates[path].size / 2 for path, u in units.items()},
            {path: rates[path] + half_squares(u, rates[path]) for path, u in units.items()},
        )

    def _gaussian(self, key: Key, shapes: Flat, rates: Flat) -> GaussianPrior:
        vector, unravel = ravel_pytree(shapes)
        gammas = unravel(gamma(key, vector))
        scales: Flat = {path: jnp.sqrt(rates[path] / gammas[path]) for path in shapes}
        return GaussianPrior(self._layout, self._fixed, scales)

    def _draw(self, key: Key) -> Flat:
        variance_key, key = jax.random.split(key)
        return self._gaussian(variance_key, self.shapes, self.rates)._draw(key)

    def _start(self, key: Key) -> Flat:
        return GaussianPrior(self._layout, self._fixed, self.scales)._start(key)

    def _log_density(self, units: Flat) -> Array:
        def log_normaliser(shape: Array, rate: Array) -> Array:
            return jnp.sum(gammaln(shape) - shape * jnp.log(rate))

        shapes, rates = self._updated(units)
        terms = (
            log_normaliser(shapes[path], rates[path])
            - log_normaliser(self.shapes[path], self.rates[path])
            - u.size / 2 * jnp.log(2 * jnp.pi)
            for path, u in units.items()
        )
        return jnp.asarray(sum(terms))

    def _free(self) -> PyTree:
        # The typical scale and the shape, so that the spread can change while the size stays.
        excess = jax.tree.map(lambda a: jnp.maximum(a - _LEAST_SHAPE, 0.01) ** 2, self.shapes)
        return jax.tree.map(jnp.log, {"scales": self.scales, "shapes": excess})

    def _with_free(self, free: PyTree) -> Self:
        shapes = jax.tree.map(lambda value: _LEAST_SHAPE + jnp.exp(value / 2), free["shapes"])
        rates = {path: shapes[path] * jnp.exp(2 * free["scales"][path]) for path in shapes}
        return self.replace(shapes=shapes, rates=rates)


def hierarchical(
    network: Network,
    *,
    shape: Setting = 1.0,
    rate: Setting = 1.0,
    per_input: bool | str = False,
    gibbs_every: int = 100,
) -> HierarchicalPrior:
    """A Gaussian prior with an InverseGamma(shape, rate) variance for each group.

    This is the paper's FH as it stands, and GPiH once `match_prior` has tuned its shapes and rates.

    Args:
        network: The network.
        shape: One number, or a dictionary by path.
        rate: Likewise, for the variance per unit of fan-in.
        per_input: Give the first layer a variance for each input, so that the posterior can
            switch off those that do not matter. As for `gaussian`, it may be a path.
        gibbs_every: Sampler steps between two draws of the variances. They begin two thirds
            into the first burn-in, or else they would switch off inputs whose effect is small.
    """
    shapes = per_group("shape", shape, network, per_input)
    rates = per_group("rate", rate, network, per_input)
    if jax.tree.map(jnp.shape, shapes) != jax.tree.map(jnp.shape, rates):
        raise ValueError("Only one of shape and rate differs by input. Pass per_input=True too.")
    gibbs_every = checks.count("gibbs_every", gibbs_every)
    return HierarchicalPrior(network.layout, network.fixed, shapes, rates, gibbs_every)
