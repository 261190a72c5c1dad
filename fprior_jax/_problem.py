"""A network, a prior, a likelihood and data, checked together: the density to sample."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax import _checks
from fprior_jax._component import Array, ArrayLike, Component, Key, PyTree, static
from fprior_jax.likelihoods import Likelihood
from fprior_jax.networks import Network
from fprior_jax.networks._network import network_for
from fprior_jax.priors._base import Prior, prior_for


def _check_likelihood(likelihood: Any) -> None:
    _checks.instance("likelihood", likelihood, Likelihood, "fp.likelihoods.Gaussian()")


class Problem(Component):
    """Its positions are `{"network": sampled leaves in units, "likelihood": own parameters}`."""

    network: Network
    prior: Prior
    likelihood: Likelihood
    x: Array
    y: Array
    mask: Array | None
    kept: Array | None  # row numbers, with those that the mask keeps first
    num_rows: Array
    batch_size: int | None = static()  # None for every row at once
    flat: bool = static()

    @classmethod
    def checked(
        cls,
        network: Network,
        prior: Any,
        likelihood: Likelihood,
        x: ArrayLike,
        y: ArrayLike,
        mask: ArrayLike | None,
        batch_size: int | None,
    ) -> "Problem":
        mask = _checks.mask(mask)
        network = network_for(network, x, mask)
        prior = prior_for(network, prior)
        x, (y, flat) = network._inputs(x, mask), _checks.targets(y, mask)
        _checks.same_length("x", x, "y", y)
        _check_likelihood(likelihood)
        likelihood._check(network.num_outputs, y)
        if batch_size is not None and _checks.count("batch_size", batch_size) >= len(x):
            batch_size = None
        kept, num_rows = None, np.int32(len(x))
        if mask is not None:
            kept, num_rows = (~mask).argsort(stable=True), mask.sum(dtype=np.int32)
        y = _checks.working("y", y)
        network = network.replace(_fixed=prior._fixed)
        return cls(network, prior, likelihood, x, y, mask, kept, num_rows, batch_size, flat)

    def start(self, key: Key, params: PyTree | None = None) -> PyTree:
        units = self.prior._start(key) if params is None else self.prior._layout.to_units(params)
        return {"network": units, "likelihood": self.likelihood.init(self.y.shape[1])}

    def params(self, position: PyTree) -> PyTree:
        return self.prior._layout.from_units(position["network"], self.prior._fixed)

    def draw(self, position: PyTree) -> tuple[PyTree, PyTree]:
        """What a posterior keeps: the sampled leaves, and the likelihood's own parameters."""
        return self.prior._layout.rescaled(position["network"]), position["likelihood"]

    def draw_batches(self, key: Key, num_batches: int) -> Array | None:
        """Row numbers, (batches, batch size), drawn with replacement."""
        if self.batch_size is None:
            return None
        rows = jax.random.randint(key, (num_batches, self.batch_size), 0, self.num_rows, jnp.int32)
        if self.kept is None:
            return rows
        # A batch that can hold all the kept rows takes each of them once.
        return self.kept[
            jnp.where(self.num_rows > self.batch_size, rows, jnp.arange(self.batch_size))
        ]

    def log_density(
        self, position: PyTree, rows: Array | None, prior: Prior | None = None
    ) -> Array:
        """The log posterior up to a constant, estimated from `rows` if they are given."""
        x, y, mask = self.x, self.y, self.mask
        if rows is not None:
            x, y, mask = jax.tree.map(
                lambda a: a.at[rows].get(mode="promise_in_bounds"), (x, y, mask)
            )
        own = position["likelihood"]
        terms = self.likelihood.log_prob(own, self.network.apply(self.params(position), x), y)
        fit = jnp.sum(terms if mask is None else jnp.where(mask, terms, 0))
        if rows is not None:
            fit *= jnp.maximum(self.num_rows / len(rows), 1)
        log_prior = (prior or self.prior)._log_density(position["network"])
        return fit + log_prior + self.likelihood.log_prior(own)


def log_posterior(
    network: Network, prior: Prior, likelihood: Likelihood, num_rows: ArrayLike
) -> Callable[[PyTree, tuple[ArrayLike, ArrayLike]], Array]:
    """The unnormalised log posterior as a function `(params, (x, y)) -> scalar`, for any sampler.

    The batch's log likelihood is scaled up to `num_rows`, so a minibatch gives an unbiased
    estimate. `params` is the network's parameter tree. If the likelihood has parameters too,
    as inferred noise does, pass `{"network": tree, "likelihood": likelihood.init(num_targets)}`.
    """
    prior, num_rows = prior_for(network, prior), _checks.positive("num_rows", num_rows)
    _check_likelihood(likelihood)

    def log_density(params: PyTree, batch: tuple[ArrayLike, ArrayLike]) -> Array:
        problem = Problem.checked(network, prior, likelihood, *batch, None, None)
        own = likelihood.init(problem.y.shape[1])
        if isinstance(params, dict) and params.keys() == {"network", "likelihood"}:
            params, own = params["network"], params["likelihood"]
        elif own:
            raise ValueError(
                f"params lacks the likelihood's own parameters {list(own)}. Fix the noise, or pass "
                "{'network': params, 'likelihood': likelihood.init(num_targets)}."
            )
        terms = likelihood.log_prob(own, problem.network.apply(params, problem.x), problem.y)
        return num_rows * terms.mean() + prior.log_prob(params) + likelihood.log_prior(own)

    return log_density
