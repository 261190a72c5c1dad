"""A weight of 2 acts as a repeated row, and 0 as none."""

import numpy as np
import pytest
from helpers import (
    LEVELS,
    LONG,
    QUERIES,
    SMOOTH,
    TIMES,
    X,
    Y,
    assert_moments,
    exact_posterior,
    sample,
    small_fit,
    stated,
)

import fprior_jax as fp

pytestmark = pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
WEIGHTS = np.arange(24) % 4


def repeated(*arrays, weights=WEIGHTS):
    return [np.repeat(array, weights, axis=0) for array in arrays]


@pytest.mark.optimised
@pytest.mark.parametrize(
    "options",
    [{"batch_size": None}, pytest.param({"batch_size": 20}, marks=pytest.mark.slow)],
    ids=["every row", "minibatches"],
)
def test_the_posterior_is_the_exact_one_of_the_repeated_rows(options):
    posterior = sample(y=np.where(WEIGHTS > 0, Y, np.nan), sample_weight=WEIGHTS, **LONG | options)
    assert_moments(posterior, *exact_posterior(*repeated(X, Y)))


def test_fit_standardises_and_samples_as_on_the_repeated_rows():
    weighted = small_fit(sample_weight=WEIGHTS, batch_size=None)
    plain = small_fit(*repeated(X, Y), batch_size=None)
    np.testing.assert_allclose(weighted.predict(X).functions, plain.predict(X).functions, atol=1e-3)
    assert "sample_weight" in weighted.recipe.given


@pytest.mark.parametrize("noise", [0.1, None])
def test_a_stated_gp_counts_rows_by_their_weights(noise):
    weights, options = np.arange(30) % 3, {"likelihood": fp.likelihoods.Gaussian(noise)}
    weighted = stated(sample_weight=weights, **options).predict(QUERIES)
    plain = stated(SMOOTH, *repeated(TIMES, LEVELS, weights=weights), **options).predict(QUERIES)
    np.testing.assert_allclose(weighted.mean(), plain.mean(), atol=1e-3)
    np.testing.assert_allclose(weighted.std(), plain.std(), rtol=2e-3)


@pytest.mark.slow
def test_an_unknown_kernel_has_the_evidence_of_the_repeated_rows():
    weights, target = 1 + np.arange(30) % 3, fp.targets.HierarchicalGP(fp.kernels.RBF(1.5))
    weighted = stated(target, sample_weight=weights)
    plain = stated(target, *repeated(TIMES, LEVELS, weights=weights))
    np.testing.assert_allclose(weighted.network.typical, plain.network.typical, atol=0.02)


@pytest.mark.parametrize("name", fp.metrics.__all__)
def test_each_metric_is_that_of_the_repeated_points(name):
    count = 1 if name == "concordance" else 2
    values = np.random.default_rng(0).normal(size=(1, 3, 24, count))
    kinds = {"accuracy": [0], "nll": [0, 1], "coverage": [0, 1], "calibration_error": [0, 1]}
    for kind in kinds.get(name, [1]):
        make = [fp.ClassPrediction, lambda values: fp.RegressionPrediction(values, np.ones(()))][
            kind
        ]
        y, metric = [Y > 0, X[:, :count]][kind], getattr(fp.metrics, name)
        expected = metric(make(np.repeat(values, WEIGHTS, axis=2)), *repeated(y))
        assert metric(make(values), y, sample_weight=WEIGHTS) == pytest.approx(
            float(expected), rel=1e-5
        )
