"""Every example of Xin Zhang's lecture on probabilistic programming, against its exact answer."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import KEY

from fprior_jax import programs
from fprior_jax.programs import binomial, choice, condition, factor, flip, infer, observe, sample

ANSWERS = json.loads(Path(__file__).with_name("lecture_answers.json").read_text(encoding="utf-8"))


def assert_law(law, expected):
    found = {
        ",".join(map(str, value)) if isinstance(value, tuple) else str(value): prob
        for value, prob in law.items()
    }
    assert found == pytest.approx(expected, abs=1e-9)


def test_binomial_1():
    for a, expected in ANSWERS["binomial_1"].items():
        assert_law(infer(lambda a: binomial(a + 1, 0.5), int(a)), expected)


def equal_heads(a):
    b = binomial(a + 1, 0.5)
    condition(a == b)
    return b


def test_binomial_2_keeps_the_inner_condition_from_the_outer_draw():
    for a, expected in ANSWERS["binomial_2"]["inner"].items():
        assert_law(infer(equal_heads, int(a)), expected)
    outer = infer(lambda: sample(infer(equal_heads, binomial(3, 0.5))))
    assert_law(outer, ANSWERS["binomial_2"]["outer"])
    assert outer.log_evidence == pytest.approx(0, abs=1e-12)


def test_binomial_3():
    assert_law(infer(lambda: equal_heads(binomial(3, 0.5))), ANSWERS["binomial_3"])


def ssr_counter(decorate):
    @decorate
    def count(pulls, rate, streak=0):
        if pulls == 0:
            return 0
        if streak == 5 or flip(rate):
            return 1 + count(pulls - 1, rate, 0)
        return count(pulls - 1, rate, streak + 1)

    return count


PLAIN, REMEMBERED = ssr_counter(lambda fn: fn), ssr_counter(programs.marginal)


def cheated(count, pulls, seen):
    low = flip(0.2)
    condition(count(pulls, 0.08 if low else 0.1) == seen)
    return low


def test_gacha_rate_posterior():
    expected = ANSWERS["gacha_rate_posterior"]["p_rate_8"]
    assert infer(cheated, REMEMBERED, 20, 4).prob(True) == pytest.approx(expected, abs=1e-9)


def test_200_pulls_agree_with_a_markov_chain():
    def chance(rate):
        state = np.zeros((6, 202))  # streak, count
        state[0, 0] = 1
        for _ in range(200):
            hits = rate * state[:5].sum(axis=0) + state[5]
            state = np.vstack([np.roll(hits, 1), (1 - rate) * state[:5]])
        return state[:, 40].sum()

    law, joint = infer(cheated, REMEMBERED, 200, 40), [0.2 * chance(0.08), 0.8 * chance(0.1)]
    assert law.prob(True) == pytest.approx(joint[0] / sum(joint), rel=1e-10)
    assert law.log_evidence == pytest.approx(math.log(sum(joint)), rel=1e-10)


@pytest.mark.parametrize("count", [PLAIN, REMEMBERED], ids=["plain", "marginal"])
def test_ssr_count_and_its_factors(count):
    def day(bonus):
        pulls = choice(range(10))
        factor(bonus * (pulls == 6))
        return pulls, count(pulls, 0.1)

    base = infer(day, 0).marginal(1)
    assert_law(base, ANSWERS["ssr_count"])
    assert_law(infer(day, 1).marginal(1), ANSWERS["ssr_count_factor6"])
    assert_law(infer(day, 1).marginal(0), ANSWERS["factor6_pulls"])

    def wished(two, x):
        ssrs = sample(base)
        factor({2: two, 1: math.log(x)}.get(ssrs, 0))
        return ssrs

    for name, two in (("factor_log_x", 1), ("factor_log_x_both_wishes", 3)):
        x = 2 * math.exp(two) * base.prob(2) / base.prob(1)
        assert x == pytest.approx(ANSWERS[name]["X"], abs=1e-9)
        assert_law(infer(wished, two, x), ANSWERS[name]["dist"])


def tosses(evidence):
    n = choice(range(1, 11))
    s = binomial(n, 0.5) - 2
    evidence(n + s)
    return n, s


def test_soft_condition_by_importance_sampling():
    def soft(total):
        factor(-abs(total - sample(dist.Normal(0, 1))))

    result = infer(tosses, soft, method="importance", key=KEY)
    assert 1000 < result.ess < 10_000
    for index, name in enumerate("ns"):
        for value, expected in ANSWERS["soft_condition"][name].items():
            hits = np.array([v[index] == int(value) for v in result.values])
            error = np.sqrt(np.sum(result.weights**2 * (hits - expected) ** 2))
            assert abs(result.marginal(index).prob(int(value)) - expected) < 4.5 * error + 1e-4


def test_soft_condition_exactly_on_quadrature_nodes():
    nodes, weights = np.polynomial.legendre.leggauss(8)
    z = (np.arange(-8, 9)[:, None] + (nodes + 1) / 2).ravel()  # kinks lie at whole numbers
    normal = infer(choice, z, np.tile(weights, 17) * np.exp(-(z**2) / 2))
    law = infer(tosses, lambda total: factor(-abs(total - sample(normal))))
    for index, name in enumerate("ns"):
        assert_law(law.marginal(index), ANSWERS["soft_condition"][name])


@pytest.mark.parametrize("options", [{}, {"method": "importance", "key": KEY, "num_samples": 200}])
def test_hard_condition(options):
    assert "error" in ANSWERS["hard_condition"]["outcome"]
    with pytest.raises(programs.InferenceError, match="observe"):
        infer(tosses, lambda total: condition(total == sample(dist.Normal(0, 1))), **options)


def test_hard_condition_as_observe():
    law = infer(tosses, lambda total: observe(dist.Normal(0, 1), total))
    for index, name in enumerate("ns"):
        assert_law(law.marginal(index), ANSWERS["hard_condition_as_observe"][name])
    tiniest = ANSWERS["hard_condition_as_observe"]["s"]["8"]
    assert law.marginal(1).prob(8) == pytest.approx(tiniest, rel=1e-9, abs=0)


def line(prior):
    a, b = sample(prior), sample(prior)
    observe(dist.Normal(a * np.array([1.0, 2, 3]) + b, 1), [1.5, 2, 3])
    return {"a": a, "b": b}


@pytest.mark.parametrize(
    ("name", "prior", "tolerance"),
    [
        ("linreg_least_squares", dist.Normal(0, 1e4), 1e-3),
        ("linreg_map_uniform", dist.Uniform(-10, 10), 1e-3),
        ("linreg_map_gaussian", dist.Normal(0, 1), 1e-3),
        ("linreg_map_laplace", dist.Laplace(0, 1), 1e-2),  # the mode is on a kink
        pytest.param("linreg_map_laplace_scale10", dist.Laplace(0, 10), 1e-3),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_modes_of_linear_regression(name, prior, tolerance):
    # A float32 loss places a quadratic's minimum to the square root of its rounding error.
    mode = infer(line, prior, method="map", key=KEY).mode()
    assert mode == pytest.approx(ANSWERS[name], abs=tolerance)


@pytest.mark.parametrize(
    ("name", "prior", "method"),
    [
        ("uniform", dist.Uniform(-10, 10), "nuts"),
        ("gauss", dist.Normal(0, 1), "nuts"),
        ("gauss", dist.Normal(0, 1), "svi"),
    ],
    ids=["uniform-nuts", "gauss-nuts", "gauss-svi"],
)
def test_posterior_and_predictive_of_linear_regression(name, prior, method):
    result = infer(line, prior, method=method, key=KEY)
    posterior, predictive = (
        ANSWERS[f"linreg_{part}_{name}"] for part in ("posterior", "predictive")
    )
    size = result.ess or len(result.values)
    assert size > 500
    draws = np.array([[v["a"], v["b"], 1.5 * v["a"] + v["b"]] for v in result.values])
    mean, sd = [*posterior["mean"], predictive["mean"]], [*posterior["sd"], predictive["sd_line"]]
    margin = 4.5 / np.sqrt(size)
    np.testing.assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=margin)
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=margin)
    assert np.cov(draws.T)[0, 1] == pytest.approx(posterior["cov_ab"], rel=2 * margin)
    assert np.hypot(draws[:, 2].std(), 1) == pytest.approx(predictive["sd_new_y"], rel=margin)
    assert result.expectation()["a"] == pytest.approx(draws[:, 0].mean())


SEQUENCES = ["".join(tosses) for tosses in itertools.product("HT", repeat=4)]
VIEWS = ["fair", "unknown rate"]


def answer(view, sequence):
    def next_toss():
        nodes, weights = np.polynomial.legendre.leggauss(3)  # exact up to degree 5
        rate = 0.5 if view == "fair" else choice((nodes + 1) / 2, weights)
        for toss in sequence:
            condition(flip(rate) == (toss == "H"))
        return "H" if flip(rate) else "T"

    return infer(next_toss)


def test_oed_models():
    heads = {sequence: answer(VIEWS[1], sequence).prob("H") for sequence in SEQUENCES}
    assert heads == pytest.approx(ANSWERS["oed_models"]["next_heads"], abs=1e-9)

    def view_given(reply):
        view = choice(VIEWS)
        observe(answer(view, "HHHH"), reply)
        return view

    fair = {reply: infer(view_given, reply).prob("fair") for reply in "HT"}
    assert fair == pytest.approx(ANSWERS["oed_models"]["fair_given_HHHH"], abs=1e-9)


@pytest.mark.parametrize("weighting", ["uniform", "predictive"])
def test_oed_gains(weighting):
    ranked = programs.rank_designs(VIEWS, SEQUENCES, answer, weighting=weighting)
    assert dict(ranked) == pytest.approx(ANSWERS[f"oed_eig_{weighting}_y"], abs=1e-9)
    assert [entry.design for entry in ranked[:2]] == ["HHHH", "TTTT"]
    assert ranked[-1].gain == 0


def test_oed_design_distribution():
    def design():
        sequence = choice(SEQUENCES)
        gain = programs.expected_information_gain(VIEWS, sequence, answer, weighting="uniform")
        condition(gain > 0)
        factor(math.log(gain))
        return sequence

    assert_law(infer(design), ANSWERS["oed_design_distribution"])


def render(glyph, row, column):
    image = np.zeros((5, 5), int)
    image[row + 1, column : column + 3] = glyph in "-+"
    image[row : row + 3, column + 1] |= glyph in "|+"
    return image


def scene(rows, noise):
    drawn = choice("-|+"), choice(range(3)), choice(range(3))
    seen = np.array([list(map(int, row)) for row in rows.split("/")])
    observe(dist.Bernoulli(np.where(render(*drawn), 1 - noise, noise)), seen)
    return drawn


CLEAR, AMBIGUOUS = "00000/00000/00010/00111/00010", "00000/00000/00010/00111/00000"


@pytest.mark.parametrize(
    ("name", "rows", "noise"),
    [("glyph_exact", CLEAR, 0.0), ("glyph_noisy", CLEAR, 0.1), ("glyph_ambiguous", AMBIGUOUS, 0.1)],
)
def test_glyphs(name, rows, noise):
    assert_law(infer(scene, rows, noise), ANSWERS[name])


def test_glyph_rerender():
    again = infer(scene, AMBIGUOUS, 0.1).marginal(
        lambda drawn: "".join(map(str, render(drawn[0], 0, 0).ravel()))
    )
    assert_law(again, ANSWERS["glyph_rerender"])
