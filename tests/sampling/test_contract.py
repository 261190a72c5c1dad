"""What every solver must do, and what a loop of one's own can do with a `Problem`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from helpers import (
    KEY,
    LIKELIHOOD,
    LINEAR,
    NOISE,
    PRIOR,
    PRIOR_VARIANCE,
    X,
    Y,
    assert_mean,
    assert_same,
    design,
    exact_posterior,
)
from scipy import stats

import fprior_jax as fp
from fprior_jax import solvers

# The linear model as a GP, so that every solver has the same posterior to find.
KERNEL = fp.kernels.Linear(variance=PRIOR_VARIANCE[0]) + fp.kernels.Constant(PRIOR_VARIANCE[2])
NUTS = fp.samplers.from_blackjax("nuts")
SIZES = {"num_chains": 16, "num_draws": 50}
CASES = {
    solvers.Chains: solvers.Chains(fp.samplers.SGHMC(0.03, 0.05), thinning=100, **SIZES),
    solvers.Exact: solvers.Exact(**SIZES),
    solvers.Whitened: solvers.Whitened(solvers.Chains(NUTS, num_burnin=100, thinning=1, **SIZES)),
    solvers.Reweighted: solvers.Reweighted(**SIZES),
    solvers.SMC: solvers.SMC(num_particles=2000, **SIZES),
    solvers.Laplace: solvers.Laplace(num_draws=800),
    solvers.PriorOnly: solvers.PriorOnly(**SIZES),
}


def plane(parameters, x):
    return x @ parameters["weights"][:2] + parameters["weights"][2]


def networks_of_the_plane():
    law = fp.targets.from_parameters(plane, weights=stats.norm(0, np.sqrt(PRIOR_VARIANCE)))
    simulator = fp.targets.from_sampler(lambda key, x: law.sample(key, x, 1)[0])
    shaped = fp.networks.from_target(simulator, X, noise_std=NOISE)
    return {solvers.Reweighted: shaped, solvers.SMC: fp.networks.Law(law, None, 2, 1)}


def test_the_cases_cover_every_public_solver():
    assert {getattr(solvers, name) for name in solvers.__all__} == {*CASES, solvers.Solver}


@pytest.mark.parametrize("kind", CASES, ids=lambda kind: kind.__name__)
def test_a_solver_draws_from_the_posterior_of_masked_and_weighted_rows(kind, tmp_path):
    network, prior, counts = LINEAR, PRIOR, np.arange(24) % 3
    if kind in (solvers.Exact, solvers.Whitened):
        network = fp.networks.from_target(fp.targets.GP(KERNEL), X, noise_std=NOISE)
        prior = fp.priors.gaussian(network)
    if kind in (solvers.Reweighted, solvers.SMC):
        network = networks_of_the_plane()[kind]
        prior = fp.priors.gaussian(network)
    frame = pd.DataFrame(X, columns=["a", "b"])
    problem = fp.Problem.of(network, prior, LIKELIHOOD, frame, Y, sample_weight=counts)
    posterior = CASES[kind].solve(KEY, problem)
    rows = np.repeat(np.arange(24), 0 if kind is solvers.PriorOnly else counts)
    mean, covariance = exact_posterior(X[rows], Y[rows])
    draws = np.asarray(posterior.predict(frame[["b", "a"]][:3]).functions, float).reshape(16, 50, 3)
    errors = (draws - design(X[:3]) @ mean) / np.sqrt(
        np.diag(design(X[:3]) @ covariance @ design(X[:3]).T)
    )
    assert_mean(errors.mean(axis=1), 0, precision=0.35)
    assert_mean((errors**2).mean(axis=1), 1, precision=0.5)
    assert posterior.predict(frame).mean().shape == Y.shape
    fp.save(tmp_path / "solver.npz", CASES[kind])
    again = fp.load(tmp_path / "solver.npz").solve(KEY, problem)
    assert_same(again.params, posterior.params)


class Residual(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Dense(32)(x)
        for _ in range(4):
            x = x + nn.Dense(32)(nn.gelu(nn.Dense(32)(nn.LayerNorm()(x))))
        return nn.Dense(1)(x)


@pytest.mark.slow
def test_a_hand_written_loop_from_the_problems_start_fits_a_residual_network():
    network = fp.networks.from_flax(Residual(), X)
    problem = fp.Problem.of(network, fp.priors.gaussian(network), fp.likelihoods.Gaussian(), X, Y)

    def step(state, key, size=0.01, friction=0.05):
        def pushed(velocity, gradient, noise):
            return (
                (1 - friction) * velocity
                + size**2 * gradient
                + (2 * friction) ** 0.5 * size * noise
            )

        position, velocity = state
        gradient = jax.grad(problem.log_density)(position)
        velocity = jax.tree.map(pushed, velocity, gradient, optax.tree.random_like(key, position))
        return (optax.tree.add(position, velocity), velocity), position

    def chain(key):
        first = problem.start(key), optax.tree.zeros_like(problem.start(key))
        return jax.tree.map(
            lambda leaf: leaf[1000::50], jax.lax.scan(step, first, jax.random.split(key, 3000))[1]
        )

    posterior = problem.posterior(jax.jit(jax.vmap(chain))(jax.random.split(KEY, 2)))
    assert fp.metrics.rmse(posterior.predict(X), Y) < NOISE * (1 + 4.5 / np.sqrt(2 * len(Y)))


def test_from_draws_predicts_with_the_networks_own_parameters_and_names_mistakes():
    params = jax.vmap(jax.vmap(PRIOR.sample))(jax.random.split(KEY, (2, 3)))
    found = fp.Posterior.from_draws(LINEAR, LIKELIHOOD, params).predict(X).functions
    layer = params["params"]["Dense_0"]
    np.testing.assert_allclose(found, X @ layer["kernel"] + layer["bias"][:, :, None], atol=1e-5)
    with pytest.raises(ValueError, match=r"two leading axes \(chains, draws\)"):
        fp.Posterior.from_draws(LINEAR, LIKELIHOOD, jax.tree.map(lambda leaf: leaf[0], params))
    with pytest.raises(ValueError, match="likelihood_params has the shapes"):
        fp.Posterior.from_draws(LINEAR, fp.likelihoods.Gaussian(), params)
    with pytest.raises(fp.DivergenceError, match="not finite in chain 1"):
        fp.Posterior.from_draws(
            LINEAR, LIKELIHOOD, jax.tree.map(lambda leaf: leaf.at[1].set(jnp.nan), params)
        )
