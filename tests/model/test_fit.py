import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import KEY, assert_mean
from scipy import stats
from sklearn.datasets import make_friedman1
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import fprior_jax as fp
from fprior_jax._data import relevance

pytestmark = [
    pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning"),
    pytest.mark.usefixtures("shared_matching"),
]
RANDOM = np.random.default_rng(0)
TWO, NOISE = fp.networks.mlp(3, (), 2), fp.likelihoods.Gaussian(0.5)
QUICK = {"effort": 0.1, "num_chains": 2, "progress": False}
BRIEF = QUICK | {"thinning": 1}  # for tests that ask for no accuracy; it compiles nothing more


def table(num_rows):
    x = RANDOM.uniform(-2, 2, size=(num_rows, 3))
    noise = np.where(x[:, 1] > 0, 0.4, 0.1)
    return x, np.sin(1.5 * x[:, 0]) + noise * RANDOM.normal(size=num_rows), noise


(X, Y, _), (X_NEW, Y_NEW, NOISE_NEW) = table(200), table(500)


@pytest.fixture(scope="module")
def model(shared_matching):
    return fp.fit(KEY, X, Y, **QUICK)


@pytest.fixture(scope="module")
def brief(shared_matching):
    return fp.fit(KEY, X, Y, **BRIEF)


@pytest.mark.slow
def test_default_fit_is_calibrated_quiet_about_problems_and_shows_progress(capsys):
    with warnings.catch_warnings(action="error"):
        prediction = fp.fit(KEY, X, Y).predict(X_NEW)
    shown = capsys.readouterr().err
    assert "sampling: 100%" in shown
    # Coverage varies with the 200 training rows as well as the 500 test rows.
    assert abs(fp.metrics.coverage(prediction, Y_NEW) - 0.9) < 3 * np.sqrt(
        0.09 * (1 / 200 + 1 / 500)
    )
    best_constant_noise = 0.5 * np.log(2 * np.pi * np.e * np.mean(NOISE_NEW**2))
    assert fp.metrics.nll(prediction, Y_NEW) < best_constant_noise


def test_every_form_of_the_same_data_gives_the_same_fit_without_compiling(brief, compiled):
    expected, as_jax = brief.predict(X_NEW).mean(), (jnp.asarray(X), jnp.asarray(Y))
    compiled.clear()
    for x, y in [(X.tolist(), Y.tolist()), (pd.DataFrame(X), pd.Series(Y))]:
        np.testing.assert_allclose(
            fp.fit(KEY, x, y, **BRIEF).predict(X_NEW).mean(), expected, atol=1e-6
        )
    rounded = [fp.fit(KEY, *data, **BRIEF) for data in (as_jax, map(np.asarray, as_jax))]
    np.testing.assert_array_equal(*(fitted.predict(X_NEW).mean() for fitted in rounded))
    assert compiled["programs"] == 0


def test_a_column_of_targets_gives_the_same_fit_in_its_own_shape(brief):
    column = fp.fit(KEY, X, Y[:, None], **BRIEF).predict(X_NEW)
    np.testing.assert_array_equal(column.mean(), brief.predict(X_NEW).mean()[:, None])


def test_huge_offsets_other_units_and_a_constant_column_are_survived(model):
    def recoded(x):
        return np.column_stack([1.7e12 + 10 * x[:, 0], 1e-9 * x[:, 1], np.full(len(x), 0.1)])

    prediction = fp.fit(KEY, recoded(X), 1e10 + 5 * Y, **QUICK).predict(recoded(X_NEW))
    assert prediction.mean().dtype == np.float64
    ours = prediction.log_prob(1e10 + 5 * Y_NEW) + np.log(5)
    assert ours.mean() > model.predict(X_NEW).log_prob(Y_NEW).mean() - 4 * ours.std() / np.sqrt(500)


def test_a_constant_target_is_predicted():
    prediction = fp.fit(KEY, X, np.full(200, 7.3), **QUICK).predict(X_NEW)
    np.testing.assert_allclose(prediction.interval(0.9), 7.3, atol=1e-6)


@pytest.mark.slow
def test_noiseless_targets_leave_the_chains_stable():
    prediction = fp.fit(KEY, X, np.sin(1.5 * X[:, 0]), **QUICK | {"effort": 1}).predict(X_NEW)
    assert np.median(prediction.std()) < 0.05
    assert fp.metrics.coverage(prediction, np.sin(1.5 * X_NEW[:, 0])) > 0.9


def test_columns_are_matched_by_name(brief):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1] > 0, "c": (3 * X[:, 2]).astype(int)})
    named = fp.fit(KEY, frame, Y, match=False, prior=brief.prior, **BRIEF)
    np.testing.assert_array_equal(
        named.predict(frame[["c", "a", "b"]]).mean(), named.predict(frame).mean()
    )
    with pytest.raises(ValueError, match=r"x has the columns \['z', 'b', 'c'\]"):
        named.predict(frame.rename(columns={"a": "z"}))
    with pytest.raises(ValueError, match="fitted on 3 columns"):
        named.predict(X[:, :1])


@pytest.mark.parametrize(
    "fitted",
    [
        lambda y: fp.fit(KEY, X, y, network=TWO, match=False, **BRIEF),
        lambda y: fp.map_estimate(KEY, TWO, fp.priors.gaussian(TWO), NOISE, X, y, num_steps=9),
        lambda y: fp.targets.GP(fp.kernels.RBF()).condition(X, y, 0.5),
    ],
    ids=["fit", "posterior", "exact GP"],
)
def test_the_columns_of_y_are_matched_by_name_too(fitted):
    y = pd.DataFrame({"low": Y, "high": 5 + X[:, 1]})
    prediction = fitted(y).predict(X)
    for score in (fp.metrics.nll, fp.metrics.rmse):
        assert score(prediction, y[["high", "low"]]) == score(prediction, y.to_numpy())
    with pytest.raises(ValueError, match=r"y has the columns \['z', 'high'\]"):
        prediction.log_prob(y.rename(columns={"low": "z"}))


@pytest.mark.optimised
def test_several_outputs_with_the_users_own_parts_in_their_own_units():
    y = np.column_stack([3 * X[:, 0] + 1, -X[:, 1]]) + 0.5 * np.random.default_rng(1).normal(
        size=(200, 2)
    )
    network = fp.networks.mlp(3, (), 2)
    parts = {"network": network, "prior": fp.priors.gaussian(network, 100.0), "match": False}
    parts |= {"likelihood": fp.likelihoods.Gaussian(0.5), "num_chains": 8}
    fitted = fp.fit(KEY, X, y, standardize=False, progress=False, **parts)
    design = np.column_stack([X, np.ones(200)])
    prediction = fitted.predict(X[:2])
    assert_mean(
        prediction.functions.mean(axis=1),
        design[:2] @ np.linalg.lstsq(design, y)[0],
        precision=0.05,
    )
    np.testing.assert_allclose(prediction.noise_std(), np.full((2, 2), 0.5), rtol=1e-6)
    assert "not matched" in fitted.summary()


def test_the_summary_says_what_was_done(model):
    summary = model.summary()
    for words in (
        "9-32-32-2",
        "in the limit of width",
        "Dense_0/kernel",
        "2 chains x 100 draws",
        "R-hat",
    ):
        assert words in summary
    assert repr(summary) == str(summary)
    assert max(map(len, summary.splitlines())) <= 88


@pytest.mark.parametrize(
    ("scales", "shown"), [([3.4] * 9, "3.4\n"), ([3.4, 1.0, 3.4] * 3, "3.4, 1, 3.4, 3.4")]
)
def test_the_summary_gives_a_scale_once_if_all_inputs_share_it(model, scales, shown):
    scale = {"Dense_0/kernel": jnp.array(scales)}
    prior = fp.priors.gaussian(model.network, scale, per_input=True)
    assert f"Dense_0/kernel   scale {shown}" in model.replace(prior=prior).summary()


def test_chains_that_have_not_moved_are_warned_about():
    sampler = fp.samplers.SGHMC(1e-5, clip=10)
    with pytest.warns(fp.FitWarning) as caught:
        stuck = fp.fit(KEY, X, Y, sampler=sampler, **QUICK)
    messages = " ".join(str(warning.message) for warning in caught)
    assert "chains disagree" in messages
    assert "underfits" in messages
    assert "Run longer" in " ".join(stuck.summary().split())


def test_divergence_raises():
    with pytest.raises(fp.DivergenceError, match="step_size"):
        fp.fit(KEY, X, Y, sampler=fp.samplers.SGHMC(5.0, clip=10), **QUICK)


def test_the_noise_floor_rules_out_spikes_on_integer_targets_only():
    network = fp.networks.mlp(X.shape[1], num_outputs=2)
    recipes = [fp.choose_recipe(X, y, network=network) for y in (np.round(3 * Y), Y)]
    floor = [(own.likelihood.min_std * own.scaler.y_scale).item() for own in recipes]
    assert 1 / (floor[0] * np.sqrt(2 * np.pi)) == pytest.approx(1)  # the density's peak
    assert floor[1] < 0.01 * Y.std()


def leanings_of(x, y):
    return fp.choose_recipe(x, y).scales.leanings


def test_lengthscales_are_near_scikit_learns_and_tell_irrelevant_inputs():
    x, y = make_friedman1(200, 8, noise=1, random_state=0)
    x, y = stats.zscore(x), stats.zscore(y)
    kernel = (
        kernels.ConstantKernel() * kernels.RBF(np.full(8, 4.0), (1, 1e3)) + kernels.WhiteKernel()
    )
    with warnings.catch_warnings(action="ignore"):
        theirs = GaussianProcessRegressor(kernel).fit(x, y).kernel_.k1.k2.length_scale
    ours = relevance.lengthscales(x, y[:, None], np.arange(8))
    assert set(np.argsort(ours)[:5]) == set(np.argsort(theirs)[:5]) == {0, 1, 2, 3, 4}
    leanings = leanings_of(x, y)
    assert leanings[5:].max() < leanings[:5].min() / 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constant_columns_of_any_value_leave_the_others_relevance_alone(dtype):
    x, y = make_friedman1(100, 8, noise=1, random_state=0)
    x, constants = x.astype(dtype), np.tile(np.random.default_rng(0).normal(size=20), (100, 1))
    leanings = leanings_of(np.c_[x, constants].astype(dtype), y)
    assert leanings[8:].max() < leanings[[0, 1, 3]].min() / 2


def test_scales_are_inferred_around_the_matched_ones_unless_a_part_is_given(model):
    held = fp.fit(KEY, X, Y, prior=fp.priors.gaussian(model.recipe.network), **BRIEF)
    assert model.network.find(fp.networks.Tabular)
    assert not held.network.find(fp.networks.Tabular)
    for path, scale in held.prior.scales.items():
        np.testing.assert_allclose(model.prior.scales[path], scale, rtol=1e-4)


def test_fit_under_jit_names_the_way_out():
    with pytest.raises(TypeError, match="sample_posterior"):
        jax.jit(fp.fit)(KEY, X, Y)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (10, 40), (2500, 2)])
def test_tables_of_any_size_give_sound_intervals_on_new_rows(shape):
    random = np.random.default_rng(0)
    x = random.normal(size=(shape[0] + 500, shape[1]))
    y = 5 + x[:, 0] + 0.3 * random.normal(size=len(x))
    model = fp.fit(KEY, x[:-500], y[:-500], **QUICK)
    # With a few rows the 99% interval is itself uncertain, but it must hold most of what comes.
    least = 0.95 if shape[0] > 100 else 0.8
    assert fp.metrics.coverage(model.predict(x[-500:]), y[-500:], 0.99) > least


@pytest.mark.slow
def test_default_fit_on_concrete(uci):
    # Two splits, for time: benchmarks/uci.py measures all ten.
    nlls, covered = [], []
    for index in range(2):
        data = uci("concrete", index)
        model = fp.fit(jax.random.key(index), data.x, data.y, progress=False)
        prediction = model.predict(data.x_test)
        low, high = prediction.interval(0.9)
        nlls.append(fp.metrics.nll(prediction, data.y_test))
        covered.extend((low <= data.y_test) & (data.y_test <= high))
    assert np.mean(nlls) < 2.6
    assert_mean(covered, 0.9, precision=0.12)
