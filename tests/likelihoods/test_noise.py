import numpy as np
import pytest
from helpers import KEY, X, assert_mean, sample
from scipy import integrate, stats

import fprior_jax as fp

OUTPUTS, Y = np.split(np.random.default_rng(0).normal(size=(5, 6)), [4], axis=1)


def test_gaussian_noise_can_differ_by_output():
    log_prob = fp.likelihoods.Gaussian([0.5, 2.0]).log_prob({}, OUTPUTS[:, :2], Y)
    np.testing.assert_allclose(
        log_prob, stats.norm(OUTPUTS[:, :2], [0.5, 2]).logpdf(Y).sum(1), rtol=1e-5
    )


def test_heteroscedastic_takes_means_first_and_predicts_what_it_scores():
    likelihood, offsets = (
        fp.likelihoods.Heteroscedastic(sensitivity=0.5, min_std=0.2),
        np.array([-1.0, 0.5]),
    )
    std = np.hypot(0.2, np.exp(offsets + 0.5 * OUTPUTS[:, 2:]))
    expected = stats.norm(OUTPUTS[:, :2], std).logpdf(Y).sum(axis=1)
    np.testing.assert_allclose(
        likelihood.log_prob({"log_noise": offsets}, OUTPUTS, Y), expected, rtol=1e-5
    )
    prediction = likelihood.predict({"log_noise": offsets[None, None]}, OUTPUTS[None, None], False)
    assert prediction.functions.shape == (1, 1, 5, 2)
    np.testing.assert_allclose(prediction.log_prob(Y), expected, rtol=1e-5)


@pytest.mark.parametrize("df", [2.5, 8.0])
def test_a_mixture_of_t_distributions_agrees_with_scipy(df):
    means, y = 3 * OUTPUTS[:4, :2], np.array([0.3, -6.0])
    likelihood, parts = fp.likelihoods.StudentT(df, 0.7), stats.t(df, means, 0.7)
    np.testing.assert_allclose(
        likelihood.log_prob({}, means, y[None]), parts.logpdf(y).sum(axis=1), rtol=1e-5
    )
    prediction = likelihood.predict({}, means.reshape(2, 2, 2, 1), True)
    np.testing.assert_allclose(prediction.log_prob(y), np.log(parts.pdf(y).mean(0)), rtol=1e-5)
    np.testing.assert_allclose(prediction.cdf(y), parts.cdf(y).mean(axis=0), rtol=1e-4)
    np.testing.assert_allclose(prediction.noise_std(), parts.std()[0], rtol=1e-5)
    for level in (1e-5, 0.3, 0.5, 0.95):
        found = parts.cdf(prediction.quantile(level)).mean(axis=0)
        np.testing.assert_allclose(found, level, rtol=1e-3)
    grid = np.geomspace(1e-6, 1e4, 20_000)[:, None, None]
    squares = parts.cdf(y - grid).mean(axis=1) ** 2 + parts.sf(y + grid).mean(axis=1) ** 2
    expected = integrate.trapezoid(squares, grid[:, 0], axis=0)
    np.testing.assert_allclose(prediction.crps(y), expected, rtol=1e-3)
    assert_mean(prediction.sample(KEY, 20_000) < 1, parts.cdf(1).mean(axis=0))


def test_student_t_shrugs_off_outliers_that_drag_a_gaussian():
    y = X @ [1.0, -0.5] + 0.1 * np.random.default_rng(0).normal(size=24) + 15 * (np.arange(24) < 3)
    errors = [
        fp.metrics.rmse(sample(likelihood=likelihood, y=y).predict(X), X @ [1.0, -0.5])
        for likelihood in (fp.likelihoods.StudentT(), fp.likelihoods.Gaussian())
    ]
    assert errors[0] < 0.1 < 0.5 < errors[1]


def test_a_t_needs_a_variance():
    with pytest.raises(ValueError, match="df must be between 2"):
        fp.likelihoods.StudentT(2)
