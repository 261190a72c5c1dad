"""Predictions and the metrics on them, against SciPy."""

import jax
import numpy as np
import pytest
from helpers import KEY, assert_mean
from scipy import integrate, special, stats

import fprior_jax as fp

RANDOM = np.random.default_rng(0)
MEANS, STDS = 2 * RANDOM.normal(size=(2, 3, 5, 2)), RANDOM.uniform(0.1, 1, size=(2, 3, 5, 2))
Y = RANDOM.normal(size=(5, 2))
PREDICTION = fp.RegressionPrediction(MEANS, STDS)
PARTS = stats.norm(MEANS.reshape(6, 5, 2), STDS.reshape(6, 5, 2))


def cdf(y):
    return PARTS.cdf(np.asarray(y)).mean(axis=0)


def test_moments_and_their_two_parts():
    mean = PARTS.mean().mean(axis=0)
    np.testing.assert_allclose(PREDICTION.mean(), mean, atol=1e-6)
    np.testing.assert_allclose(
        PREDICTION.std() ** 2, PARTS.moment(2).mean(axis=0) - mean**2, rtol=1e-5
    )
    np.testing.assert_allclose(PREDICTION.epistemic_std(), PARTS.mean().std(axis=0), rtol=1e-5)
    np.testing.assert_allclose(PREDICTION.noise_std() ** 2, PARTS.var().mean(axis=0), rtol=1e-5)


@pytest.mark.parametrize("y", [Y, Y + 100])
def test_log_prob_is_that_of_the_joint_mixture_even_far_out(y):
    expected = special.logsumexp(PARTS.logpdf(y).sum(axis=2), axis=0) - np.log(6)
    np.testing.assert_allclose(PREDICTION.log_prob(y), expected, rtol=1e-5)
    np.testing.assert_allclose(fp.metrics.nll(PREDICTION, y), -expected.mean(), rtol=1e-5)


def test_quantiles_invert_the_cdf():
    np.testing.assert_allclose(PREDICTION.cdf(Y), cdf(Y), atol=1e-6)
    np.testing.assert_allclose(PREDICTION.cdf(0.3), cdf(0.3), atol=1e-6)
    levels = [1e-6, *np.random.default_rng(1).uniform(size=5), 1 - 1e-9]
    for level, quantile in zip(levels, PREDICTION.quantile(levels), strict=True):
        np.testing.assert_allclose(special.logit(cdf(quantile)), special.logit(level), atol=1e-3)
    low, high = PREDICTION.interval(0.8)
    np.testing.assert_allclose([cdf(low), 1 - cdf(high)], 0.1, atol=1e-5)


def test_a_quantile_has_the_right_gradient():
    def upper(shift, stretch):
        return fp.RegressionPrediction(stretch * MEANS + shift, stretch * STDS).quantile(0.9).sum()

    np.testing.assert_allclose(
        jax.jit(jax.grad(upper, (0, 1)))(0.0, 1.0), [10, upper(0, 1)], rtol=1e-3
    )


def test_draws_follow_the_mixture():
    draws = np.asarray(PREDICTION.sample(KEY, 20_000))
    assert_mean(draws <= Y, cdf(Y))


def test_crps_is_the_integral_that_defines_it():
    grid = np.linspace(0, 30, 30_001)[:, None, None, None]
    squares = PARTS.cdf(Y - grid).mean(axis=1) ** 2 + PARTS.sf(Y + grid).mean(axis=1) ** 2
    expected = integrate.trapezoid(squares, dx=1e-3, axis=0)
    np.testing.assert_allclose(PREDICTION.crps(Y), expected, rtol=1e-4)
    np.testing.assert_allclose(fp.metrics.crps(PREDICTION, Y), expected.mean(), rtol=1e-4)


def test_the_other_metrics():
    mean, std = MEANS.mean(axis=(0, 1)), PREDICTION.std()
    np.testing.assert_allclose(
        fp.metrics.rmse(PREDICTION, Y), np.sqrt(np.mean((mean - Y) ** 2)), rtol=1e-5
    )
    expected = -stats.norm(mean, std).logpdf(Y).sum(axis=1).mean()
    np.testing.assert_allclose(fp.metrics.gaussian_nll(PREDICTION, Y), expected, rtol=1e-5)
    inside = np.mean((cdf(Y) > 0.3) & (cdf(Y) < 0.7))
    assert 0 < inside < 1
    np.testing.assert_allclose(fp.metrics.coverage(PREDICTION, Y, 0.4), inside, rtol=1e-6)


def test_units_keep_float64_precision_under_a_huge_offset():
    shift, scale = np.array([1e12, -3.0]), np.array([2.0, 1e-3])
    scaled, y = PREDICTION.replace(units=(shift, scale)), shift + scale * Y
    for summary in (lambda p: p.mean(), lambda p: p.quantile([0.2, 0.7]), lambda p: p.functions):
        np.testing.assert_allclose(
            (summary(scaled) - shift) / scale, summary(PREDICTION), atol=1e-3
        )
    np.testing.assert_allclose(scaled.std() / scale, PREDICTION.std(), rtol=1e-5)
    np.testing.assert_allclose(scaled.crps(y) / scale, PREDICTION.crps(Y), rtol=1e-3)
    np.testing.assert_allclose(scaled.log_prob(y), PREDICTION.log_prob(Y) - np.log(2e-3), atol=0.01)


def test_a_column_of_targets_never_broadcasts_against_a_vector():
    flat = fp.RegressionPrediction(MEANS[..., :1], 0.5, flat=True)
    assert flat.mean().shape == flat.interval()[0].shape == flat.cdf(Y[:, :1]).shape == (5,)
    assert flat.sample(KEY, 7).shape == (7, 5)
    for metric in set(fp.metrics.__all__) - {"accuracy"}:
        score = getattr(fp.metrics, metric)
        assert score(flat, Y[:, 0]) == score(flat, Y[:, :1])
        with pytest.raises(ValueError, match="y has 1 rows of 1, but the prediction has 5 points"):
            score(flat, Y[:1, 0])


def test_rhat_and_ess_of_an_autoregression():
    values = np.random.default_rng(0).normal(size=(4, 2000, 30, 1))
    for draw in range(1, 2000):
        values[:, draw] += 0.5 * values[:, draw - 1]
    mixing = fp.RegressionPrediction(values, 1.0, flat=True)
    assert_mean(mixing.ess(), 8000 * (1 - 0.5) / (1 + 0.5), precision=200)
    assert np.all(mixing.ess("tail") > 2000)
    assert np.all(mixing.rhat() < 1.01)
    assert np.all(mixing.replace(values=values + 3 * np.arange(4)[:, None, None, None]).rhat() > 2)
    with pytest.raises(ValueError, match="at least 4 draws"):
        PREDICTION.rhat()


@pytest.mark.parametrize("shape", [(4, 50), (1, 9)])
def test_rhat_and_ess_on_the_host_are_those_of_blackjax(shape):
    values = np.random.default_rng(0).normal(size=(*shape, 6, 2))
    values = (values + np.linspace(0, 1, 6)[:, None] * values.cumsum(axis=1)).astype(np.float32)
    values[:, :, 0, 0] = 1

    def measures(prediction):
        return prediction.rhat(), prediction.ess(), prediction.ess("tail")

    mixing = fp.RegressionPrediction(values, 1.0)
    np.testing.assert_allclose(measures(mixing), jax.jit(measures)(mixing), rtol=1e-3)


@pytest.mark.parametrize("df", [None, 2.5, 8.0])
def test_quantiles_of_awkward_mixtures_are_found(df):
    """Narrow steps, distant modes and scales that differ a millionfold defeat Newton's method."""
    random = np.random.default_rng(2)
    means = random.standard_cauchy(size=(1, 7, 300, 1)).astype(np.float32)
    scales = (10.0 ** random.uniform(-4, 2, size=means.shape)).astype(np.float32)
    parts = (stats.norm if df is None else stats.t)(*[df] * bool(df), means, scales)
    for level in (1e-5, 0.05, 0.5, 0.999):
        found = np.asarray(fp.RegressionPrediction(means, scales, df=df).quantile(level), float)
        slack, error = 1e-6 * (1 + abs(found)), 1e-4 * min(level, 1 - level)
        assert np.all(parts.cdf(found - slack).mean(axis=(0, 1)) < level + error)
        assert np.all(parts.cdf(found + slack).mean(axis=(0, 1)) > level - error)


def test_the_crps_of_t_mixtures_is_precise_and_grows_with_their_scale():
    random = np.random.default_rng(3)
    means = random.normal(size=(1, 40, 50, 1)) * np.geomspace(0.1, 10, 50)[:, None]
    scales, y = np.exp(random.normal(size=means.shape) / 3), np.zeros((50, 1))
    grid = np.sinh(np.linspace(0, 6, 1500))[:, None, None, None]
    parts = stats.t(8, means[0], scales[0])
    squares = parts.cdf(-grid).mean(axis=1) ** 2 + parts.sf(grid).mean(axis=1) ** 2

    def crps(size):
        return fp.RegressionPrediction(size * means, size * scales, df=8.0).crps(y)

    np.testing.assert_allclose(crps(1.0), integrate.trapezoid(squares, grid[:, 0], axis=0), 1e-3)
    slope = jax.jit(jax.grad(lambda size: crps(size).sum()))(1.0)
    np.testing.assert_allclose(slope, crps(1.0).sum(), rtol=1e-3)


@pytest.mark.parametrize("df", [2.5, 8.0])
def test_the_crps_holds_when_a_narrow_draw_lies_far_off(df):
    means = np.r_[np.zeros(39), 30]

    def square(z, above):
        return (stats.t(df, means, 0.01).cdf(z).mean() - above) ** 2

    expected = integrate.quad(square, -50, 0, (0,), points=[-1, -0.1])[0]
    expected += integrate.quad(square, 0, 80, (1,), points=[0.1, 1, 29.9, 30.1], limit=200)[0]
    prediction = fp.RegressionPrediction(means.reshape(1, 40, 1, 1), 0.01, df=df, flat=True)
    np.testing.assert_allclose(prediction.crps([0.0]), expected, rtol=1e-3)
