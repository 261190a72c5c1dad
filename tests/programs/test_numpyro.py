"""NumPyro's handlers and wrapped distributions inside programs, against SciPy and closed forms."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import KEY
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.infer.util import log_density
from scipy import special, stats

import fprior_jax as fp
from fprior_jax.programs import (
    InferenceError,
    InferenceWarning,
    choice,
    condition,
    factor,
    flip,
    infer,
    observe,
    sample,
)
from fprior_jax.programs._translation import NumPyroModel

DATA, KEEP = np.array([0.5, 1.5, 2.5, 3.5]), np.array([True, False, True, True])
GAPPY = np.where(KEEP, DATA, np.nan)
NUTS, IMPORTANCE = ({"method": method, "key": KEY} for method in ("nuts", "importance"))


def plate():
    return numpyro.plate("rows", 4)


def in_plate(mean):
    with plate():
        observe(dist.Normal(mean), DATA)


def factor_in_plate(mean):
    with plate():
        factor(dist.Normal(mean).log_prob(DATA))
        condition(True)


def in_two_plates(mean):
    with numpyro.plate("a", 2), numpyro.plate("b", 2):
        observe(dist.Normal(mean), DATA.reshape(2, 2))


def scaled(mean):
    with handlers.scale(scale=2.0), plate(), handlers.scale(scale=np.array([1.0, 2, 3, 4])):
        observe(dist.Normal(mean), DATA)


def masked(mean):
    with plate(), handlers.mask(mask=KEEP):
        observe(dist.Normal(mean), GAPPY)
    with handlers.mask(mask=False):
        condition(False)


def untouched(mean):
    with (
        handlers.condition(data={"other": 1.0}),
        handlers.scope(prefix="a"),
        handlers.seed(None, 0),
    ):
        observe(dist.Normal(mean), DATA)


@pytest.mark.parametrize(
    ("evidence", "weights"),
    [
        (in_plate, 1),
        (factor_in_plate, 1),
        (in_two_plates, 1),
        (scaled, [2, 4, 6, 8]),
        (masked, KEEP),
        (untouched, 1),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_handlers_weigh_each_observation_as_numpyro_means_them_to(evidence, weights):
    expected = np.sum(weights * stats.norm(0.7).logpdf(DATA))
    assert infer(evidence, 0.7).log_evidence == pytest.approx(expected, rel=1e-12)
    # What NUTS, SVI and MAP work on.
    model = NumPyroModel(lambda: evidence(sample(dist.Normal())), KEY)
    density = jax.value_and_grad(lambda mean: log_density(model, (), {}, {"site_0": mean})[0])
    slope = np.sum(weights * (DATA - 0.7)) - 0.7
    np.testing.assert_allclose(
        jax.jit(density)(0.7), [expected + stats.norm.logpdf(0.7), slope], 1e-5
    )


def test_a_plate_draws_one_value_for_each_row_under_every_method():
    def means():
        with plate():
            mean = sample(dist.Normal(np.zeros(4))) + sample(dist.Normal())
            observe(dist.Normal(mean), DATA)
        return mean

    def heads():
        with plate():
            return sample(dist.Bernoulli(0.3)).sum()

    np.testing.assert_allclose(infer(means, method="map", key=KEY).mode(), 2 * DATA / 3, atol=1e-3)
    assert infer(heads).prob(2) == pytest.approx(stats.binom(4, 0.3).pmf(2))
    mean = infer(heads, **IMPORTANCE, num_samples=300).expectation()
    assert abs(mean - 1.2) < 4.5 * math.sqrt(0.84 / 300)


def replacing():
    return handlers.substitute(substitute_fn=lambda site: 1.0)


@pytest.mark.parametrize(
    ("make", "call", "options", "message"),
    [
        (plate, lambda: observe(dist.Normal(), 1.0), {}, r"or a plate, of shape \(4,\)"),
        (plate, lambda: factor(1.0), NUTS, r"factor got a value of shape \(\)"),
        (lambda: numpyro.plate("rows", 9, 4), lambda: factor(DATA), NUTS, "subsample_size"),
        (handlers.block, lambda: observe(dist.Normal(), 1.0), {}, "inside NumPyro's block"),
        (handlers.block, lambda: sample(dist.Normal()), NUTS, "inside NumPyro's block"),
        (replacing, lambda: sample(dist.Normal()), IMPORTANCE, "inside NumPyro's substitute"),
        (handlers.uncondition, lambda: observe(dist.Normal(), 1.0), NUTS, "uncondition"),
        (lambda: handlers.scale(scale=2.0), flip, {}, "draws inside NumPyro's scale"),
        (lambda: handlers.mask(mask=False), lambda: sample(dist.Normal()), IMPORTANCE, "or mask"),
        (lambda: handlers.mask(mask=KEEP), lambda: factor(1.0), {}, "mask has shape"),
    ],
)
def test_any_other_use_of_a_handler_is_refused(make, call, options, message):
    def model():
        with make():
            call()

    with pytest.raises(ValueError, match=message):
        infer(model, **options)
    assert not numpyro.primitives._PYRO_STACK


def improper(support=constraints.positive, events=()):
    return dist.ImproperUniform(support, (), events)


INF = math.inf
DENSITIES = {
    "independent": (lambda: dist.Normal(DATA, 2).to_event(1), -DATA, stats.norm(DATA, 2)),
    "expanded": (
        lambda: dist.Exponential(3.0).expand([2]).to_event(),
        [0, 1],
        stats.expon(0, 1 / 3),
    ),
    "masked": (lambda: dist.Normal().mask(KEEP), GAPPY, stats.norm.logpdf(DATA[KEEP])),
    "masked within": (
        lambda: dist.Gamma(2.0).expand([4]).mask(KEEP).to_event(1),
        np.where(KEEP, DATA, -1),
        stats.gamma(2).logpdf(DATA[KEEP]),
    ),
    "masked events": (
        lambda: dist.Normal(np.zeros((2, 2))).to_event(1).mask(np.array([False, True])),
        GAPPY.reshape(2, 2),
        stats.norm.logpdf(DATA[2:]),
    ),
    "masked vectors": (
        lambda: dist.Dirichlet(np.array([2.0, 3])).expand([2]).mask(np.array([True, False])),
        [[0.2, 0.8], [np.nan, 7]],
        stats.beta(2, 3).logpdf(0.2),
    ),
    "all masked": (lambda: dist.Uniform().mask(False), 7.0, 0.0),
    "unmasked, outside": (lambda: dist.Uniform().mask(True), 7.0, -INF),
    "masked coin": (lambda: dist.Bernoulli(0.0).mask(KEEP), [0, 1, 0, 0], 0.0),
    "masked coin, impossible": (lambda: dist.Bernoulli(0.0).mask(KEEP), [1, 0, 0, 0], -INF),
    "improper": (improper, 5.0, 0.0),
    "improper, outside": (lambda: improper(events=(2,)), [1.0, -1.0], -INF),
    "gamma 1 at 0": (lambda: dist.Gamma(1.0, 3.0), 0.0, stats.gamma(1, scale=1 / 3)),
    "gamma 2 at 0": (lambda: dist.Gamma(2.0, 3.0), 0.0, stats.gamma(2)),
    "chi-squared at 0": (lambda: dist.Chi2(2.0), 0, stats.chi2(2)),
    "weibull 1 at 0": (lambda: dist.Weibull(2.0, 1.0), 0.0, stats.weibull_min(1, scale=2)),
    "weibull 3 at 0": (lambda: dist.Weibull(2.0, 3.0), 0.0, stats.weibull_min(3)),
    "lognormal at 0": (dist.LogNormal, 0.0, stats.lognorm(1)),
    "inverse gamma at 0": (lambda: dist.InverseGamma(2.0), 0.0, stats.invgamma(2)),
    "half normal at 0": (dist.HalfNormal, 0.0, stats.halfnorm()),
    "beta at 0": (lambda: dist.Beta(1.0, 3.0), 0.0, stats.beta(1, 3)),
    "beta at 1": (lambda: dist.Beta(1.0, 3.0), 1.0, stats.beta(1, 3)),
    "uniform at both ends": (lambda: dist.Uniform(1, 3), [1, 3], stats.uniform(1, 2)),
    "pareto at its scale": (lambda: dist.Pareto(2.0, 3.0), 2.0, stats.pareto(3, scale=2)),
    "truncated": (lambda: dist.TruncatedNormal(low=1.0), 1.0, stats.truncnorm(1, INF)),
    "poisson of rate 0": (lambda: dist.Poisson(0.0), 0, stats.poisson(0).logpmf(0)),
    "poisson of a fraction": (lambda: dist.Poisson(2.0), 0.5, -INF),
    "geometric": (lambda: dist.Geometric(0.3), [0, 4], stats.geom(0.3).logpmf([1, 5])),
    "multinomial with a zero": (
        lambda: dist.Multinomial(3, np.array([0.0, 0.4, 0.6])),
        [0, 1, 2],
        stats.binom(3, 0.4).logpmf(1),
    ),
    "dirichlet on a face": (lambda: dist.Dirichlet(np.array([1.0, 3])), [0.0, 1.0], math.log(3)),
    "geometric of 1": (lambda: dist.Geometric(1.0), 0, stats.geom(1).logpmf(1)),
}


@pytest.mark.parametrize("name", DENSITIES)
def test_wrapped_distributions_and_the_ends_of_a_support_agree_with_scipy(name):
    make, value, expected = DENSITIES[name]
    expected = np.sum(expected.logpdf(value) if hasattr(expected, "logpdf") else expected)
    if expected == -INF:
        with pytest.raises(InferenceError, match="impossible"):
            infer(lambda: observe(make(), value))
    else:
        found = infer(lambda: observe(make(), value)).log_evidence
        assert found == pytest.approx(expected, abs=1e-9)


def test_an_infinite_density_and_a_gap_that_is_not_masked_are_errors():
    with pytest.raises(InferenceError, match="log weight of inf"):
        infer(lambda: observe(dist.Gamma(0.5), 0.0))
    with pytest.raises(ValueError, match="NaN"):
        infer(lambda: observe(dist.Normal().mask(~KEEP), GAPPY))


def test_wrapped_distributions_are_listed_and_improper_ones_are_not_drawn_from():
    dice = infer(lambda: tuple(sample(dist.DiscreteUniform(1, 3).expand([2]).to_event(1))))
    assert [prob for _, prob in dice.items()] == pytest.approx([1 / 9] * 9)
    assert infer(lambda: sample(dist.Bernoulli(0.9).mask(False))).prob(1) == pytest.approx(0.5)
    for distribution in (improper(), dist.Normal().mask(False)):
        with pytest.raises(InferenceError, match="improper or masked"):
            infer(sample, distribution, **IMPORTANCE)


def test_nuts_takes_an_improper_prior_a_zero_and_a_huge_constant_while_another_thread_infers():
    waiting, finished = threading.Event(), threading.Event()

    def other():
        with plate():
            waiting.set()
            finished.wait(500)
            observe(dist.Normal(), DATA)

    def rate():
        observe(dist.Normal(0, 1), 1.7e9)
        value = sample(improper())
        with numpyro.plate("waits", 3):
            observe(dist.Exponential(value), np.array([0.0, 1.0, 3.0]))
        return {"rate": value}

    with ThreadPoolExecutor(1) as pool:
        try:
            blocked = pool.submit(infer, other)
            waiting.wait()
            result, law = infer(rate, **NUTS), stats.gamma(4, scale=1 / 4)
        finally:
            finished.set()
    assert blocked.result().log_evidence == pytest.approx(stats.norm.logpdf(DATA).sum())
    assert abs(result.expectation()["rate"] - law.mean()) < 4.5 * law.std() / math.sqrt(result.ess)
    assert result.ess > 500
    data = fp.to_arviz(result)
    assert data.posterior["rate"].shape == data.sample_stats["diverging"].shape == (2, 2000)


@pytest.mark.slow
def test_threads_infer_side_by_side_by_every_method():
    def mean():
        in_plate(value := sample(dist.Normal()))
        return value

    with ThreadPoolExecutor(3) as pool:
        results = pool.map(
            lambda method: infer(mean, method=method, key=KEY), ["nuts", "svi", "map"]
        )
    for result in results:
        assert abs(result.expectation() - 8 / 5) < 4.5 * math.sqrt(1 / 5 / (result.ess or 4000))


@pytest.mark.parametrize(
    "options", [{}, IMPORTANCE | {"num_samples": 500}], ids=["exact", "sampled"]
)
@pytest.mark.parametrize("size", [1.7e9, 1e100])
def test_a_huge_weight_that_all_runs_share_changes_nothing(options, size):
    def model(far):
        first = choice([1, 2, 3], [0.2, 0.3, 0.5])
        observe(dist.Normal(np.array([0.0, first])), [far, 2.0])
        factor(-far / 3)
        factor(0.1 * first)
        return first

    found, expected = (infer(model, far, **options) for far in (size, 0.0))
    assert dict(found.items()) == pytest.approx(dict(expected.items()), rel=1e-12)
    assert found.log_evidence == pytest.approx(-(size**2) / 2 - size / 3)
    if not options:
        logs = np.log([0.2, 0.3, 0.5]) + stats.norm([1, 2, 3]).logpdf(2) + [0.1, 0.2, 0.3]
        assert found.expectation() == pytest.approx(special.softmax(logs) @ [1, 2, 3], rel=1e-12)


@pytest.mark.slow
def test_nuts_warns_of_a_huge_weight_that_it_cannot_take_out():
    def model():
        value = sample(dist.Normal())
        factor(0 * value - 1e12)
        return value

    with pytest.warns(InferenceWarning) as caught:
        infer(model, **NUTS, num_warmup=20, num_samples=20)
    assert any("jax_enable_x64" in str(warning.message) for warning in caught)
