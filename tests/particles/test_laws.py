"""Laws with named parameters, against quadrature."""

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import KEY
from jax.experimental.ode import odeint
from scipy import stats
from scipy.special import logsumexp

import fprior_jax as fp
from fprior_jax.kernels import RBF
from fprior_jax.likelihoods import Gaussian
from fprior_jax.targets import GP, from_parameters, unknown

pytestmark = pytest.mark.filterwarnings("error::fprior_jax.FitWarning")
RANDOM = np.random.default_rng(0)
T = np.linspace(0, 5, 12)
Y = 20 + 60 * np.exp(-0.7 * T) + RANDOM.normal(0, 1.5, 12)
RATE, ROOM = (
    own.ravel() for own in np.meshgrid(np.linspace(0.2, 1.6, 281), np.linspace(5, 35, 201))
)
PRIOR = stats.lognorm(1).logpdf(RATE) + stats.norm(20, 5).logpdf(ROOM) + np.log(0.005 * 0.15)
CURVES = ROOM[:, None] + (80 - ROOM[:, None]) * np.exp(-RATE[:, None] * T)


def cooling(parameters, x):
    return parameters["room"] + (80 - parameters["room"]) * jnp.exp(-parameters["rate"] * x[:, 0])


@pytest.fixture(scope="module")
def law():
    return from_parameters(cooling, rate=dist.LogNormal(0, 1), room=stats.norm(20, 5))


def assert_like(model, logs, **values):
    """2,000 draws give a mean to 0.03 deviations, and a width to 2%."""
    weights = np.exp(logs - logsumexp(logs))
    for name, own in values.items():
        mean = weights @ own
        std, draws = np.sqrt(weights @ (own - mean) ** 2), model.hyperparameters[name]
        assert draws.mean() == pytest.approx(mean, abs=0.1 * std)
        assert draws.std() == pytest.approx(std, rel=0.1)
    assert model.log_evidence == pytest.approx(logsumexp(logs), abs=0.2)


def test_the_parameters_are_those_of_quadrature(law):
    model = fp.fit(KEY, T, Y, target=law, likelihood=Gaussian(1.5))
    assert_like(model, PRIOR + stats.norm(CURVES, 1.5).logpdf(Y).sum(1), rate=RATE, room=ROOM)
    rate, room = (model.hyperparameters[name] for name in ("rate", "room"))
    wanted = room + (80 - room) * np.exp(-9 * rate)
    np.testing.assert_allclose(model.predict([9.0]).functions[..., 0, 0], wanted, rtol=1e-5)
    assert "rate" in model.summary()


@pytest.mark.slow
def test_times_that_float32_cannot_tell_apart_give_the_same_parameters(tmp_path):
    def by_minutes(parameters, x):
        return cooling(parameters, (x - 19_783) * 1440)

    times = pd.DataFrame({"time": pd.Timestamp("2024-03-01") + pd.to_timedelta(T, "min")})
    law = from_parameters(by_minutes, rate=dist.LogNormal(0, 1), room=stats.norm(20, 5))
    model = fp.fit(KEY, times, Y, target=law, likelihood=Gaussian(1.5))
    assert_like(model, PRIOR + stats.norm(CURVES, 1.5).logpdf(Y).sum(axis=1), rate=RATE, room=ROOM)
    rate, room = (np.reshape(model.hyperparameters[name], (-1, 1)) for name in ("rate", "room"))
    fp.save(tmp_path / "model.npz", model)
    found = fp.load(tmp_path / "model.npz", target=law).predict(times).mean()
    np.testing.assert_allclose(found, np.mean(room + (80 - room) * np.exp(-rate * T), 0), 1e-4)


@pytest.mark.slow
def test_beside_an_unknown_part_every_chain_finds_the_frequency():
    def wave(parameters, x):
        return parameters["height"] * jnp.sin(parameters["rate"] * x[:, 0])

    x = RANDOM.uniform([0, -2], [10, 2], (150, 2))
    y = 2 * np.sin(4.3 * x[:, 0]) + np.abs(x[:, 1]) + 0.2 * RANDOM.normal(size=150)
    law = from_parameters(wave, height=stats.lognorm(1), rate=stats.uniform(0.5, 7.5))
    model = fp.fit(KEY, x, y, target=law + unknown(1), progress=False)
    error = 0.2 / np.linalg.norm(2 * x[:, 0] * np.cos(4.3 * x[:, 0]))  # by Fisher's information
    np.testing.assert_allclose(np.mean(model.hyperparameters["rate"], 1), 4.3, atol=4.5 * error)


@pytest.mark.slow
def test_a_discrepancy_is_integrated_out_and_survives_a_file(law, tmp_path):
    target = law + GP(RBF(2.0, 4.0))
    model = fp.fit(KEY, T, Y, target=target, likelihood=Gaussian(1.5))
    kernel = 4 * np.exp(-(np.subtract.outer(T, T) ** 2) / 8)
    logs = PRIOR + stats.multivariate_normal(Y, kernel + 2.25 * np.eye(12)).logpdf(CURVES)
    assert_like(model, logs, rate=RATE, room=ROOM)
    errors = np.exp(logs - logsumexp(logs)) @ (Y - CURVES)
    parts = model.components(T)
    wanted = kernel @ np.linalg.solve(kernel + 2.25 * np.eye(12), errors)
    assert np.all(np.abs(parts["RBF"].mean() - wanted) < 0.12 * parts["RBF"].std())
    total = sum(part.functions for part in parts.values())
    np.testing.assert_allclose(total, model.predict(T).functions, rtol=1e-5)
    assert model.components([50.0])["RBF"].std() == pytest.approx(2, rel=0.1)
    fp.save(tmp_path / "law.npz", model)
    loaded = fp.load(tmp_path / "law.npz", target=target)
    np.testing.assert_array_equal(loaded.predict(T).mean(), model.predict(T).mean())
    assert loaded.refit(KEY, T, Y).log_evidence == pytest.approx(model.log_evidence, abs=0.3)


@pytest.mark.slow
def test_each_mode_of_a_frequency_gets_its_weight_under_an_inferred_noise():
    def wave(parameters, x):
        return jnp.cos(parameters["rate"] * x[:, 0])

    t = np.arange(1.0, 16)  # at whole times, the rates 2, 2 pi - 2 and 2 pi + 2 look alike
    y = np.cos(2 * t) + RANDOM.normal(0, 0.2, 15)
    model = fp.fit(KEY, t, y, target=from_parameters(wave, rate=dist.Gamma(3.0, 0.8)))
    rate, noise = np.linspace(0.001, 20, 20_000), np.linspace(-3.5, 1, 46)
    squares = np.sum((np.cos(rate[:, None] * t) - y) ** 2, axis=1)[:, None]
    logs = -squares / 2 * np.exp(-2 * noise) - 15 * (noise + np.log(2 * np.pi) / 2)
    logs = logsumexp(logs + stats.norm(-1.5, 2).logpdf(noise), axis=1) + np.log(1e-4)
    logs += stats.gamma(3, scale=1.25).logpdf(rate)
    assert_like(model, logs, rate=rate)
    wanted = np.histogram(rate, [0, 3, 6, 9.5], weights=np.exp(logs - logsumexp(logs)))[0]
    found = np.histogram(model.hyperparameters["rate"], [0, 3, 6, 9.5])[0] / 2000
    np.testing.assert_allclose(found, wanted, atol=0.06)
    data = fp.to_arviz(model, t, y)
    assert "rate" in arviz.summary(data, var_names=["rate"]).index
    assert float(data.prior["rate"].mean()) == pytest.approx(3.75, abs=0.25)


@pytest.mark.slow
def test_an_ode_with_censored_rows_and_error_bars_agrees_too():
    def solved(parameters, x):
        def slope(heat, _):
            return parameters["rate"] * (parameters["room"] - heat)

        return odeint(slope, 80.0, jnp.append(-1e-6, x[:, 0]), rtol=1e-5, atol=1e-5)[1:]

    target = from_parameters(solved, rate=dist.LogNormal(0, 1), room=dist.Normal(20, 5))
    y, sides, bars = Y.clip(24, 70), 1 * (Y > 70) - (Y < 24), np.linspace(0, 2, 12)
    model = fp.fit(KEY, T, y, target=target, likelihood=Gaussian(1.0), censored=sides, y_std=bars)
    each = stats.norm(CURVES, np.hypot(1, bars))
    terms = np.select([sides > 0, sides < 0], [each.logsf(y), each.logcdf(y)], each.logpdf(y))
    assert_like(model, PRIOR + terms.sum(1), rate=RATE, room=ROOM)


@pytest.mark.slow
def test_counts_with_a_sampled_discrepancy_agree_with_importance_sampling():
    def growth(parameters, x):
        return parameters["rate"] * x[:, 0]

    counts, random = RANDOM.poisson(np.exp(0.4 * T)), np.random.default_rng(1)
    target = from_parameters(growth, rate=stats.norm(0.3, 0.3)) + GP(RBF(1.5, 0.1))
    model = fp.fit(KEY, T, counts, target=target, likelihood=fp.likelihoods.Poisson())
    rate, kernel = (
        random.normal(0.3, 0.3, 400_000),
        0.1 * np.exp(-(np.subtract.outer(T, T) ** 2) / 4.5),
    )
    f = rate[:, None] * T + random.multivariate_normal(0 * T, kernel, len(rate), method="eigh")
    assert_like(model, stats.poisson(np.exp(f)).logpmf(counts).sum(1) - np.log(len(f)), rate=rate)


@pytest.mark.slow
def test_a_life_test_with_no_failure_gives_a_bound():
    target = from_parameters(lambda p, x: p["level"] + 0 * x[:, 0], level=stats.norm(3, 4))
    options = {"censored": np.ones(12), "likelihood": fp.likelihoods.Weibull(1.0)}
    level = np.linspace(-5, 25, 3001)
    logs = stats.norm(3, 4).logpdf(level) - 120 * np.exp(-level) + np.log(0.01)
    assert_like(fp.fit(KEY, T, np.full(12, 10.0), target=target, **options), logs, level=level)


@pytest.mark.slow
def test_an_array_of_parameters_follows_a_column_of_levels():
    def by_site(parameters, x):
        return parameters["level"][x[:, 0].astype(int)] + parameters["shift"]

    frame, y = pd.DataFrame({"site": ["b", "a", "c"] * 4}), np.tile([2.0, 1, 3], 4)
    target = from_parameters(by_site, level=dist.Normal(jnp.zeros(3), 2), shift=1)
    model = fp.fit(KEY, frame, y, target=target, likelihood=Gaussian(0.4))
    with pytest.raises(ValueError, match="'site' has a new or a missing level in row 1"):
        model.predict(pd.DataFrame({"site": ["a", "z"]}))
    draws = model.hyperparameters["level"]
    np.testing.assert_allclose(draws.mean(axis=(0, 1)), np.arange(3) * 25 / 25.25, atol=0.025)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "truth"),
    [
        (dist.Gamma(0.5, 2.0), stats.gamma(0.5, scale=0.5)),
        (dist.Beta(2.0, 5.0), stats.beta(2, 5)),
        (dist.Uniform(1e6, 2e6), stats.uniform(1e6, 1e6)),
        (dist.HalfCauchy(1e-3), stats.halfcauchy(scale=1e-3)),
        (dist.TruncatedNormal(1.0, 2.0, low=0.0), stats.truncnorm(-0.5, np.inf, 1, 2)),
    ],
    ids=lambda own: type(own).__name__,
)
def test_a_prior_keeps_its_quantiles(prior, truth):
    shocks = np.linspace(-4, 4, 17)
    found = from_parameters(cooling, rate=prior).parameters(shocks[:, None])["rate"]
    np.testing.assert_allclose(stats.norm.ppf(truth.cdf(found)), shocks, atol=2e-3)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        (
            {"rate": 1.0, "room": stats.norm(), "spare": stats.norm()},
            "'spare', but law has no such",
        ),
        ({"rate": stats.norm(), "rooom": stats.norm()}, "'room', which has no prior"),
        ({"rate": stats.poisson(2), "room": 1.0}, "'rate' is discrete"),
        ({"rate": 1.0, "room": 2.0}, "needs a prior"),
        ({"rate": stats.norm(), "room": "warm"}, "room must be real"),
    ],
)
def test_priors_that_contradict_the_law_are_refused_at_once(priors, message, compiled):
    with pytest.raises(ValueError, match=message):
        fp.fit(KEY, T, Y, target=from_parameters(cooling, **priors))
    assert compiled["programs"] == 0


def test_a_law_that_cannot_forecast_or_that_reads_a_gap_is_refused(law):
    def from_the_first_point(parameters, x):
        return parameters["rate"] * (x[:, 0] - x[0, 0])

    with pytest.raises(ValueError, match="depends on the other points"):
        fp.fit(KEY, T, Y, target=from_parameters(from_the_first_point, rate=stats.norm()))
    with pytest.raises(ValueError, match="column 0, which has gaps"):
        fp.fit(KEY, np.where(T == 0, np.nan, T), Y, target=law)
    with pytest.raises(fp.FitWarning, match="days since 1970"):
        fp.fit(KEY, pd.Timestamp("2024-01-01") + pd.to_timedelta(pd.Series(T), "D"), Y, target=law)
    with pytest.raises(ValueError, match="add unknown"):
        fp.fit(KEY, T, Y, target=law, likelihood=fp.likelihoods.Heteroscedastic())
    assert law.sample(jax.random.key(1), [0.0], 3).ravel() == pytest.approx(80)
