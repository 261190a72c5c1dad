import jax
import numpy as np
import pytest
from helpers import (
    KEY,
    LIKELIHOOD,
    LINEAR,
    LONG,
    NOISE,
    PRIOR,
    PRIOR_VARIANCE,
    SCALE,
    SHORT,
    X,
    Y,
    assert_mean,
    assert_moments,
    assert_trees_close,
    coefficients,
    design,
    exact_posterior,
    lane,
    sample,
)
from scipy import stats

import fprior_jax as fp
from fprior_jax import Problem
from fprior_jax._run import driver, progress


def mixture_over(variances, noises, log_prior):
    """The exact posterior of the linear model when a grid of its variances is unknown."""
    weights, means, seconds = [], [], []
    for variance, noise, log_weight in zip(variances, noises, log_prior, strict=True):
        marginal = design(X) * variance @ design(X).T + noise**2 * np.eye(len(X))
        weights.append(log_weight + stats.multivariate_normal(cov=marginal).logpdf(Y))
        mean, covariance = exact_posterior(noise=noise, prior_variance=variance)
        means.append(mean)
        seconds.append(covariance + np.outer(mean, mean))
    weights = np.exp(weights - np.max(weights))
    weights /= weights.sum()
    mean = weights @ means
    return weights, mean, np.tensordot(weights, seconds, 1) - np.outer(mean, mean)


def test_inferred_noise_has_its_exact_posterior():
    logs = np.linspace(-1.5, 1, 100)
    weights, *moments = mixture_over(
        [PRIOR_VARIANCE] * 100, np.exp(logs), stats.norm(-1.5, 2).logpdf(logs)
    )
    posterior = sample(likelihood=fp.likelihoods.Gaussian(), **LONG)
    assert_moments(posterior, *moments)
    draws = np.asarray(posterior.likelihood_params["log_noise"])[..., 0]
    assert_mean(draws.mean(axis=1), weights @ logs, precision=0.02)
    assert_mean(
        np.mean((draws - weights @ logs) ** 2, axis=1), weights @ (logs - weights @ logs) ** 2
    )


@pytest.mark.optimised
def test_gibbs_updates_give_the_hierarchical_models_exact_posterior():
    weight, bias = (grid.ravel() for grid in np.meshgrid(*[np.exp(np.linspace(-6, 4, 30))] * 2))
    log_prior = sum(stats.invgamma(2, scale=0.2).logpdf(v) + np.log(v) for v in (weight, bias))
    variances = np.column_stack([weight / 2, weight / 2, bias])
    _, *moments = mixture_over(variances, [NOISE] * 900, log_prior)
    posterior = sample(
        prior=fp.priors.hierarchical(LINEAR, shape=2.0, rate=0.2), **LONG | {"thinning": 300}
    )
    assert_moments(posterior, *moments)


def test_variances_are_held_for_two_thirds_of_the_first_burnin():
    """Until then a hierarchical prior is the Gaussian one at its typical scales."""
    prior = fp.priors.hierarchical(LINEAR, shape=2.0, rate=2 * SCALE**2, gibbs_every=60)
    assert_trees_close(prior.scales, PRIOR.scales)

    def gap(**options):
        a, b = (sample(prior=p, num_draws=1, **options).params for p in (prior, PRIOR))
        return np.abs(coefficients(a) - coefficients(b)).max()

    assert gap(num_burnin=50, thinning=10) < 1e-5
    assert gap(num_burnin=50, thinning=60) > 1e-3


@pytest.mark.optimised
@pytest.mark.parametrize(
    "batch_size", [None, *(pytest.param(size, marks=pytest.mark.slow) for size in (16, 8))]
)
def test_masked_rows_are_left_out_whatever_they_hold(batch_size):
    mask = np.arange(24) % 2 == 1
    x, y = np.where(mask[:, None], X, np.nan), np.where(mask, Y, 1e9)
    posterior = sample(
        x=x,
        y=y,
        mask=mask,
        batch_size=batch_size,
        sampler=fp.samplers.SGHMC(0.01, 0.02),
        **LONG | {"thinning": 300},
    )
    assert_moments(posterior, *exact_posterior(X[mask], Y[mask]))


@pytest.mark.parametrize("batch_size", [4, 16])
def test_a_batch_stands_for_the_rows_that_the_mask_keeps(batch_size):
    x, y = np.tile(X[:1], (24, 1)), np.full(24, 3.0)  # so that every batch is the same
    problem = Problem.of(LINEAR, PRIOR, LIKELIHOOD, x, y, mask=np.arange(24) < 12)._prepared(
        batch_size
    )
    problem, position = jax.device_put(problem), problem.start(KEY)
    found = problem.log_density(position, problem._draw_batches(KEY, 1)[0])
    np.testing.assert_allclose(found, problem.log_density(position, None), rtol=1e-5)


def test_a_batch_of_all_the_rows_uses_each_once():
    full = [sample(**SHORT | {"batch_size": size}).params for size in (24, 1000, None)]
    assert_trees_close(full[0], full[1], 0)
    assert_trees_close(full[0], full[2], 0)


def test_draws_are_the_states_after_burn_in_and_each_thinning():
    every = sample(**SHORT | {"thinning": 1, "num_draws": 1500})
    thinned = sample(**SHORT | {"num_draws": 50})
    assert coefficients(thinned.params).shape == (4, 50, 3)
    np.testing.assert_array_equal(
        coefficients(thinned.params), coefficients(every.params)[:, 29::30]
    )
    np.testing.assert_array_equal(
        coefficients(thinned.draw(2, 7)), coefficients(thinned.params)[2, 7]
    )
    with pytest.raises(IndexError, match="chain is 4"):
        thinned.draw(4)


def test_draws_do_not_depend_on_how_the_run_is_cut_up(monkeypatch):
    whole = sample(**SHORT)
    monkeypatch.setattr(driver, "_CALL_SECONDS", 0)
    assert_trees_close(sample(**SHORT), whole, 0)


def test_continuing_from_a_state_skips_burn_in_and_equals_an_unbroken_run():
    first = sample(num_chains=3, **SHORT)
    second = sample(state=first.state, num_draws=5, thinning=30, batch_size=8)
    whole = sample(num_chains=3, **SHORT | {"num_draws": 10})
    np.testing.assert_allclose(
        coefficients(second.params), coefficients(whole.params)[:, 5:], atol=1e-5
    )
    slow = fp.samplers.SGHMC(1e-6)
    crawling = sample(state=first.state, sampler=slow, num_draws=5, thinning=30, batch_size=8)
    assert np.ptp(coefficients(crawling.params), axis=1).max() < 1e-3
    with pytest.raises(ValueError, match="state comes from a run with other settings"):
        sample(state=first.state, num_chains=4)


def test_chains_start_at_init():
    params = jax.tree.map(lambda leaf: leaf + 5, PRIOR.sample(KEY))
    posterior = sample(init=params, sampler=fp.samplers.SGHMC(1e-6), **SHORT)
    np.testing.assert_allclose(coefficients(posterior.params) - coefficients(params), 0, atol=0.01)


def test_the_same_key_repeats_and_new_values_do_not_recompile(compiled):
    first, key = sample(**SHORT), jax.random.key(1)
    first.predict(X)
    compiled.clear()
    assert_trees_close(sample(**SHORT), first, 0)
    parts = fp.priors.gaussian(LINEAR, 2), fp.likelihoods.Gaussian(1)
    other = sample(key, *parts, X[::-1], Y + 1, sampler=fp.samplers.SGHMC(0.02, 0.1, 0.5), **SHORT)
    other.predict(X + 1)
    assert compiled["programs"] == 0
    assert len(np.unique(coefficients(other.params))) == 4 * 5 * 3  # chains differ too


def test_runs_under_jit_and_vmap_over_keys_scales_and_data_splits():
    def run(key, scale, x, y):
        prediction = sample(key, fp.priors.gaussian(LINEAR, scale), x=x, y=y, **SHORT).predict(
            X[:3]
        )
        return prediction.mean(), prediction.interval(0.9), fp.metrics.nll(prediction, Y[:3])

    args = jax.random.split(KEY), np.array([0.5, 2.0]), np.stack([X, X[::-1]]), np.stack([Y, -Y])
    assert_trees_close(lane(jax.jit(jax.vmap(run))(*args), 1), run(*lane(args, 1)), 1e-3)


def test_runs_in_float64_with_an_old_style_key():
    in_float32 = jax.jit(
        PRIOR.sample
    )  # while it lives, JAX remembers the prior's arrays as float32
    in_float32(KEY)
    with jax.enable_x64():
        posterior = sample(jax.random.PRNGKey(0), **LONG)
        assert posterior.predict(X).interval(0.5)[0].dtype == np.float64
        assert_moments(posterior, *exact_posterior())


@pytest.mark.parametrize("step_size", [3.0, 1e3])
def test_a_step_size_far_too_large_is_reported_with_its_remedy(step_size):
    with pytest.raises(fp.DivergenceError, match="Lower the sampler's step_size"):
        sample(sampler=fp.samplers.SGHMC(step_size), **SHORT)


def test_progress_shows_on_request_and_under_jit(capsys):
    sample(**SHORT)
    assert capsys.readouterr().err == ""
    sample(progress=True, **SHORT)
    assert "210/210" in capsys.readouterr().err

    def run(key):
        points, target = fp.measurement.fixed(X), fp.targets.GP(fp.kernels.RBF())
        options = {"distance": fp.distances.Energy(), "num_steps": 7, "progress": True}
        prior = fp.match_prior(key, LINEAR, PRIOR, target, points, **options).prior
        return sample(key, prior, progress=True, **SHORT).diverged

    assert not np.any(jax.jit(jax.vmap(run))(jax.random.split(KEY)))
    jax.effects_barrier()
    shown = capsys.readouterr().err
    assert "7/7" in shown
    assert "210/210" in shown
    assert not progress._open_bars


def test_log_posterior_agrees_with_scipy_and_scales_a_batch():
    params = PRIOR.sample(KEY)
    values = coefficients(params)
    log_prior = stats.norm(0, np.sqrt(PRIOR_VARIANCE)).logpdf(values).sum()

    def expected(noise):
        return log_prior + 4 * stats.norm(design(X[:6]) @ values, noise).logpdf(Y[:6]).sum()

    fixed = jax.jit(fp.log_posterior(LINEAR, PRIOR, LIKELIHOOD, 24))
    np.testing.assert_allclose(fixed(params, (X[:6], Y[:6])), expected(NOISE), rtol=1e-5)
    inferred = fp.log_posterior(LINEAR, PRIOR, fp.likelihoods.Gaussian(), 24)
    joint = {"network": params, "likelihood": {"log_noise": np.array([0.3])}}
    wanted = expected(np.exp(0.3)) + stats.norm(-1.5, 2).logpdf(0.3)
    np.testing.assert_allclose(jax.jit(inferred)(joint, (X[:6], Y[:6])), wanted, rtol=1e-5)
    with pytest.raises(ValueError, match="log_noise"):
        inferred(params, (X, Y))
