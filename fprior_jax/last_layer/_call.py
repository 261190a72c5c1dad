"""`last_layer_posterior`: the solver that suits the likelihood, in one call."""

from fprior_jax._core.errors import warn, warn_unused
from fprior_jax._core.types import ArrayLike, Key
from fprior_jax.last_layer._posterior import LastLayerPosterior
from fprior_jax.last_layer._solve import Exact, Whitened, default_chains
from fprior_jax.likelihoods import Likelihood
from fprior_jax.networks import Network, checked_network
from fprior_jax.posterior import divergence_message
from fprior_jax.priors import gaussian
from fprior_jax.samplers import Sampler
from fprior_jax.sampling import Chains, Problem


def last_layer_posterior(
    key: Key,
    network: Network,
    likelihood: Likelihood,
    x: ArrayLike,
    y: ArrayLike,
    *,
    exposure: ArrayLike | None = None,
    censored: ArrayLike | None = None,
    y_std: ArrayLike | None = None,
    sampler: Sampler | None = None,
    num_chains: int = 4,
    num_burnin: int = 150,
    num_draws: int = 100,
    thinning: int = 1,
    batch_size: int | None = None,
    progress: bool = False,
) -> LastLayerPosterior:
    """The posterior of a network from `networks.from_target`, under its prior of N(0, 1).

    Under `Gaussian` or `LogNormal` the draws are exact, and so are the predictions' moments. Under
    any other likelihood `HMC` draws them, whitened by a Gaussian approximation. The unknown
    parameters of a `HierarchicalGP` are inferred too. This is host code, like `fit`; under `jit`
    or `vmap`, give the same network to `sample_posterior`.

    Args:
        key, likelihood, exposure, censored, y_std, num_chains, num_draws, progress: As for
            `sample_posterior`.
        network: What `networks.from_target` returns.
        x, y: The data, in the target's units.
        sampler: One of `fp.samplers`, to use in place of `HMC` or of exact draws.
        num_burnin, thinning, batch_size: The sampler's, if there is one.

    Returns:
        A `Posterior`, which also has `kernel_params`.

    References:
        - Wilson, Borovitskiy, Terenin, Mostowsky and Deisenroth (2020), *Efficiently Sampling
          Functions from Gaussian Process Posteriors*.
    """
    checked_network(network)
    by_row = {"exposure": exposure, "censored": censored, "y_std": y_std}
    problem = Problem.of(network, gaussian(network), likelihood, x, y, **by_row)
    if sampler is None and likelihood._is_exact(problem.marks):
        given = {
            "num_burnin": num_burnin != 150,
            "thinning": thinning != 1,
            "batch_size": batch_size,
        }
        warn_unused([name for name, is_given in given.items() if is_given], "the draws are exact")
        return Exact(num_chains=num_chains, num_draws=num_draws).solve(key, problem)
    chains = Chains(
        sampler or default_chains().sampler,
        num_chains=num_chains,
        num_burnin=num_burnin,
        num_draws=num_draws,
        thinning=thinning,
        batch_size=batch_size,
    )
    posterior = Whitened(chains).solve(key, problem, progress=progress)
    if count := posterior._num_divergent():
        warn(divergence_message(count))
    return posterior
