"""Draws from the prior, in the form of a posterior, so that they predict in the same way."""

from functools import partial
from typing import Any

import jax
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.memory import check_fits
from fprior_jax._core.types import Key, PyTree
from fprior_jax.likelihoods import Likelihood
from fprior_jax.networks import Network
from fprior_jax.posterior import Posterior
from fprior_jax.priors._base import Prior, prior_for


def prior_draws(
    key: Key,
    network: Network,
    prior: Any,
    likelihood: Likelihood,
    shape: tuple[int, int],
    num_targets: int,
    flat: bool,
) -> Posterior:
    check_fits("The draws", shape[0] * shape[1] * network._layout.size, "Lower num_draws.")
    prior = prior_for(network, prior)
    draws, params = _draws(checks.key(key), prior, likelihood, shape, num_targets)
    network = prior.framed(network).replace(_fixed=prior._fixed)
    return Posterior(network, likelihood, draws, params, np.zeros(shape[0], bool), None, flat)


@partial(jax.jit, static_argnums=(3, 4))
def _draws(
    key: Key, prior: Prior, likelihood: Likelihood, shape: tuple[int, int], num_targets: int
) -> PyTree:
    def draw(keys: Key) -> PyTree:
        weights = prior._layout.rescaled(prior._draw(keys[0]))
        return weights, likelihood._draw_params(keys[1], num_targets)

    return jax.vmap(jax.vmap(draw))(jax.random.split(key, (*shape, 2)))
