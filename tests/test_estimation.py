"""MAP estimates, deep ensembles and tempering."""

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
    X,
    Y,
    assert_moments,
    coefficients,
    exact_posterior,
)
from sklearn import linear_model

import fprior_jax as fp

# Scikit-learn leaves the intercept free, so the bias gets a very wide prior.
SCALES = {"Dense_0/kernel": 0.3, "Dense_0/bias": 1e4}
WEIGHT_SCALE = 0.3 / np.sqrt(2)
ESTIMATORS = {
    "least squares": (fp.priors.uniform(LINEAR), linear_model.LinearRegression()),
    "ridge": (fp.priors.gaussian(LINEAR, SCALES), linear_model.Ridge((NOISE / WEIGHT_SCALE) ** 2)),
    "lasso": (
        fp.priors.laplace(LINEAR, SCALES),
        linear_model.Lasso(NOISE**2 / WEIGHT_SCALE / 24, tol=1e-9),
    ),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_map_estimates_agree_with_scikit_learn(name):
    prior, theirs = ESTIMATORS[name]
    theirs.fit(X, Y)
    ours = fp.map_estimate(KEY, LINEAR, prior, LIKELIHOOD, X, Y)
    np.testing.assert_allclose(
        coefficients(ours.draw()), [*theirs.coef_, theirs.intercept_], atol=1e-3
    )
    np.testing.assert_allclose(ours.predict(X).mean(), theirs.predict(X), atol=3e-3)


def test_an_ensemble_learns_the_signal_and_the_noise_and_disagrees_far_away():
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, 600)
    y = np.sin(2 * x) + np.where(x < 0, 0.1, 0.4) * random.normal(size=600)
    network = fp.networks.mlp(1, (16, 16), 2, "silu")
    options = {"prior": fp.priors.gaussian(network, 3.0), "num_members": 4}
    ensemble = fp.deep_ensemble(KEY, network, fp.likelihoods.Heteroscedastic(), x, y, **options)
    prediction = ensemble.predict([-1.0, 1.0, 8.0])
    assert prediction.functions.shape == (4, 1, 3, 1)
    # About 100 rows inform each point.
    assert np.all(np.abs(prediction.mean()[:2] - np.sin([-2, 2])) < 4 * np.array([0.1, 0.4]) / 10)
    np.testing.assert_allclose(prediction.noise_std()[:2], [0.1, 0.4], rtol=4 / np.sqrt(200))
    assert prediction.epistemic_std()[2] > 5 * prediction.epistemic_std()[:2].max()


def test_training_reports_divergence():
    with pytest.raises(fp.DivergenceError, match="Lower learning_rate"):
        fp.map_estimate(KEY, LINEAR, PRIOR, LIKELIHOOD, X, Y, learning_rate=1e30)


@pytest.mark.slow
def test_tempering_picks_the_best_on_validation_rows_and_then_uses_every_row():
    tempered = fp.tempered_posterior(
        KEY, LINEAR, PRIOR, LIKELIHOOD, X, Y, temperatures=(300, 0.5), **LONG
    )
    assert tempered.temperature == 0.5
    assert tempered.validation_nll[0] > tempered.validation_nll[1]
    mean, covariance = exact_posterior()
    assert_moments(tempered.posterior, mean, 0.5 * covariance)


def test_validation_rows_are_not_trained_on(monkeypatch):
    seen = []

    def spy(*args, **options):
        seen.append(np.asarray(args[5]))
        return fp.sample_posterior(*args, **options)

    monkeypatch.setattr(fp.tempering, "sample_posterior", spy)
    monkeypatch.setattr(
        fp.metrics, "nll", lambda _, y: seen.append(np.asarray(y)) or jax.numpy.zeros(())
    )
    fp.choose_temperature(KEY, LINEAR, PRIOR, LIKELIHOOD, X, Y, temperatures=[1.0], num_burnin=1000)
    assert [len(part) for part in seen] == [19, 5]
    np.testing.assert_allclose(np.sort(np.concatenate(seen).ravel()), np.sort(Y), rtol=1e-6)
