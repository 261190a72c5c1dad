"""Counts and positive amounts, and their predictions, against SciPy."""

import jax
import numpy as np
import pytest
from helpers import KEY, LINEAR, X, assert_mean, draws_of, small_fit
from scipy import integrate, stats

import fprior_jax as fp
from fprior_jax.likelihoods import LogNormal, NegativeBinomial, Poisson

# Six draws at four points, whose means run from under 1 to a million.
LOGS = np.log([0.3, 8, 900, 1e6]) + 0.2 * np.random.default_rng(0).normal(size=(6, 4))
Y = np.array([1.0, 0, 1000, 1.1e6])
CASES = {
    "Poisson": (Poisson(), stats.poisson(np.exp(LOGS))),
    "NegativeBinomial": (NegativeBinomial(0.25), stats.nbinom(4, 4 / (4 + np.exp(LOGS)))),
    "LogNormal": (LogNormal(0.4), stats.lognorm(0.4, scale=np.exp(LOGS))),
}
each_case = pytest.mark.parametrize("name", CASES)


def case(name):
    likelihood, law = CASES[name]
    y = Y + 0.5 * (name == "LogNormal")
    return likelihood.predict({}, LOGS.reshape(2, 3, 4, 1), True), law, y


@each_case
def test_the_density_and_the_moments_are_the_mixtures(name):
    prediction, law, y = case(name)
    logs = law.logpdf(y) if name == "LogNormal" else law.logpmf(y)
    found = jax.jit(jax.vmap(CASES[name][0].log_prob, (None, 0, None)))(
        {}, LOGS[..., None], y[:, None]
    )
    np.testing.assert_allclose(found, logs, rtol=1e-4)
    mixed = np.logaddexp.reduce(logs) - np.log(6)
    np.testing.assert_allclose(prediction.log_prob(y), mixed, rtol=1e-4)
    assert np.all(prediction.log_prob(-1 - y) == -np.inf)
    np.testing.assert_allclose(prediction.mean(), law.mean().mean(axis=0), rtol=1e-5)
    variance = law.var().mean(axis=0) + law.mean().var(axis=0)
    np.testing.assert_allclose(prediction.std(), np.sqrt(variance), rtol=1e-4)


@each_case
def test_the_distribution_function_and_the_quantiles_are_the_mixtures(name):
    prediction, law, y = case(name)
    for values in (y, np.minimum(y, 20)):
        np.testing.assert_allclose(prediction.cdf(values), law.cdf(values).mean(axis=0), atol=1e-4)
    for level in (0.05, 0.6, 0.99):
        found = np.asarray(prediction.quantile(level), float)
        if name == "LogNormal":
            np.testing.assert_allclose(law.cdf(found).mean(axis=0), level, atol=1e-4)
        else:
            assert np.all(found == np.round(found))
            assert np.all(law.cdf(found - 1).mean(axis=0) < level + 1e-6)
            assert np.all(law.cdf(found).mean(axis=0) > level - 1e-6)


@pytest.mark.slow
@each_case
def test_samples_and_the_crps_are_the_mixtures(name):
    prediction, law, y = case(name)
    samples = np.asarray(prediction.sample(KEY, 20_000), float)
    assert samples.min() >= 0
    assert np.all(samples == np.round(samples)) == (name != "LogNormal")
    assert_mean(samples, law.mean().mean(axis=0))
    middle = np.round(np.exp(LOGS[0])) + 0.3
    assert_mean(samples <= middle, law.cdf(middle).mean(axis=0))
    edges = np.linspace(0, 1, 40_001)[:, None] * np.array([20, 200, 2e4, 2e7])
    squares = (law.cdf(edges[:, None]).mean(axis=1) - (edges >= y)) ** 2
    expected = integrate.trapezoid(squares, edges, axis=0)
    np.testing.assert_allclose(prediction.crps(y), expected, rtol=0.01)


@pytest.mark.optimised
@pytest.mark.filterwarnings("error::fprior_jax.FitWarning")
def test_an_exposure_multiplies_the_rate_in_fit_and_in_predict():
    exposure = np.geomspace(10, 1000, 24)
    counts = np.random.default_rng(0).poisson(exposure * np.exp(0.5 + 0.3 * X[:, 0]))
    options = {"num_burnin": 2000, "num_draws": 50, "batch_size": None, "standardize": False}
    model = small_fit(y=counts, likelihood=Poisson(), exposure=exposure, **options)
    draws = draws_of(model.predict(X))
    assert np.abs((draws.mean(axis=0) - 0.5 - 0.3 * X[:, 0]) / draws.std(axis=0)).max() < 4
    assert draws.std(axis=0).max() < 0.1
    scaled = model.predict(X, exposure=exposure).mean()
    np.testing.assert_allclose(scaled, exposure * model.predict(X).mean(), rtol=1e-5)
    with pytest.raises(ValueError, match="fitted with exposure"):
        fp.to_arviz(model, X, counts)
    exported = fp.to_arviz(model, X, counts, exposure=exposure).log_likelihood["y"].values
    expected = stats.poisson.logpmf(counts, exposure * np.exp(draws))
    np.testing.assert_allclose(exported.reshape(-1, 24), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"likelihood": Poisson(), "y": np.arange(24) - 1}, "y holds -1 in row 0"),
        ({"likelihood": NegativeBinomial(), "y": np.arange(24) / 2}, "y holds 0.5 in row 1"),
        ({"likelihood": LogNormal(), "y": np.arange(24)}, "needs positive amounts"),
        ({"likelihood": Poisson(), "exposure": np.arange(24)}, "exposure"),
        ({"likelihood": Poisson(), "exposure": np.ones(5)}, "exposure"),
        ({"likelihood": LogNormal(), "exposure": 2}, "exposure"),
        ({"likelihood": Poisson(), "task": "classification"}, "does not suit"),
    ],
)
@pytest.mark.parametrize("part", [{"network": LINEAR}, {"target": fp.targets.vague_gp(2)}])
def test_data_of_the_wrong_kind_are_refused_before_anything_compiles(
    options, message, part, compiled
):
    with pytest.raises((TypeError, ValueError), match=message):
        fp.fit(KEY, X, **{"y": np.ones(24)} | options | part)
    assert compiled["programs"] == 0
