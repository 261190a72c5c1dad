"""A program that cannot be inferred gets an error that names the way out."""

import contextlib
import math
import random

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import KEY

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


def endless():
    return 0 if flip() else 1 + endless()


def looping():
    while flip():
        pass


@marginal
def circular():
    return flip() and circular()


@marginal
def climbing(height=0):
    return height if flip() else climbing(height + 1)


def branching():
    return sample(dist.Normal()) > 0 and 1.0


def fickle(generator=random.Random(0)):  # noqa: B008
    return [flip() for _ in range(generator.randint(1, 5))][0]  # noqa: RUF015


def batched():
    return jax.vmap(lambda mean: mean + sample(dist.Normal()))(np.zeros(3))


NUTS, IMPORTANCE = ({"method": method, "key": KEY} for method in ("nuts", "importance"))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: condition(flip(0.0)), {}, "impossible"),
        (lambda: condition(binomial(3, 1) < 3), {}, "impossible"),
        (lambda: condition(sample(dist.Bernoulli(0.0))), {}, "impossible"),
        (lambda: observe(dist.Binomial(3, 1.0), 2), {}, "impossible"),
        (lambda: observe(dist.Bernoulli(0.0).expand([2]), [0, 1]), {}, "impossible"),
        (lambda: observe(dist.Uniform(0, 1), 2.0), {}, "impossible"),
        (lambda: observe(infer(flip), "absent"), {}, "impossible"),
        (lambda: sample(dist.Normal()), {}, 'continuous.*method="importance"'),
        (lambda: sample(dist.Poisson(3.0)), {}, "no finite list"),
        (endless, {}, "no end.*importance"),
        (looping, {}, "no end.*max_depth"),
        (circular, {}, "no end in circular"),
        (climbing, {}, "no end in climbing"),
        (lambda: sum(flip() for _ in range(10)), {"max_paths": 1000}, "max_paths=1,000.*@marginal"),
        (lambda: sum(flip() for _ in range(50)), {}, "far more than max_paths"),
        (lambda: [flip()], {}, "hashable.*tuple"),
        (fickle, {}, "randomness"),
        (lambda: factor(math.nan), {}, "log weight of nan"),
        (flip, NUTS, "discrete.*importance"),
        (branching, NUTS, "fixed structure.*importance"),
        (lambda: condition(sample(dist.Uniform()) > 2), NUTS, "impossible"),
        (lambda: ("slope", sample(dist.Normal())), NUTS, "returns 'slope'"),
        (lambda: 1, NUTS, "no continuous draw"),
        (batched, NUTS, "inside jit, vmap.*Python loop"),
        (batched, IMPORTANCE, "inside jit, vmap"),
        (lambda: jax.lax.fori_loop(0, 3, lambda _, total: total + flip(), 0), {}, "inside jit"),
        (lambda: jax.lax.fori_loop(0, 3, lambda *_: factor(1.0), None), {}, "inside jit"),
        (lambda: numpyro.sample("y", dist.Normal(), obs=1.0), IMPORTANCE, "NumPyro's own.*'y'"),
    ],
)
def test_a_program_that_cannot_be_inferred_names_the_way_out(model, options, message):
    with pytest.raises(InferenceError, match=message):
        infer(model, **options)
    with pytest.raises(InferenceError, match="only inside infer"):  # and leaves nothing behind
        flip()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: flip(1.5), {}, "p must be between 0 and 1"),
        (lambda: binomial(-1, 0.5), {}, "n must be at least 0"),
        (lambda: choice([]), {}, "values must hold"),
        (lambda: choice("ab", [1]), {}, "probs must hold a weight for each"),
        (lambda: choice("ab", [1, -1]), {}, "probs must be finite and at least 0"),
        (lambda: sample(flip()), {}, "without sample"),
        (lambda: observe(dist.Normal(np.zeros((3, 1))), np.zeros(3)), {}, r"shape \(3,\)"),
        (lambda: observe(dist.Normal(), math.nan), {}, "NaN"),
        (lambda: condition(np.ones(2) > 0), {}, r"\.all\(\)"),
        (lambda: climbing([1]), {}, "climbing must be hashable"),
        (lambda: infer(choice, [1, None]).expectation(), {}, "sometimes None"),
        (lambda: infer(flip).sample(KEY, 0), {}, "num_samples must be at least 1"),
        (flip, {"method": "importance"}, "key must be"),
        (flip, {"num_samples": 5}, "each option of method 'exact'"),
        (True, {}, "model must be a function"),
    ],
)
def test_bad_arguments_are_named(model, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        infer(model, **options)


def test_a_budget_of_exactly_the_paths_is_enough_and_a_programs_except_hides_nothing():
    def guarded():
        heads = flip() + flip()
        with contextlib.suppress(Exception):
            condition(heads > 0)
        return heads

    assert infer(guarded, max_paths=4).prob(2) == pytest.approx(1 / 3)
