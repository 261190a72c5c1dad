"""Networks inside programs, and inside NumPyro's own models."""

from collections.abc import Callable

import jax

from fprior_jax._core import checks
from fprior_jax._core.types import Array, ArrayLike, PyTree
from fprior_jax.networks import Network
from fprior_jax.priors import Prior, prior_for
from fprior_jax.programs._primitives import sample

_apply = jax.jit(lambda network, params, x: network.outputs(params, network._features(x)))


def sample_function(network: Network, prior: Prior) -> Callable[[ArrayLike], Array]:
    """Draw a function from a network's prior. It maps (points, inputs) to (points, outputs)."""
    prior = prior_for(network, prior)
    network, params = prior.framed(network), sample(prior)
    return lambda x: _apply(network, params, network._inputs(x))


def numpyro_params(name: str, prior: Prior) -> PyTree:
    """Inside a NumPyro model, draw a network's parameter tree from a prior.

    The site `name` holds one vector: the sampled leaves in order, each over its standard
    deviation under a scale of 1.
    """
    import numpyro

    from fprior_jax.programs._numpyro_prior import NetworkPrior

    checks.instance("prior", prior, Prior, "match_prior(...).prior")
    flat = NetworkPrior(prior)
    return flat.params(numpyro.sample(name, flat))
