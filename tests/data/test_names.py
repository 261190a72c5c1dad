"""Whatever names and labels `fit` accepts are matched, saved and loaded whole."""

import datetime
import decimal
import enum
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import X, Y, assert_same, small_fit

import fprior_jax as fp

pytestmark = pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
Side = enum.Enum("Side", "LEFT RIGHT")
Grade = enum.IntEnum("Grade", "LOW HIGH")
NAMES = {
    "timestamps": pd.date_range("2020-03-01 00:00:00.000000001", periods=2),
    "zoned": pd.date_range("2020", periods=2, tz="Europe/Paris"),
    "intervals": pd.interval_range(0, 1, periods=2),
    "date intervals": pd.interval_range(pd.Timestamp("2020"), periods=2, closed="left"),
    "periods": pd.period_range("2020-01", periods=2, freq="M"),
    "durations": pd.to_timedelta([1, 2], unit="h"),
    "nan": [np.nan, 1.5],
    "missing": pd.Index([pd.NA, pd.NaT], dtype=object),
    "booleans": [True, False],
    "levels": pd.MultiIndex.from_tuples([("a", np.nan), ("b", 2.0)]),
    "dates": pd.Index([datetime.date(2020, 1, 1), datetime.timedelta(1)], dtype=object),
    "others": [b"\xff", decimal.Decimal("0.1")],
    "huge": [2**63, 2**64 + 1],
    "integer enum": pd.Index(list(Grade), dtype=object),
}


def reloaded(result, folder):
    fp.save(folder / "saved.npz", result)
    return fp.load(folder / "saved.npz")


@pytest.mark.parametrize("kind", NAMES)
def test_column_names_of_any_class_are_matched_and_saved(kind, linear_model, tmp_path):
    frame = pd.DataFrame(X, columns=NAMES[kind])
    model, expected = small_fit(frame), linear_model.predict(X).mean()
    loaded = reloaded(model, tmp_path)
    assert_same(loaded, model)
    assert loaded.scaler.columns == model.scaler.columns
    for each in (model, loaded, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(each.predict(frame.iloc[:, ::-1]).mean(), expected, rtol=1e-5)
    with pytest.raises(ValueError, match="but the model was fitted on"):
        loaded.predict(pd.DataFrame(X, columns=["a", "b"]))


def test_a_name_of_a_users_own_class_is_matched_by_how_it_prints(tmp_path):
    frame = pd.DataFrame(X, columns=list(Side))
    scaler = reloaded(fp.model.Scaler.of(frame, frame), tmp_path)
    assert repr(scaler.columns) == repr(tuple(Side))
    np.testing.assert_allclose(scaler.transform_y(frame.iloc[:, ::-1]), scaler.transform_x(X))


@pytest.mark.parametrize(
    "classes", [(2**63, 2**63 + 1), (-1, 2**63 + 1), (1, 2**70), tuple(Grade)], ids=str
)
def test_labels_of_any_size_come_back_exactly(classes, tmp_path):
    labels = [classes[int(high)] for high in X[:, 0] > 0.3]
    model = reloaded(small_fit(y=labels, likelihood=fp.likelihoods.Bernoulli()), tmp_path)
    assert model.classes.tolist() == list(classes)
    prediction = model.predict(X)
    assert prediction.labels().tolist() == [classes[i] for i in prediction.probs().argmax(axis=1)]
    assert np.isfinite(prediction.log_prob(labels)).all()
    if classes[1] > 2**31:
        with pytest.raises(TypeError, match="too large for JAX"):
            jax.eval_shape(lambda: model.predict(X).labels())


def test_a_masked_array_keeps_its_mask_and_a_masked_label_is_missing(tmp_path):
    masked = np.ma.MaskedArray([1, 2, 3], [False, True, False], fill_value=-9)
    loaded = reloaded({"values": masked}, tmp_path)["values"]
    assert loaded.filled().tolist() == [1, -9, 3]
    assert loaded.data.tolist() == [1, 2, 3]
    with pytest.warns(fp.FitWarning, match="y is missing in 1 row, first in row 3"):
        small_fit(
            y=np.ma.MaskedArray(Y > 0, np.arange(24) == 3), likelihood=fp.likelihoods.Bernoulli()
        )
