"""The noise of minibatches does not widen the posterior."""

import jax
import numpy as np
import pytest
from helpers import (
    KEY,
    LIKELIHOOD,
    LINEAR,
    PRIOR,
    SHORT,
    X,
    Y,
    assert_mean,
    assert_same,
    coefficients,
    exact_posterior,
    sample,
)
from minibatches import whitened_draws

import fprior_jax as fp


def assert_exact(draws, precision):
    """Each chain's coordinates are replicates."""
    assert_mean(draws.mean(axis=1).ravel(), 0)
    assert_mean((draws**2).mean(axis=1).ravel(), 1, precision=precision)


@pytest.mark.optimised
@pytest.mark.parametrize("noise", [0.01, 0.1, 1.0])
def test_small_batches_give_the_exact_variance(noise):
    assert_exact(
        whitened_draws("sample_posterior", 2001, noise, False, num_chains=48, batch_size=32), 0.1
    )


@pytest.mark.slow
@pytest.mark.parametrize("call", ["sample_posterior", "fit"])
def test_many_weighted_rows_under_little_noise_get_the_exact_variance(call):
    assert_exact(whitened_draws(call, 60_000, 0.02, True, num_chains=8, num_draws=100), 0.15)


@pytest.mark.optimised
def test_a_level_of_three_rows_gets_its_exact_variance():
    random = np.random.default_rng(0)
    x = np.column_stack([np.arange(20_000) < 3, random.normal(size=20_000)])
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    y = x @ [0.5, 1] + 0.1 * random.normal(size=20_000)
    options = {"likelihood": fp.likelihoods.Gaussian(0.1), "num_chains": 48, "batch_size": 100}
    draws, (mean, covariance) = sample(x=x, y=y, **options).params, exact_posterior(x, y, 0.1)
    assert_exact((coefficients(draws) - mean) / np.sqrt(np.diag(covariance)), 0.15)


def test_no_effort_cuts_the_burn_in_below_what_the_correction_needs():
    x = np.random.default_rng(0).normal(size=(20_000, 2))
    assert fp.choose_recipe(x, x[:, 0], network=LINEAR, effort=0.01).solver.num_burnin == 2500


@pytest.mark.slow
def test_a_small_network_agrees_with_full_batches():
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, (1000, 1))
    y, network = np.sin(2 * x[:, 0]) + 0.1 * random.normal(size=1000), fp.networks.mlp(1, (12,))
    parts = network, fp.priors.gaussian(network, 2.0), fp.likelihoods.Gaussian(), x, y
    draws = [
        np.asarray(posterior.predict(x[:50]).functions)[..., 0]
        for size in (None, 32)
        for posterior in [fp.sample_posterior(KEY, *parts, num_chains=24, batch_size=size)]
    ]
    mean, variance = draws[0].mean(axis=(0, 1)), draws[0].var(axis=(0, 1))
    whole, batched = (((each - mean) ** 2 / variance).mean(axis=(1, 2)) for each in draws)
    assert_mean(batched - whole, 0, precision=0.3)


def test_the_friction_is_half_the_covariance_of_the_gradients_noise():
    problem = fp.Problem.of(LINEAR, PRIOR, LIKELIHOOD, X, Y)
    position, unravel = jax.flatten_util.ravel_pytree(problem.start(KEY))
    velocity, rows = np.float32([2e-3, -1e-3, 1e-3]), np.arange(24)

    def flat(gradient):
        return np.asarray(jax.flatten_util.ravel_pytree(gradient)[0], float)

    def of_the_rows(position):
        return problem.gradient(rows)(position)

    prior = -np.asarray(position) / 0.7**2
    each = [flat(problem.gradient(rows[i : i + 1])(unravel(position))) - prior for i in rows]
    covariance = np.transpose(each) @ np.array(each) / 24**2  # of their mean, about zero
    damped = problem.gradient(rows).damped(unravel(position), unravel(velocity), 0.5)
    friction = flat(of_the_rows(unravel(position))) - flat(damped)
    np.testing.assert_allclose(friction, covariance @ velocity / (2 * 0.5), rtol=0.02)


def test_heavy_weights_get_every_row_in_each_step():
    options = {
        **SHORT,
        "sample_weight": np.full(1200, 1e3),
        "x": np.tile(X, (50, 1)),
        "y": [*Y] * 50,
    }
    options["likelihood"] = fp.likelihoods.Gaussian(100.0)
    assert_same(*(sample(**options | {"batch_size": size}).params for size in ("auto", None)))


def test_a_batch_size_in_words_is_refused():
    with pytest.raises(ValueError, match=r"batch_size.*'auto'"):
        sample(batch_size="all")
