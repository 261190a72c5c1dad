"""No cell loses its meaning: words that look like gaps, long integers, zones, labels and order."""

import datetime
import decimal
import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import KEY, LIKELIHOOD, LINEAR, PRIOR, SHORT, SMOOTH, X, Y, encoded, inputs

import fprior_jax as fp
from fprior_jax.estimators import FunctionalPriorClassifier, FunctionalPriorRegressor

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RANDOM = np.random.default_rng(0)
CONTAINERS = {
    "pandas": pd.Series,
    "category": lambda cells: pd.Series(cells, dtype="category"),
    "polars": pl.Series,
    "arrow": pa.array,
    "dictionary": lambda cells: pa.chunked_array([pa.array(cells).dictionary_encode()]),
    "batch": lambda cells: pa.record_batch({"a": cells}),
    "list": list,
}


def read(table, rows):
    return rows.scaler.encoder.read(table, rows.scaler.columns)


def groups(array):
    """For each row, the first row that equals it."""
    _, first, places = np.unique(array, axis=0, return_index=True, return_inverse=True)
    return first[places].tolist()


def noise(count):
    return np.random.default_rng(1).normal(size=count)


@pytest.mark.parametrize("kind", CONTAINERS)
@pytest.mark.parametrize("word", ["none", "None", "NA", "null", "?"])
def test_text_is_a_level_whatever_it_says_and_a_null_is_a_gap(kind, word):
    cells = [word, "low", "high", None] * 5
    rows = encoded(CONTAINERS[kind](cells), noise(20))
    assert {*rows.scaler.encoder.levels[0]} == {word, "low", "high"}
    assert groups(rows.x) == [0, 1, 2, 3] * 5
    assert not read(np.array([word], np.dtypes.StringDType()), rows).has_unknowns
    assert read([None], rows).has_unknowns


@pytest.mark.slow
def test_a_treatment_of_none_has_its_own_mean():
    dose = pd.DataFrame({"dose": pd.Categorical(np.repeat(["none", "low", "high"], 15))})
    y = np.repeat([0, 10, 20], 15) + noise(45)
    prediction = fp.fit(KEY, dose, y, progress=False).predict(dose[::15])
    np.testing.assert_allclose(prediction.mean(), [0, 10, 20], atol=4 / np.sqrt(15))


def test_a_word_is_a_gap_among_numbers_unless_they_are_levels():
    cells = [1, 2, "none", 5] * 5
    assert encoded(cells, noise(20)).x[:4, 1].tolist() == [0, 0, 1, 0]
    for told, levels in (("category", ("1", "2", "5", "none")), ("ordered", ("1", "2", "5"))):
        assert encoded(cells, noise(20), columns={0: told}).scaler.encoder.levels == (levels,)
    rows = encoded(["a", "b", None] * 20, noise(60))
    np.testing.assert_array_equal(inputs(["N/A", " "], rows), rows.x[[2, 2]])


def test_a_level_that_a_csv_turns_into_a_gap_is_recovered_with_a_warning():
    frame = pd.DataFrame({"region": ["NA", "EU", "APAC"] * 5, "size": noise(15)})
    rows = encoded(frame, noise(15))
    with pytest.warns(UserWarning, match=r"'region' of x has gaps.*level 'NA'.*keep_default_na"):
        found = inputs(pd.read_csv(io.StringIO(frame.to_csv(index=False))), rows)
    np.testing.assert_allclose(found, rows.x)
    assert read(frame[:1].assign(region="?"), rows).has_unknowns
    with pytest.warns(UserWarning, match=r"'None', which counts as unknown.*'none'"):
        inputs(["None"], encoded(["none", "low"] * 4, noise(8)))
    ranked = encoded(["none", "low", None] * 5, noise(15), columns={0: ["none", "low"]})
    assert groups(ranked.x) == [0, 1, 2] * 5


@pytest.mark.parametrize("other", ["leeds", "Lee ds", "\uff2ceeds", "Leeds."])
def test_levels_that_may_be_two_spellings_of_one_get_a_warning(other):
    with pytest.warns(fp.FitWarning, match=r"has the levels .*Leeds.*count as two"):
        rows = encoded(["Leeds", other, "York"] * 4, noise(12))
    assert groups(rows.x) == [0, 1, 2] * 4
    with pytest.warns(UserWarning, match=r"counts as unknown.*'Leeds'"):
        inputs([other], encoded(["Leeds", "York"] * 4, noise(8)))


@pytest.mark.parametrize("told", [None, {0: "category"}])
@pytest.mark.parametrize(
    "make",
    [
        *CONTAINERS.values(),
        np.array,
        lambda cells: pl.Series(cells, dtype=pl.Int128),
        lambda cells: [*map(decimal.Decimal, cells)],
    ],
)
def test_long_integers_are_distinct_levels(make, told):
    first = 123456789012345678
    rows = encoded(make([first, first + 1, first + 2] * 4), noise(12), columns=told)
    assert groups(rows.x) == [0, 1, 2] * 4
    np.testing.assert_array_equal(inputs([str(first + 1)], rows), rows.x[[1]])
    assert read(make([first + 3]), rows).has_unknowns
    with pytest.raises(ValueError, match=r"holds floats, which cannot tell.*Int64"):
        inputs([float(first)], rows)


def test_long_integers_that_were_fitted_as_floats_get_a_warning_and_are_known_again():
    cells = [123456789012345678, 223456789012345678] * 4
    with pytest.warns(fp.FitWarning, match="lose their last digits"):
        rows = encoded(np.array(cells, float), noise(8), columns={0: "category"})
    np.testing.assert_array_equal(inputs(cells, rows), rows.x)


def test_a_long_integer_is_new_even_if_floats_hold_all_the_fitted_ones():
    rows = encoded([10**18, 2 * 10**18] * 4, noise(8), columns={0: "category"})
    assert read([10**18 + 1], rows).has_unknowns


def test_a_new_customer_number_does_not_get_its_neighbours_effect():
    places = RANDOM.integers(100, size=1500)
    x = np.column_stack([30_000_000 + 2 * places, RANDOM.normal(size=1500)])
    rows = encoded(x, RANDOM.normal(size=100)[places] + RANDOM.normal(size=1500))
    known, new = inputs([[30_000_010, 0], [30_000_011, 0]], rows)[:, 2:]
    assert known[1] < 0.5
    assert new.tolist() == [0, 1]


@pytest.mark.parametrize(
    "pattern", ["20{}Q2", "Q2 20{}", "2010-W{}", "08:{}", "3:{} pm", "FY20{}", "Week {}", "20{}M01"]
)
def test_times_in_text_that_never_repeat_are_an_error_that_names_the_column(pattern):
    frame = pd.DataFrame({"when": [pattern.format(n) for n in range(10, 40)], "a": noise(30)})
    with pytest.raises(ValueError, match="Column 'when' of x seems to hold times"):
        encoded(frame, noise(30))
    assert encoded(pd.concat([frame, frame]), noise(60)).x.shape == (60, 31)


def test_numbered_times_are_used_and_any_column_that_is_left_out_is_named():
    count = np.arange(30)
    used = pd.DataFrame({"week_id": count, "fiscalWeekId": count, "a": noise(30)})
    assert encoded(used, noise(30)).x.shape == (30, 3)
    idle = {
        "time_entry_id": count,
        "note": [f"n{row}" for row in count],
        "shop": "x",
        "spare": np.nan,
    }
    with pytest.warns(fp.FitWarning, match=r"left out: 'spare'.*'shop'.*'time_entry_id', 'note'"):
        encoded(used.assign(**idle), noise(30))
    encoded(used.assign(**idle), noise(30), columns=dict.fromkeys(idle, "ignore"))


HOURS = pd.date_range("2024-03-01", "2024-04-10", freq="h", tz="Europe/Madrid").to_frame(False, "t")
WINTER = HOURS[:600]
ZONED = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "csv": lambda frame: pd.read_csv(io.StringIO(frame.to_csv(index=False))),
}


@pytest.mark.parametrize("fitted", ZONED)
@pytest.mark.parametrize("asked", ZONED)
def test_cycles_follow_the_local_clock_when_it_changes(fitted, asked):
    found = inputs(ZONED[asked](HOURS), encoded(ZONED[fitted](WINTER), noise(600)))
    angle = 2 * np.pi * HOURS["t"].dt.hour
    np.testing.assert_allclose(
        found[:, 1:3], np.c_[np.cos(angle / 24), np.sin(angle / 24)], atol=1e-6
    )


def test_times_in_another_zone_are_converted_if_the_fitted_zone_is_known(tmp_path):
    rows = encoded(WINTER, noise(600))
    fp.save(tmp_path / "scaler.npz", rows.scaler)
    for zone in ("UTC", "Asia/Tokyo"):
        moved = HOURS.assign(t=HOURS["t"].dt.tz_convert(zone))
        found = fp.load(tmp_path / "scaler.npz").transform_x(moved)
        np.testing.assert_allclose(found, inputs(HOURS, rows), atol=1e-6)
        with pytest.warns(UserWarning, match=r"Column 't' of x .* in another zone.*tz_convert"):
            found = inputs(moved[:600], encoded(ZONED["csv"](WINTER), noise(600)))
        np.testing.assert_allclose(found, rows.x, atol=1e-6)
    elapsed = encoded(HOURS, noise(len(HOURS)), adapt=False).x[:, 0]
    np.testing.assert_allclose(np.diff(elapsed), 1 / 24, atol=1e-9)


@pytest.mark.parametrize("month", ["01", "06"])
def test_text_that_may_be_utc_or_londons_own_time_gets_a_warning(month):
    hours = pd.date_range(f"2024-{month}-01", periods=400, freq="h", tz="Europe/London")
    rows, asked = encoded([*hours.astype(str)], noise(400)), hours + pd.Timedelta(days=182)
    with pytest.warns(UserWarning, match="may be an hour out"):
        inputs([*asked.astype(str)], rows)


def test_partial_dependence_takes_its_own_grid_of_times_and_a_zoned_one():
    with warnings.catch_warnings(action="ignore"):
        model = fp.fit(KEY, WINTER, noise(600), hidden=(), match=False, prior_only=True)
    own = model.partial_dependence(WINTER[:3], "t")
    for grid in (own.grid, WINTER["t"][:3].dt.tz_convert("UTC")):
        found = model.partial_dependence(WINTER[:3], "t", grid=grid)
        np.testing.assert_allclose(found.draws, own.draws, atol=1e-4)


@pytest.mark.parametrize("form", ZONED)
def test_a_mix_of_zoned_and_naive_times_is_an_error(form):
    naive = WINTER.assign(t=WINTER["t"].dt.tz_localize(None))
    for fitted, asked in ((WINTER, naive), (naive, WINTER)):
        with pytest.raises(ValueError, match=r"Column 't' of x .*zoned and naive"):
            inputs(ZONED[form](asked), encoded(ZONED[form](fitted), noise(600)))
    with pytest.raises(ValueError, match="no time zone in row 600"):
        encoded(pd.concat([WINTER.astype(str), naive.astype(str)]), noise(1200))


def test_rows_whose_index_is_in_another_order_are_never_paired_by_position(linear_model):
    x, y = pd.DataFrame(X).sort_values(0), pd.Series(Y)
    for call in (
        lambda: fp.fit(KEY, x, y),
        lambda: fp.sample_posterior(KEY, LINEAR, PRIOR, LIKELIHOOD, x, y),
        lambda: SMOOTH.condition(x, y, 0.1),
        lambda: linear_model.conformalize(x, y),
        lambda: linear_model.refit(KEY, x, y),
        lambda: FunctionalPriorRegressor().fit(x, y),
        lambda: FunctionalPriorClassifier().fit(x, y > 0),
    ):
        with pytest.raises(ValueError, match=r"y has the index of x in another order.*y\.loc"):
            call()
    with pytest.raises(ValueError, match="sample_weight has the index of x"):
        encoded(x, y[x.index], sample_weight=y.abs())
    np.testing.assert_array_equal(encoded(x, y.loc[x.index]).y, Y[x.index])
    np.testing.assert_array_equal(encoded(y[:-1], y[1:]).y, Y[1:])  # a lag is meant


@pytest.mark.parametrize("kind", CONTAINERS)
def test_rows_with_a_null_label_are_left_out(kind):
    labels = CONTAINERS[kind](["a", None, "b"] * 8)
    with pytest.warns(fp.FitWarning, match="y is missing in 8 rows"):
        assert encoded(X, labels, task="classification").y.tolist() == [0, 1] * 8
    if kind != "list":
        with pytest.raises(ValueError, match="y is missing in row 1"):
            FunctionalPriorClassifier().fit(X, labels)


@pytest.mark.parametrize(
    "classes",
    [
        [decimal.Decimal("0.1"), decimal.Decimal("2.5")],
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        [*pd.to_datetime(["2020-01-01", "2021-01-01"])],
    ],
)
def test_labels_may_be_decimals_or_dates(classes, tmp_path):
    places = (X[:, 0] > 0).astype(int)
    y, options = [classes[place] for place in places], {"hidden": (), "match": False, **SHORT}
    with warnings.catch_warnings(action="ignore"):  # short chains disagree
        models = [fp.fit(KEY, X, own, task="classification", **options) for own in (y, places)]
    fp.save(tmp_path / "model.npz", models[0])
    loaded = fp.load(tmp_path / "model.npz")
    assert loaded.classes.tolist() == classes
    for own in (y, pd.Series(y), pa.array(y)):
        assert fp.metrics.nll(loaded.predict(X), own) == fp.metrics.nll(
            models[1].predict(X), places
        )


@pytest.mark.parametrize("index", [np.arange(24) // 2, pd.date_range("2020", periods=24)])
def test_arrows_stored_index_is_no_data(index):
    x, y = (pd.DataFrame(own, index).add_prefix("c") for own in (X, Y))
    rows, clean = encoded(pa.Table.from_pandas(x), pa.Table.from_pandas(y)), encoded(x, y)
    np.testing.assert_array_equal(np.c_[rows.x, rows.y], np.c_[clean.x, clean.y])
    np.testing.assert_array_equal(inputs(x, rows), clean.x)


def test_a_lazy_frame_is_to_be_collected(linear_model):
    lazy = pl.DataFrame(X).lazy()
    for call in (
        lambda: fp.fit(KEY, lazy, Y),
        lambda: linear_model.predict(lazy),
        lambda: fp.sample_posterior(KEY, LINEAR, PRIOR, LIKELIHOOD, lazy, Y),
    ):
        with pytest.raises(TypeError, match=r"x is a lazy frame\. Collect it"):
            call()


def test_spaces_around_a_header_change_nothing():
    clean = pd.DataFrame({"a": X[:, 0], "b": np.arange(24) % 3, "c": X[:, 1]})
    padded = clean.set_axis(["a ", " b", " c "], axis=1)
    rows = [encoded(table, Y, columns={"b": "category"}) for table in (clean, padded)]
    for fitted in rows:
        for table in (clean, padded):
            np.testing.assert_array_equal(inputs(table, fitted), rows[0].x)
