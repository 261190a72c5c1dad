"""A stated part plus an unknown one."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import KEY
from scipy import stats

import fprior_jax as fp
from fprior_jax.kernels import Periodic, Same
from fprior_jax.targets import GP, from_parameters, unknown

pytestmark = pytest.mark.filterwarnings("error::fprior_jax.FitWarning")
RANDOM = np.random.default_rng(0)
DAYS = np.r_[:200, 2000:2040]
FRAME = pd.DataFrame(
    {
        "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(DAYS, "D"),
        "temp": RANDOM.uniform(0, 30, 240),
        "sky": RANDOM.choice(["sun", "rain"], 240),
    }
)
SEASON = 20 * np.sin(2 * np.pi * DAYS / 7)
WEATHER = np.where(FRAME.sky == "sun", 3, 1) * np.maximum(FRAME.temp - 15, 0)
Y, OLD, NEW = (5000 + SEASON + WEATHER + RANDOM.normal(0, 2, 240))[:200], np.s_[:200], np.s_[200:]
WEEKLY = GP(Periodic(7.0, 1.0, 400.0).on("date"))


@pytest.fixture(scope="module")
def model():
    return fp.fit(KEY, FRAME[OLD], Y, target=WEEKLY + unknown(), progress=False)


@pytest.mark.slow
def test_the_season_goes_on_and_the_unknown_part_is_learned(model):
    prediction, parts = model.predict(FRAME[NEW]), model.components(FRAME[NEW])
    errors = prediction.mean() - (5000 + SEASON + WEATHER)[NEW]
    assert np.sqrt(np.mean(errors**2)) < 1.2  # the noise is 2
    assert np.median(prediction.noise_std()) == pytest.approx(2, rel=0.2)
    assert np.std(parts["Periodic(date)"].mean() - SEASON[NEW]) < 0.7
    total = sum(part.functions for part in parts.values())
    np.testing.assert_allclose(total, prediction.functions, rtol=1e-6)
    assert model.log_evidence is None
    assert "unknown()" in model.summary()


@pytest.mark.slow
def test_only_the_unknown_part_returns_to_its_prior(model):
    far = FRAME[NEW].assign(temp=500.0)
    parts, near = model.components(far), model.components(FRAME[NEW])
    np.testing.assert_array_equal(parts["Periodic(date)"].mean(), near["Periodic(date)"].mean())
    assert np.std(model.predict(far).mean() - SEASON[NEW]) < 1
    assert np.all(model.predict(far).epistemic_std() > Y.std())


@pytest.mark.slow
def test_it_survives_a_file_and_takes_gaps_and_new_levels(model, tmp_path):
    fp.save(tmp_path / "sum.npz", model)
    odd = FRAME[NEW].assign(temp=np.nan, sky="snow")
    loaded = fp.load(tmp_path / "sum.npz").predict(odd)
    np.testing.assert_array_equal(loaded.mean(), model.predict(odd).mean())
    assert np.std(loaded.mean() - SEASON[NEW]) < 1
    assert np.all(loaded.epistemic_std() > 0.5 * WEATHER.std())


@pytest.mark.slow
def test_a_law_a_kernel_and_the_unknown_share_one_posterior_under_a_stated_noise():
    def weekly(parameters, x):
        return parameters["height"] * jnp.sin(2 * np.pi * x[:, 0] / 7)

    frame = FRAME.assign(date=DAYS, shop=np.array([*"abcd"])[DAYS % 4])[OLD]
    target = from_parameters(weekly, height=stats.norm(0, 30)) + GP(Same(25.0).on("shop"))
    options = {"likelihood": fp.likelihoods.Gaussian(2.0), "progress": False}
    model = fp.fit(
        KEY, frame, Y + 4 * (frame.shop == "a"), target=target + unknown("temp", "sky"), **options
    )
    height = model.hyperparameters["height"]
    assert height.mean() == pytest.approx(20, abs=0.7)
    assert height.std() == pytest.approx(0.2, rel=0.3)  # 2 sqrt(2 / 200)
    shops = model.components(frame[:4])["Same(shop)"].mean()
    assert shops[0] - shops[1:].mean() == pytest.approx(4, abs=1)


@pytest.mark.slow
def test_an_unknown_period_is_found_beside_the_unknown_part():
    season = fp.targets.HierarchicalGP(
        Periodic(6.95, 1.0, 400.0).on("date"), spread={"period": 0.01}
    )
    model = fp.fit(KEY, FRAME[:160], Y[:160], target=season + unknown(), progress=False)
    assert np.std(model.components(FRAME[160:200])["Periodic(date)"].mean() - SEASON[160:200]) < 1.2


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: WEEKLY + unknown("wind"), {}, "unknown names 'wind'"),
        (lambda: WEEKLY + unknown() + unknown("temp"), {}, "only one unknown"),
        (lambda: WEEKLY + fp.targets.vague_gp(2), {}, "add fp.targets.unknown"),
        (lambda: WEEKLY + unknown(), {"monotonic": {"temp": 1}}, "monotonic does not combine"),
        (lambda: WEEKLY + unknown(), {"columns": {"date": "ignore"}}, "ignores 'date'"),
    ],
)
def test_contradictions_are_refused_before_anything_compiles(make, options, message, compiled):
    with pytest.raises(ValueError, match=message):
        fp.fit(KEY, FRAME[OLD], Y, target=make(), **options)
    assert compiled["programs"] == 0


def test_unknown_takes_the_columns_that_no_kernel_is_on():
    def inputs(target, frame=FRAME):
        recipe = fp.choose_recipe(frame[OLD], Y, target=target)
        return recipe.network.input_shape[0]

    assert inputs(WEEKLY + unknown()) == 2
    assert inputs(unknown("temp") + WEEKLY) == inputs(unknown("temp")) == 1
    assert inputs(WEEKLY + unknown(), FRAME[["date"]]) == 3  # with its time of week
