import jax
import numpy as np
import pandas as pd
import pytest
from helpers import KEY, LINEAR, LONG, PRIOR, X, Y, assert_mean, coefficients, design, small_fit
from scipy import special, stats
from sklearn import datasets
from sklearn import metrics as reference

import fprior_jax as fp

pytestmark = pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
RANDOM = np.random.default_rng(0)
LOGITS = 2 * RANDOM.normal(size=(1, 1, 50, 3)) + RANDOM.normal(size=(2, 4, 50, 3))
DRAWS = special.softmax(LOGITS, axis=-1).reshape(8, 50, 3)
PROBS, LABELS = DRAWS.mean(axis=0), RANDOM.integers(3, size=50)
PREDICTION = fp.ClassPrediction(LOGITS)
QUICK = {"task": "classification", "effort": 0.1, "num_chains": 2, "progress": False}


def test_summaries_and_metrics_agree_with_scipy_and_scikit_learn():
    entropy = stats.entropy(PROBS, axis=1)
    np.testing.assert_allclose(PREDICTION.probs(), PROBS, rtol=1e-5)
    np.testing.assert_allclose(PREDICTION.entropy(), entropy, rtol=1e-5)
    information = entropy - stats.entropy(DRAWS, axis=2).mean(axis=0)
    np.testing.assert_allclose(PREDICTION.mutual_information(), information, atol=1e-6)
    scores = jax.jit(lambda *args: (fp.metrics.nll(*args), fp.metrics.accuracy(*args)))
    expected = reference.log_loss(LABELS, PROBS), reference.accuracy_score(LABELS, PROBS.argmax(1))
    np.testing.assert_allclose(scores(PREDICTION, LABELS), expected, rtol=1e-5)
    assert_mean(PREDICTION.sample(KEY, 4000)[:, :5] == 0, PROBS[:5, 0])


def test_calibration_error_is_the_weighted_gap_in_each_bin():
    gaps = (PROBS.argmax(axis=1) == LABELS) - PROBS.max(axis=1)
    by_bin = stats.binned_statistic(PROBS.max(axis=1), gaps, "sum", 15, (0, 1)).statistic
    error = fp.metrics.calibration_error(PREDICTION, LABELS)
    assert error == pytest.approx(np.abs(by_bin).sum() / 50, rel=1e-5)
    y = stats.norm.ppf(np.linspace(0, 1, 2002)[1:-1])
    for std in (1.0, 0.5):
        levels = (np.arange(15) + 0.5) / 15
        covered = 2 * stats.norm.cdf(std * stats.norm.ppf((1 + levels) / 2)) - 1
        regression = fp.RegressionPrediction(np.zeros((1, 1, 2000, 1)), np.array(std))
        error = fp.metrics.calibration_error(regression, y)
        assert error == pytest.approx(np.abs(covered - levels).mean(), abs=1e-3)


def test_extreme_logits_stay_finite():
    sure = fp.ClassPrediction(np.full((1, 2, 1, 1), 500.0))
    assert sure.log_prob([0]) == pytest.approx(-500)
    assert sure.entropy() == sure.mutual_information() == 0


@pytest.mark.parametrize("by", ["confidence", "entropy", "mutual_information"])
def test_abstention_answers_the_surest_and_its_threshold_gives_the_same_points(by):
    uncertainty = np.asarray(getattr(PREDICTION, by)()) * (-1 if by == "confidence" else 1)
    for share, count in [(0, 0), (0.14, 7), (0.61, 31), (1, 50)]:
        decision = PREDICTION.abstain(share=share, by=by)
        assert set(np.flatnonzero(decision.answered)) == set(np.argsort(uncertainty)[:count])
        again = jax.jit(lambda t: PREDICTION.abstain(threshold=t, by=by))(decision.threshold)
        assert np.sum(again.answered != decision.answered) <= 1  # the last may round either way
    mask = PREDICTION.abstain(share=0.5, by=by).answered
    expected = np.mean((PROBS.argmax(axis=1) == LABELS)[np.asarray(mask)])
    assert fp.metrics.accuracy(PREDICTION, LABELS, mask=mask) == pytest.approx(expected)


@pytest.mark.optimised
def test_logistic_regression_has_its_posterior_by_importance_sampling():
    labels, sampler = Y > 0.5, fp.samplers.SGHMC(0.05)
    parts = LINEAR, PRIOR, fp.likelihoods.Bernoulli()
    posterior = fp.sample_posterior(KEY, *parts, X, labels, sampler=sampler, **LONG)
    draws = 0.7 * np.sqrt([0.5, 0.5, 1]) * RANDOM.normal(size=(400_000, 3))
    weights = special.softmax(special.log_expit(draws @ design(X).T * (2 * labels - 1)).sum(axis=1))
    assert_mean(coefficients(posterior.params).mean(axis=1), weights @ draws, precision=0.04)
    expected = weights @ special.expit(draws @ design(X[:2]).T)
    assert posterior.predict(X[:2]).probs()[:, 1] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    "names", [["no", "$yes"], [True, False], [40, -3], pd.Categorical(["b", "a"])], ids=str
)
def test_labels_of_any_type_come_back_as_they_were(names):
    y = pd.Series(names).iloc[(X[:, 0] > 0).astype(int)]
    model = small_fit(y=y, task="classification", likelihood=None, num_burnin=2000)
    prediction = model.predict([[-2, 0], [2, 0]])
    assert model.classes.tolist() == sorted(names)
    assert prediction.labels().tolist() == list(names)
    assert model.classes[prediction.probs().argmax(axis=1)].tolist() == list(names)
    assert fp.metrics.accuracy(prediction, names) == 1
    assert "Bernoulli" in model.summary()
    with pytest.raises(ValueError, match=r"label 7 in row 1, which is not among the classes"):
        prediction.log_prob([names[0], 7])


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([None, np.nan] * 12, {}, "y is missing in every row"),
        (["a", 1] * 12, {}, "mixes text and numbers"),
        (["a"] * 24, {}, "only one class"),
        (Y, {}, "continuous"),
        (np.eye(3)[np.arange(24) % 3], {}, "one-hot"),
        (["a", "b"] * 12, {"task": None}, 'task="classification"'),
        (["a", "b"] * 12, {"task": "ranking"}, "task must be one of"),
        (np.arange(24) % 3, {"network": fp.networks.mlp(2, (), 4)}, "4 outputs, but y has 3"),
        (np.arange(24) % 3, {"likelihood": fp.likelihoods.Bernoulli()}, "Use Categorical"),
        (np.arange(24) % 3, {"likelihood": fp.likelihoods.Gaussian()}, "does not suit"),
    ],
)
def test_fit_names_bad_labels(y, options, message):
    with pytest.raises(ValueError, match=message):
        fp.fit(KEY, X, y, **QUICK | options)


@pytest.mark.parametrize(
    ("outputs", "likelihood", "label", "message"),
    [
        (3, fp.likelihoods.Categorical(), 3, "label 3.* not among the classes"),
        (3, fp.likelihoods.Categorical(), 0.5, "label 0.5"),
        (1, fp.likelihoods.Bernoulli(), -1, "label -1"),
        (2, fp.likelihoods.Bernoulli(), 0, "Bernoulli likelihood needs 1"),
        (1, fp.likelihoods.Categorical(), 0, "one for each class"),
    ],
)
def test_labels_and_outputs_must_suit_the_likelihood(outputs, likelihood, label, message):
    network = fp.networks.mlp(2, (), outputs)
    with pytest.raises(ValueError, match=message):
        fp.sample_posterior(KEY, network, fp.priors.gaussian(network), likelihood, X, 0 * Y + label)


def test_a_traced_label_outside_the_classes_is_not_ignored():
    log_prob = jax.jit(fp.likelihoods.Categorical().log_prob)
    values = log_prob({}, LOGITS[0, 0, :2], np.array([[1.0], [3.0]]))
    assert values[0] == pytest.approx(np.log(DRAWS[0, 0, 1]))
    assert np.isnan(values[1])


def test_the_wrong_kind_of_prediction_is_named():
    with pytest.raises(TypeError, match="RegressionPrediction"):
        fp.metrics.rmse(PREDICTION, LABELS)
    with pytest.raises(ValueError, match="either threshold or share"):
        PREDICTION.abstain()


@pytest.mark.slow
def test_default_fit_on_digits_is_accurate_and_is_unsure_of_new_classes():
    x, y = datasets.load_digits(return_X_y=True)
    test = np.random.default_rng(0).permutation(len(x)) < 600
    seen = y < 7
    model = fp.fit(KEY, x[seen & ~test], y[seen & ~test], task="classification", progress=False)
    uncertainty = model.predict(x[test]).mutual_information()
    assert fp.metrics.accuracy(model.predict(x[seen & test]), y[seen & test]) > 0.97
    assert reference.roc_auc_score(~seen[test], uncertainty) > 0.9


@pytest.mark.slow
def test_images_get_a_cnn():
    digits = datasets.load_digits(n_class=3)
    model = fp.fit(KEY, digits.images[:300], digits.target[:300], **QUICK | {"effort": 0.3})
    assert fp.metrics.accuracy(model.predict(digits.images[300:]), digits.target[300:]) > 0.85
    assert "CNN (8, 8) -> 3" in model.summary()
