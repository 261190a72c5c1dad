"""A recipe runs again, as it is or with one part changed, and its steps are public."""

import pickle
import re

import jax
import numpy as np
import pytest
from helpers import (
    KEY,
    LEVELS,
    LIKELIHOOD,
    LINEAR,
    PRIOR,
    QUERIES,
    ROOT,
    SHORT,
    SMOOTH,
    TIMES,
    X,
    Y,
    assert_mean,
    assert_same,
    coefficients,
    draws_of,
    exact_posterior,
    shop,
    stated,
)
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import fprior_jax as fp

pytestmark = [
    pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning"),
    pytest.mark.usefixtures("shared_matching"),
]
BRIEF = SHORT | {"hidden": (3,), "progress": False}
FRAME, SALES = shop(440)
FRAME["firm"] = [f"firm {row % 70}" for row in range(440)]
CALLS = {
    "default": (X, Y, BRIEF),
    "exact": (TIMES, LEVELS, {"target": SMOOTH}),
    "prior only": (X, Y, {"hidden": (3,), "prior_only": True}),
    "raw table": (FRAME, SALES, BRIEF | {"calibrate": True}),
    "labels": (X, np.where(Y > 0, "up", "down"), BRIEF | {"task": "classification"}),
    "framed": (TIMES, 1e5 + LEVELS, BRIEF | {"target": SMOOTH.replace(mean=1e5)}),
    "counts": (
        TIMES,
        np.round(np.exp(LEVELS)),
        {"target": SMOOTH, "likelihood": fp.likelihoods.Poisson(), "num_draws": 5},
    ),
}


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("default", "exact") else pytest.param(name, marks=pytest.mark.slow)
        for name in CALLS
    ],
)
def test_a_models_recipe_gives_the_same_model_also_from_a_file(name, tmp_path):
    x, y, options = CALLS[name]
    model = fp.fit(KEY, x, y, **options)
    fp.save(tmp_path / "recipe.npz", model.recipe)
    for recipe in (model.recipe, fp.load(tmp_path / "recipe.npz")):
        assert_same(fp.fit(KEY, x, y, recipe=recipe, progress=False), model)


def test_another_target_gives_that_gps_posterior():
    recipe = stated(likelihood=fp.likelihoods.Gaussian(0.1)).recipe
    rough = recipe.replace(matching=fp.model.Shaping(fp.targets.GP(fp.kernels.Matern32(2.0), 3.0)))
    exact = GaussianProcessRegressor(kernels.Matern(2.0), alpha=0.01, optimizer=None)
    mean, std = exact.fit(TIMES[:, None], LEVELS - 3).predict(QUERIES[:, None], return_std=True)
    prediction = fp.fit(KEY, TIMES, LEVELS, recipe=rough).predict(QUERIES)
    np.testing.assert_allclose(prediction.mean(), mean + 3, atol=1e-3)
    np.testing.assert_allclose(prediction.epistemic_std(), std, atol=1e-3)


def test_a_part_that_is_replaced_has_the_effect_of_its_option():
    recipe = fp.choose_recipe(X, Y, hidden=(3,), **SHORT)
    for changes, options in (
        ({"solver": recipe.solver.replace(thinning=7)}, {"thinning": 7}),
        ({"return_to_prior": False}, {"return_to_prior": False}),
        ({"network": fp.networks.mlp(2, (4,), 2)}, {"hidden": (4,)}),
    ):
        altered = fp.fit(KEY, X, Y, recipe=recipe.replace(**changes), progress=False)
        assert_same(altered.posterior, fp.fit(KEY, X, Y, **BRIEF | options).posterior)


class Conjugate:
    """A user's solver, for the linear model."""

    def solve(self, key, problem):
        mean, covariance = exact_posterior(np.asarray(problem.x), np.asarray(problem.y)[:, 0])
        draws = jax.random.multivariate_normal(key, mean, covariance, (2, 500))
        layer = {"kernel": draws[..., :2, None], "bias": draws[..., 2:]}
        return fp.Posterior.from_draws(
            problem.network, problem.likelihood, {"params": {"Dense_0": layer}}
        )


def test_a_recipe_of_a_users_own_parts_fits_refits_and_is_saved(tmp_path):
    scaler = fp.tables.encode(X, Y, standardize=False).scaler
    recipe = fp.Recipe(scaler, LINEAR, LIKELIHOOD, Conjugate(), prior=PRIOR)
    model = fp.fit(KEY, X[:12], Y[:12], recipe=recipe).refit(KEY, X, Y)
    assert_mean(coefficients(model.posterior.params).reshape(-1, 3), exact_posterior()[0])
    assert "Conjugate" in model.summary()
    fp.save(tmp_path / "model.npz", model)
    for loaded in (fp.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(loaded.predict(X).mean(), model.predict(X).mean())
        with pytest.raises(ValueError, match="loaded without its Conjugate"):
            fp.fit(KEY, X, Y, recipe=loaded.recipe)


def test_mistakes_in_a_recipe_are_named(linear_model):
    recipe = linear_model.recipe
    with pytest.raises(ValueError, match="recipe already settles effort, thinning"):
        fp.fit(KEY, X, Y, recipe=recipe, effort=0.5, thinning=3)
    with pytest.raises(TypeError, match="recipe must be a Recipe"):
        fp.fit(KEY, X, Y, recipe=linear_model)
    with pytest.raises(ValueError, match="progress is no part of a recipe"):
        fp.choose_recipe(X, Y, progress=False)
    for changes, error, message in (
        ({"likelihood": fp.likelihoods.Poisson()}, ValueError, "scaler rescales y, but Poisson"),
        ({"solver": fp.solvers.Exact()}, TypeError, "from_target"),
        ({"solver": fp.solvers.Chains}, TypeError, "recipe.solver is the class"),
        ({"matching": fp.model.Shaping(SMOOTH)}, ValueError, "builds its own network"),
        ({"scales": fp.model.Scales(np.ones(5))}, ValueError, "leanings has 5 entries"),
    ):
        with pytest.raises(error, match=message):
            fp.fit(KEY, X, Y, recipe=recipe.replace(**changes))


@pytest.mark.slow
def test_the_manuals_page_rebuilds_fit():
    page = (ROOT / "docs/steps.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names := {"__name__": __name__})
    key, x, y, rebuilt = (names[name] for name in ("key", "x", "y", "model"))
    model = fp.fit(key, x, y, progress=False)
    far = np.r_[x, 5 * x]
    np.testing.assert_array_equal(draws_of(rebuilt.predict(far)), draws_of(model.predict(far)))
    assert rebuilt.diagnostics.rhat == pytest.approx(model.diagnostics.rhat)


def test_a_replaced_target_is_in_the_datas_own_units_whatever_their_offset():
    recipe = fp.choose_recipe(TIMES, 1e7 + LEVELS, target=SMOOTH.replace(mean=1e7))
    plain = stated().predict(TIMES).mean()
    for offset in (0.0, -3e8):
        changed = recipe.replace(target=SMOOTH.replace(mean=offset))
        model = fp.fit(KEY, TIMES, offset + LEVELS, recipe=changed)
        np.testing.assert_allclose(model.predict(TIMES).mean() - offset, plain, atol=0.01)
    curves = fp.targets.from_examples(TIMES, 1e7 + np.outer([0.5, 1, 1.5], LEVELS))
    assert not recipe.replace(target=curves).encode(TIMES, 1e7 + LEVELS).scaler.y_shift.any()
    with pytest.raises(ValueError, match="target belongs to the recipe's matching"):
        recipe.replace(matching=None, target=SMOOTH)


@pytest.mark.slow
def test_a_vague_target_in_a_raw_recipe_is_set_in_the_units_of_the_rows():
    x, y = 100 * TIMES, 500 + 50 * LEVELS
    target = fp.targets.GP(fp.kernels.RBF(150.0, 2500.0), mean=500.0)
    recipe = fp.choose_recipe(x, y, target=target, hidden=(8,))
    recipe = recipe.replace(target=fp.targets.vague_gp(1))
    matched = recipe.match(KEY, recipe.encode(x, y))
    draws = fp.sample_functions(KEY, matched.network, matched.prior, x, 400)[..., 0]
    assert_mean(draws.mean(axis=1), y.mean())
    assert y.std() / 3 < draws.std() < 3 * y.std()


@pytest.mark.slow
def test_a_refit_returns_to_the_prior_only_if_its_recipe_does():
    first = fp.fit(KEY, TIMES, LEVELS, hidden=(4,), **SHORT, progress=False)
    options = {"prior": first.prior, "match": False, **SHORT, "progress": False}
    for returns in (True, False):
        model = fp.fit(KEY, TIMES, LEVELS, return_to_prior=returns, **options)
        again = model.refit(KEY, TIMES, LEVELS, progress=False)
        shares = again.novelty([1e3]).prior_shares
        assert shares > 0.9 if returns else shares is None
