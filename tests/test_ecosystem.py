"""scikit-learn, joblib, ArviZ and BlackJAX. NumPyro is in test_programs."""

import io
import pickle

import blackjax
import jax
import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import (
    KEY,
    LIKELIHOOD,
    LINEAR,
    NOISE,
    PRIOR,
    SHORT,
    X,
    Y,
    assert_mean,
    coefficients,
    design,
    exact_posterior,
    sample,
    small_fit,
)
from scipy import stats
from scipy.special import expit
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler
from sklearn.utils.estimator_checks import check_estimator

import fprior_jax as fp
from fprior_jax.estimators import FunctionalPriorClassifier, FunctionalPriorRegressor

pytestmark = pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
SMALL = {"effort": 0.05, "hidden": (), "match": False, "num_chains": 1, "random_state": 0}


@pytest.mark.slow
@pytest.mark.parametrize("kind", [FunctionalPriorRegressor, FunctionalPriorClassifier])
def test_scikit_learns_own_checks(kind):
    results = check_estimator(kind(**SMALL), on_skip=None, on_fail=None)
    others = {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"}
    others.pop("check_array_api_input", None)  # it runs only with SCIPY_ARRAY_API set
    # This wants equal draws. tests/sampling/test_weights.py shows that the posteriors are equal.
    others.pop("check_sample_weight_equivalence_on_dense_data", None)
    assert not others, others


def test_a_regressor_in_a_pipeline_cross_validation_and_joblib():
    y = X @ [3.0, -1.0] + 0.1 * np.random.default_rng(0).normal(size=24)
    pipeline = make_pipeline(RobustScaler(), FunctionalPriorRegressor(**SMALL | {"effort": 0.3}))
    assert cross_val_score(pipeline, X, y, cv=3).min() > 0.9
    mean, std = pipeline.fit(X[:16], y[:16]).predict(X[16:], return_std=True)
    assert np.all(np.abs(y[16:] - mean) < 4.5 * std)
    joblib.dump(pipeline, file := io.BytesIO())
    file.seek(0)
    np.testing.assert_array_equal(joblib.load(file).predict(X[16:]), mean)


def test_a_classifier_keeps_labels_and_checks_columns():
    frame, labels = pd.DataFrame(X, columns=["a", "b"]), np.where(X[:, 0] > 0.3, "high", "low")
    classifier = FunctionalPriorClassifier(**SMALL).fit(frame, labels)
    assert classifier.score(frame, labels) > 0.8
    np.testing.assert_allclose(classifier.predict_proba(frame).sum(axis=1), 1, rtol=1e-12)
    np.testing.assert_array_equal(*map(classifier.predict_proba, (frame[["b", "a"]], frame)))
    with pytest.raises(ValueError, match="Column 'b'"):
        classifier.predict(frame.assign(b="text"))
    numbered = classifier.fit(pd.DataFrame(X), labels)
    np.testing.assert_array_equal(*map(numbered.predict_proba, (pd.DataFrame(X)[[1, 0]], X)))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_gives_the_exact_leave_one_out_score():
    import arviz

    options = SHORT | {"num_burnin": 1000, "num_draws": 1000, "thinning": 200, "batch_size": None}
    posterior = sample(sampler=fp.samplers.SGHMC(0.03), **options)
    data = fp.to_arviz(posterior, X, Y)
    assert dict(data.posterior["f"].sizes) == {"chain": 4, "draw": 1000, "point": 24, "output": 1}
    assert arviz.rhat(data)["f"].max() < 1.05
    expected = []
    for row, others in enumerate(~np.eye(24, dtype=bool)):
        (mean, covariance), at = exact_posterior(X[others], Y[others]), design(X)[row]
        expected.append(
            stats.norm(at @ mean, np.sqrt(at @ covariance @ at + NOISE**2)).logpdf(Y[row])
        )
    # Each score's error is about its log density's spread over draws, under 1, over sqrt(draws).
    found = arviz.loo(data, pointwise=True)
    scores = found.loo_i if hasattr(found, "loo_i") else found.elpd_i
    np.testing.assert_allclose(scores, expected, atol=4.5 / np.sqrt(2000))
    assert "Dense_0.kernel" in fp.to_arviz(posterior).posterior


@pytest.mark.filterwarnings("ignore")
def test_arviz_plots_the_predictions_of_text_labels():
    import arviz

    labels = np.where(np.median(Y) < Y, "high", "low")
    model = small_fit(y=labels, likelihood=fp.likelihoods.Bernoulli(), num_draws=50)
    data = fp.to_arviz(model, X, labels)
    np.testing.assert_array_equal(model.classes[data.observed_data["y"].values], labels)
    new = data.posterior_predictive["y"].values.reshape(-1, 24)
    assert_mean(new - expit(data.posterior["f"].values.reshape(-1, 24)), 0)
    (getattr(arviz, "plot_ppc", None) or arviz.plot_ppc_pava)(data)


@pytest.mark.filterwarnings("ignore")
def test_arviz_finds_the_log_likelihood_of_several_targets():
    import arviz

    y = np.column_stack([Y, X[:, 0] - Y])
    model = small_fit(y=y, network=fp.networks.mlp(2, (), 2), num_draws=100)
    data = fp.to_arviz(model, X, y)
    scale, functions = NOISE * model.scaler.y_scale, data.posterior["f"].values
    expected = stats.norm(functions, scale).logpdf(y)
    np.testing.assert_allclose(data.log_likelihood["targets"], expected, rtol=1e-4, atol=1e-4)
    named = {"y": "targets"} if arviz.__version__.startswith("0.") else {"var_names": ["targets"]}
    found = arviz.loo_pit(data, **named)
    found = found if hasattr(found, "shape") else found["targets"]
    assert np.corrcoef(np.ravel(found), np.ravel(model.predict(X).cdf(y)))[0, 1] > 0.95


def test_the_log_posterior_is_usable_directly_in_blackjax():
    log_posterior = fp.log_posterior(LINEAR, PRIOR, LIKELIHOOD, len(X))
    hmc = blackjax.hmc(lambda params: log_posterior(params, (X, Y)), 0.05, np.ones(3), 7)

    def chain(key):
        def step(state, key):
            state = hmc.step(key, state)[0]
            return state, state.position

        return jax.lax.scan(step, hmc.init(PRIOR.sample(key)), jax.random.split(key, 2000))[1]

    draws = coefficients(jax.jit(jax.vmap(chain))(jax.random.split(KEY, 24)))[:, 100:]
    mean, covariance = exact_posterior()
    assert_mean(draws.mean(axis=1), mean, precision=0.02)
    assert_mean(((draws - mean) ** 2).mean(axis=1), np.diag(covariance), precision=0.01)


def test_an_estimator_keeps_numpy_scalars_through_a_pickle():
    given = {"random_state": np.int64(3), "effort": np.float32(0.5), "hidden": (np.int32(8),)}
    found = pickle.loads(pickle.dumps(FunctionalPriorRegressor(**given))).get_params()
    assert repr({name: found[name] for name in given}) == repr(given)
