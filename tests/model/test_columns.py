"""Every column stays in, and the posterior finds which matter, and in how much detail."""

import numpy as np
import pytest
from helpers import KEY
from sklearn import linear_model
from statsmodels import datasets

import fprior_jax as fp

pytestmark = pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")


def fitted(x, y, **options):
    return fp.fit(KEY, x, y, progress=False, **options)


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_table_keeps_every_column_and_leans_to_a_few_only_if_few_matter(seed):
    random = np.random.default_rng(seed)
    x, noise = random.normal(size=(60, 300)), 0.1 * random.normal(size=60)
    sparse = fp.choose_recipe(x, x[:, [3, 70, 200]] @ [2, -1.5, 1] + noise)
    assert sparse.scaler.encoder.keeps_columns
    assert np.flatnonzero(sparse.scales.leanings > 1).tolist() == [3, 70, 200]
    assert "a quick GP favours input 3, input 70, input 200" in " ".join(repr(sparse).split())
    x += random.normal(size=(60, 1))
    assert np.ptp(fp.choose_recipe(x, x.mean(axis=1) + noise).scales.leanings) < 1


@pytest.mark.slow
def test_a_wide_table_comes_near_the_lasso():
    random = np.random.default_rng(0)
    x = random.normal(size=(550, 500))
    y = x[:, :3] @ [2, -1.5, 1] + 0.1 * random.normal(size=550)
    lasso = linear_model.LassoCV().fit(x[:50], y[:50]).predict(x[50:])
    prediction = fitted(x[:50], y[:50]).predict(x[50:])
    assert fp.metrics.rmse(prediction, y[50:]) < 1.5 * np.sqrt(np.mean((lasso - y[50:]) ** 2))


@pytest.mark.slow
@pytest.mark.parametrize("count", [49, 50])
def test_a_product_of_two_columns_is_found_among_many(count):
    random = np.random.default_rng(0)
    x = random.normal(size=(600, count))
    x[:, 1:3] = np.sign(x[:, 1:3])
    signal = 2 * x[:, 0] + 1.5 * x[:, 1] * x[:, 2]
    model = fitted(x[:100], (signal + 0.15 * random.normal(size=600))[:100])
    assert fp.metrics.rmse(model.predict(x[100:]), signal[100:]) < 0.15
    assert set(np.argsort(model.network.scales(model.posterior.draw()))[-3:]) == {0, 1, 2}


@pytest.mark.slow
def test_fine_detail_is_resolved_and_its_parts_serve_again(tmp_path):
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, (1300, 2))
    y = np.exp(np.sin(12 * x[:, 0]) + x[:, 1] + 0.1 * random.normal(size=1300))
    fp.save(tmp_path / "model.npz", fitted(x[:300], y[:300], effort=0.4))
    model = fp.load(tmp_path / "model.npz")
    assert np.std(np.log(model.predict(x[300:]).quantile(0.5) / y[300:])) < 0.25
    assert "cosines, for the rank of input 0, input 1" in model.summary()
    for part, values in (({"prior": model.prior}, y), ({"network": model.network}, np.log(y))):
        again = fitted(x[:300], values[:300], match=False, effort=0.01, **part)
        assert again.network.layout == model.network.layout


@pytest.mark.slow
@pytest.mark.parametrize("length", [114, 117, 120])
def test_the_next_value_of_a_season_is_in_its_interval(length):
    t = np.arange(length + 1.0)
    signal = 100 + t + 15 * np.sin(2 * np.pi * t / 12)
    y = signal + np.random.default_rng(0).normal(size=len(t))
    low, high = fitted(t[:-1], y[:-1]).predict(t).interval(0.9)
    assert low[-1] < signal[-1] < high[-1]
    assert np.median(high - low) < 2 * 3.29  # twice that of the noise alone


@pytest.mark.slow
def test_refits_forecast_each_next_year_of_sunspots():
    years, spots = datasets.sunspots.load_pandas().data.to_numpy()[-112:].T
    model, hits = fitted(years[:98], spots[:98]), []
    for end in range(98, 112):
        low, high = model.predict(years[end : end + 1]).interval(0.9)
        hits.append(low.item() <= spots[end] <= high.item())
        model = model.refit(KEY, years[: end + 1], spots[: end + 1], progress=False)
    assert sum(hits) >= 10  # which a coverage of 90% misses once in a hundred
