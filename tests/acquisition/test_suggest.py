import jax
import numpy as np
import pandas as pd
import pytest
from helpers import KEY
from scipy import integrate, stats
from scipy.spatial import distance

import fprior_jax as fp
from fprior_jax.acquisition import expected_improvement, log_expected_improvement, suggest
from fprior_jax.acquisition._scores import log_improvement

LOW, HIGH = np.array([1e6, -1e-3]), np.array([1e6 + 10, 1e-3])
PEAK = np.array([0.3, 0.8])


def objective(x):
    return 5e4 - 300 * np.sum(((x - LOW) / (HIGH - LOW) - PEAK) ** 2, axis=1)


X = np.random.default_rng(0).uniform(LOW, HIGH, (6, 2))


def test_log_improvement_is_its_integral_far_into_the_tail():
    scores = np.array([30, 2, 0, -0.9, -1.1, -5, -7.9, -8.1, -40, -1e3])

    def logarithm(z):
        def relative(t):  # to the density at zero improvement, if that is in the tail
            return t * np.exp(t * z - t**2 / 2 - max(z, 0) ** 2 / 2)

        end = z + 10 if z > -5 else 50 / -z
        return np.log(integrate.quad(relative, 0, end)[0]) + stats.norm.logpdf(min(z, 0))

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(log_improvement), (0, None)))(
        3 * scores, 3.0
    )
    np.testing.assert_allclose(values, np.log(3) + [logarithm(z) for z in scores], rtol=1e-4)
    assert np.all(np.isfinite(slopes) & (slopes > 0))


def test_the_log_score_agrees_with_the_plain_one_and_ranks_where_that_is_zero(linear_model):
    exact = fp.targets.GP(fp.kernels.RBF()).condition([0.0], [1.0], 0.1).predict([0.5, 1, 3])
    logs = log_expected_improvement(exact, 1.2)
    np.testing.assert_allclose(np.exp(logs), expected_improvement(exact, 1.2), rtol=1e-4)
    prediction = linear_model.predict([[0, 0], [1, -1], [2, -2]])
    assert not np.any(expected_improvement(prediction, 1e3))
    assert np.all(np.diff(log_expected_improvement(prediction, 1e3)) > 0)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_loop_finds_the_peak_in_raw_units_and_compiles_only_at_first(sign, compiled):
    x = X
    for round_, key in enumerate(jax.random.split(KEY, 12)):
        x = np.vstack([x, suggest(key, x, sign * objective(x), LOW, HIGH, minimize=sign < 0)])
        if round_ == 0:
            first = compiled["programs"]
    assert compiled["programs"] == first
    assert np.all((x >= LOW) & (x <= HIGH))
    assert objective(x).max() > 5e4 - 300 * 0.01**2


def test_under_a_stated_belief_it_is_the_peak_of_the_exact_score():
    target, x, y = fp.targets.GP(fp.kernels.RBF(0.7)), np.arange(5.0), [0, 0.6, 0.9, -0.3, -1]
    grid = np.linspace(0, 4, 4001)
    scores = log_expected_improvement(target.condition(x, y, np.exp(-5)).predict(grid), 0.9)
    first, second = suggest(KEY, x, y, 0, 4, target=target, size=2)[:, 0]
    assert first == pytest.approx(grid[np.argmax(scores)], abs=0.01)
    believed = target.condition(x, y, np.exp(-5)).predict([first]).mean()[0]
    later = target.condition([*x, first], [*y, believed], np.exp(-5)).predict(grid)
    scores = log_expected_improvement(later, max(believed, 0.9) + 0.01 * np.std(y))
    assert second == pytest.approx(grid[np.argmax(scores)], abs=0.01)


def test_a_batch_is_distinct_and_awkward_observations_are_no_error():
    batch = (suggest(KEY, X, objective(X), LOW, HIGH, size=3) - LOW) / (HIGH - LOW)
    assert min(np.abs(batch[i] - batch[i - 1]).max() for i in range(3)) > 1e-3
    for x, y in (
        (X[:0], []),
        (X[:1], [3]),
        (X[[0, 0, 1]], [1, 2, 3]),
        (X, np.zeros(6)),
        (X, np.full(6, np.nan)),
    ):
        found = suggest(KEY, x, y, LOW, HIGH)
        assert found.shape == (1, 2)
        assert np.all((found >= LOW) & (found <= HIGH))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"low": HIGH, "high": LOW}, "low must be below high"),
        ({"low": [0, 0, 0]}, "low has 3 entries"),
        ({"high": np.inf}, "high"),
        ({"y": np.ones(5)}, "rows"),
        ({"y": np.full(6, np.inf)}, "y"),
        ({"y": X}, "one objective"),
        ({"size": 0}, "size"),
        ({"target": fp.kernels.RBF()}, "target must be"),
    ],
)
def test_mistakes_are_refused_before_anything_compiles(change, message, compiled):
    with pytest.raises((TypeError, ValueError), match=message):
        suggest(KEY, **{"x": X, "y": objective(X), "low": LOW, "high": HIGH} | change)
    assert compiled["programs"] == 0


@pytest.mark.parametrize("shape", [np.zeros_like, np.positive, np.sin])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_batch_keeps_apart_even_when_the_best_point_is_plain(shape, noise):
    x = np.linspace(0, 5, 30)
    y = shape(x) + noise * np.random.default_rng(0).normal(size=30)
    assert np.diff(np.sort(suggest(KEY, x, y, 0, 5, size=4)[:, 0])).min() > 0.01


def test_bounds_with_names_are_matched_to_the_columns():
    frame, y = pd.DataFrame(X, columns=["a", "b"]), objective(X)
    low, high = pd.Series({"b": LOW[1], "a": LOW[0]}), {"b": HIGH[1], "a": HIGH[0]}
    np.testing.assert_array_equal(suggest(KEY, frame, y, low, high), suggest(KEY, X, y, LOW, HIGH))
    with pytest.raises(ValueError, match="high names"):
        suggest(KEY, frame, y, low, {"a": 1, "c": 2})


def bowl(x):
    return (x[:, 0] - 0.3) ** 2 + 2 * (x[:, 1] - 0.6) ** 2


def searched(loss, seed, low=0.0, high=1.0, extra=()):
    """The twenty suggestions that follow five random points of the unit square."""
    x = np.vstack([np.random.default_rng(seed).random((5, 2)), *extra])
    for key in jax.random.split(jax.random.key(seed), 20):
        x = np.vstack([x, suggest(key, x, loss(x), low, high, minimize=True)])
    return x[-20:]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "penalty"), [(0, 1e6), (1, np.nan), (2, np.inf), (3, 500.0), (4, "a")]
)
def test_failed_runs_are_avoided_and_do_not_hide_the_minimum(seed, penalty):
    def objective(x):
        return np.where(x[:, 0] > 0.85, 1e6 * x[:, 0] if penalty == "a" else penalty, bowl(x))

    x = searched(
        objective, seed, extra=[[0.9, 0.5], [0.99, 0.1]] if penalty == "a" else [[0.9, 0.5]]
    )
    assert bowl(x).min() < 1e-4
    assert np.mean(x[:, 0] > 0.85) <= 0.15  # the share of a random search


@pytest.mark.slow
def test_a_minimum_next_to_failures_is_approached_from_the_safe_side():
    x = searched(lambda x: np.where(x[:, 0] < 0.4, np.nan, bowl(x)), 0)
    assert bowl(x[x[:, 0] >= 0.4]).min() < bowl(np.array([[0.43, 0.6]]))[0]


def test_a_better_row_outside_narrowed_bounds_sets_no_mark():
    x = searched(bowl, 0, [0.5, 0], 1, extra=[[0.3, 0.6]])
    assert bowl(x).min() < 0.2**2 + 1e-4


def test_no_row_is_repeated_on_a_slope_to_a_corner():
    x = searched(lambda x: x.sum(axis=1), 0)
    assert x.sum(axis=1).min() == 0
    assert distance.pdist(x).min() > 1e-4
