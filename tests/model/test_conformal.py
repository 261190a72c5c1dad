"""Conformal intervals and sets keep their guarantee, and change nothing else."""

import jax
import numpy as np
import pytest
from helpers import KEY, X, Y, assert_mean, assert_same, small_fit

import fprior_jax as fp
from fprior_jax.model import _calibration
from fprior_jax.prediction import CountPrediction

pytestmark = pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")


def gaussians(means, stds):
    return fp.RegressionPrediction(
        means[None, None, :, None], stds[:, None], flat=True, units=(0.0, 1.0)
    )


def calibrated(prediction, y):
    return _calibration.calibration_of(prediction, y, prediction)


@pytest.mark.parametrize("claimed", [0.01, 5.0])
def test_coverage_is_the_rank_over_one_more_than_the_rows_however_wrong_the_model(claimed):
    random, levels, shares = np.random.default_rng(0), [0.9, 0.72], []
    training = gaussians(np.zeros(19), claimed * np.linspace(1, 2, 19))
    for _ in range(150):
        stds, y = claimed * random.uniform(1, 2, (2, 19)), random.exponential(size=(2, 19))
        held, new = (gaussians(np.zeros(19), own) for own in stds)
        new = new.replace(_calibration=_calibration.calibration_of(held, y[0], training))
        shares.append([fp.metrics.coverage(new, y[1], level) for level in levels])
    assert_mean(shares, [18 / 20, 15 / 20], precision=0.055)


def test_sets_of_classes_cover_as_stated():
    random, shares = np.random.default_rng(0), []
    for _ in range(150):
        logits = random.normal(size=(2, 1, 1, 19, 6))
        labels = (logits[:, 0, 0] + random.gumbel(size=(2, 19, 6))).argmax(axis=-1)
        held, new = map(fp.ClassPrediction, 5 * logits)
        shares.append(
            fp.metrics.coverage(new.replace(_calibration=calibrated(held, labels[0])), labels[1])
        )
    assert_mean(shares, 18 / 20, precision=0.04)
    plain = fp.ClassPrediction(np.log([[[[0.5, 0.05, 0.3, 0.15], [0.02, 0.95, 0.02, 0.01]]]]))
    assert plain.sets(0.9).tolist() == [[True, False, True, True], [False, True, False, False]]


def test_narrowing_leaves_an_extrapolation_almost_as_wide_as_it_was():
    y = 0.1 * np.random.default_rng(0).normal(size=2000)
    new = gaussians(np.zeros(2), np.array([1.0, 30.0]))
    narrowed = new.replace(_calibration=calibrated(gaussians(0 * y, 1 + 0 * y), y))
    near, far = narrowed.interval()[1] / new.interval()[1]
    assert near == pytest.approx(0.1, rel=4.5 * 0.88 / np.sqrt(2000))
    assert far > 29 / 30


def test_conformal_intervals_of_counts_are_counts_and_too_few_rows_are_said():
    y = np.random.default_rng(0).negative_binomial(1, 0.1, 50)
    poisson = CountPrediction(
        np.ones((1, 1, 50, 1)), np.zeros(()), flat=True, poisson=True, units=(0.0, 1.0)
    )
    conformal = poisson.replace(_calibration=calibrated(poisson, y))
    low, high = conformal.interval(0.9)
    assert np.all(low == 0)
    assert np.all(high == np.sort(y)[45])
    with pytest.warns(RuntimeWarning, match="50 held-out rows can guarantee only 0.98"):
        assert np.all(conformal.interval(0.9999)[1] >= poisson.interval(0.9999)[1])


def test_only_intervals_change_in_a_file_and_under_jit_too(linear_model, tmp_path):
    fp.save(tmp_path / "model.npz", linear_model.conformalize(X, Y + 3))
    model = fp.load(tmp_path / "model.npz")
    assert "conformal, on 24 held-out rows" in model.summary()
    plain, wide = linear_model.predict(X), model.predict(X)
    assert np.all(wide.interval()[1] > plain.interval()[1] + 1)
    assert_same(wide.replace(_calibration=None), plain)
    np.testing.assert_array_equal(wide.log_prob(Y), plain.log_prob(Y))
    traced = jax.jit(lambda model, x: model.predict(x).interval(0.8))(model, X)
    np.testing.assert_allclose(traced, model.predict(X).interval(0.8), atol=1e-4)


@pytest.mark.parametrize("stated", [0.25, 0.5, 2])
def test_fit_calibrates_on_rows_that_were_not_sampled(stated):
    random = np.random.default_rng(0)
    x = random.normal(size=(7000, 2))
    y = x @ [1.0, -0.5] + 0.5 * random.normal(size=7000)
    options = {"standardize": False, "num_burnin": 1500, "batch_size": 200, "calibrate": True}
    model = small_fit(x[:5000], y[:5000], likelihood=fp.likelihoods.Gaussian(stated), **options)
    held = model.recipe.calibration.held_out(model.recipe.num_rows)
    assert held.sum() == 250
    covered = fp.metrics.coverage(model.predict(x[5000:]), y[5000:])
    assert abs(covered - 0.9) < 3 * np.sqrt(0.09 * (1 / 250 + 1 / 2000))
    assert _calibration.clearly_misses(model.posterior.predict(x[:5000][held]), y[:5000][held]) == (
        stated != 0.5
    )
    other = small_fit(x[:5000], y[:5000] + 5 * held, likelihood=model.recipe.likelihood, **options)
    assert_same(other.posterior, model.posterior)
    assert np.all(other.predict(x).interval()[1] > model.predict(x).interval()[1] + 3)


def test_a_classifier_is_calibrated_by_its_labels():
    x = np.random.default_rng(0).normal(size=(400, 2))
    y = np.where(x[:, 0] > 0, "yes", "no")
    model = small_fit(x, y, likelihood=fp.likelihoods.Bernoulli(), calibrate=True)
    held = model.recipe.calibration.held_out(model.recipe.num_rows)
    np.testing.assert_allclose(
        model._conformal, model.conformalize(x[held], y[held])._conformal, atol=1e-5
    )
    assert model.conformalize(x, y[::-1]).predict(x).sets(0.99).mean() > 0.95


def test_intervals_that_are_right_are_left_alone_if_skewed_or_of_few_values():
    centres, random = np.array([0.0, 0, 0, 8]), np.random.default_rng(0)
    y = -random.choice(centres, 4000) + random.normal(size=4000)
    values = np.broadcast_to(-centres[None, :, None, None], (1, 4, 4000, 1))
    assert not _calibration.clearly_misses(fp.RegressionPrediction(values, np.ones(())), y)
    counts = CountPrediction(np.zeros((1, 1, 4000, 1)), np.zeros(()), poisson=True)
    assert not _calibration.clearly_misses(counts, np.asarray(counts.sample(KEY)[0]))


def test_intervals_leave_a_support_that_held_out_rows_leave_and_skip_rows_with_gaps():
    y = np.random.default_rng(0).normal(size=(400, 2))
    y[::7, 0] = np.nan
    bounded = fp.likelihoods.Bounded(fp.likelihoods.Gaussian(1.0), low=0.0)
    prediction = bounded._exactly(bounded.predict({}, np.zeros((1, 1, 400, 2)), False))
    low, high = prediction.replace(_calibration=calibrated(prediction, y)).interval(0.9)
    assert np.all(np.delete((low <= y) & (y <= high), np.s_[::7], axis=0).mean(axis=0) >= 0.9)
