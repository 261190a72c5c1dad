"""Tables as people have them: how each column is read, and that saving one changes nothing."""

import datetime
import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import encoded, encoded_for, inputs, shop

import fprior_jax as fp
from fprior_jax._data.reading import in_words

pytestmark = pytest.mark.filterwarnings(
    "error::fprior_jax.FitWarning",
    "ignore:These columns of x are left out",
    "ignore:.*taken for its level",
)
FRAME, Y = shop()
with warnings.catch_warnings(action="ignore"):
    DATA = encoded(FRAME, Y)
RANDOM = np.random.default_rng(0)


def words(data):
    return {
        name: in_words(data.scaler.encoder, place) for place, name in enumerate(data.scaler.columns)
    }


def through_csv(frame, read=pd.read_csv):
    return read(io.BytesIO(frame.to_csv(index=False).encode()))


def through_parquet(frame):
    return pd.read_parquet(io.BytesIO(frame.to_parquet()))


SAVED = {
    "csv": through_csv,
    "csv in polars": lambda frame: through_csv(frame, pl.read_csv),
    "parquet": through_parquet,
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "arrow types in pandas": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "reversed": lambda frame: frame[frame.columns[::-1]],
    "floats": lambda frame: frame.astype({"stock": float, "order_id": float, "sale": float}),
    "text": lambda frame: frame.astype({"colour": str, "size": str}),
    "objects": lambda frame: frame.astype(object),
    "padded": lambda frame: frame.assign(code=" " + frame["code"] + " "),
}


def test_each_kind_of_column_is_read_as_what_it_is():
    assert words(DATA) == {
        "price": "number",
        "stock": "number, gaps marked",
        "colour": "category, 3 levels",
        "size": "ordered, 3 levels",
        "code": "category, 4 levels",
        "sale": "number, gaps marked",
        "day": "date, gaps marked, time of week, time of year",
        "wait": "duration, gaps marked",
        "order_id": "not used (identifier)",
        "note": "not used (identifier)",
        "empty": "not used (empty)",
        "shop": "not used (constant)",
    }
    codes = DATA.scaler.encoder.read(FRAME, DATA.scaler.columns).values
    np.testing.assert_array_equal(codes[:, 3], FRAME["size"].cat.codes)
    np.testing.assert_allclose(codes[:, 6], (FRAME["day"] - pd.Timestamp(0)).dt.days)
    np.testing.assert_allclose(codes[:, 7], FRAME["wait"].dt.total_seconds() / 86400)
    np.testing.assert_array_equal(inputs(FRAME, DATA), DATA.x)


@pytest.mark.parametrize("how", SAVED)
def test_a_table_that_was_saved_and_read_back_gives_the_same_inputs(how):
    np.testing.assert_allclose(inputs(SAVED[how](FRAME), DATA), DATA.x, atol=1e-9)
    for row in range(4):  # alone, a row's columns can have other types, or be all gaps
        np.testing.assert_allclose(
            inputs(SAVED[how](FRAME[row : row + 1]), DATA), DATA.x[[row]], atol=1e-9
        )
    # Text has no order, so that must be stated again. Pandas reads the colour "None" as a gap.
    told = {"size": ["S", "M", "L"]}
    refitted = encoded(SAVED[how](FRAME), Y, columns=told)
    np.testing.assert_allclose(refitted.x, DATA.x, atol=1e-9)


def test_levels_that_a_file_turned_into_numbers_are_still_known():
    rows = FRAME["code"].isin(["007", "12"]).to_numpy()
    saved = through_csv(FRAME[rows])
    assert saved["code"].dtype == int
    np.testing.assert_allclose(inputs(saved, DATA), DATA.x[rows], atol=1e-9)


def test_columns_that_are_not_used_may_be_absent_but_no_others():
    np.testing.assert_array_equal(inputs(FRAME.drop(columns=["note", "order_id"]), DATA), DATA.x)
    for table in (FRAME.drop(columns="price"), FRAME.assign(more=1)):
        with pytest.raises(ValueError, match="x has the columns"):
            inputs(table, DATA)


def test_rows_of_objects_and_series_are_tables_too():
    rows = [
        [1.5, "a", datetime.date(2020, 1, 2)],
        [None, "b", None],
        [3, None, datetime.date(2020, 1, 4)],
    ]
    assert encoded(rows, [1, 2, 3]).scaler.encoder.kinds == ("number", "category", "date")
    for series in (
        pd.Series(["a", "b", "a"]),
        pl.Series(["a", "b", "a"]),
        np.array(["a", "b", "a"]),
    ):
        np.testing.assert_array_equal(encoded(series, [1, 2, 3]).x, [[0], [1], [0]])


@pytest.mark.parametrize(
    "pattern", ["{},5", "{}.5", "1,{}00.25", "{} %", "${}", "1 {}00", "0{}/02/2024", "{}.3.2024"]
)
def test_numbers_and_dates_in_text_never_silently_become_a_category(pattern):
    frame = pd.DataFrame({"cost": [pattern.format(1 + row % 9) for row in range(40)]})
    with pytest.raises(
        ValueError, match=r"Column 'cost' of x holds text that looks like .*columns="
    ):
        encoded(frame, np.arange(40))
    told = encoded(frame, np.arange(40), columns={"cost": "category"})
    assert words(told) == {"cost": "category, 9 levels"}


def test_one_word_among_numbers_is_named_at_fit_and_at_prediction():
    spoiled = FRAME.astype({"price": object})
    spoiled.loc[7, "price"] = "unknown"
    with pytest.raises(ValueError, match=r"Column 'price' of x .* 'unknown'"):
        encoded(spoiled, Y)
    spoiled.loc[7, "price"] = "1,5"
    with pytest.raises(ValueError, match="Column 'price' of x has the text '1,5' in row 7"):
        inputs(spoiled, DATA)


def test_the_user_can_overrule_any_column():
    told = {
        "stock": "category",
        "price": "ignore",
        "order_id": "number",
        "code": ["12", "007", "A1", "B2"],
    }
    found = words(encoded(FRAME, Y, columns=told))
    assert [found[name] for name in told] == [
        f"category, {FRAME['stock'].nunique()} levels, gaps marked",
        "not used (as you asked)",
        "number",
        "ordered, 4 levels",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"cost": "number"}}, "columns names 'cost'"),
        ({"columns": {"code": "words"}}, r"columns\['code'\].* must be one of"),
        ({"columns": {"code": "ordered"}}, "not in which order"),
        ({"columns": {"code": ["007", "A1"]}}, "lists the levels of 'code', but lacks"),
        ({"columns": {"code": "number"}}, "Column 'code' of x has the text"),
        ({"columns": dict.fromkeys(FRAME, "ignore")}, "no column to learn from"),
        ({"network": fp.networks.mlp(12)}, r"is encoded as \d+ inputs"),
        ({"sample_weight": np.ones(5)}, "sample_weight has shape"),
        ({"sample_weight": np.arange(300) - 1}, "sample_weight must be at least 0"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fp.choose_recipe(FRAME, Y, **options)


def test_a_numeric_table_keeps_its_columns_whatever_they_hold():
    frame = pd.DataFrame({"year": np.arange(1950, 2000), "one": 1, "a": RANDOM.normal(size=50)})
    np.testing.assert_array_equal(encoded(frame, frame["a"]).x, frame[sorted(frame)])


@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2020-01-01", periods=3),
        pd.to_timedelta([1, 2, 30], "h"),
        np.float32([0.1, 0.2, 7]),
    ],
    ids=["dates", "durations", "float32"],
)
def test_levels_of_any_type_are_known_after_saving(values):
    frame = pd.DataFrame({"a": pd.Series(values).repeat(4).to_numpy()})
    for table, told in ((frame, {"a": "category"}), (frame.astype("category"), None)):
        data = encoded(table, np.arange(12), columns=told)
        for saved in (
            through_csv(table),
            through_parquet(frame),
            pd.read_csv(io.StringIO(table.to_csv())),
        ):
            np.testing.assert_array_equal(inputs(saved, data), data.x)


def test_categories_in_arrow_types_periods_lists_and_empty_numbers():
    saved = pd.read_parquet(io.BytesIO(FRAME.to_parquet()), dtype_backend="pyarrow")
    np.testing.assert_allclose(encoded(saved, Y).x, DATA.x, atol=1e-9)
    frame = pd.DataFrame(
        {"month": pd.period_range("2020-01", periods=20, freq="M"), "tags": [[1]] * 20}
    )
    with pytest.raises(TypeError, match="Column 'tags' holds values of type list"):
        encoded(frame, np.arange(20))
    assert words(encoded(frame, np.arange(20), columns={"tags": "ignore"}))["month"] == "date"
    numbers = pd.DataFrame({"time_index": np.arange(20), "spare": np.nan})
    assert encoded(numbers, np.arange(20)).scaler.encoder.kinds == ("number", "empty")


@pytest.mark.parametrize("ordered", [True, False])
def test_a_category_of_records_is_refused_by_name_and_can_be_ignored(ordered):
    bins = pd.cut(np.arange(20), 3).set_ordered(ordered)
    table = pa.Table.from_pandas(pd.DataFrame({"size": np.arange(20.0), "bin": bins}))
    with pytest.raises(TypeError, match="Column 'bin' holds values of type dict"):
        encoded(table, np.arange(20))
    assert encoded(table, np.arange(20), columns={"bin": "ignore"}).x.shape == (20, 1)


def test_a_level_called_none_is_no_gap_in_an_ordered_column():
    pain = pd.Categorical(
        ["none", "mild", None, "severe"], ["none", "mild", "severe"], ordered=True
    )
    data = encoded(pd.DataFrame({"pain": pain}), np.arange(4))
    np.testing.assert_array_equal(data.x, [[0, 0], [1, 0], [1, 1], [2, 0]])


@pytest.mark.parametrize(
    "pattern", ["{} kg", "¥{}", "USD {}", "{}k", "Jan {}, 2020", "{} May 2020", "20{}-01"]
)
def test_measures_and_spelled_dates_are_not_dropped_as_identifiers(pattern):
    with pytest.raises(ValueError, match="holds text that looks like"):
        encoded(
            pd.DataFrame({"a": ["-", *(pattern.format(n) for n in range(10, 29))]}), np.arange(20)
        )


def test_parts_that_take_columns_by_position_get_them_all():
    x = RANDOM.normal(size=(40, 25))
    y = 3 * x[:, 0] + RANDOM.normal(size=40)
    for part in ({}, {"points": x[:30]}, {"network": fp.networks.mlp(25)}):
        np.testing.assert_array_equal(encoded_for(x, y, **part).x, x)
    earlier = fp.networks.mlp(DATA.x.shape[1])
    np.testing.assert_array_equal(encoded_for(FRAME, Y, network=earlier).x, DATA.x)


def test_levels_match_however_they_are_encoded_and_another_case_gets_a_warning():
    towns = pd.DataFrame({"town": ["São Paulo", "Zürich", "Leeds"] * 20})
    data = encoded(towns, np.arange(60.0) ** 0.5)
    decomposed = pd.DataFrame({"town": ["Sa\u0303o\u00a0Paulo", "Zu\u0308rich"]})
    np.testing.assert_array_equal(inputs(decomposed, data), inputs(towns[:2], data))
    with pytest.warns(UserWarning, match="'LEEDS', which counts as unknown.*'Leeds' only in case"):
        assert data.scaler.encoder.read(
            pd.DataFrame({"town": ["LEEDS"]}), data.scaler.columns
        ).has_unknowns
