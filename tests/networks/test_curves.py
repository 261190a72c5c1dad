"""Simulators and stored curves as beliefs. A random line has a posterior in closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, TIMES, assert_mean, stated

import fprior_jax as fp
from fprior_jax.likelihoods import Gaussian
from fprior_jax.targets import from_examples, from_sampler

GRID, AHEAD = np.linspace(0, 20, 41), np.linspace(10.2, 19.9, 30)
Y = 3 + 0.9 * TIMES + np.random.default_rng(0).normal(size=30)


def line(key, x):
    level, slope = jax.random.normal(key, (2,))
    return 4 + level + (1 + 0.2 * slope) * x[:, 0]


def regression(mean, covariance):
    """The posterior at AHEAD of a line whose level and slope are Gaussian, under unit noise."""
    known, ahead = (np.column_stack([np.ones_like(x), x]) for x in (TIMES, AHEAD))
    precision = np.linalg.inv(covariance)
    covariance = np.linalg.inv(precision + known.T @ known)
    mean = covariance @ (precision @ mean + known.T @ Y)
    return ahead @ mean, np.sqrt(np.diag(ahead @ covariance @ ahead.T))


def test_a_simulator_gives_the_gp_with_its_mean_and_covariance(tmp_path):
    target = from_sampler(line)
    model = stated(target, y=Y, likelihood=Gaussian(1.0))
    (mean, spread), prediction = regression([4, 1], np.diag([1, 0.04])), model.predict(AHEAD)
    assert np.abs((prediction.mean() - mean) / spread).max() < 0.1
    np.testing.assert_allclose(prediction.epistemic_std(), spread, rtol=0.05)
    fp.save(tmp_path / "model.npz", model)
    loaded = fp.load(tmp_path / "model.npz", target=target)
    np.testing.assert_array_equal(loaded.predict(AHEAD).mean(), prediction.mean())


def test_three_stored_curves_still_cover_a_new_one():
    random, grid, count, covered = np.random.default_rng(0), np.linspace(0, 8, 41), 3, []
    root = np.linalg.cholesky(np.exp(-((grid[:, None] - grid) ** 2) / 2) + 1e-9 * np.eye(41))
    for _ in range(40):
        curves = random.normal(size=(count + 40, 41)) @ root.T
        network = fp.networks.from_target(from_examples(grid, curves[:count]), grid, noise_std=0.1)
        draws = fp.sample_functions(KEY, network, fp.priors.gaussian(network), grid, 4000)[..., 0]
        mean, covariance = np.mean(draws, axis=0), np.cov(draws.T) + 0.01 * np.eye(41)
        gains = np.linalg.solve(covariance[:20, :20], covariance[:20, 20:])
        errors = curves[count:] + 0.1 * random.normal(size=(40, 41)) - mean
        spread = np.sqrt(np.diag(covariance[20:, 20:] - covariance[20:, :20] @ gains))
        covered.append(np.mean(abs(errors[:, 20:] - errors[:, :20] @ gains) < 1.645 * spread))
    assert_mean(covered, 0.9, precision=0.1)


def test_stored_curves_give_the_gp_with_theirs_and_beyond_the_grid_it_widens():
    random = np.random.default_rng(1)
    lines, grid = random.normal([4, 1], [1, 0.2], (50, 2)), random.permutation(GRID)
    target = from_examples(grid, lines[:, :1] + lines[:, 1:] * grid)
    model = stated(target, y=Y, likelihood=Gaussian(1.0))
    mean, spread = regression(lines.mean(axis=0), np.cov(lines.T))
    np.testing.assert_allclose(model.predict(AHEAD).mean(), mean, rtol=1e-4)
    np.testing.assert_allclose(model.predict(AHEAD).epistemic_std(), spread, rtol=1e-3)
    assert np.all(model.predict(AHEAD + 100).epistemic_std() > 3 * spread[-1])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
def test_forecasts_from_only_twenty_curves_cover():
    random, covered = np.random.default_rng(0), []
    for _ in range(40):
        new, *old = np.sin(random.uniform(0.5, 2, (21, 1)) * GRID + random.uniform(0, 6, (21, 1)))
        model = stated(from_examples(GRID, old), GRID[:30], new[:30], likelihood=Gaussian(0.05))
        covered.append(fp.metrics.coverage(model.predict(GRID[30:]), new[30:]))
    assert_mean(covered, 0.9, precision=0.2)


def test_curves_are_interpolated_in_two_inputs():
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 12)] * 2), -1).reshape(-1, 2)
    x = np.random.default_rng(0).uniform(size=(20, 2))
    target = from_examples(grid, [np.sin(3 * grid).prod(axis=1), -np.sin(3 * grid).prod(axis=1)])
    draws = np.asarray(target.sample(KEY, x, 400))[..., 0]
    assert np.abs(np.abs(draws) - np.sin(3 * x).prod(axis=1)).max() < 0.01
    assert_mean(np.sign(draws[:, 0]), 0)


def walk(key, x):
    """Right only on sorted points, and another function for each set of them."""
    steps = jnp.sqrt(jnp.diff(x[:, 0], prepend=0)) * jax.random.normal(key, (len(x),))
    return jnp.cumsum(steps)


def test_a_simulator_sees_sorted_points_and_its_values_come_back_in_the_given_order():
    x = np.array([3.0, 0.5, 9.0, 1.0])
    assert_mean(from_sampler(walk).sample(KEY, x, 2000)[..., 0] ** 2, x)


@pytest.mark.slow
def test_a_simulator_that_depends_on_its_points_is_tabulated():
    prediction = stated(from_sampler(walk), y=Y, likelihood=Gaussian(1.0)).predict(AHEAD)
    gain = np.linalg.solve(np.minimum.outer(TIMES, TIMES) + np.eye(30), TIMES)
    spread = np.sqrt(AHEAD - gain @ TIMES)
    np.testing.assert_allclose(prediction.epistemic_std(), spread, rtol=0.1)
    assert np.abs((prediction.mean() - gain @ Y) / spread).max() < 0.5


def test_a_simulator_that_ignores_its_key_or_is_numpy_is_refused(compiled):
    with pytest.raises(ValueError, match="ignores its key"):
        stated(from_sampler(lambda key, x: jnp.sin(x[:, 0])))
    with pytest.raises(ValueError, match="ignores its key"):
        from_sampler(lambda key, x: x[:, 0] * np.random.default_rng().normal()).sample(
            KEY, TIMES, 2
        )
    with pytest.raises(TypeError, match="from_examples"):
        stated(from_sampler(lambda key, x: np.sin(x[:, 0]) * jax.random.normal(key)))
    assert compiled["programs"] == 0


@pytest.mark.parametrize(
    ("grid", "curves", "message"),
    [
        (GRID, np.eye(41, 5), "transpose"),
        (GRID, np.ones((5, 41)), "only one curve"),
        (GRID // 2, np.eye(5, 41), "no point twice"),
        (GRID, np.full((5, 41), np.nan), "curves"),
        (GRID / 10, np.eye(5, 41), "span the data"),
        (np.column_stack([GRID, GRID]), np.eye(5, 41), "same columns"),
    ],
)
def test_curves_that_cannot_serve_are_refused(grid, curves, message):
    with pytest.raises(ValueError, match=message):
        stated(from_examples(grid, curves))


@pytest.mark.filterwarnings("error")
def test_in_another_precision_a_simulators_model_predicts_the_same_or_refuses():
    single = stated(from_sampler(line), y=Y, likelihood=Gaussian(1.0))
    with jax.enable_x64():
        found = single.predict(AHEAD).mean()
        double = stated(from_sampler(line), y=Y, likelihood=Gaussian(1.0))
    np.testing.assert_allclose(found, single.predict(AHEAD).mean(), rtol=1e-4)
    with pytest.raises(ValueError, match="Set jax_enable_x64"):
        double.predict(AHEAD)


def test_a_simulator_is_refused_times_that_float32_would_blur():
    target = from_sampler(lambda key, x: line(key, (x - 19_723) * 1440))
    with pytest.raises(ValueError, match="Count x from a start"):
        stated(target, 19_723 + TIMES / 1440, Y)


def test_a_simulator_that_is_not_finite_is_told_where():
    with pytest.raises(ValueError, match=r"not finite at x = \[-1.*standardize=True"):
        stated(from_sampler(lambda key, x: line(key, jnp.sqrt(x))), standardize=True)
