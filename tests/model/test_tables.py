"""A model of a raw table: gaps, new levels, files, `jit`, and explanations."""

import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import KEY, shop

import fprior_jax as fp
from fprior_jax.estimators import FunctionalPriorRegressor

pytestmark = pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
(FRAME, Y), (NEW, NEW_Y) = shop(), shop(seed=1)
LINEAR = {"hidden": (), "match": False, "likelihood": fp.likelihoods.Gaussian(), "effort": 0.3}


@pytest.fixture(scope="module")
def model():
    return fp.fit(KEY, FRAME, Y, num_chains=2, progress=False, **LINEAR)


def test_it_finds_the_function_and_says_how_it_read_the_table(model):
    assert fp.metrics.rmse(model.predict(NEW), NEW_Y) < 0.5 * (1 + 20 / 300) * (1 + 4.5 / 600**0.5)
    text = " ".join(model.summary().split())
    assert "stock, sale: number, gaps marked" in text
    assert "order_id, note: not used (identifier)" in text


@pytest.mark.parametrize(
    ("change", "spread"), [({"price": np.nan}, 2.0), ({"colour": "blue"}, 4 * np.sqrt(2 / 3))]
)
def test_a_gap_or_a_new_level_widens_the_prediction_by_what_that_column_could_do(
    model, change, spread
):
    rows = pd.concat([NEW.assign(**change)[:150], NEW[150:]])
    prediction = model.predict(rows)
    np.testing.assert_allclose(prediction.std()[:150], np.hypot(spread, 0.5), rtol=4.5 / 600**0.5)
    np.testing.assert_allclose(prediction.mean()[150:], model.predict(NEW).mean()[150:], atol=1e-4)


def test_the_encoding_is_saved_with_the_model(model, tmp_path):
    rows = NEW.assign(colour="blue")
    fp.save(tmp_path / "model.npz", model)
    for loaded in (fp.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        found = loaded.predict(pl.from_pandas(rows[rows.columns[::-1]]))
        np.testing.assert_array_equal(found.mean(), model.predict(rows).mean())


def test_an_encoded_table_goes_through_jit_and_grad(model):
    codes = model.encode(NEW[1:4].assign(colour=["red", "blue", "green"]))
    total = jax.jit(jax.value_and_grad(lambda codes, model: model.predict(codes).mean().sum()))
    value, slopes = total(codes, model)
    assert value == pytest.approx(model.predict(codes).mean().sum(), rel=1e-4)
    np.testing.assert_allclose(slopes.values[:, 0], 1, atol=4.5 * 0.25 / 300**0.5)
    with pytest.raises(TypeError, match=r"model\.encode"):
        jax.jit(model.predict)(codes.values)


def test_a_gap_in_a_traced_array_is_not_hidden(linear_model):
    means = jax.jit(lambda x: linear_model.predict(x).mean())(np.array([[0, 1], [np.nan, 1]]))
    assert np.isnan(means).tolist() == [False, True]


def test_importance_is_each_columns_share_of_the_variance(model):
    found, variances = model.importance(KEY, FRAME), {"price": 4, "colour": 32 / 3, "size": 2 / 3}
    for name in FRAME:
        share = variances.get(name, 0) / sum(variances.values())
        assert found[name].mean() == pytest.approx(share, rel=4.5 * (2 / 300) ** 0.5, abs=0.003)
    assert not found["note"].any()
    assert np.all(np.diff(found.interval(), axis=0)[0, :8] > 0)
    assert repr(found).startswith("colour")
    ticks = fp.plots.importance(found.replace(names=("$a$", *found.names[1:]))).get_yticklabels()
    assert [tick.get_text() for tick in ticks[-2:]] == [r"\$a\$", "colour"]


def test_partial_dependence_has_the_true_effects_within_its_bands(model):
    by_price = model.partial_dependence(FRAME, "price", grid=[8, 12])
    by_colour, by_size = (model.partial_dependence(FRAME, name) for name in ("colour", "size"))
    assert by_colour.grid.tolist() == ["None", "green", "red"]
    assert by_size.grid.tolist() == ["S", "M", "L"]
    for found, step in ((by_price, 4), (by_colour, np.array([8, -4])), (by_size, 1)):
        steps = np.diff(found.draws, axis=1)
        assert np.all(np.abs(steps.mean(axis=0) - step) < 4.5 * steps.std(axis=0))
        assert np.all(steps.std(axis=0) < 0.15)
    by_day = model.partial_dependence(FRAME, "day")
    assert FRAME["day"].min() < by_day.grid[0] < by_day.grid[-1] < FRAME["day"].max()
    for found in (by_day, by_colour):
        np.testing.assert_allclose(
            fp.plots.partial_dependence(found).lines[0].get_ydata(), found.mean()
        )
    with pytest.raises(ValueError, match="'note', which the model does not use"):
        model.partial_dependence(FRAME, "note")


def test_an_estimator_takes_the_table_its_overrules_and_weights():
    regressor = FunctionalPriorRegressor(
        columns={"wait": "ignore"}, num_chains=2, **LINEAR, random_state=0
    )
    spoiled = np.where(np.arange(300) < 100, 30, Y)
    regressor.fit(pl.from_pandas(FRAME), spoiled, sample_weight=np.arange(300) >= 100)
    assert regressor.feature_names_in_.tolist() == list(FRAME)
    assert regressor.score(NEW[NEW.columns[::-1]].drop(columns="wait"), NEW_Y) > 0.97


def test_a_direction_holds_beside_categories_and_gaps():
    options = {"hidden": (4,), "match": False, "effort": 0.02, "num_chains": 1, "progress": False}
    model = fp.fit(KEY, FRAME, Y, monotonic={"price": -1, "size": -1, "day": 1}, **options)
    for name, sign in (("price", -1), ("size", -1), ("day", 1)):
        assert np.all(sign * np.diff(model.partial_dependence(FRAME, name).draws) > -1e-5)
    with pytest.raises(ValueError, match="'code', whose levels have no order"):
        fp.fit(KEY, FRAME, Y, monotonic={"code": 1})
