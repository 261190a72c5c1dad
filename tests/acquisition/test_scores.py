import jax
import numpy as np
import pytest
from helpers import KEY, LIKELIHOOD, LINEAR, PRIOR, SHORT, X, Y, assert_mean
from scipy import integrate, stats

import fprior_jax as fp
from fprior_jax import acquisition

# Draws whose sample covariance is exactly that of an RBF process with a rising spread.
GRID = np.array([0.0, 0.01, 1.0, 2.0, 2.01, 4.0])
COVARIANCE = np.outer(1 + GRID, 1 + GRID) * np.exp(-((GRID[:, None] - GRID) ** 2) / 2)
_white = np.random.default_rng(0).normal(size=(400, 6))
DRAWS = 20 * np.linalg.qr(_white - _white.mean(axis=0))[0] @ np.linalg.cholesky(COVARIANCE).T
PREDICTION = fp.RegressionPrediction(DRAWS.reshape(4, 100, 6, 1), np.array(0.5), flat=True)


def gain(points):
    return np.linalg.slogdet(np.eye(len(points)) + COVARIANCE[np.ix_(points, points)] / 0.25)[1] / 2


def test_information_gain_is_the_gaussian_one_in_any_units():
    expected = [gain([point]) for point in range(6)]
    np.testing.assert_allclose(jax.jit(acquisition.information_gain)(PREDICTION), expected, 1e-5)
    rescaled = PREDICTION.replace(units=(np.array([1e6]), np.array([30.0])))
    np.testing.assert_allclose(acquisition.information_gain(rescaled), expected, 1e-5)


def test_a_batch_is_the_greedy_one_and_leaves_near_duplicates_for_last():
    expected = []
    while len(expected) < 6:
        expected.append(max(set(range(6)) - set(expected), key=lambda i: gain([*expected, i])))
    picks = jax.jit(acquisition.select_batch, static_argnums=1)(PREDICTION, 6)
    assert picks.tolist() == expected
    assert set(expected[4:]) == {0, 3}
    assert acquisition.select_batch(PREDICTION, 2, mask=GRID < 2).tolist() == [2, 1]
    short = jax.jit(lambda mask: acquisition.select_batch(PREDICTION, 3, mask=mask))(GRID > 2)
    assert short.tolist() == [5, 4, 5]


def test_a_classifier_seeks_disagreement_and_not_overlap_or_repeats():
    signs = np.array([[1, 1, 0, 1], [1, 1, 0, -1], [-1, -1, 0, 1], [-1, -1, 0, -1]])
    prediction = fp.ClassPrediction((signs * [9.0, 9, 0, 3])[None, :, :, None])
    gains = acquisition.information_gain(prediction)
    np.testing.assert_allclose(gains[1:3], [np.log(2), 0], atol=2e-3)
    assert acquisition.select_batch(prediction, 2).tolist() == [0, 3]


@pytest.mark.parametrize("minimize", [False, True])
def test_expected_improvement(minimize):
    sign, units = -1 if minimize else 1, (np.array([10.0]), np.array([2.0]))
    found = acquisition.expected_improvement(PREDICTION.replace(units=units), 11, minimize=minimize)
    np.testing.assert_allclose(found, (sign * (2 * DRAWS - 1)).clip(0).mean(axis=0), rtol=1e-5)
    exact = fp.targets.GP(fp.kernels.RBF()).condition([0.0], [1.0], 0.3).predict([0.7])
    law = stats.norm(exact.mean()[0], exact.epistemic_std()[0])
    expected = integrate.quad(lambda f: max(sign * (f - 0.5), 0) * law.pdf(f), -9, 9, points=[0.5])
    improvement = jax.jit(lambda p: acquisition.expected_improvement(p, 0.5, minimize=minimize))
    assert improvement(exact) == pytest.approx(expected[0], rel=1e-5)


def test_thompson_picks_each_point_as_often_as_it_is_best():
    keys = jax.random.split(KEY, 3000)
    picks = jax.vmap(lambda key: acquisition.thompson(key, PREDICTION, minimize=True))(keys)
    assert_mean(np.eye(6)[np.asarray(picks)], np.eye(6)[DRAWS.argmin(axis=1)].mean(axis=0))
    assert sorted(acquisition.thompson(KEY, PREDICTION, 3, mask=GRID < 2).tolist()) == [0, 1, 2]


def test_a_loop_that_adds_data_continues_its_chains_and_compiles_nothing_new(compiled):
    known, state = np.arange(24) < 3, None
    for turn in range(5):
        if turn == 2:
            compiled.clear()
        y = np.where(known, Y, np.nan)
        parts = LINEAR, PRIOR, LIKELIHOOD, X, y
        posterior = fp.sample_posterior(KEY, *parts, mask=known, state=state, **SHORT)
        state = posterior.state
        known[acquisition.select_batch(posterior.predict(X), 2, mask=~known)] = True
    assert known.sum() == 13
    assert int(state.step) == 5 * (60 + 5 * 30)
    assert compiled["programs"] == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: acquisition.select_batch(PREDICTION, 7), "only 6 candidates"),
        (lambda: acquisition.select_batch(PREDICTION, 1, mask=[True]), "mask has 1"),
        (lambda: acquisition.information_gain(DRAWS), "prediction must be"),
        (lambda: acquisition.expected_improvement(PREDICTION, np.nan), "best must be finite"),
        (lambda: acquisition.thompson(KEY, fp.ClassPrediction(np.ones((2, 2, 3, 1)))), "Regress"),
        (
            lambda: acquisition.thompson(KEY, PREDICTION.replace(values=np.ones((1, 1, 3, 1)))),
            "one f",
        ),
        (
            lambda: acquisition.thompson(KEY, PREDICTION.replace(values=np.ones((2, 2, 3, 2)))),
            "2 out",
        ),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
