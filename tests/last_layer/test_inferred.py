"""Unknown kernels, and likelihoods that are not Gaussian, against quadrature."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, LEVELS, QUERIES, SMOOTH, TIMES, assert_mean, draws_of, stated
from scipy import optimize, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import fprior_jax as fp
from fprior_jax import kernels as k
from fprior_jax import likelihoods
from fprior_jax._core.numerics import LOG_NOISE_STD
from fprior_jax._gp.blocks import blocks_of
from fprior_jax._gp.evidence import Evidence, _loss
from fprior_jax.targets import GP, HierarchicalGP

pytestmark = pytest.mark.filterwarnings("error::fprior_jax.FitWarning")


def exact(lengthscale, y=LEVELS):
    regressor = GaussianProcessRegressor(sk.RBF(lengthscale), alpha=0.01, optimizer=None)
    return regressor.fit(TIMES[:, None], y)


@pytest.mark.parametrize("guess", [0.5, 4.5])
def test_a_lengthscale_has_its_exact_posterior_and_the_forecast_averages_over_it(guess):
    target = HierarchicalGP(k.RBF(guess), spread={"lengthscale": 1.0})
    model = stated(target, likelihood=likelihoods.Gaussian(0.1))
    logs = np.linspace(-1.5, 2, 120)
    fits = [exact(scale) for scale in np.exp(logs)]
    weights = np.exp([fit.log_marginal_likelihood() for fit in fits])
    weights *= stats.norm.pdf(logs, np.log(guess))
    centre = np.average(logs, weights=weights)
    found = np.log(model.hyperparameters["lengthscale"])  # each chain is a stretch of one chain
    assert_mean(found.mean(axis=1), centre, precision=0.1)
    variance = np.average((logs - centre) ** 2, weights=weights)
    assert_mean(np.mean((found - centre) ** 2, axis=1), variance)
    np.testing.assert_allclose(model.hyperparameters["variance"], 1)

    means, spreads = np.array([fit.predict(QUERIES[:, None], True) for fit in fits]).swapaxes(0, 1)
    mean = np.average(means, 0, weights)
    spread = np.sqrt(np.average(spreads**2 + (means - mean) ** 2, 0, weights))
    assert np.sqrt(np.mean(((model.predict(QUERIES).mean() - mean) / spread) ** 2)) < 0.1
    assert "lengthscale" in model.summary()


@pytest.mark.slow
def test_the_parts_of_a_sum_have_names_and_a_pin_holds_under_every_kernel():
    spread = {"variance": 1.0, "left.lengthscale": 1.0}
    target = HierarchicalGP(k.RBF(1.0) + k.Linear(variance=0.1), spread=spread)
    model = stated(target.condition([5.0], [-1.0], 1e-3))
    varies = {name for name, draws in model.hyperparameters.items() if np.ptp(draws)}
    assert varies == {"left.lengthscale", "left.variance", "right.variance", "noise_std"}
    low, high = np.quantile(model.hyperparameters["noise_std"], [0.005, 0.995])
    assert low < 0.1 < high < 0.25
    assert np.abs(draws_of(model.predict([5.0])) + 1).max() < 5e-3


_random = np.random.default_rng(0)
EXPOSURE = _random.uniform(1, 20, 30)
COUNTS = _random.poisson(2 * EXPOSURE)
CASES = {
    "Poisson": (
        {"likelihood": likelihoods.Poisson(), "y": COUNTS, "exposure": EXPOSURE},
        lambda f: stats.poisson.logpmf(COUNTS, EXPOSURE * np.exp(f)),
    ),
    "NegativeBinomial": (
        {"likelihood": likelihoods.NegativeBinomial(0.5), "y": COUNTS, "exposure": EXPOSURE},
        lambda f: stats.nbinom.logpmf(COUNTS, 2, 2 / (2 + EXPOSURE * np.exp(f))),
    ),
    "Bernoulli": (
        {"y": LEVELS > 0, "task": "classification"},
        lambda f: stats.bernoulli.logpmf(LEVELS > 0, stats.logistic.cdf(f)),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_constant_has_the_posterior_of_a_quadrature_under_other_likelihoods(name):
    options, log_likelihood = CASES[name]
    model = stated(GP(k.Constant(0.25), 0.3), num_chains=16, **options)
    grid = np.linspace(-2, 4, 3000)
    logs = log_likelihood(grid[:, None]).sum(axis=1) + stats.norm.logpdf(grid, 0.3, 0.5)
    weights = np.exp(logs - logs.max())
    mean = np.average(grid, weights=weights)
    spread = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
    outputs = model.posterior._outputs(model.network._inputs(np.array([[3.0]])))[0]
    scores = (np.reshape(outputs, (16, -1)) - mean) / spread
    assert_mean(scores.mean(axis=1), 0, precision=0.25)
    assert_mean(np.mean(scores**2, axis=1), 1, precision=0.4)


@pytest.mark.slow
def test_chains_on_the_last_layer_find_the_exact_gp():
    class Disguised(likelihoods.Gaussian):
        is_conjugate = False

    model = stated(likelihood=Disguised(0.1), num_chains=16)
    assert not model.posterior.exact
    mean, spread = exact(1.5).predict(QUERIES[:, None], return_std=True)
    scores = (model.predict(QUERIES).functions[..., 0] - mean) / spread
    assert_mean(scores.mean(axis=(1, 2)), 0, precision=0.1)
    assert_mean(np.mean(scores**2, axis=(1, 2)), 1, precision=0.15)


@pytest.mark.slow
def test_counts_under_an_unknown_kernel_recover_their_rate_and_dispersion():
    random, x = np.random.default_rng(0), np.linspace(0, 10, 400)
    exposure = random.uniform(0.5, 5, 400)
    y = random.negative_binomial(4, 4 / (4 + exposure * np.exp(2 + np.sin(x))))
    options = {"likelihood": likelihoods.NegativeBinomial(), "exposure": exposure}
    model = stated(HierarchicalGP(k.RBF(4.0), 2.0), x, y, **options)
    low, high = np.quantile(model.hyperparameters["dispersion"], [0.005, 0.995])
    assert 0.1 < low < 0.25 < high < 0.5
    draws = draws_of(model.predict(x))
    assert np.abs((draws.mean(axis=0) - 2 - np.sin(x)) / draws.std(axis=0)).max() < 4
    assert draws.std(axis=0).mean() < 0.12


def test_positive_amounts_get_the_exact_gp_of_their_logarithms():
    model = stated(SMOOTH, y=np.exp(LEVELS), likelihood=likelihoods.LogNormal(0.1))
    mean, spread = exact(1.5).predict(QUERIES[:, None], return_std=True)
    law, prediction = stats.lognorm(np.hypot(spread, 0.1), 0, np.exp(mean)), model.predict(QUERIES)
    np.testing.assert_allclose(prediction.mean(), law.mean(), rtol=0.01)
    np.testing.assert_allclose(prediction.interval(0.9), law.interval(0.9), rtol=0.01)
    assert np.isfinite(fp.metrics.nll(prediction, law.median()))


@pytest.mark.parametrize("rows", [1, 1000, 1001, 5000, 30_000])
def test_blocks_hold_distinct_rows_and_all_but_one_hold_neighbours(rows):
    x = np.random.default_rng(0).uniform(size=(rows, 2)) * [100, 0.01]
    blocks = blocks_of(x)
    assert len(np.unique(blocks)) == blocks.size > 0.97 * min(rows, 8192)
    assert np.all(np.ptp(x[blocks[1:], 0], axis=1) < 2 * 100 * blocks.shape[1] / rows)


def test_the_evidence_of_pinned_blocks_and_its_gradient_are_scipys():
    x, y = TIMES.reshape(2, 15), LEVELS.reshape(2, 15)
    variances = np.tile(np.r_[1e-4, np.zeros(14)], 2)[:, None]
    parts = np.ones(2), TIMES[:, None], LEVELS[:, None], variances, np.array([-2.0]), np.ones(30)
    evidence = Evidence(k.RBF(), *parts, num_known=1, num_blocks=2)

    def expected(shocks):
        scale, variance = np.exp(shocks[:2])
        noise = np.diag(np.r_[1e-4, np.full(14, np.exp(2 * (LOG_NOISE_STD * shocks[2] - 2)))])
        total = -shocks @ shocks / 2
        for points, values in zip(x, y, strict=True):
            covariance = variance * sk.RBF(scale)(points[:, None]) + noise
            total += stats.multivariate_normal.logpdf(values, cov=covariance)
            total -= stats.norm.logpdf(values[0], scale=covariance[0, 0] ** 0.5)
        return total

    shocks = np.array([0.3, -0.2, 0.1])
    loss, gradient = _loss(evidence, shocks)
    assert -loss == pytest.approx(expected(shocks))
    np.testing.assert_allclose(-gradient, optimize.approx_fprime(shocks, expected), rtol=1e-4)


@pytest.mark.slow
def test_a_large_table_shows_detail_that_a_random_subset_of_rows_would_miss():
    random = np.random.default_rng(0)
    x = random.uniform(0, 2000, 6000)
    y = np.sin(2.5 * x) + np.sin(1.1 * x) + 0.2 * random.normal(size=6000)
    with pytest.warns(fp.FitWarning, match="The inducing points ran out"):
        model = stated(HierarchicalGP(k.RBF(5.0)), x, y)
    assert 0.5 < np.median(model.hyperparameters["lengthscale"]) < 1.2
    assert fp.metrics.rmse(model.predict(x[:300]), y[:300]) < 0.5


def test_the_residual_does_not_hide_chains_that_are_stuck():
    lengths = {"num_burnin": 0, "num_draws": 40, "thinning": 1, "batch_size": None}
    with pytest.warns(fp.FitWarning, match="chains disagree"):
        model = stated(sampler=fp.samplers.SGHMC(0.01), **lengths)
    prediction = model.predict([26.0, 1e4])
    assert prediction.rhat()[0] > 1.5
    assert prediction.replace(_sampled=None).rhat()[0] < 1.1
    assert prediction.rhat()[1] < 1.1


def test_data_in_other_units_than_the_target_end_with_a_warning():
    target = HierarchicalGP(k.RBF(), spread={"lengthscale": 0.5})
    with pytest.warns(fp.FitWarning) as caught:
        stated(target, y=1e8 * LEVELS, likelihood=likelihoods.Gaussian(0.1))
    assert "Its units are the likely cause" in str(caught[0].message)


@pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
@pytest.mark.parametrize("effort", [0.01, 0.2])
def test_counts_get_a_valid_answer_at_any_effort(effort):
    counts = np.random.default_rng(0).poisson(30, 30)
    model = stated(
        GP(k.Constant(1.0), 3.0), y=counts, likelihood=likelihoods.Poisson(), effort=effort
    )
    model = model.refit(KEY, TIMES, counts, effort=effort, progress=False)
    logs, exact_std = draws_of(model.predict(TIMES[:1])), counts.sum() ** -0.5
    assert logs.mean() == pytest.approx(np.log(counts.mean()), abs=exact_std / 2)
    assert logs.std() == pytest.approx(exact_std, rel=0.3)  # four standard errors of 100 draws


class Survival(likelihoods.Likelihood):
    """y holds a time, and whether the event came then. The output is the log of its rate."""

    rescale_y = False

    def num_outputs(self, num_targets):
        return 1

    def log_prob(self, params, outputs, y):
        return y[..., 1] * outputs[..., 0] - y[..., 0] * jnp.exp(outputs[..., 0])


@pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
@pytest.mark.parametrize("kind", [GP, HierarchicalGP])
def test_a_likelihood_may_take_more_columns_than_the_network_gives(kind):
    times = np.random.default_rng(0).exponential(2, 400)
    y, x = np.c_[times.clip(max=3), times < 3], np.linspace(0, 1, 400)
    model = stated(kind(k.Constant(1.0)), x, y, likelihood=Survival())
    events, logs = y[:, 1].sum(), draws_of(model.predict([0.5]))
    assert logs.mean() == pytest.approx(np.log(events / y[:, 0].sum()), abs=events**-0.5 / 2)
