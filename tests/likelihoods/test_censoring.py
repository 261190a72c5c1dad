"""Censored rows and error bars, against SciPy's distributions and quadrature."""

import arviz
import jax
import numpy as np
import pandas as pd
import pytest
from helpers import KEY
from scipy import stats
from scipy.special import expit, logsumexp

import fprior_jax as fp
from fprior_jax import likelihoods

LEVEL = fp.networks.mlp(1, hidden=())  # at x = 0 its output is its bias
PRIOR, X, SIDES = fp.priors.gaussian(LEVEL), np.zeros(6), np.array([0, 1, -1, 1, -1, 0])
NUMBERS, COUNTS = np.array([0.3, 0.9, 0.2, 0.6, 0.7, 0.1]), np.array([2.0, 3, 1, 0, 0, 5])
CASES = {
    "gaussian": (likelihoods.Gaussian(0.5), lambda f: stats.norm(f, 0.5), NUMBERS),
    "student": (likelihoods.StudentT(4.0, 0.5), lambda f: stats.t(4, f, 0.5), NUMBERS),
    "lognormal": (likelihoods.LogNormal(0.5), lambda f: stats.lognorm(0.5, 0, np.exp(f)), NUMBERS),
    "weibull": (likelihoods.Weibull(1.7), lambda f: stats.weibull_min(1.7, 0, np.exp(f)), NUMBERS),
    "beta": (likelihoods.Beta(6.0), lambda f: stats.beta(6 * expit(f), 6 * expit(-f)), NUMBERS),
    "poisson": (likelihoods.Poisson(), lambda f: stats.poisson(np.exp(f)), COUNTS),
    "negative": (
        likelihoods.NegativeBinomial(0.5),
        lambda f: stats.nbinom(2, 2 / (2 + np.exp(f))),
        COUNTS,
    ),
    "bounded": (
        likelihoods.Bounded(likelihoods.Gaussian(0.5), low=0.0),
        lambda f: stats.norm(f, 0.5),
        NUMBERS,
    ),
}


def terms(truth, y, sides=SIDES):
    is_count = hasattr(truth, "logpmf") and y is COUNTS
    at = truth.logpmf(y) if is_count else truth.logpdf(y)
    return np.select([sides > 0, sides < 0], [truth.logsf(y - is_count), truth.logcdf(y)], at)


def position(bias):
    return {"network": {"Dense_0/kernel": np.zeros((1, 1)), "Dense_0/bias": bias}, "likelihood": {}}


@pytest.mark.parametrize("case", CASES)
def test_a_bound_counts_by_its_tail_in_the_density_its_slope_and_the_scores(case):
    likelihood, truth, y = CASES[case]
    problem = fp.Problem.of(LEVEL, PRIOR, likelihood, X, y, censored=SIDES)
    density = jax.jit(jax.value_and_grad(lambda bias: problem.log_density(position(bias))))

    def wanted(f):
        return terms(truth(f), y).sum() + stats.norm.logpdf([f, 0]).sum()

    value, slope = density(np.array([0.4]))
    assert value == pytest.approx(wanted(0.4), rel=1e-4)
    assert slope[0] == pytest.approx((wanted(0.4001) - wanted(0.3999)) / 2e-4, rel=2e-3)
    assert all(
        np.isfinite(part).all() for far in (-12.0, 12.0) for part in density(np.array([far]))
    )
    levels = np.array([-0.2, 0.4])
    draws = {"kernel": np.zeros((1, 2, 1, 1)), "bias": levels.reshape(1, 2, 1)}
    posterior = fp.Posterior.from_draws(LEVEL, likelihood, {"params": {"Dense_0": draws}})
    mixed = logsumexp([terms(truth(f), y) for f in levels], axis=0) - np.log(2)
    found = fp.metrics.nll(posterior.predict(X), y, censored=SIDES)
    assert found == pytest.approx(-mixed.mean(), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["chains", "batches", "laplace", "whitened"])
def test_every_solver_finds_the_posterior_under_censoring_and_error_bars(solver):
    random = np.random.default_rng(0)
    bars, x = random.uniform(0, 1, 60), np.zeros(60)
    truth = random.normal(0.8, np.hypot(0.5, bars))
    y, sides = truth.clip(-0.2, 0.7), 1 * (truth > 0.7) - (truth < -0.2)
    options, noise = {"censored": sides, "y_std": bars}, likelihoods.Gaussian(0.5)
    f = np.linspace(-1, 3, 2001)
    logs = terms(stats.norm(f[:, None], np.hypot(0.5, bars)), y, sides).sum(1) + stats.norm.logpdf(
        f
    )
    weights = np.exp(logs - logsumexp(logs))
    mean, std = weights @ f, np.sqrt(weights @ f**2 - (weights @ f) ** 2)
    if solver == "whitened":
        target = fp.targets.GP(fp.kernels.RBF())
        result = fp.fit(KEY, x, y, target=target, likelihood=noise, num_draws=400, **options)
        assert result.log_evidence == pytest.approx(logsumexp(logs) + np.log(0.002), abs=0.05)
        pointwise = fp.to_arviz(result, x, y, **options).log_likelihood["y"][0, 0]
        at = stats.norm(result.predict(x).functions[0, 0, :, 0], np.hypot(0.5, bars))
        np.testing.assert_allclose(pointwise, terms(at, y, sides), rtol=1e-3, atol=1e-5)
    elif solver == "laplace":
        result = fp.laplace_posterior(KEY, LEVEL, PRIOR, noise, x, y, num_draws=1600, **options)
    else:
        options |= {"batch_size": 20 if solver == "batches" else 60, "num_draws": 400}
        result = fp.sample_posterior(KEY, LEVEL, PRIOR, noise, x, y, thinning=200, **options)
    prediction = result.predict([0.0])
    assert prediction.mean() == pytest.approx(mean, abs=0.2 * std)
    assert prediction.epistemic_std() == pytest.approx(std, rel=0.12)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::fprior_jax.FitWarning")
@pytest.mark.parametrize("likelihood", [None, likelihoods.Weibull()], ids=["default", "weibull"])
def test_fit_recovers_lifetimes_of_which_half_are_cut_short(likelihood):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"load": random.normal(size=400), "make": random.choice([*"ab"], 400)})
    truth = stats.weibull_min(2, 0, 300 * np.exp(-0.5 * frame.load + 0.4 * (frame.make == "a")))
    lives, ends = truth.rvs(random_state=random), np.minimum(random.uniform(0, 900, 400), 500)
    y, running = np.minimum(lives, ends), lives > ends
    model = fp.fit(KEY, frame, y, censored=running, likelihood=likelihood, progress=False)
    prediction = model.predict(frame)
    assert np.median(prediction.quantile(0.5) / truth.median()) == pytest.approx(1, abs=0.1)
    best = -terms(truth, y, 1 * running).mean()
    assert fp.metrics.nll(prediction, y, censored=running) == pytest.approx(best, abs=0.04)
    assert fp.metrics.coverage(prediction, y, censored=running) == pytest.approx(0.9, abs=0.04)
    loo = arviz.loo(fp.to_arviz(model, frame, y, censored=running))
    assert -getattr(loo, "elpd_loo", getattr(loo, "elpd", 0)) / 400 == pytest.approx(best, abs=0.05)
    with pytest.raises(ValueError, match="fitted with censored"):
        model.refit(KEY, frame, y)


def test_the_metrics_and_the_survival_plot_take_bounds():
    random = np.random.default_rng(0)
    centres = random.normal(size=4000)
    prediction = fp.RegressionPrediction(centres.reshape(1, 1, -1, 1), np.ones(()), flat=True)
    truth = random.normal(centres)
    y, sides = truth.clip(-1, 0.8), 1 * (truth > 0.8) - (truth < -1)
    assert fp.metrics.coverage(prediction, y, 0.6, censored=sides) == pytest.approx(0.6, abs=0.02)
    is_before = (y[:, None] < y) & (sides[:, None] <= 0) & (sides >= 0)
    wanted = np.mean((centres[:, None] < centres)[is_before])
    assert fp.metrics.concordance(prediction, y, censored=sides) == pytest.approx(wanted, abs=1e-5)
    ends = random.normal(1, 1, 4000)
    ax = fp.plots.survival([-1, 0, 1], prediction, data=(np.minimum(truth, ends), truth > ends))
    curve, steps = ax.lines
    np.testing.assert_allclose(curve.get_ydata(), stats.norm(0, 2**0.5).sf([-1, 0, 1]), atol=0.02)
    np.testing.assert_allclose(
        np.interp([-1, 0, 1], *steps.get_data()), curve.get_ydata(), atol=0.03
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"censored": SIDES[:5]}, r"censored has shape \(5,\), but y has 6 rows"),
        ({"y": pd.to_timedelta(pd.Series(NUMBERS), "D")}, "total_seconds"),
        ({"censored": 2 * SIDES}, "censored holds 2"),
        ({"censored": [0, 1, np.nan, 0, 0, 0]}, "censored has a NaN"),
        ({"censored": pd.Series(SIDES)[::-1]}, "index of x in another order"),
        ({"censored": SIDES, "y": np.ones((6, 2))}, "censored is for one target"),
        ({"censored": SIDES, "y": SIDES > 0, "task": "classification"}, "distribution function"),
        ({"y_std": -NUMBERS}, "y_std is -0.9 in row 1"),
        ({"y_std": 1.0, "y": COUNTS, "likelihood": likelihoods.Poisson()}, "y_std adds to a Gauss"),
        ({"y": COUNTS, "likelihood": likelihoods.Beta()}, "shares between 0 and 1"),
        ({"y": COUNTS, "likelihood": likelihoods.Weibull()}, "positive lifetimes"),
    ],
)
def test_contradictions_are_refused_before_anything_compiles(options, message, compiled):
    with pytest.raises(ValueError, match=message):
        fp.fit(KEY, pd.Series(np.arange(6.0)), **{"y": NUMBERS} | options)
    assert compiled["programs"] == 0
