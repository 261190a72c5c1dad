"""Simulators and stored curves keep their whole law."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY
from scipy import stats
from scipy.special import expit, logsumexp

import fprior_jax as fp
from fprior_jax.kernels import RBF
from fprior_jax.likelihoods import Gaussian
from fprior_jax.particles._mixture import Mixture, Seen, _nearest
from fprior_jax.targets import GP, from_examples, from_sampler

pytestmark = pytest.mark.filterwarnings("error::fprior_jax.FitWarning")
RANDOM = np.random.default_rng(0)
GRID, T, LATER = np.linspace(0, 10, 101), np.linspace(0.2, 3, 8), np.linspace(4, 9, 6)
RATES = np.linspace(0, 4, 4001)
Y = np.cos(2.3 * T) + RANDOM.normal(0, 0.1, 8)
CURVES = np.cos(RANDOM.normal(2, 0.4, (200, 1)) * GRID)


def wave(key, x):
    return jnp.cos((2 + 0.4 * jax.random.normal(key)) * x[:, 0])


def by_quadrature(log_fits):
    """The forecast's mean and deviation, and the log evidence."""
    logs = log_fits(np.cos(RATES[:, None] * T)) + stats.norm(2, 0.4).logpdf(RATES) + np.log(1e-3)
    weights, later = np.exp(logs - logsumexp(logs)), np.cos(RATES[:, None] * LATER)
    return weights @ later, np.sqrt(weights @ later**2 - (weights @ later) ** 2), logsumexp(logs)


def with_inferred_noise(f):
    noise = np.linspace(-5, 2, 71)
    fits = stats.norm(f[..., None], np.exp(noise)).logpdf(Y[:, None]).sum(1)
    return logsumexp(fits + stats.norm(-1.5, 2).logpdf(noise), axis=1) + np.log(0.1)


@pytest.mark.parametrize(
    ("likelihood", "log_fits"),
    [
        (Gaussian(0.1), lambda f: stats.norm(f, 0.1).logpdf(Y).sum(1)),
        pytest.param(Gaussian(), with_inferred_noise, marks=pytest.mark.slow),
        pytest.param(
            fp.likelihoods.StudentT(4.0, 0.1),
            lambda f: stats.t(4, f, 0.1).logpdf(Y).sum(1),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["known", "inferred", "student"],
)
def test_draws_are_real_runs_with_the_exact_posterior(likelihood, log_fits):
    model = fp.fit(KEY, T, Y, target=from_sampler(wave), likelihood=likelihood)
    (mean, std, log_evidence), prediction = by_quadrature(log_fits), model.predict(LATER)
    assert np.all(np.abs(prediction.mean() - mean) < 0.2 * std)  # at least 300 runs count
    np.testing.assert_allclose(prediction.epistemic_std(), std, rtol=0.2)
    assert model.log_evidence == pytest.approx(log_evidence, abs=0.2)
    first, second = np.moveaxis(model.predict([1.0, 2.0]).functions[..., 0], 2, 0)
    np.testing.assert_allclose(second, 2 * first**2 - 1, atol=1e-5)


@pytest.mark.slow
def test_a_prior_and_a_further_subject_keep_the_constraints_and_the_programs(compiled, tmp_path):
    def epidemic(key, x):
        return jax.nn.sigmoid(3 * (x[:, 0] - 3 - jax.random.normal(key)))

    target, y = from_sampler(epidemic), expit(3 * (T - 2.5))
    model = fp.fit(KEY, T, y + RANDOM.normal(0, 0.05, 8), target=target)
    before = compiled["programs"]
    fp.fit(KEY, T[:7], y[1:] + RANDOM.normal(0, 0.05, 7), target=target)
    assert compiled["programs"] == before
    only = fp.fit(KEY, T, y, target=target, prior_only=True)
    for own in (model.predict(GRID), model.prior_predictive(KEY, GRID), only.predict(GRID)):
        assert np.min(own.functions) >= 0
    fp.save(tmp_path / "runs.npz", model)
    loaded = fp.load(tmp_path / "runs.npz", target=target)
    np.testing.assert_array_equal(loaded.predict(GRID).mean(), model.predict(GRID).mean())
    total = sum(part.functions for part in model.components(GRID).values())
    np.testing.assert_allclose(total, model.predict(GRID).functions, atol=1e-5)


@pytest.mark.slow
def test_a_subject_far_in_the_priors_tail_gets_a_mixture_around_the_best_runs():
    t = np.linspace(0.1, 3, 30)
    y = np.cos(3.5 * t) + RANDOM.normal(0, 0.03, 30)  # 3.75 deviations out, past all of 1,024 runs
    model = fp.fit(KEY, t, y, target=from_sampler(wave), likelihood=Gaussian(0.03))
    assert "around each curve" in " ".join(model.summary().split())
    near, far = np.linspace(4, 8, 9), np.linspace(9, 20, 20)  # within three widths, and beyond
    assert np.sqrt(np.mean((model.predict(near).mean() - np.cos(3.5 * near)) ** 2)) < 0.1  # of 0.7
    for points in (near, far):
        assert fp.metrics.coverage(model.predict(points), np.cos(3.5 * points)) >= 0.75
    draws = fp.sample_functions(KEY, model.network, model.prior, [1.0], 1000)
    assert draws.mean() == pytest.approx(np.cos(2) * np.exp(-0.08), abs=0.06)


def test_a_components_density_forecast_and_draws_are_those_of_its_gaussian():
    curves, design, ahead = (RANDOM.normal(size=size) for size in ((12, 5), (3, 7), (2, 7)))
    mixture, y, later = Mixture(curves, _nearest(curves, 4), 0.6, 0.3), np.ones(3), np.ones(2)
    seen, fits, forecasts = Seen(mixture, design), [], []
    for own, near in zip(curves, curves[mixture.neighbours], strict=True):
        mean = np.r_[near.mean(0) + 0.8 * (own - near.mean(0)), 0, 0]
        prior = np.diag([0.09] * 5 + [1, 1]) + np.pad(0.36 * np.cov(near.T), (0, 2))
        total = design @ prior @ design.T + 0.25 * np.eye(3)
        fits.append(stats.multivariate_normal(design @ mean, total).logpdf(y))
        gain = prior @ design.T @ np.linalg.inv(total)
        mean, covariance = mean + gain @ (y - design @ mean), prior - gain @ design @ prior
        spread = np.sqrt(np.diag(ahead @ covariance @ ahead.T) + 0.25)
        forecasts.append(stats.norm(ahead @ mean, spread).pdf(later))
    np.testing.assert_allclose(seen.log_densities(y, 0.5), fits)
    wanted = np.log(np.exp(fits - logsumexp(fits)) @ forecasts)
    assert seen.forecast(y[:, None], 0.5, ahead, later[:, None])[:, 0] == pytest.approx(wanted)
    draws = seen.draws(11, y, 0.5, np.vstack([np.zeros(14), np.eye(14)]))  # they are linear
    np.testing.assert_allclose(draws[0], mean)
    np.testing.assert_allclose((draws[1:] - mean).T @ (draws[1:] - mean), covariance, atol=1e-12)


@pytest.mark.parametrize(
    "case",
    ["plain", *(pytest.param(name, marks=pytest.mark.slow) for name in ("gaps", "t", "sum"))],
)
def test_200_curves_forecast_nearly_as_the_simulator_does(case):
    curves = np.where((case == "gaps") & (RANDOM.random(CURVES.shape) < 0.3), np.nan, CURVES)
    target = from_examples(GRID, curves)
    target = target + GP(RBF(3.0, 1e-4)) if case == "sum" else target
    likelihood = fp.likelihoods.StudentT(100.0, 0.1) if case == "t" else Gaussian(0.1)
    model = fp.fit(KEY, T, Y, target=target, likelihood=likelihood)
    mean, std, log_evidence = by_quadrature(lambda f: stats.norm(f, 0.1).logpdf(Y).sum(1))
    prediction = model.predict(LATER)
    assert np.sqrt(np.mean((prediction.mean() - mean) ** 2)) < 0.5 * std.mean()
    assert prediction.epistemic_std().mean() == pytest.approx(std.mean(), rel=0.35)
    assert model.log_evidence == pytest.approx(log_evidence, abs=0.7)  # a dozen curves are near
    assert "around each curve" in " ".join(model.summary().split())


def test_a_forecast_past_the_grid_is_warned_about():
    model = fp.fit(KEY, T, Y, target=from_examples(GRID, CURVES), likelihood=Gaussian(0.1))
    with pytest.warns(fp.FitWarning, match=r"reaches \[12.\].*only run from"):
        model.predict([5.0, 12.0])


def test_curves_that_end_early_are_carried_on_by_the_others():
    slopes = RANDOM.normal(size=(60, 1))
    curves = np.where(RANDOM.uniform(5, 14, (60, 1)) > GRID, slopes * GRID, np.nan)
    found = from_examples(GRID, curves).curves.values.T
    assert np.sqrt(np.mean((found - slopes * GRID)[np.isnan(curves)] ** 2)) < 1  # of about 8
    np.testing.assert_array_equal(found[~np.isnan(curves)], curves[~np.isnan(curves)])
