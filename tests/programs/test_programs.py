"""Classic programs against closed forms."""

import collections
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import KEY, LINEAR, NOISE, PRIOR, X, Y, exact_posterior
from scipy import special, stats

from fprior_jax import programs
from fprior_jax.programs import (
    InferenceError,
    binomial,
    choice,
    condition,
    factor,
    flip,
    infer,
    marginal,
    observe,
    sample,
)

IMPORTANCE = {"method": "importance", "key": KEY, "num_samples": 3000}


def test_monty_hall():
    def switching_wins():
        prize = choice("abc")
        opened = choice([door for door in "bc" if door != prize])
        condition(opened == "b")
        return prize == "c"

    law = infer(switching_wins)
    assert law.prob(True) == pytest.approx(2 / 3, rel=1e-14)
    assert law.log_evidence == pytest.approx(math.log(0.5), rel=1e-14)
    assert law.support == [False, True]
    assert law.prob("absent") == 0
    assert law.mode() is True
    assert law.entropy() == pytest.approx(stats.entropy([1, 2]))
    assert "True  0.6667" in repr(law)


def test_a_polya_urn_is_beta_binomial():
    @marginal
    def reds(draws, red, blue):
        if draws == 0:
            return 0
        hit = flip(red / (red + blue))
        return hit + reds(draws - 1, red + hit, blue=blue + 1 - hit)

    law = infer(reds, 40, 2, 3)
    np.testing.assert_allclose(
        [prob for _, prob in law.items()], stats.betabinom(40, 2, 3).pmf(range(41)), rtol=1e-10
    )
    assert law.expectation(lambda k: (k, k**2)) == pytest.approx((16, 256 + 72))


def test_a_marginal_recursion_may_be_deeper_than_pythons_stack():
    calls = collections.Counter()

    @marginal
    def weather(day):
        calls[day] += 1
        return day == 0 or flip(0.999 if weather(day - 1) else 0.001)

    assert infer(weather, 3000).prob(True) == pytest.approx((1 + 0.998**3000) / 2, rel=1e-10)
    assert max(calls.values()) <= 5  # once for each of its four paths, and one that is put off


def test_a_marginal_function_sees_a_changed_global_in_a_new_inference():
    rate = [0.2]
    toss = marginal(lambda: flip(rate[0]))
    assert infer(toss).prob(True) == pytest.approx(0.2)
    rate[0] = 0.7
    assert infer(toss).prob(True) == pytest.approx(0.7)


@pytest.mark.parametrize("seed", range(5))
def test_random_hidden_markov_models_agree_with_the_forward_algorithm(seed):
    generator = np.random.default_rng(seed)
    move, emit = generator.dirichlet(np.ones(3), (2, 3))
    move[0] = 0.5, 0.5, 0
    seen = generator.integers(3, size=4)

    def last_state():
        state = 0
        for symbol in seen:
            state = sample(dist.Categorical(move[state]))
            observe(dist.Categorical(emit[state]), symbol)
        return state

    forward = np.eye(3)[0]
    for symbol in seen:
        forward = forward @ move * emit[:, symbol]
    law = infer(last_state)
    np.testing.assert_allclose(list(map(law.prob, range(3))), forward / forward.sum(), rtol=1e-12)
    assert law.log_evidence == pytest.approx(np.log(forward.sum()), rel=1e-12)


@pytest.mark.parametrize(
    ("make", "law"),
    [
        (lambda: dist.Bernoulli(0.1), stats.bernoulli(0.1)),
        (lambda: dist.Bernoulli(logits=0.3), stats.bernoulli(special.expit(0.3))),
        (lambda: dist.Binomial(7, 0.3), stats.binom(7, 0.3)),
        (lambda: dist.Categorical(jnp.array([0.9, 0.1])), stats.bernoulli(0.1)),
        (lambda: dist.DiscreteUniform(2, 4), stats.randint(2, 5)),
        (lambda: dist.BetaBinomial(2.0, 3.0, 4), stats.betabinom(4, 2, 3)),
    ],
)
def test_numpyro_distributions_are_enumerated_and_scored_in_float64(make, law):
    found = infer(lambda: sample(make()))
    np.testing.assert_allclose(list(map(found.prob, range(9))), law.pmf(range(9)), rtol=1e-9)
    seen = [found.mode()] * 2
    evidence = infer(lambda: observe(make(), seen)).log_evidence
    assert evidence == pytest.approx(law.logpmf(seen).sum(), rel=1e-9)
    assert jnp.ones(1).dtype == np.float32


def test_a_chosen_object_is_this_runs_own():
    def hand():
        cards = choice([["a"], ["b"]])
        cards.append(flip())
        return len(cards)

    assert infer(hand).items() == [(2, 1)]


def test_a_lopsided_program_within_the_budget_is_not_given_up_on():
    def model():
        for _ in range(40):
            condition(not flip(0.01))
        return choice(range(110)) + choice(range(110))

    assert infer(model, max_paths=2e4).expectation() == pytest.approx(109)


def test_a_batch_is_enumerated_jointly():
    law = infer(lambda: tuple(sample(dist.Bernoulli(np.array([0.1, 1.0, 0.5])))))
    assert dict(law.items()) == pytest.approx(
        {(a, 1, c): [0.9, 0.1][a] / 2 for a, c in itertools.product((0, 1), repeat=2)}
    )


def test_tiny_evidence_does_not_underflow():
    def biased():
        rate = choice([0.4, 0.5])
        observe(dist.Bernoulli(rate), np.arange(4000) % 2)
        return rate

    assert infer(biased).log_prob(0.4) == pytest.approx(2000 * math.log(0.96))


def test_importance_sampling_of_a_mixed_program_with_unbounded_recursion():
    def tosses():
        return 1 if flip(0.4) else 1 + tosses()

    def model():
        count = tosses()
        observe(dist.Normal(sample(dist.Normal(count, 0.6)), 0.8), 3.0)
        return count

    counts = np.arange(1, 60)
    joint = stats.geom(0.4).pmf(counts) * stats.norm(counts).pdf(3)
    result = infer(model, **IMPORTANCE)
    assert abs(result.expectation() - counts @ joint / joint.sum()) < 4.5 / math.sqrt(result.ess)
    assert abs(result.log_evidence - np.log(joint.sum())) < 4.5 / math.sqrt(result.ess)
    assert result.values == infer(model, **IMPORTANCE).values
    assert "effective sample size" in repr(result)


def test_a_few_heavy_weights_are_warned_about():
    with pytest.warns(programs.InferenceWarning, match="effective sample size"):
        infer(
            lambda: factor(-1e9 * sample(dist.Uniform()) ** 2), **IMPORTANCE | {"num_samples": 200}
        )


@pytest.mark.slow
def test_nuts_on_a_constrained_draw_with_an_exact_inference_inside():
    def rate():
        inner = infer(lambda: observe(dist.Normal(0, 1), 0.5) or binomial(20, 0.5))
        p = sample(dist.Beta(2, 2))
        observe(dist.Binomial(round(inner.expectation()), p), 9)
        return p

    result, law = infer(rate, method="nuts", key=KEY), stats.beta(11, 3)
    assert abs(result.expectation() - law.mean()) < 4.5 * law.std() / math.sqrt(result.ess)


def test_a_mode_far_from_the_start_is_found():
    def far():
        centre = sample(dist.Normal(0, 1e5))
        observe(dist.Normal(centre, 10), 50_000.0)
        return centre

    assert infer(far, method="map", key=KEY).mode() == pytest.approx(50_000, abs=1)


@pytest.mark.parametrize("unit", [1e-4, pytest.param(1e3, marks=pytest.mark.slow)])
def test_variational_inference_is_right_in_any_units(unit):
    def model():
        parts = sample(dist.Normal(0, 10 * unit).expand([2]))
        observe(dist.Normal(parts.sum(), unit), 5 * unit)
        return parts[0] / unit

    result, variance = infer(model, method="svi", key=KEY), 100 - 100**2 / 201
    assert abs(result.expectation() - 500 / 201) < 4.5 * math.sqrt(variance / 4000)
    assert np.var(result.values) == pytest.approx(variance, rel=4.5 * math.sqrt(2 / 4000))
    # The bound is tight, and averages 500 x 16 terms that are at most about 1 in spread.
    evidence = stats.norm(0, unit * math.sqrt(201)).logpdf(5 * unit)
    assert result.log_evidence == pytest.approx(evidence, abs=4.5 / math.sqrt(8000))


def test_a_start_is_found_when_the_priors_median_is_impossible():
    def ceiling():
        top = sample(dist.Uniform(0, 100.0))
        observe(dist.Uniform(0, top), np.array([70.0, 80, 90]))
        return top

    with pytest.warns(programs.InferenceWarning, match="diverged"):  # at the edge, 90
        result = infer(ceiling, method="nuts", key=KEY)
    assert result.sample_stats["diverging"].any()
    mean = (1 / 90 - 1 / 100) / ((90**-2 - 100**-2) / 2)
    assert abs(result.expectation() - mean) < 4.5 * 2.9 / math.sqrt(result.ess)


def test_importance_sampling_resolves_a_timestamp():
    def shift():
        time = sample(dist.Normal(1.7e9, 10))
        observe(dist.Normal(time, 1), 1.7e9 + 5)
        return time - 1.7e9

    result = infer(shift, **IMPORTANCE | {"num_samples": 1000})
    assert abs(result.expectation() - 500 / 101) < 4.5 / math.sqrt(result.ess)


def test_a_masked_observation_and_one_at_zero_are_scored():
    def model():
        observe(dist.Poisson(2.0).mask(np.array([True, False, False])), [1, -1, np.nan])
        observe(dist.Exponential(3.0), 0.0)

    assert infer(model).log_evidence == pytest.approx(stats.poisson(2).logpmf(1) + math.log(3))


def test_a_dictionary_holds_weights_and_a_count_may_be_an_array():
    assert infer(choice, {"a": 9, "b": 1}).prob("a") == pytest.approx(0.9)
    assert infer(binomial, jnp.array(3), 0.5).prob(0) == pytest.approx(1 / 8)


def at_origin():
    function = programs.sample_function(LINEAR, PRIOR)
    observe(dist.Normal(function(X[:6])[:, 0], NOISE), Y[:6])
    return function(np.zeros((1, 2)))[0, 0]


@pytest.mark.parametrize("options", [IMPORTANCE, {"method": "nuts", "key": KEY}])
def test_a_program_infers_with_a_function_from_a_network_prior(options):
    mean, covariance = exact_posterior(X[:6], Y[:6])
    result = infer(at_origin, **options)
    assert result.ess > 100
    assert abs(result.expectation() - mean[2]) < 4.5 * math.sqrt(covariance[2, 2] / result.ess)


def test_a_prior_is_usable_directly_in_numpyro():
    def model():
        params = programs.numpyro_params("network", PRIOR)
        numpyro.deterministic("bias", params["params"]["Dense_0"]["bias"][0])
        numpyro.sample("y", dist.Normal(LINEAR.apply(params, X)[:, 0], NOISE), obs=Y)

    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model), num_warmup=300, num_samples=2000, progress_bar=False
    )
    mcmc.run(KEY)
    draws, (mean, covariance) = np.asarray(mcmc.get_samples()["bias"]), exact_posterior()
    size = numpyro.diagnostics.effective_sample_size(draws[None])
    assert abs(draws.mean() - mean[2]) < 4.5 * np.sqrt(covariance[2, 2] / size)
    assert draws.var() == pytest.approx(covariance[2, 2], rel=4.5 * np.sqrt(2 / min(size, 1000)))


def test_design_finds_bisection_and_takes_any_kind_of_prior():
    def below(number, guess):
        return number < guess

    for hypotheses in (range(8), lambda: choice(range(8)), dict.fromkeys(range(8), 3)):
        ranked = programs.rank_designs(hypotheses, range(8), below)
        assert ranked[0] == (4, pytest.approx(math.log(2)))
        assert dict(ranked)[1] == pytest.approx(stats.entropy([1, 7]))
    rates = infer(lambda: sample(dist.Uniform()), **IMPORTANCE)
    gain = programs.expected_information_gain(rates, 1, lambda rate, n: binomial(n, rate))
    with pytest.raises(InferenceError, match="have no mode"):
        rates.mode()
    assert abs(gain - (math.log(2) - 0.5)) < 4.5 * 0.19 / math.sqrt(3000)


def test_values_are_drawn_outside_programs():
    draws = infer(binomial, 3, 0.3).sample(KEY, 4000)
    assert (
        stats.chisquare(np.bincount(draws), 4000 * stats.binom(3, 0.3).pmf(range(4))).pvalue > 1e-3
    )
    assert infer(choice, ["only"]).sample(jax.random.PRNGKey(0)) == "only"
