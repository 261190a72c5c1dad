"""Kernels over a table's columns, against a GP written out in NumPy."""

import datetime
import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import KEY
from scipy import stats

import fprior_jax as fp
from fprior_jax.kernels import RBF, Linear, Matern32, Periodic, Same
from fprior_jax.targets import GP, HierarchicalGP

pytestmark = pytest.mark.filterwarnings("error::fprior_jax.FitWarning")
RANDOM = np.random.default_rng(0)
DAYS, TEMP = RANDOM.permutation(100), RANDOM.normal(15, 6, 100)
SHOPS = np.array(["north", "south", "west"])[RANDOM.integers(3, size=100)].astype(object)
SHOPS[-3:] = "new", "newer", "new"
FRAME = pd.DataFrame(
    {"shop": SHOPS, "date": pd.Timestamp("2024-03-01") + pd.to_timedelta(DAYS, "D"), "temp": TEMP}
)
TERMS = {
    "Periodic(date)": 100 * np.exp(-2 * np.sin(np.pi * np.subtract.outer(DAYS, DAYS) / 7) ** 2),
    "RBF(temp)": 400 * np.exp(-(np.subtract.outer(TEMP, TEMP) ** 2) / 128),
    "Same(shop)": 25.0 * np.equal.outer(SHOPS, SHOPS),
}
WHOLE, NOISE, OLD, NEW = sum(TERMS.values()), 3.0, np.s_[:80], np.s_[80:]
Y = RANDOM.multivariate_normal(np.full(100, 220), WHOLE + NOISE**2 * np.eye(100))[OLD]
KERNEL = Periodic(7.0, 1.0, 100.0).on("date") + RBF(8.0, 400.0).on("temp") + Same(25.0).on("shop")
TARGET = GP(KERNEL, 220.0)


def exact(term, whole=WHOLE):
    gain = np.linalg.solve(whole[OLD, OLD] + NOISE**2 * np.eye(80), term[OLD, NEW]).T
    return gain @ (Y - 220), np.sqrt(np.diag(term[NEW, NEW] - gain @ term[OLD, NEW]))


def evidence(whole=WHOLE, noise=NOISE):
    return stats.multivariate_normal(
        np.full(80, 220), whole[OLD, OLD] + noise**2 * np.eye(80)
    ).logpdf(Y)


def fitted(x=FRAME[OLD], target=TARGET, **options):
    options = {"likelihood": fp.likelihoods.Gaussian(NOISE)} | options
    return fp.fit(KEY, x, Y, target=target, progress=False, **options)


def assert_exact(prediction, mean, std):
    # The inducing points may lose a thousandth of a nat, which moves a mean by 0.03 deviations.
    assert np.all(np.abs(prediction.mean() - mean) < 0.03 * std)
    np.testing.assert_allclose(prediction.epistemic_std(), std, rtol=0.01)


@pytest.fixture(scope="module")
def model():
    return fitted()


def test_a_kernel_sees_its_own_columns_of_any_table():
    for table in (FRAME, FRAME[["temp", "shop", "date"]], pl.DataFrame(FRAME.to_dict("list"))):
        np.testing.assert_allclose(KERNEL(table), WHOLE, rtol=1e-3)
    np.testing.assert_allclose(KERNEL(FRAME[OLD], FRAME[NEW]), WHOLE[OLD, NEW], rtol=1e-3)


@pytest.mark.parametrize(
    "kernel",
    [
        RBF({"temp": 8.0, "date": pd.Timedelta(weeks=2)}),
        RBF(pd.Series({"temp": 8.0, "date": 14.0})),
        RBF([8.0, datetime.timedelta(days=14)]).on("temp", "date"),
        RBF([np.timedelta64(336, "h"), 8.0]).on(1, -1),
        RBF(14.0).on("date") * RBF(8.0).on("temp"),
    ],
    ids=["dict", "series", "timedelta", "positions", "product"],
)
def test_lengthscales_go_with_their_columns(kernel):
    squares = np.subtract.outer(DAYS, DAYS) ** 2 / 196 + np.subtract.outer(TEMP, TEMP) ** 2 / 64
    np.testing.assert_allclose(kernel(FRAME), np.exp(-squares / 2), atol=1e-5)


def test_fit_and_condition_give_the_exact_posterior_and_evidence(model):
    mean, std = exact(WHOLE)
    conditioned = TARGET.condition(FRAME[OLD], Y, NOISE)
    for own in (model, conditioned):
        assert_exact(own.predict(FRAME[NEW].iloc[:, ::-1]), 220 + mean, std)
    assert model.log_evidence == pytest.approx(evidence(), abs=0.01)
    assert conditioned.log_evidence() == pytest.approx(evidence(), abs=0.01)


def test_each_component_is_exact_and_their_draws_add_up(model):
    parts = model.components(FRAME[NEW])
    assert list(parts) == [*TERMS, "mean"]
    for name, term in TERMS.items():
        mean, std = exact(term)
        assert_exact(parts[name], mean, std)
        np.testing.assert_allclose(parts[name].interval(0.9)[1], mean + 1.645 * std, atol=0.3)
    np.testing.assert_allclose(parts["mean"].interval(0.9), 220, rtol=1e-6)
    total = sum(part.functions for part in parts.values())
    np.testing.assert_allclose(total, model.predict(FRAME[NEW]).functions, atol=1e-3)


def test_two_rows_of_a_new_level_share_their_effect_and_two_new_levels_do_not(model):
    draws = model.components(FRAME[NEW])["Same(shop)"].functions.reshape(400, -1)[:, -3:]
    assert np.corrcoef(draws.T)[0, 2] > 0.99
    assert abs(np.corrcoef(draws.T)[0, 1]) < 0.4  # 400 draws of 85 random waves


@pytest.mark.slow
def test_a_row_with_a_gap_stands_at_the_median_with_the_variance_that_its_column_adds():
    gaps = np.isin(np.arange(100), [3, 17, 40])
    present = TEMP[OLD][~gaps[OLD]]
    temp = np.where(gaps, np.median(present), TEMP)
    others = np.quantile(present, (np.arange(8) + 0.5) / 8, method="nearest")
    doubt = 800 * np.mean(1 - np.exp(-((others - np.median(present)) ** 2) / 128))
    own = 400 * np.exp(-(np.subtract.outer(temp, temp) ** 2) / 128) + np.diag(doubt * gaps)
    whole, frame = WHOLE - TERMS["RBF(temp)"] + own, FRAME.assign(temp=np.where(gaps, np.nan, TEMP))
    model, conditioned = fitted(frame[OLD]), TARGET.condition(frame[OLD], Y, NOISE)
    mean, std = exact(whole, whole)
    assert_exact(model.predict(frame[NEW]), 220 + mean, std)
    assert model.log_evidence == pytest.approx(evidence(whole), abs=0.01)
    new = frame[NEW].assign(temp=np.where(np.arange(20) < 5, np.nan, TEMP[NEW]))
    wanted = conditioned.predict(new)
    assert_exact(model.predict(new), wanted.mean(), wanted.epistemic_std())
    assert np.all(wanted.epistemic_std()[:5] > 2 * std[:5])
    np.testing.assert_allclose(wanted.epistemic_std()[5:], std[5:], rtol=1e-3)


@pytest.mark.slow
def test_the_evidence_integrates_over_the_noise_and_over_a_kernels_parameters():
    shocks = np.linspace(-3, 5, 401)
    fits = [evidence(noise=np.exp(-1.5 + 2 * z) * Y.std()) for z in shocks]
    wanted = np.log(np.trapezoid(np.exp(fits + stats.norm.logpdf(shocks)), shocks))
    assert fitted(likelihood=None).log_evidence == pytest.approx(wanted, abs=0.02)
    shocks = np.linspace(-5, 5, 101)
    fits = [evidence(WHOLE + np.expm1(z) * TERMS["Same(shop)"]) for z in shocks]
    wanted = np.log(np.trapezoid(np.exp(fits + stats.norm.logpdf(shocks)), shocks))
    model = fitted(target=HierarchicalGP(KERNEL, 220.0, spread={"right.variance": 1.0}))
    assert model.log_evidence == pytest.approx(wanted, abs=0.1)  # 400 draws
    assert model.hyperparameters["right.variance"].std() > 5


@pytest.mark.slow
def test_a_saved_or_refitted_model_keeps_its_columns(model, tmp_path):
    fp.save(tmp_path / "model.npz", model)
    wanted = model.predict(FRAME[NEW]).mean()
    for own in (fp.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(own.predict(FRAME[NEW]).mean(), wanted)
    jitted = jax.jit(lambda codes: model.predict(codes).mean())(model.encode(FRAME[NEW]))
    np.testing.assert_allclose(jitted, wanted, rtol=1e-4)
    y = np.r_[Y, wanted + 1]
    again, exact = model.refit(KEY, FRAME, y).predict(FRAME), TARGET.condition(FRAME, y, NOISE)
    assert_exact(again, exact.predict(FRAME).mean(), exact.predict(FRAME).epistemic_std())


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 20_240_001, 10**15])
def test_a_mixed_model_on_numbered_subjects_is_exact(first):
    steps = np.array([0, 1, 2, 10**7 * (first > 10**9) + 3])
    subject, time = first + steps[DAYS % 4], TEMP / 10
    same = np.equal.outer(subject, subject)
    whole = 100 + 30 * np.outer(time, time) + same * (25 + 9 * np.outer(time, time))
    kernel = 100 + Linear(1.0, 30.0).on("t") + Same().on("who") * (25 + Linear(1.0, 9.0).on("t"))
    frame = pd.DataFrame({"who": subject, "note": "unused", "t": time})
    model = fp.fit(
        KEY, frame[OLD], Y, target=GP(kernel, 220.0), likelihood=fp.likelihoods.Gaussian(30.0)
    )
    gain = np.linalg.solve(whole[OLD, OLD] + 900 * np.eye(80), whole[OLD, NEW]).T
    std = np.sqrt(np.diag(whole[NEW, NEW] - gain @ whole[OLD, NEW]))
    assert_exact(model.predict(frame[NEW][["t", "who"]]), 220 + gain @ (Y - 220), std)


@pytest.mark.slow
def test_known_values_follow_their_levels_into_the_data():
    known = pd.DataFrame({"shop": ["west"], "date": FRAME.date[:1], "temp": [20.0]})
    model = fitted(target=TARGET.condition(known, [230.0], 1e-2), likelihood=None)
    assert model.predict(known).mean() == pytest.approx(230, abs=0.03)
    assert model.predict(known.assign(shop="north")).epistemic_std() > 0.3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The chains disagree")
def test_a_corrected_network_gets_the_same_posterior():
    model, (mean, std) = fitted(hidden=(8,)), exact(WHOLE)
    prediction = model.predict(FRAME[NEW])
    assert np.sqrt(np.mean(((prediction.mean() - 220 - mean) / std) ** 2)) < 0.25
    assert np.mean(prediction.epistemic_std() / std) == pytest.approx(1, abs=0.15)
    total = sum(part.functions for part in model.components(FRAME[NEW]).values())
    np.testing.assert_allclose(total, prediction.functions, atol=1e-2)


def test_a_trend_in_dates_counts_from_the_first_and_a_length_of_time_keeps_its_unit():
    for kernel, table in ((Linear(10.0).on("date"), FRAME), (Linear(10.0), FRAME.date)):
        np.testing.assert_allclose(kernel(table), np.outer(DAYS, DAYS) / 100, atol=1e-4)
    weekly = Periodic(pd.Timedelta(hours=168))
    assert weekly.period == 7
    with pytest.raises(ValueError, match="length of time, but with standardize"):
        fitted(target=GP(weekly.on("date")), standardize=True)


@pytest.mark.slow
def test_a_kernel_of_your_own_on_a_column_survives_a_file(tmp_path):
    class Rough(fp.kernels.Kernel):
        size: float = 400.0

        def evaluate(self, x, z):
            return self.size * jax.numpy.exp(-abs(x - z).sum() / 8)

    target = GP(Rough().on("temp") + Same(25.0).on("shop"), 220.0)
    model = fitted(target=target, likelihood=None)
    fp.save(tmp_path / "own.npz", model)
    loaded = fp.load(tmp_path / "own.npz", target=target)
    np.testing.assert_array_equal(loaded.predict(FRAME).mean(), model.predict(FRAME).mean())


def test_the_sum_of_two_gps_is_a_gp():
    first = HierarchicalGP(RBF(), 1.0, spread={"variance": 0.5})
    both = GP(Matern32(), lambda x: x[:, 0]) + first + GP(Linear())
    assert {k: v for k, v in both.spread.items() if v} == {"left.right.variance": 0.5}
    assert both.mean(np.array([[2.0]])) == 3
    assert (
        sum([GP(RBF(), 1.0), GP(Linear(), 2.0)]).condition([0.0], [3.0], 1.0).predict([5.0]).mean()
        == 3
    )


@pytest.mark.parametrize(
    ("kernel", "columns", "message"),
    [
        (Periodic(7.0) + RBF(8.0), ["date", "temp"], "unclear.*Periodic.*'date'.*'temp'"),
        (Periodic(7.0).on("date") + RBF(), ["date", "temp"], "unclear.*RBF.*'date'.*'temp'"),
        (RBF([1.0, 8.0]), ["shop", "temp"], "levels of 'shop' have no distances"),
        (RBF().on("shop"), ["shop", "temp"], r"Same\(\).on\('shop'\)"),
        (Same(), ["shop", "temp"], "unclear.*Same"),
        (RBF([1.0, 2.0]).on("temp"), ["date", "temp"], "2 lengthscales.*'temp'"),
        (RBF().on("tmep"), ["date", "temp"], r"'tmep'.*\['date', 'temp'\]"),
        (RBF({"wind": 1.0}), ["date", "temp"], "'wind'"),
        (RBF(pd.Timedelta(days=7)).on("temp"), ["date", "temp"], "length of time for 'temp'"),
        (RBF().on(2), ["date", "temp"], "position from 0 to 1"),
    ],
)
def test_a_kernel_whose_columns_are_in_doubt_is_refused_at_once(kernel, columns, message, compiled):
    with pytest.raises(ValueError, match=message):
        fitted(FRAME[OLD][columns], GP(kernel))
    with pytest.raises(ValueError, match=message):
        GP(kernel).condition(FRAME[OLD][columns], Y, 1.0)
    assert compiled["programs"] == 0


def test_dates_text_and_gaps_can_be_plotted(model):
    frame = FRAME[NEW].assign(temp=np.where(np.arange(20) == 4, np.nan, TEMP[NEW]))
    prediction, parts = model.predict(FRAME[NEW]), model.components(FRAME[NEW])
    ax = fp.plots.predictive(frame.date, prediction, data=(FRAME.date[OLD], Y))
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), np.sort(frame.date.to_numpy()))
    assert len(fp.plots.predictive(frame.temp, prediction).lines[0].get_xdata()) == 19
    panels = fp.plots.components(FRAME[NEW], parts)
    assert [own.get_xlabel() for own in panels] == ["date", "temp", "shop"]
    y = prediction.mean() + np.linspace(-7, 7, 20) * prediction.std()
    scores = fp.plots.residuals(prediction, y, x=np.arange(20)).collections[0].get_offsets()[:, 1]
    np.testing.assert_allclose(scores, np.linspace(-7, 7, 20), atol=0.01)
