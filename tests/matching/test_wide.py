"""The default's matching, in the limit of width."""

import jax
import numpy as np
import pytest

import fprior_jax as fp

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(60, 3))


def matched(y, **options):
    recipe = fp.choose_recipe(X, y, **options)
    rows = recipe.encode(X, y)
    parts = recipe.network, recipe.prior, recipe.likelihood, rows
    return recipe, rows, recipe.matching.run(KEY, *parts)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_the_reported_distance_is_that_of_a_wide_networks_draws(task):
    y = X[:, 0] > 0 if task == "classification" else X[:, 0] + X[:, 1] ** 2
    points = X[:8]
    recipe, _, found = matched(y, task=task, hidden=(128, 128), points=points)
    assert recipe.matching.distance is None

    def root(draws):
        sizes, axes = np.linalg.eigh(np.cov(np.asarray(draws[..., 0], float).T))
        return axes * np.sqrt(sizes) @ axes.T

    # The mean of a log-normal size is exp(-1 / 8) of its root mean square.
    wanted = root(recipe.target.sample(KEY, points, 20_000)) * np.exp(-1 / 8)
    size = np.linalg.norm(wanted)
    priors = fp.priors.gaussian(found.network), found.prior
    for prior, reported in zip(priors, found.history[np.array([0, -1])], strict=True):
        ours = root(fp.sample_functions(KEY, found.network, prior, points, 2000))
        # The roots' errors are about 2% and 1%, erf's for tanh 3%, and 64 kernels' mean 3%.
        assert np.linalg.norm(ours - wanted) == pytest.approx(reported, abs=0.1 * size)
    assert np.linalg.norm(ours) == pytest.approx(size, rel=0.1)


def test_a_deep_network_keeps_its_input():
    recipe, rows, found = matched(X[:, 0] + X[:, 1] ** 2, hidden=(32,) * 10)
    ours = fp.sample_functions(KEY, found.network, found.prior, rows.x, 200)[..., 0]
    theirs = recipe.target.sample(KEY, rows.x, 200)[..., 0]
    assert 0.5 < np.std(ours, axis=1).mean() / np.std(theirs, axis=1).mean() < 2


def test_a_recipe_whose_parts_have_no_closed_form_is_matched_by_the_energy_distance():
    recipe, rows, _ = matched(X[:, 0] + X[:, 1] ** 2)
    network = fp.networks.mlp(3, (4,), recipe.network.num_outputs, "sin")
    closed = recipe.matching.replace(num_steps=3)
    histories = [
        matching.run(KEY, network, None, recipe.likelihood, rows).history
        for matching in (closed, closed.replace(distance=fp.distances.Energy()))
    ]
    np.testing.assert_array_equal(*histories)
