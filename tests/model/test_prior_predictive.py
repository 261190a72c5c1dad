import numpy as np
import pytest
from helpers import KEY, LEVELS, QUERIES, TIMES, X, Y, assert_mean, draws_of, stated

import fprior_jax as fp
from fprior_jax.likelihoods import Gaussian
from fprior_jax.targets import GP

TARGET, RAW = GP(fp.kernels.RBF(1.5, 4.0), 30.0), 30 + 2 * LEVELS


@pytest.fixture(scope="module")
def model():
    return stated(TARGET, y=RAW, likelihood=Gaussian(0.2))


def test_it_is_the_target_plus_the_noise_before_and_after_sampling(model):
    unsampled = stated(TARGET, y=RAW, likelihood=Gaussian(0.2), prior_only=True)
    assert "from the prior alone" in unsampled.summary()
    for prediction in (unsampled.predict(QUERIES), model.prior_predictive(KEY, QUERIES)):
        assert_mean(draws_of(prediction), 30)
        assert_mean((draws_of(prediction) - 30) ** 2, 4)
        np.testing.assert_allclose(prediction.noise_std(), 0.2, rtol=1e-5)


def test_it_is_in_the_datas_units_though_the_prior_is_not(linear_model):
    draws = draws_of(linear_model.prior_predictive(KEY, X, num_draws=2000))
    standard = (X - X.mean(axis=0)) / X.std(axis=0)
    assert_mean((draws - Y.mean()) ** 2, Y.var() * (1 + np.mean(standard**2, axis=1)))


def test_the_plot_shows_its_interval_and_the_data(model):
    prediction = model.prior_predictive(KEY, QUERIES)
    ax = fp.plots.prior_predictive(QUERIES, prediction, data=(TIMES, RAW), num_lines=3)
    band, dots = ax.collections
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(prediction.interval()[1].max())
    np.testing.assert_allclose(dots.get_offsets(), np.column_stack([TIMES, RAW]))
    np.testing.assert_allclose(ax.lines[2].get_ydata(), draws_of(prediction)[2, QUERIES.argsort()])


def test_arviz_gets_the_prior_and_both_predictive_groups(model):
    data = fp.to_arviz(model, TIMES, RAW)
    assert_mean((data.prior["f"].values.reshape(-1, 30) - 30) ** 2, 4)
    for group in ("prior", "posterior"):
        noise = data[f"{group}_predictive"]["y"].values - data[group]["f"].values[..., 0]
        assert_mean(noise.ravel() ** 2, 0.04, precision=0.004)
