"""What `fit` chooses follows docs/method.md, says so in words, and drops no option in silence."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import KEY, LEVELS, SMOOTH, TIMES, assert_mean, assert_same, draws_of, stated
from sklearn import datasets

import fprior_jax as fp
from fprior_jax import choose_recipe
from fprior_jax.estimators import FunctionalPriorClassifier, FunctionalPriorRegressor
from fprior_jax.likelihoods import NegativeBinomial, Poisson

pytestmark = pytest.mark.filterwarnings("error::fprior_jax.FitWarning")
RANDOM = np.random.default_rng(0)
SMALL, LARGE, IMAGES = (RANDOM.normal(size=shape) for shape in [(300, 2), (10_000, 2), (30, 6, 4)])
NETWORK, NUTS = fp.networks.mlp(2, (64, 64, 64), 2), fp.samplers.from_blackjax("nuts")
COUNTS = np.round(np.exp(1 + LEVELS))


def chosen(x, y=None, **options):
    noisy = np.reshape(x, (len(x), -1))[:, 0] + np.random.default_rng(1).normal(size=len(x))
    return choose_recipe(x, noisy if y is None else y, **options)


def words(recipe):
    return " ".join(repr(recipe).split())


def test_many_rows_get_a_larger_network_batches_and_calibration_and_images_a_cnn():
    small, large, images = map(chosen, (SMALL, LARGE, IMAGES))
    assert small.network.layout.size < large.network.layout.size
    assert small.solver.batch_size is None
    assert large.solver.batch_size < len(LARGE) / 10
    assert small.calibration is images.calibration is images.scales is None
    assert 0 < large.calibration.held_out(len(LARGE)).mean() <= 0.05
    assert "filters" in words(images)
    assert small.given == large.given == images.given == ()


def test_shuffled_batches_get_more_friction_and_heavy_weights_get_larger_batches():
    usual, shuffled = chosen(LARGE).solver, chosen(LARGE, shuffle=True).solver
    assert (usual.shuffle, usual.sampler.corrected, shuffled.shuffle) == (False, True, True)
    assert shuffled.sampler.momentum_decay > usual.sampler.momentum_decay
    assert chosen(LARGE, sample_weight=np.full(len(LARGE), 1e6)).solver.batch_size == 2048


def test_little_noise_or_a_mixture_gets_smaller_steps():
    usual, mixture = chosen(SMALL).solver, fp.likelihoods.Mixture(4)
    for recipe in (
        chosen(SMALL, SMALL[:, 0] + 0.01 * RANDOM.normal(size=300)),
        chosen(SMALL, likelihood=mixture),
        chosen(SMALL, likelihood=fp.likelihoods.Bounded(mixture, low=-100.0)),
    ):
        assert recipe.solver.sampler.step_size < usual.sampler.step_size


@pytest.mark.parametrize(
    ("options", "part_of", "infers_scales", "calibrates"),
    [
        ({"hidden": (5,)}, lambda r: r.network.module.hidden, True, True),
        ({"network": NETWORK}, lambda r: r.network, False, False),
        ({"prior": fp.priors.gaussian(NETWORK, 2.0)}, lambda r: r.prior, False, True),
        ({"target": SMOOTH, "hidden": (5,)}, lambda r: r.target, False, True),
        ({"target": SMOOTH}, lambda r: r.target, False, False),
        ({"likelihood": fp.likelihoods.StudentT()}, lambda r: r.likelihood, True, False),
        ({"distance": fp.distances.KL()}, lambda r: r.matching.distance, True, True),
        ({"sampler": fp.samplers.SGHMC(0.3)}, lambda r: r.solver.sampler, True, True),
        ({"num_chains": 3}, lambda r: r.solver.num_chains, True, True),
        ({"match": False}, lambda r: r.matching is not None, False, True),
        ({"calibrate": False}, lambda r: r.calibration is not None, True, False),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_a_part_is_used_as_given_and_changes_only_the_documented_defaults(
    options, part_of, infers_scales, calibrates
):
    recipe = chosen(LARGE, **options)
    assert recipe.given == tuple(sorted(options))
    assert_same(part_of(recipe), next(iter(options.values())))
    assert (recipe.scales is not None, recipe.calibration is not None) == (
        infers_scales,
        calibrates,
    )


def test_defaults_that_follow_the_networks_outputs_the_sampler_and_effort():
    assert type(chosen(SMALL, network=fp.networks.mlp(2)).likelihood) is fp.likelihoods.Gaussian
    assert chosen(LARGE, sampler=NUTS).solver.batch_size is None
    usual, brief = chosen(SMALL).solver, chosen(SMALL, effort=0.1, thinning=7).solver
    assert (10 * brief.num_burnin, brief.thinning, brief.max_thinning) == (
        usual.num_burnin,
        7,
        None,
    )
    assert brief.rhat_goal > usual.rhat_goal


@pytest.mark.parametrize(
    "options",
    [{"num_chains": 4}, {"num_draws": 7}, {"thinning": 2}, {"batch_size": 8}, {"sampler": NUTS}],
    ids=lambda options: next(iter(options)),
)
def test_an_option_for_sampling_changes_only_the_solver(options):
    friedman = datasets.make_friedman1(300, noise=1, random_state=0)
    for data, model in (
        (friedman, {}),
        ((TIMES, COUNTS), {"target": SMOOTH, "likelihood": Poisson()}),
    ):
        with warnings.catch_warnings(action="ignore"):  # exact draws have no use for some
            usual, other = choose_recipe(*data, **model), choose_recipe(*data, **model, **options)
        same = other.replace(solver=usual.solver, given=usual.given, options=usual.options)
        assert_same(same, usual)
    assert type(other.solver.chains.sampler) is type(options.get("sampler", fp.samplers.HMC()))


@pytest.mark.parametrize(
    ("options", "unused"),
    [
        ({"target": SMOOTH}, {"batch_size": 8, "num_burnin": 5, "thinning": 2, "shuffle": True}),
        ({"target": SMOOTH}, {"init": {}, "return_to_prior": False}),
        ({"target": SMOOTH, "likelihood": Poisson()}, {"batch_size": 8, "init": {}}),
        ({"match": False}, {"target": SMOOTH, "points": TIMES, "distance": fp.distances.KL()}),
        ({"prior_only": True}, {"sampler": NUTS, "thinning": 3, "effort": 2.0}),
        ({"num_burnin": 5, "thinning": 2}, {"effort": 2.0, "shuffle": True}),
        ({"sampler": NUTS}, {"batch_size": 8}),
        ({"batch_size": 8, "sample_weight": COUNTS}, {"shuffle": True}),
    ],
)
def test_an_option_that_has_no_effect_is_named(options, unused):
    choose_recipe(TIMES, COUNTS, **options)
    for name, value in unused.items():
        with pytest.warns(fp.FitWarning, match=f"^{name} is not used, as"):
            choose_recipe(TIMES, COUNTS, **options, **{name: value})


def test_an_option_that_the_solver_cannot_take_is_named(linear_model, tmp_path):
    mesh = jax.make_mesh((1,), ("chains",))
    unused = {"checkpoint": tmp_path / "run", "state": linear_model.posterior.state, "mesh": mesh}
    for name, value in (unused | {"checkpoint_seconds": 1.0}).items():
        with pytest.warns(fp.FitWarning, match=f"^{name} is not used, as") as caught:
            stated(**{name: value})
        assert caught[0].filename.endswith("helpers.py")
    stated(effort=0.2, num_chains=8)


def test_a_stated_target_is_in_the_datas_own_units_unless_it_is_vague():
    vague = fp.targets.vague_gp(1)
    for options, is_standardised in (
        ({"target": SMOOTH}, False),
        ({"target": SMOOTH, "hidden": (4,)}, False),
        ({"target": fp.targets.HierarchicalGP(vague.kernel)}, False),
        ({"target": SMOOTH, "standardize": True}, True),
        ({"target": vague}, True),
        ({"target": vague, "standardize": False}, False),
    ):
        scaler = choose_recipe(TIMES, LEVELS, **options).scaler
        np.testing.assert_allclose(scaler.x_scale, TIMES.std() if is_standardised else 1)
        np.testing.assert_allclose(scaler.y_scale, LEVELS.std() if is_standardised else 1)


def growth_curves():
    days, random = np.arange(22.0), np.random.default_rng(0)
    return days, random.normal(41, 2, (60, 1)) * np.exp(random.normal(0.084, 0.008, (60, 1)) * days)


def test_stored_curves_forecast_in_their_own_units_by_default():
    days, curves = growth_curves()
    target = fp.targets.from_examples(days, curves[1:])
    model = stated(
        target, days[[0, 2, 4]], curves[0, [0, 2, 4]], likelihood=fp.likelihoods.Gaussian(1.0)
    )
    low, high = model.predict([21.0]).interval(0.99)
    assert curves[:, -1].min() / 2 < low < curves[0, -1] < high < 2 * curves[:, -1].max()


def match(x, y, **options):
    recipe = choose_recipe(x, y, **options)
    recipe.match(KEY, recipe.encode(x, y, exposure=options.get("exposure")))


def test_data_that_a_target_makes_wildly_improbable_get_a_warning_with_the_likely_cause():
    with pytest.warns(fp.FitWarning, match="wildly improbable.*units.*standardize=True"):
        match(TIMES, 500 + 50 * LEVELS, target=SMOOTH)
    with pytest.warns(fp.FitWarning, match="wildly improbable.*units.*standardize=False"):
        match(TIMES, 500 + LEVELS, target=SMOOTH.replace(mean=500.0), standardize=True)
    days, curves = growth_curves()
    rows, counts = (days[:3], curves[0, :3].round()), {"likelihood": NegativeBinomial()}
    with pytest.warns(fp.FitWarning, match="wildly improbable.*log scale"):
        match(*rows, target=fp.targets.from_examples(days, curves), **counts)
    match(*rows, target=fp.targets.from_examples(days, np.log(curves)), **counts)
    match(TIMES, 500 + LEVELS, target=SMOOTH.replace(mean=500.0))


@pytest.mark.slow
def test_small_amounts_under_a_wide_target_for_their_logarithm_get_no_warning():
    wide = fp.targets.GP(fp.kernels.RBF(1.0, 25.0))
    match(TIMES, np.exp(0.3 * LEVELS - 5), target=wide, likelihood=fp.likelihoods.LogNormal())
    match(TIMES, COUNTS, target=wide, likelihood=Poisson(), exposure=1000.0)
    match(TIMES, COUNTS // 2, target=wide.replace(mean=4.0), likelihood=Poisson())


def test_a_lengthscale_far_below_the_spacing_of_the_rows_gets_a_warning():
    with pytest.warns(fp.FitWarning, match="unrelated even to its nearest.*x's own units"):
        match(1000 * TIMES, LEVELS, target=SMOOTH)
    match(1000 * TIMES, LEVELS, target=SMOOTH, standardize=True)
    match(1000 * (np.arange(30) % 3), LEVELS, target=SMOOTH)  # groups, each with its own mean


@pytest.mark.slow
def test_a_prior_that_was_matched_in_the_datas_own_units_keeps_them():
    network, x, y = fp.networks.mlp(1, (16,)), 100 * TIMES, 500 + 50 * LEVELS
    target = fp.targets.GP(fp.kernels.RBF(150.0, 2500.0), mean=500.0)
    options = {"distance": fp.distances.Energy(), "num_steps": 100, "check": False}
    prior = fp.match_prior(KEY, network, fp.priors.gaussian(network), target, x, **options).prior
    parts = {"network": network, "prior": prior, "match": False}
    model = fp.fit(KEY, x, y, **parts, prior_only=True)
    draws = draws_of(model.predict(x))
    own = fp.sample_functions(KEY, network, prior, x, len(draws))[..., 0]
    assert_mean(draws.mean(axis=1), 500)
    assert_mean((draws[:, 0] - 500) ** 2 - (own[:, 0] - 500) ** 2, 0)
    match(x, y, **parts)
    with pytest.warns(fp.FitWarning, match="improbable under the prior.*standardize=False"):
        match(x, y, **parts, standardize=True)


@pytest.mark.parametrize(
    ("kind", "task"),
    [(FunctionalPriorRegressor, "regression"), (FunctionalPriorClassifier, "classification")],
)
@pytest.mark.slow
def test_hidden_on_an_estimator_changes_the_widths_and_nothing_else(kind, task):
    y = (SMALL[:, 0] > 0).astype(int)
    with warnings.catch_warnings(action="ignore"):
        ours = kind(hidden=(40,), effort=0.01).fit(SMALL, y).model_.recipe
    default = chosen(SMALL, y, task=task, effort=0.01)
    assert ours.network.module == default.network.module.clone(hidden=(40,))
    assert_same(ours.replace(network=None, given=()), default.replace(network=None, given=()))


def test_the_recipe_tells_of_choices_that_a_user_would_not_expect():
    y = np.round(5 * LARGE[:, 0] + RANDOM.normal(size=len(LARGE)))
    assert "these values of y have a probability each: " in words(chosen(LARGE, y))
    assert "floor of 0.399 in y's units, because y has ties" in words(
        chosen(LARGE, y, network=NETWORK)
    )
    y = LARGE[:, :1] + RANDOM.normal(size=(len(LARGE), 1)) + RANDOM.normal(size=LARGE.shape)
    text = words(chosen(LARGE, y))
    assert "the targets' noise is correlated; the noise is Student's t" in text
    assert "250 rows, to calibrate" in text
    assert "128 rows in each step; they stop at an R-hat of 1.1" in text
    assert "ties" not in words(chosen(SMALL))
    assert "image of 6 x 4 pixels; for sequences of (time, features)" in words(chosen(IMAGES))


def test_the_order_of_a_frames_columns_does_not_matter():
    frame = pd.DataFrame(SMALL, columns=["size", "age"])
    rows = [fp.tables.encode(table, SMALL[:, 0]) for table in (frame, frame[["age", "size"]])]
    np.testing.assert_array_equal(rows[0].x, rows[1].x)
