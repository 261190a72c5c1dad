"""The posterior's density as a plain function of parameters and a batch, for other libraries."""

from collections.abc import Callable
from functools import partial

from fprior_jax._core import checks
from fprior_jax._core.types import Array, ArrayLike, PyTree
from fprior_jax.likelihoods import Likelihood
from fprior_jax.networks import Network
from fprior_jax.priors import Prior, prior_for
from fprior_jax.sampling._problem import Problem


def log_posterior(
    network: Network, prior: Prior, likelihood: Likelihood, num_rows: ArrayLike
) -> Callable[[PyTree, tuple[ArrayLike, ArrayLike]], Array]:
    """The unnormalised log posterior as a function `(params, (x, y)) -> scalar`, for any sampler.

    The batch's log likelihood is scaled up to `num_rows`, so a minibatch gives an unbiased
    estimate. `params` is the network's parameter tree. If the likelihood has parameters too,
    as inferred noise does, pass `{"network": tree, "likelihood": likelihood.init(num_targets)}`.

    Returns:
        A function that `jit` and `grad` can transform.

    Example:
        ```python
        log_density = fp.log_posterior(network, prior, fp.likelihoods.Gaussian(0.1), len(x))
        gradient = jax.grad(log_density)(prior.sample(key), (x[:32], y[:32]))
        ```
    """
    prior, num_rows = prior_for(network, prior), checks.positive("num_rows", num_rows)
    checks.instance("likelihood", likelihood, Likelihood, "fp.likelihoods.Gaussian()")

    def log_density(params: PyTree, batch: tuple[ArrayLike, ArrayLike]) -> Array:
        problem = Problem.of(network, prior, likelihood, *batch)._prepared(None)
        own = likelihood.init(problem.y.shape[1])
        if isinstance(params, dict) and params.keys() == {"network", "likelihood"}:
            params, own = params["network"], params["likelihood"]
        elif own:
            raise ValueError(
                f"params lacks the likelihood's own parameters {list(own)}. Fix the noise, or pass "
                "{'network': params, 'likelihood': likelihood.init(num_targets)}."
            )
        network.layout.flatten(params)
        log_prior = partial(prior.log_prob, params)
        return problem._log_joint(params, own, log_prior, num_rows / len(problem.x))

    return log_density
