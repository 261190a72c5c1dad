"""What is noticed in a table once it is read: wild values, copies, labels and idle columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import encoded, encoded_for, inputs

import fprior_jax as fp
from fprior_jax._data import wild

pytestmark = pytest.mark.filterwarnings("error::fprior_jax.FitWarning")
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("seed", range(5))
def test_values_are_wild_only_beyond_a_jump(seed):
    random = np.random.default_rng(seed)
    sparse = random.exponential(size=1000) * (random.random(1000) < 0.04)
    for ordinary in (
        random.normal(size=200),
        random.exponential(size=1000),
        sparse,
        np.arange(300) % 2,
    ):
        assert not wild.wild(1.0 * ordinary).any()
    assert wild.outliers(random.lognormal(0, 2.5, 1000), np.zeros((1000, 1))).sum() <= 1
    for values in (random.normal(size=200), random.lognormal(size=200), random.normal(50, 1, 200)):
        values[[3, 9, 11]] = 1e6, 1e12, np.nan
        assert np.flatnonzero(wild.outliers(values, np.zeros((200, 1)))).tolist() == [3, 9]


def test_the_user_is_told_of_wild_values_which_leave_the_other_rows_as_they_were():
    x, y = RANDOM.normal(size=(200, 2)), RANDOM.normal(size=200)
    x[5, 1], y[8] = 1e9, 1e6
    with pytest.warns(fp.FitWarning) as caught:
        data = encoded(x, y, mask=np.arange(200) > 0)
    assert "y has 1 wild value (1e+06 in row 8" in str(caught[0].message)
    assert "column 1 has 1 wild value (1e+09 in row 5" in str(caught[1].message)
    rest = np.delete(data.x, 4, axis=0)
    np.testing.assert_array_equal(rest, np.delete(x, [0, 5], axis=0))
    np.testing.assert_array_equal(data.y, y[1:])
    assert rest[:, 1].max() < data.x[4, 1] < rest[:, 1].max() + 1.1 * np.ptp(rest[:, 1])
    with pytest.warns(fp.FitWarning) as caught:  # nothing alters a stated belief
        data = encoded_for(x, y, target=fp.targets.GP(fp.kernels.RBF()))
    assert "fitted as they are" in str(caught[1].message)
    np.testing.assert_array_equal(np.column_stack([data.x, data.y]), np.column_stack([x, y]))


def test_copies_a_boolean_target_and_missing_targets_each_get_a_warning():
    x = RANDOM.normal(size=(50, 2))
    with pytest.warns(fp.FitWarning, match="50 of the 100 rows are exact copies"):
        encoded(np.tile(x, (2, 1)), np.tile(x[:, 0], 2))
    encoded(
        RANDOM.integers(3, size=(500, 2)), RANDOM.integers(2, size=500)
    )  # these agree by chance
    with pytest.warns(fp.FitWarning, match='task="classification"'):
        fp.choose_recipe(x, pl.Series(x[:, 0] > 0))
    fp.choose_recipe(x, x[:, 0] > 0, task="regression")
    for y, task in (
        (pd.array([1.5, None] * 25), "regression"),
        (["a", None, "b", np.nan, "a"] * 10, "classification"),
    ):
        with pytest.warns(fp.FitWarning, match="y is missing in 2. rows, first in row 1"):
            data = encoded(x, pd.Series(y), task=task)
        np.testing.assert_array_equal(data.x, x[pd.Series(y).notna()])


def test_thousands_of_levels_get_effects_near_the_best_possible_and_no_row_sees_its_own_y():
    effects, levels = RANDOM.normal(size=3000), RANDOM.integers(3000, size=12_000)
    frame = pd.DataFrame(
        {"firm": [f"f{level}" for level in levels], "a": RANDOM.normal(size=12_000)}
    )
    y = effects[levels] + 3 * frame["a"] + RANDOM.normal(size=12_000)
    data = encoded(frame, y)
    assert data.x.shape[1] == 3
    counts = np.bincount(levels)[levels]
    best = np.sqrt(np.mean(counts / (counts + 1)))  # the posterior mean's, at these variances
    found = np.corrcoef(inputs(frame, data)[:, 1], effects[levels])[0, 1]
    assert found > best - 4.5 * (1 - best**2) / np.sqrt(3000)
    noise = RANDOM.normal(size=12_000)
    assert abs(np.corrcoef(encoded(frame, noise).x[:, 1], noise)[0, 1]) < 4.5 / np.sqrt(6000)


def test_a_number_gets_an_effect_for_each_value_only_if_it_acts_as_a_label():
    grid, places = np.linspace(0, 1, 100), RANDOM.integers(100, size=1500)
    x, noise = np.column_stack([grid[places], RANDOM.normal(size=1500)]), RANDOM.normal(size=1500)
    data = encoded(x, RANDOM.normal(size=100)[places] + noise)
    assert [own.column for own in data.scaler.encoder.pooled] == [0]
    np.testing.assert_array_equal(inputs(x.astype(np.float32), data)[:, 2:], inputs(x, data)[:, 2:])
    np.testing.assert_array_equal(inputs([[0.005, 0]], data)[:, 2:], [[0, 1]])
    for y in (noise, 3 * np.sin(40 * x[:, 0]) + noise):
        assert not encoded(x, y).scaler.encoder.pooled


def test_far_values_that_a_column_explains_are_a_group_and_stay():
    x, noise = RANDOM.uniform(size=(500, 3)), RANDOM.normal(size=500)
    groups = pd.DataFrame({"kind": np.arange(500) % 50, "a": x[:, 0]}).astype({"kind": "category"})
    for table, is_far in ((x, x[:, 1] > 0.97), (groups, groups["kind"].isin([3, 40]))):
        likelihood = fp.choose_recipe(table, 100 + 400 * is_far + noise).likelihood
        assert not len(getattr(likelihood, "outliers", ()))
