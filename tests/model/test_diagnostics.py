"""The checks behind `fit`'s warnings."""

import numpy as np
import pytest
from helpers import KEY, X, Y
from scipy.special import logsumexp
from sklearn.datasets import load_iris, make_blobs, make_moons

import fprior_jax as fp
from fprior_jax.model import _diagnostics
from fprior_jax.sampling import agreement


@pytest.mark.parametrize("shape", [(3, 1), (20, 50), (40, 8), (500, 2)])
def test_pure_noise_is_no_underfit_even_in_repeated_rows(shape):
    random = np.random.default_rng(0)
    for _ in range(30):
        x, residuals = random.normal(size=shape), random.normal(size=(shape[0], 1))
        assert _diagnostics._pattern(np.tile(x, (2, 1)), np.tile(residuals, (2, 1))) < 0.25


def test_a_missed_signal_is_an_underfit_even_if_the_noise_covers_it():
    x = np.random.default_rng(0).normal(size=(300, 20))
    assert _diagnostics._pattern(x[:, :1], np.sin(20 * x[:, :1])) > 0.25
    assert _diagnostics._pattern(x, x[:, :1]) > 0.25


@pytest.mark.parametrize(
    ("numbers", "words"),
    [
        ((1.09, 1.9, 0.2), None),
        ((1.11, 1.0, 0.0), "chains disagree"),
        ((1.0, 2.1, 0.0), "underfits"),
        ((1.0, 1.0, 0.3), "underfits"),
        ((1.0, None, None, None, 3), "before 3 of the draws"),
    ],
)
def test_each_problem_is_named_alone(numbers, words):
    problems = fp.model.Diagnostics(*numbers).problems()
    assert [words in problem for problem in problems] == [True] * (words is not None)


@pytest.mark.parametrize(
    ("spread", "offset", "num_draws", "found"),
    [(0.1, 0, 50, False), (0.01, 0.5, 50, True), (0.01, 1, 2, True), (1e-5, 1e-3, 50, False)],
    ids=["sound", "stuck", "brief excursion", "negligible"],
)
def test_one_stray_chain_among_eight_is_named(spread, offset, num_draws, found):
    functions = X[:, :1] + spread * np.random.default_rng(0).normal(size=(8, 50, 24, 1))
    functions[5, :num_draws] += offset
    diagnostics = fp.model.Diagnostics(1.0, 1.0, 0.0, agreement._chain_deviations(functions))
    assert ["of chain 5 stray" in problem for problem in diagnostics.problems()] == [True] * found


def test_a_stray_chain_of_a_posterior_is_found(linear_model):
    posterior = linear_model.posterior
    draws = {
        path: np.asarray(leaf)[:1].repeat(4, axis=0) for path, leaf in posterior._draws.items()
    }
    draws["Dense_0/bias"][2] += 30
    rows = fp.tables.encode(X, Y, standardize=False)
    with pytest.warns(fp.FitWarning):
        model = fp.Model.of(rows, None, posterior.replace(_draws=draws))
    deviations = model.diagnostics.chain_deviations
    assert (deviations > 3).tolist() == [False, False, True, False]


@pytest.mark.slow
def test_noiseless_data_unsettle_only_chains_without_a_guard_and_those_are_warned_about():
    x = np.linspace(-3, 3, 100)
    parts = {"network": fp.networks.mlp(1, (32, 32)), "likelihood": fp.likelihoods.Gaussian()}
    model = fp.fit(KEY, x, 2 * x + 1, progress=False, **parts)
    assert not model.diagnostics.problems()
    assert fp.metrics.rmse(model.predict(x), 2 * x + 1) < 0.01 * np.std(2 * x)
    unguarded = model.recipe.solver.sampler.replace(guard=None)
    with pytest.warns(fp.FitWarning, match="Not every chain has settled.*floor"):
        fp.fit(KEY, x, 2 * x + 1, progress=False, sampler=unguarded, **parts)


def test_chains_may_differ_on_how_certain_a_class_is_but_not_on_a_close_call():
    logits = np.random.default_rng(0).normal(size=(4, 100, 30, 1))
    apart = 3.0 * np.arange(4)[:, None, None, None]
    certain = np.concatenate([logits[:, :, :20] + 12 + apart, logits[:, :, 20:]], axis=2)
    close = np.concatenate([logits[:, :, :20] + 12, logits[:, :, 20:] + apart - 4], axis=2)
    assert agreement.agreement(fp.ClassPrediction(certain), 30)[0] < 1.02
    assert agreement.agreement(fp.ClassPrediction(close), 30)[0] > 2


def test_chains_may_differ_on_how_unlikely_a_class_is_that_they_all_rule_out():
    logits = np.random.default_rng(0).normal(size=(4, 100, 30, 3))
    logits[..., 2] -= 30 * np.arange(1, 5)[:, None, None]
    rhat = agreement.agreement(fp.ClassPrediction(logits), 30)[0]
    assert rhat < 1.02


@pytest.mark.parametrize("scale", [1, 300])
def test_a_classifier_is_diagnosed_by_each_classs_odds_against_the_rest(scale):
    logits = scale * np.random.default_rng(0).normal(size=(2, 5, 7, 4))
    logits[0, 0, 0] = 1  # a tie
    rest = np.stack([logsumexp(np.delete(logits, k, -1), -1) for k in range(4)], -1)
    found = fp.ClassPrediction(logits)._identified()
    np.testing.assert_allclose(found, logits - rest, atol=1e-6 * scale, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize(
    "data",
    [
        load_iris(return_X_y=True),
        make_blobs(800, centers=8, cluster_std=1.2, random_state=0),
        make_moons(200, noise=0.15, random_state=0),
        make_moons(1000, noise=0.35, random_state=0),
        make_moons(3000, noise=0.35, random_state=0),
    ],
    ids=["iris", "eight classes", "separable", "overlapping", "minibatches"],
)
def test_a_default_classifiers_logits_stay_of_the_priors_size(data):
    model = fp.fit(KEY, *data, task="classification", progress=False)
    assert not model.diagnostics.problems()
    sizes = np.median(np.abs(model.predict(data[0]).values), axis=(1, 2, 3))
    assert sizes.max() < 3 * np.sqrt(model.recipe.target.kernel.variance)


@pytest.mark.parametrize("effort", [None, "1"])
def test_a_setting_that_is_no_number_gets_no_advice_about_data(effort):
    with pytest.raises(ValueError, match=r"effort must be .* Pass a number\.$"):
        fp.fit(KEY, X, Y, effort=effort)
