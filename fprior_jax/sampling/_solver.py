"""What `fit` asks of a solver, and the simplest one."""

import dataclasses
from functools import partial
from typing import Any, Self

import jax
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.memory import check_fits
from fprior_jax._core.records import saved
from fprior_jax._core.types import Key, PyTree
from fprior_jax.likelihoods import Likelihood
from fprior_jax.networks import Network
from fprior_jax.networks.basis import Runs, SampleBasis
from fprior_jax.posterior import Posterior
from fprior_jax.priors import Prior, is_standard, prior_for
from fprior_jax.sampling._problem import Problem


class Solver(Component):
    """A way from a `Problem` to its `Posterior`. Any object with `solve` can stand in.

    `fit` passes `solve` those of the keywords `state`, `checkpoint`, `mesh` and `progress` that it
    has, and warns of any other that you gave.
    """

    def solve(self, key: Key, problem: Problem) -> Posterior:
        """Draws from the posterior. `problem.posterior` makes one of positions."""
        raise NotImplementedError(
            f"solver is a {type(self).__name__}, which has no solve. Give it the method "
            "solve(self, key, problem), which returns a Posterior."
        )

    def check(self, problem: Problem, state: Any = None) -> None:
        """Raise any error that `solve` would, if that is cheap. `fit` asks before it matches."""

    def continued(self, posterior: Posterior, effort: float) -> Self:
        """The solver by which `Model.refit` goes on from this result of its own."""
        return self


@saved()
class PriorOnly(Solver):
    """Independent draws of the prior, which ignore y.

    Args:
        num_chains, num_draws: The shape of the draws.
    """

    _: dataclasses.KW_ONLY
    num_chains: int = static(default=4)
    num_draws: int = static(default=100)

    def solve(self, key: Key, problem: Problem) -> Posterior:
        parts = problem.network, problem.prior, problem.likelihood
        return problem._named(self.draw(key, *parts, problem.y.shape[1], problem.flat))

    def draw(
        self,
        key: Key,
        network: Network,
        prior: Prior,
        likelihood: Likelihood,
        num_targets: int = 1,
        flat: bool = True,
    ) -> Posterior:
        """The same with no data, for a y of so many columns, or if `flat` a vector."""
        shape = (
            checks.count("num_chains", self.num_chains),
            checks.count("num_draws", self.num_draws),
        )
        check_fits("The draws", shape[0] * shape[1] * network.layout.size, "Lower num_draws.")
        prior = prior_for(network, prior)
        draws, params = _draws(checks.key(key), prior, likelihood, shape, num_targets)
        network = _with_whole_law(prior.framed(network).with_fixed(prior._fixed), prior)
        parts = network, likelihood, draws, params, np.zeros(shape[0], bool), None, flat
        return Posterior(*parts, report={"ignores_y": True})


def _with_whole_law(network: Network, prior: Prior) -> Network:
    """A basis of curves or runs has only their covariance, so it gives way to those themselves."""
    if not (isinstance(network, SampleBasis) and network.num_curves and is_standard(prior)):
        return network
    return Runs(network) if network.num_outputs == network.num_targets else network


@partial(jit_if_large, static_argnums=(3, 4))
def _draws(
    key: Key, prior: Prior, likelihood: Likelihood, shape: tuple[int, int], num_targets: int
) -> PyTree:
    def draw(keys: Key) -> PyTree:
        weights = prior._layout.rescaled(prior._draw(keys[0]))
        return weights, likelihood._draw_params(keys[1], num_targets)

    return jax.vmap(jax.vmap(draw))(jax.random.split(key, (*shape, 2)))
