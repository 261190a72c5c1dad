"""One more row, column or tie changes a default fit by no more than the data explain."""

import itertools

import numpy as np
import pytest
from helpers import KEY

import fprior_jax as fp

pytestmark = pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")


def table(seed, rows, columns):
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, (rows + 200, columns))
    y = np.sin(2 * x[:, 0]) + x[:, 1] / 2 + 0.3 * random.normal(size=len(x))
    return x[200:], y[200:], x[:200]


def assert_alike(first, second):
    """Each is (x, y, points). The medians move by under half of their own uncertainty."""
    one, other = (fp.fit(KEY, x, y, progress=False).predict(at) for x, y, at in (first, second))
    moves = (one.quantile(0.5) - other.quantile(0.5)) / np.mean(one.epistemic_std())
    assert np.sqrt(np.mean(moves**2)) < 0.5
    widths = [np.mean(np.diff(own.interval(0.9), axis=0)) for own in (one, other)]
    assert widths[0] == pytest.approx(widths[1], rel=0.1)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_the_recipe_changes_gradually_with_the_rows(task):
    x, y, _ = table(0, 2600, 2)

    def numbers(count):
        recipe = fp.choose_recipe(x[:count], y[:count] > 0, task=task)
        chains, sampler = recipe.solver, recipe.solver.sampler
        assert recipe.calibration is None
        sizes = chains.batch_size or count, chains.num_burnin, recipe.network.module.hidden[0]
        return np.array([*sizes, sampler.step_size, sampler.momentum_decay])

    found = list(map(numbers, (2000, 2001, 2200, 2400, 2600)))
    np.testing.assert_allclose(found[0], found[1], rtol=1e-3)
    for fewer, more in itertools.pairwise(found):
        np.testing.assert_allclose(fewer, more, rtol=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [199, 2000])
def test_one_more_row(rows):
    x, y, points = table(rows, rows + 1, 4)
    assert_alike((x[:-1], y[:-1], points), (x, y, points))


@pytest.mark.slow
def test_one_more_column_of_noise():
    x, y, points = table(1, 40, 20)
    assert_alike((x[:, :-1], y, points[:, :-1]), (x, y, points))


@pytest.mark.slow
def test_one_more_tie_at_the_top():
    x, y, points = table(2, 150, 2)
    four, five = (np.minimum(y, np.sort(y)[-count]) for count in (4, 5))
    assert_alike((x, four, points), (x, five, points))
