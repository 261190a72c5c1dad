"""More rows: shared programs, and chains that go on."""

import io
import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import (
    KEY,
    LEVELS,
    LONG,
    PRIOR,
    QUERIES,
    SHORT,
    TIMES,
    X,
    Y,
    assert_moments,
    assert_trees_close,
    exact_posterior,
    sample,
    small_fit,
    stated,
)

import fprior_jax as fp
from fprior_jax._core.padding import padded_size

pytestmark = pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(440, 2))
TARGETS = ROWS[:, 0] + RANDOM.normal(size=440)


def test_padding_is_small_and_has_few_sizes():
    counts = np.r_[1:5000, 10**6]
    sizes = np.array([padded_size(int(count)) for count in counts])
    assert np.all((counts <= sizes) & (sizes < np.maximum(counts + 16, 1.125 * counts + 1)))
    assert len(np.unique(sizes)) < 60


@pytest.mark.optimised
@pytest.mark.parametrize("batch_size", [None, 17])
def test_neither_padding_nor_a_refit_changes_the_exact_posterior(batch_size):
    options = LONG | {"prior": PRIOR, "standardize": False, "batch_size": batch_size}
    model = small_fit(X[:17], Y[:17], **options)
    assert_moments(model.posterior, *exact_posterior(X[:17], Y[:17]))
    if batch_size is None:
        more = model.refit(KEY, X, Y, progress=False)
        assert_moments(more.posterior, *exact_posterior())
        assert more.posterior.state.step == 1.2 * model.posterior.state.step


def test_a_default_fit_to_a_few_more_rows_compiles_nothing(compiled):
    def fit(count):
        return fp.fit(KEY, ROWS[:count], TARGETS[:count], effort=0.01, progress=False)

    fit(52).refit(KEY, ROWS[:53], TARGETS[:53], progress=False).summary()
    compiled.clear()
    for count in (49, 57, 63):
        model = fit(count).refit(KEY, ROWS[: count + 1], TARGETS[: count + 1], progress=False)
        assert "padded to 64; they go on" in " ".join(model.summary().split())
    assert compiled["programs"] == 0

    far = np.array([[30.0, 30.0]])
    again = model.refit(KEY, np.r_[ROWS[:64], far, far + 0.1], TARGETS[:66], progress=False)
    assert again.novelty(far).scores < 1 < model.novelty(far).scores
    assert all("a burn-in of 5 steps" in own.summary() for own in (model, again))


def test_a_stated_belief_compiles_nothing_while_its_inducing_points_are_as_many(compiled):
    belief, x = fp.targets.GP(fp.kernels.Linear() + fp.kernels.Constant()), ROWS[:, 0]
    stated(belief, x[:52], TARGETS[:52]).summary()
    compiled.clear()
    for count in (49, 57, 63):
        stated(belief, x[:count], TARGETS[:count]).summary()
    assert compiled["programs"] == 0


def test_a_shaped_network_is_fitted_anew():
    model = stated(x=TIMES[:15], y=LEVELS[:15]).refit(KEY, TIMES, LEVELS, progress=False)
    np.testing.assert_allclose(model.predict(QUERIES).std(), stated().predict(QUERIES).std(), 1e-4)


def test_a_shaped_network_needs_its_old_rows_too():
    with pytest.raises(ValueError, match="lacks most of the rows"):
        stated(x=TIMES[:5], y=LEVELS[:5]).refit(KEY, TIMES[5:], LEVELS[5:])


def test_old_rows_may_be_moved_or_corrected():
    x = np.r_[X[:1] + 1, X[:0:-1]]
    assert small_fit().refit(KEY, x, np.r_[Y[:1], Y[:0:-1]]).recipe.num_rows == 24


def test_a_new_wild_input_is_drawn_in():
    model = fp.fit(KEY, ROWS[:52], TARGETS[:52], effort=0.01)
    with pytest.warns(fp.FitWarning, match="drawn in"):
        more = model.refit(KEY, np.r_[ROWS[:52], [[1e9, 0]]], TARGETS[:53])
    low, high = ROWS[:52, 0].min(), ROWS[:52, 0].max()
    inputs = more.scaler.encoder.features(np.array([[1e9, 0], ROWS[0]]))
    np.testing.assert_allclose(inputs, [[2 * high - low, 0], ROWS[0]])


def test_rows_for_calibration_stay_unseen():
    model = small_fit(ROWS[:420], TARGETS[:420], calibrate=True)
    more = model.refit(KEY, ROWS, TARGETS, progress=False)
    held = [np.flatnonzero(model.recipe.calibration.held_out(count)) for count in (420, 440)]
    assert more.recipe.calibration is model.recipe.calibration
    np.testing.assert_array_equal(*held)
    assert "conformal, on 20 held-out rows" in more.summary()
    with pytest.raises(ValueError, match="must begin with the rows"):
        model.refit(KEY, ROWS[::-1], TARGETS[::-1])


@pytest.mark.slow
def test_a_raw_table_is_read_as_before_and_its_effects_are_estimated_again():
    firms = np.arange(440) % 80
    frame = pd.DataFrame({"size": ROWS[:, 0], "firm": [f"f{own}" for own in firms]})
    labels = np.where(TARGETS + 3 * (firms % 2) > 1.5, "high", "low")
    model = fp.fit(KEY, frame[:300], labels[:300], task="classification", effort=0.1)
    more = model.refit(KEY, frame[["firm", "size"]], labels)
    doubts = [own.scaler.encoder.pooled[0].table[1:, -1].mean() for own in (model, more)]
    assert doubts[1] < doubts[0]
    assert fp.metrics.accuracy(more.predict(frame), labels) > 0.8
    altered = model.replace(recipe=model.recipe.replace(return_to_prior=False))
    with pytest.warns(fp.FitWarning, match="'firm' has a new level"):
        altered.refit(KEY, frame.replace("f3", "other"), labels)
    with pytest.raises(ValueError, match="label 'none' in row 439"):
        model.refit(KEY, frame, [*labels[:-1], "none"])


@pytest.mark.parametrize(
    ("options", "x", "y", "message"),
    [
        ({}, X[:5], Y[:5], "Pass those again, followed by the new ones"),
        ({}, np.c_[X, X], Y, "fitted on 2 columns"),
        ({}, X, np.c_[Y, Y], r"shape \(24, 2\), but the model was fitted on 1 columns"),
        ({}, ROWS[:30], TARGETS[:30], "lacks most of the rows"),
        ({"mask": np.arange(24) > 2}, X, Y, "fitted with mask"),
        ({"sample_weight": np.sign(np.arange(24))}, X, Y, "fitted with sample_weight"),
        ({"prior_only": True}, X, Y, "no chains to continue"),
        ({"sample_weight": np.arange(1, 25)}, X, Y, "fitted with sample_weight"),
    ],
)
def test_what_cannot_go_on_is_refused(options, x, y, message):
    with pytest.raises(ValueError, match=message):
        small_fit(**options).refit(KEY, x, y)


class OwnLogNormal(fp.likelihoods.Likelihood):
    def log_prob(self, params, outputs, y):
        return -jnp.sum((jnp.log(y) - outputs) ** 2, axis=-1) / 2


@pytest.mark.parametrize("likelihood", [OwnLogNormal(), fp.likelihoods.LogNormal(1.0)])
def test_rows_that_are_padding_or_masked_need_not_be_possible(likelihood):
    kept, options = np.arange(24) > 2, SHORT | {"likelihood": likelihood, "batch_size": None}
    masked = sample(y=np.where(kept, np.exp(Y), -1), mask=kept, **options)
    dropped = sample(x=X[kept], y=np.exp(Y[kept]), **options)
    assert_trees_close(masked.params, dropped.params, 1e-3)
    assert np.isfinite(small_fit(y=np.exp(Y), **options).predict(X).functions).all()


def test_a_users_likelihood_gets_its_rows_as_they_are():
    class KnownNoise(fp.likelihoods.Likelihood):
        def log_prob(self, params, outputs, y):
            return -(((y - outputs)[:, 0] / np.linspace(1, 2, 24)) ** 2) / 2

    model = small_fit(likelihood=KnownNoise(), batch_size=None)
    assert "padded" not in model.summary()


def test_weights_that_a_refit_brought_are_asked_for_again():
    weighted = small_fit().refit(KEY, X, Y, sample_weight=np.arange(1, 25))
    with pytest.raises(ValueError, match="fitted with sample_weight"):
        weighted.refit(KEY, X, Y)


@pytest.mark.slow
def test_an_altered_recipe_is_kept_even_where_a_new_fit_would_choose_another():
    ratings = np.digitize(TARGETS[:100], [-0.5, 0.5])
    model = fp.fit(KEY, ROWS[:100], ratings, effort=0.01)
    model = model.replace(recipe=model.recipe.replace(return_to_prior=False))
    more = model.refit(KEY, ROWS[:108], [*ratings, *[10] * 8])
    assert repr(more.recipe.likelihood) == repr(model.recipe.likelihood)
    assert not more.recipe.return_to_prior


LATE = np.arange(80) >= 50
BASE = pd.DataFrame({"a": ROWS[:80, 0], "b": ROWS[:80, 1], "rank": np.arange(80) % 3})
OUTGROWN = {
    "a constant varies": (BASE.assign(b=BASE["b"] * LATE), TARGETS[:80]),
    "large values are common": (
        BASE.assign(b=BASE["b"] + 500 * (LATE | (BASE.index == 7))),
        TARGETS[:80],
    ),
    "a new level": (BASE.assign(b=np.where(LATE, "z", ["x", "y"] * 40)), TARGETS[:80]),
    "one level becomes two": (BASE.assign(b=np.where(LATE, "z", "x")), TARGETS[:80]),
    "a first gap": (BASE.assign(b=BASE["b"].mask(LATE)), TARGETS[:80]),
    "a new value of y": (BASE, np.where(LATE, TARGETS[:80], np.sign(TARGETS[:80]))),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", OUTGROWN)
def test_a_table_that_has_outgrown_its_reading_gets_what_a_new_fit_gives(change):
    x, y = OUTGROWN[change]
    options = {
        "hidden": [np.int64(4)],
        "columns": {"rank": [2, 0, 1]},
        "effort": 0.01,
        "num_draws": 5,
    }
    model = pickle.loads(pickle.dumps(fp.fit(KEY, x[:50], y[:50], **options)))
    new = fp.fit(KEY, x, y, **options)
    for table in (x[x.columns[::-1]], x.to_numpy()):
        again = model.refit(KEY, table, y)
        assert again.scaler.columns == new.scaler.columns
        np.testing.assert_allclose(again.predict(x).mean(), new.predict(x).mean(), atol=1e-5)
    assert again.refit(KEY, x, y).posterior.state.step > again.posterior.state.step


@pytest.mark.slow
def test_a_table_that_lost_its_types_on_the_way_is_read_as_it_was_fitted():
    codes = pd.Categorical(np.where(LATE & (BASE.index > 70), "003", ["010", "020"] * 40))
    x, y = BASE.assign(row_id=np.arange(80), code=codes), TARGETS[:80]
    model, new = (fp.fit(KEY, x[:n], y[:n], hidden=(4,), effort=0.01) for n in (50, 80))
    for table in (x.to_numpy(), x.astype(str), pd.read_csv(io.StringIO(x.to_csv(index=False)))):
        more = model.refit(KEY, table[:60], y[:60])
        assert more.posterior.state.step > model.posterior.state.step
        assert more.prior is model.prior
        assert model.refit(KEY, table, y).scaler.encoder.kinds[-1] == "category"
    np.testing.assert_array_equal(model.refit(KEY, x, y).predict(x).mean(), new.predict(x).mean())


@pytest.mark.slow
def test_a_masked_row_of_a_refit_may_hold_text_among_numbers():
    model = fp.fit(KEY, BASE[:50], TARGETS[:50], hidden=(4,), effort=0.01)
    spoiled, kept = BASE.astype(object), BASE.index != 60
    spoiled.loc[60, "a"] = "unknown"
    ours, clean = (model.refit(KEY, x, TARGETS[:80], mask=kept) for x in (spoiled, BASE))
    np.testing.assert_allclose(ours.predict(BASE).mean(), clean.predict(BASE).mean(), atol=1e-5)
    with pytest.raises(ValueError, match="the text 'unknown' in row 60"):
        model.refit(KEY, spoiled, TARGETS[:80])


AMOUNTS, COUNTS = np.exp(TARGETS[:60] / 2), np.arange(60) % 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (AMOUNTS, np.zeros(4)),
        (AMOUNTS, -np.arange(1.0, 5)),
        (TARGETS[:60], np.r_[1e4, TARGETS[60:63]]),
        (COUNTS, np.arange(4) * 1.7 + 4),
    ],
    ids=["zeros", "negative", "claims", "beyond the outcomes"],
)
def test_a_refit_to_a_y_of_a_new_shape_has_the_likelihood_of_a_new_fit(old, new):
    y, options = np.r_[old, new], {"hidden": (4,), "num_draws": 4, "effort": 0.01}
    model = fp.fit(KEY, ROWS[:60], old, progress=False, **options)
    again = model.refit(KEY, ROWS[:64], y, progress=False).recipe.likelihood
    assert repr(again) == repr(fp.choose_recipe(ROWS[:64], y, **options).likelihood)
    assert repr(again) != repr(model.recipe.likelihood)
