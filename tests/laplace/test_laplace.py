"""The Laplace approximation is exact for a linear model, and tames an overconfident network."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    KEY,
    LIKELIHOOD,
    LINEAR,
    PRIOR,
    PRIOR_VARIANCE,
    X,
    Y,
    assert_gaussian,
    assert_mean,
    coefficients,
    design,
    draws_of,
    exact_posterior,
)
from scipy import optimize, special, stats
from sklearn import datasets

import fprior_jax as fp
from fprior_jax.laplace._fisher import fisher_roots

DRAWS, RANDOM = 4000, np.random.default_rng(0)


def tree(values):
    layer = {"kernel": np.reshape(values[:-1], (-1, 1)), "bias": np.asarray(values[-1:])}
    return {"params": {"Dense_0": layer}}


def laplace(prior=PRIOR, likelihood=LIKELIHOOD, x=X, y=Y, network=LINEAR, **options):
    options = {"num_draws": DRAWS} | options
    return fp.laplace_posterior(KEY, network, prior, likelihood, x, y, **options)


def assert_law(posterior, mean, covariance):
    """Compared in whitened coordinates, so that the narrowest direction counts too."""
    white = np.linalg.solve(
        np.linalg.cholesky(covariance), (coefficients(posterior.params)[0] - mean).T
    )
    assert_gaussian(white.T, 0, np.eye(len(mean)))


@pytest.mark.parametrize("is_trained", [True, False])
def test_a_linear_model_is_exact(is_trained):
    mean, covariance = exact_posterior()
    assert_law(laplace(init=tree(mean) if is_trained else None), mean, covariance)


def test_repeated_columns_and_little_noise_are_resolved_in_float32():
    x = X[:, [0, 0]]
    mean, covariance = exact_posterior(x, Y, noise=1e-3)
    assert_law(
        laplace(likelihood=fp.likelihoods.Gaussian(1e-3), x=x, init=tree(mean)), mean, covariance
    )


def test_weights_count_as_repeated_rows_and_it_works_under_jit():
    weights = np.arange(len(X)) % 3
    rows = np.repeat(np.arange(len(X)), weights)
    mean, covariance = exact_posterior(X[rows], Y[rows])
    run = jax.jit(lambda x, weights: laplace(x=x, sample_weight=weights, init=tree(mean)))
    assert_law(run(X, weights), mean, covariance)


def test_more_weights_than_rows_are_exact_and_a_low_rank_errs_wide():
    x, new = RANDOM.normal(size=(24, 2500)), RANDOM.normal(size=(2, 2500))
    network, points = fp.networks.mlp(2500, hidden=()), np.vstack([x[:2], new])
    parts = fp.priors.gaussian(network), fp.likelihoods.Gaussian(0.1), x, Y, network
    cross, inner = points @ x.T / 2500 + 1, x @ x.T / 2500 + 1 + 0.01 * np.eye(24)
    covariance = points @ points.T / 2500 + 1 - cross @ np.linalg.solve(inner, cross.T)
    whole = laplace(*parts, num_draws=1000)
    assert_gaussian(draws_of(whole.predict(points)), cross @ np.linalg.solve(inner, Y), covariance)
    with pytest.warns(fp.FitWarning, match="rank is 8"):
        low = laplace(*parts, num_draws=1000, rank=8, init=whole.draw())
    assert np.all(draws_of(low.predict(x[:2])).var(axis=0) > np.diag(covariance)[:2])


def test_the_scale_and_the_noise_are_those_of_the_greatest_evidence():
    mode, unit = np.linalg.lstsq(design(X), Y)[0], np.array([0.5, 0.5, 1.0])
    gram = design(X).T @ design(X) * np.sqrt(unit) * np.sqrt(unit)[:, None]
    posterior = laplace(None, fp.likelihoods.Gaussian(), init=tree(mode))
    squares = np.sum((Y - design(X) @ mode) ** 2)
    log_noise = optimize.minimize_scalar(
        lambda log: squares / 2 * np.exp(-2 * log) + len(X) * log + (log + 1.5) ** 2 / 8
    ).x
    np.testing.assert_allclose(posterior.likelihood_params["log_noise"], log_noise, atol=1e-3)

    def loss(log):
        precision = np.eye(3) + np.exp(2 * log - 2 * log_noise) * gram
        return np.sum(mode**2 / unit) * np.exp(-2 * log) + np.linalg.slogdet(precision)[1]

    variance = np.exp(2 * optimize.minimize_scalar(loss).x) * unit
    assert_law(
        posterior, mode, exact_posterior(noise=np.exp(log_noise), prior_variance=variance)[1]
    )


def test_without_trained_weights_the_noise_is_at_its_mode_with_the_weights_integrated_out():
    random = np.random.default_rng(0)
    x, network = random.normal(size=(60, 30)), fp.networks.mlp(30, hidden=())
    y, gram = x[:, 0] + 0.5 * random.normal(size=60), x @ x.T / 30 + 1

    def loss(log):
        covariance = gram + np.exp(2 * log) * np.eye(60)
        return (log + 1.5) ** 2 / 8 - stats.multivariate_normal(cov=covariance).logpdf(y)

    parts = fp.priors.gaussian(network), fp.likelihoods.Gaussian(), x, y, network
    found = laplace(*parts, num_draws=4).likelihood_params["log_noise"]
    # Sixteen draws of 31 weights give it a standard error of 0.03. The joint mode is 0.3 lower.
    np.testing.assert_allclose(found, optimize.minimize_scalar(loss, (-1, 0)).x, atol=0.1)


def test_logistic_regression_has_the_textbook_curvature():
    labels, phi = (Y > 0.5).astype(int), design(X)

    def loss(w):
        return np.logaddexp(0, (1 - 2 * labels) * (phi @ w)).sum() + w**2 @ (0.5 / PRIOR_VARIANCE)

    mode = optimize.minimize(loss, np.zeros(3)).x
    p = special.expit(phi @ mode)
    covariance = np.linalg.inv(phi.T * p * (1 - p) @ phi + np.diag(1 / PRIOR_VARIANCE))
    assert_law(laplace(likelihood=fp.likelihoods.Bernoulli(), y=labels), mode, covariance)


def test_a_gp_is_a_prior_on_the_values():
    """Under this GP the weights and the bias are N(0, 0.01), and the data say far less."""
    target = fp.targets.GP(fp.kernels.Linear(variance=0.01) + 0.01)
    precision = 1 / 0.01 + np.zeros(3)
    mean, covariance = exact_posterior(prior_variance=1 / precision)
    # The wide prior on the weights adds a twenty-fifth to the precision, which 500 draws allow.
    assert_law(laplace(target, num_draws=500), mean, covariance)


class OwnPoisson(fp.likelihoods.Likelihood):
    def log_prob(self, params, outputs, y):
        return y * outputs - jnp.exp(outputs)


@pytest.mark.parametrize(
    ("likelihood", "expected"),
    [
        (fp.likelihoods.StudentT(4.0, 0.5), [[5 / 7 / 0.25]]),
        (fp.likelihoods.Heteroscedastic(), [[np.exp(-1), 0], [0, 2]]),
        (fp.likelihoods.NegativeBinomial(dispersion=1.0), [[special.expit(0.5)]]),
        (fp.likelihoods.Poisson(), [[np.exp(0.5)]]),
        (OwnPoisson(), [[np.exp(0.5)]]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_curvature_is_the_fisher_information(likelihood, expected):
    outputs = np.full((200, len(expected)), 0.5)
    roots = jax.jit(fisher_roots)(KEY, likelihood, likelihood.init(1), outputs, np.ones((200, 1)))
    rounding = 1e-5 * RANDOM.normal(size=roots.shape)
    assert_mean(roots.swapaxes(1, 2) @ roots + rounding, expected, precision=0.2)


def test_draws_are_linear_in_the_weights_and_stay_so_in_a_file(tmp_path):
    whole = fp.networks.mlp(2, hidden=(4, 4))
    trained = fp.priors.gaussian(whole).sample(KEY)
    other = jax.tree.map(jnp.zeros_like, trained)  # its frozen leaves must give way to init's
    network = fp.networks.freeze(whole, other, sample=["Dense_1", "Dense_2"])
    posterior = laplace(fp.priors.laplace(network), network=network, init=trained, num_draws=5)
    step = jax.tree.map(jnp.subtract, posterior.draw(), trained)
    expected = sum(jax.jit(lambda: jax.jvp(lambda p: whole.apply(p, X), (trained,), (step,)))())
    fp.save(tmp_path / "posterior.npz", posterior)
    functions = fp.load(tmp_path / "posterior.npz").predict(X).functions
    np.testing.assert_allclose(functions[0, -1], expected, atol=1e-5)
    np.testing.assert_allclose(functions.mean(axis=(0, 1)), whole.apply(trained, X), atol=1e-5)


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="only a GP"):
        laplace(fp.targets.vague_gp(2))
    with pytest.raises(ValueError, match="points is for a GP"):
        laplace(points=X)
    with pytest.raises(ValueError, match="init does not fit"):
        laplace(init=tree(np.zeros(4)))
    with pytest.raises(fp.DivergenceError, match="init"):
        laplace(init=tree(np.full(3, np.nan)))


@pytest.mark.slow
def test_an_overconfident_classifier_keeps_its_accuracy_and_gains_in_nll():
    x, y = datasets.make_classification(1300, 10, n_informative=4, n_classes=3, random_state=0)
    network, likelihood = fp.networks.mlp(10, (32, 32), 3, "relu"), fp.likelihoods.Categorical()
    data = likelihood, x[:300], y[:300]
    mode = fp.map_estimate(KEY, network, fp.priors.uniform(network), *data, num_steps=1500)
    posterior = fp.laplace_posterior(KEY, network, None, *data, init=mode.draw())
    before, after = mode.predict(x[300:]), posterior.predict(x[300:])
    assert fp.metrics.nll(after, y[300:]) < 0.6 * fp.metrics.nll(before, y[300:])
    assert np.mean(after.labels() == before.labels()) > 0.95
