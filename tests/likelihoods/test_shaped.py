"""Mixtures, bounds, correlations and few values, against SciPy."""

import jax
import numpy as np
import pytest
from helpers import KEY, assert_mean
from scipy import integrate, special, stats

import fprior_jax as fp
from fprior_jax import metrics
from fprior_jax.likelihoods import (
    Bounded,
    Correlated,
    Gaussian,
    Heteroscedastic,
    Mixture,
    Ordinal,
    Poisson,
)

RANDOM = np.random.default_rng(0)
OUTPUTS, LOG_NOISE = RANDOM.normal(size=(1, 3, 2, 5)), RANDOM.normal(-0.7, 0.3, (1, 3, 2, 1))
MIXTURE = Mixture(2, df=8.0, min_std=1e-6)
CASES = {
    "mixture": {},
    "positive": {"knee": 2.0},
    "limits": {"low": 0.1, "high": 1.3},
    "zeros": {"low": 0.0, "knee": 2.0},
}


def predicted(likelihood, params, outputs):
    return likelihood._exactly(likelihood.predict(params, outputs, True))


def latent_cdf(z, point):
    """Of the mixture over three draws of two components."""
    f, offset, *noise, logit = OUTPUTS[0, :, point].T
    scales, share = np.exp(LOG_NOISE[0, :, :, 0].T + noise), special.expit(logit)
    first, second = stats.t.cdf((z - np.array([f, f + offset])) / scales, 8)
    return np.mean((1 - share) * first + share * second)


def true_cdf(y, point, low=-np.inf, high=np.inf, knee=0):
    origin = low - 0.1 * knee if np.isfinite(low) else 0
    if y < low or y >= high or (knee and y <= origin):
        return float(y >= high)
    u = (y - origin) / knee if knee else y
    return latent_cdf(u + np.log(-np.expm1(-u)) if knee else y, point)


def area(function, low, high, bounds):
    low = max(low, bounds.get("low", 0 if "knee" in bounds else -200))
    high = min(high, bounds.get("high", 400))
    breaks = [b for b in (-10, -3, 0, 3, 10, 30) if low < b < high]
    return integrate.quad(function, low, high, points=breaks or None, epsabs=1e-6)[0] * (low < high)


@pytest.mark.parametrize("name", CASES)
def test_every_summary_is_that_of_the_stated_distribution(name):
    bounds, y, params = CASES[name], np.array([0.4, 1.1]), {"log_noise": LOG_NOISE}
    likelihood = Bounded(MIXTURE, **bounds) if bounds else MIXTURE
    prediction = predicted(likelihood, params, OUTPUTS)
    mean, std, crps, cdf = (
        prediction.mean(),
        prediction.std(),
        prediction.crps(y),
        prediction.cdf(y),
    )
    densities, quantiles = np.exp(prediction.log_prob(y)), prediction.quantile([0.02, 0.6, 0.999])
    for point in range(2):

        def below(t, point=point):
            return true_cdf(t, point, **bounds)

        def about(power, centre=float(mean[point])):
            upper = area(
                lambda t: power * (t - centre) ** (power - 1) * (1 - below(t)),
                centre,
                np.inf,
                bounds,
            )
            return upper - area(
                lambda t: power * (t - centre) ** (power - 1) * below(t), -np.inf, centre, bounds
            )

        assert about(1) == pytest.approx(0, abs=1e-3 * float(std[point]))
        assert about(2) ** 0.5 == pytest.approx(float(std[point]), rel=2e-3)
        at = y[point]
        score = area(lambda t: below(t) ** 2, -np.inf, at, bounds)
        score += area(lambda t: (1 - below(t)) ** 2, at, np.inf, bounds)
        assert crps[point] == pytest.approx(score, rel=1e-3)
        assert cdf[point] == pytest.approx(below(at), abs=1e-5)
        assert densities[point] == pytest.approx(
            (below(at + 1e-5) - below(at - 1e-5)) / 2e-5, rel=1e-4
        )
        for level, found in zip(
            [0.02, 0.6, 0.999], np.asarray(quantiles, float)[:, point], strict=True
        ):
            assert below(found - 1e-9) - 1e-5 <= level <= below(found) + 1e-5
    assert_mean(np.asarray(prediction.sample(KEY, 4000)) <= y, cdf, precision=0.04)
    each = jax.vmap(likelihood.log_prob, (0, 0, None))(
        {"log_noise": LOG_NOISE[0]}, OUTPUTS[0], y[:, None]
    )
    np.testing.assert_allclose(np.exp(each).mean(axis=0), densities, rtol=1e-4)


def test_a_limit_is_scored_by_its_mass_and_comes_back_exactly():
    prediction = predicted(Bounded(MIXTURE, low=0.1, high=1.3), {"log_noise": LOG_NOISE}, OUTPUTS)
    masses = latent_cdf(0.1, 0), 1 - latent_cdf(1.3, 1)
    np.testing.assert_allclose(np.exp(prediction.log_prob([0.1, 1.3])), masses, rtol=1e-4)
    np.testing.assert_array_equal(prediction.log_prob([0.0, 1.4]), -np.inf)
    np.testing.assert_array_equal(prediction.interval(0.999), [[0.1, 0.1], [1.3, 1.3]])
    assert metrics.coverage(prediction, [0.1, 1.3], 0.999) == 1
    assert metrics.coverage(prediction, [0.0, 1.4], 0.999) == 0


@pytest.mark.parametrize(
    "likelihood",
    [
        Bounded(MIXTURE, low=0.0, high=5.0, knee=1.0),
        Bounded(MIXTURE, knee=1e3),
        Ordinal([0.001, 2, 5]),
    ],
    ids=["limits", "knee", "ordinal"],
)
def test_gradients_are_finite_however_wrong_the_network_is(likelihood):
    outputs = (
        RANDOM.normal(size=(300, likelihood.num_outputs(1))) * np.logspace(-1, 1.3, 300)[:, None]
    )
    y = np.resize([0.001, 2, 5], (300, 1))
    total = jax.grad(lambda *both: likelihood.log_prob(*both, y).sum(), (0, 1))
    assert all(
        np.isfinite(leaf).all() for leaf in jax.tree.leaves(total(likelihood.init(1), outputs))
    )


def test_correlated_gaussian_noise_is_the_multivariate_gaussian_with_any_gaps():
    scales, ties = np.array([0.5, 1, 2]), np.array([1.0, -0.5, 0.7])
    factor = np.eye(3)
    factor[np.tril_indices(3, -1)] = np.sinh(ties)
    factor /= np.linalg.norm(factor, axis=1, keepdims=True)
    correlation = 0.9999 * factor @ factor.T + 1e-4 * np.eye(3)
    covariance, means = correlation * np.outer(scales, scales), RANDOM.normal(size=(7, 3))
    y = means + RANDOM.multivariate_normal(np.zeros(3), covariance, 7)
    present = (np.arange(1, 8)[:, None] >> np.arange(3)) % 2 == 1
    expected = [
        stats.multivariate_normal(mean[own], covariance[own][:, own]).logpdf(row[own])
        for mean, row, own in zip(means, y, present, strict=True)
    ]
    likelihood, y = Correlated(Gaussian(scales)), np.where(present, y, np.nan)
    np.testing.assert_allclose(likelihood.log_prob({"ties": ties}, means, y), expected, atol=1e-4)
    prediction = likelihood.predict({"ties": ties[None, None]}, means[None, None], False)
    np.testing.assert_allclose(prediction.log_prob(y), expected, atol=1e-4)
    errors = np.asarray(prediction.sample(KEY, 1000) - means).reshape(-1, 3)
    assert_mean(errors[:, :, None] * errors[:, None], covariance)
    last = prediction.replace(columns=("a", "b", "c")).target("c")
    np.testing.assert_allclose(last.quantile(0.9), stats.norm(means[:, 2], 2).ppf(0.9), atol=1e-4)
    alone = np.nansum(stats.norm(means, scales).logpdf(y), axis=1)
    np.testing.assert_allclose(Gaussian(scales).log_prob({}, means, y), alone, atol=1e-4)
    independent = Gaussian(scales).predict({}, means[None, None], False)
    np.testing.assert_allclose(independent.log_prob(y), alone, atol=1e-4)


def test_an_ordinal_prediction_is_the_ordered_logit():
    values, outputs = np.array([0.1, 0.2, 0.7, 1.5]), OUTPUTS[..., :2]
    params = {"log_noise": LOG_NOISE[:, :, 0], "log_gaps": np.zeros((1, 3, 10))}
    prediction = predicted(Ordinal(values, sensitivity=0.5), params, outputs)
    scales = 2e-3 + np.exp(params["log_noise"][0] + 0.5 * outputs[0, ..., 1])
    cuts = stats.norm.ppf(np.linspace(0, 1, 5))
    probs = np.diff(special.expit((cuts - outputs[0, ..., :1]) / scales[..., None])).mean(axis=0)
    np.testing.assert_allclose(prediction.probs(), probs, rtol=1e-4)
    for point, own in enumerate(probs):
        law = stats.rv_discrete(values=(range(4), own))
        assert prediction.mean()[point] == pytest.approx(own @ values, rel=1e-4)
        assert prediction.std()[point] ** 2 == pytest.approx(
            own @ values**2 - (own @ values) ** 2, rel=1e-4
        )
        assert prediction.quantile(0.55)[point] == values[int(law.ppf(0.55))]
        assert prediction.cdf(0.2)[point] == pytest.approx(law.cdf(1), rel=1e-4)
        score = own @ abs(values - 0.7) - own @ abs(values - values[:, None]) @ own / 2
        assert prediction.crps([0.7, 0.7])[point] == pytest.approx(score, rel=1e-4)
    np.testing.assert_allclose(
        np.exp(prediction.log_prob([0.7, 0.3])), [probs[0, 2], 1e-6], rtol=1e-4
    )
    assert_mean(prediction.sample(KEY, 4000)[..., None] == values, probs, precision=0.04)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Mixture(1), "num_components must be at least 2"),
        (lambda: Bounded(low=1, high=0), "low must be below high"),
        (lambda: Bounded(Poisson()), "noise must be one of"),
        (lambda: Bounded(low=[0, 1]).init(3), "low has 2 entries"),
        (lambda: Bounded(knee=1.0)._adapted(np.array([[1.0], [0]]), None), "y holds 0 in row 1"),
        (lambda: Correlated(Heteroscedastic()).init(1), "several columns"),
        (lambda: Ordinal([2, 1]), "rising"),
        (lambda: Ordinal([1, 2])._adapted(np.array([[1.0], [3]]), None), "y holds 3 in row 1"),
        (lambda: Poisson()._check(2, np.array([[1, np.nan]])), "needs every target"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_sampling_refuses_a_value_that_ordinal_does_not_list():
    network = fp.networks.mlp(1, (), 2)
    parts = network, fp.priors.gaussian(network), fp.likelihoods.Ordinal([1, 2, 3])
    with pytest.raises(ValueError, match="y holds 10 in row 2"):
        fp.sample_posterior(KEY, *parts, [0, 1, 2], [1, 2, 10])


def test_a_copula_at_a_point_mass_gives_the_censored_gaussians_density():
    d, rho, half = fp.distributions, 0.8, np.full((3, 2), np.log(0.5))
    # Half of each target is at 0, and the rest is normal around 30.
    positive = d.Warped(d.Normal(np.zeros((3, 2)), 1.0), d.Warping(shift=30.0))
    masses = d.PointMasses(np.zeros((1, 2)), np.zeros((1, 3, 2)))
    margins = d.Mixture((masses, positive), np.stack([half, half]))
    y = np.array([[0, 29.5], [30.7, 0], [0, 0]])
    found = d.Copula(margins, np.array([[1, rho], [rho, 1]])).joint_log_prob(y)
    values = np.array([-0.5, 0.7])
    scores = stats.norm.ppf(0.5 + stats.norm.cdf(values) / 2)
    exact = stats.norm.logpdf(values) + np.log(0.5) + stats.norm.logcdf(0, rho * scores, 0.6)
    np.testing.assert_allclose(found[:2], exact, atol=1e-3)
    both = 0.25 + np.arcsin(rho) / (2 * np.pi)  # Mendell and Elston's error is a few percent
    assert np.exp(found[2]) == pytest.approx(both, rel=0.04)
