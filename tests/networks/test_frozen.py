"""Frozen layers are computed once for each row, and change no result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, LIKELIHOOD, SHORT, X, Y

import fprior_jax as fp
from fprior_jax import Problem

RANDOM = np.random.default_rng(0)
SHAPES = {"encoder": (2, 256), "middle": (256, 3), "head": (3, 4), "last": (4, 1)}
PARAMS = {k: {"w": RANDOM.normal(size=s).astype("f4") / s[0] ** 0.5} for k, s in SHAPES.items()}


def embed(params, x):
    return jax.nn.relu(x @ params["encoder"]["w"]) @ params["middle"]["w"]


def finish(params, z, x):
    """A frozen layer follows the sampled one, and an input skips them all."""
    return jnp.tanh(z @ params["head"]["w"]) @ params["last"]["w"] + x[:, :1]


@jax.jit
def whole(params, x):
    return finish(params, embed(params, x), x)


NETWORK = fp.networks.from_function(whole, PARAMS, X, sample="head")
PRIOR = fp.priors.gaussian(NETWORK)


def test_a_head_has_the_draws_that_it_has_on_the_embeddings():
    head = fp.networks.from_function(
        lambda params, z: finish(params, z[:, :3], z[:, 3:]), PARAMS, sample="head"
    )
    z = np.hstack([embed(PARAMS, X), X])
    options = SHORT | {"shuffle": True}  # or the batches would follow the inputs' leverages
    ours = fp.sample_posterior(KEY, NETWORK, PRIOR, LIKELIHOOD, X, Y, **options)
    theirs = fp.sample_posterior(KEY, head, fp.priors.gaussian(head), LIKELIHOOD, z, Y, **options)
    np.testing.assert_allclose(ours.predict(X).functions, theirs.predict(z).functions, atol=1e-3)
    np.testing.assert_allclose(ours.predict(X).functions[0, -1], whole(ours.draw(), X), atol=1e-5)


def test_a_step_does_none_of_the_encoders_work():
    problem = Problem.of(NETWORK, PRIOR, LIKELIHOOD, X, Y).precomputed()
    step = jax.jit(lambda problem, at: jax.grad(problem.log_density)(at, None))
    work = step.lower(problem, problem.start(KEY)).compile().cost_analysis()["flops"]
    assert work < len(X) * 256


def test_apply_takes_the_frozen_leaves_that_it_is_given():
    other = jax.tree.map(lambda leaf: 2 * leaf, PARAMS)
    np.testing.assert_allclose(NETWORK.apply(other, X), whole(other, X), rtol=1e-5)


@pytest.mark.parametrize("sample", ["encoder", "middle", "last", ["encoder", "last"]], ids=str)
def test_the_cut_may_lie_anywhere_and_keeps_slopes(sample):
    network = fp.networks.from_function(whole, PARAMS, X, sample=sample)
    prior, x = fp.priors.gaussian(network), jnp.asarray(X, float)
    draw = prior.sample(jax.random.split(KEY, 1)[0])
    ours = jax.jit(jax.grad(lambda x: fp.sample_functions(KEY, network, prior, x, 1).sum()))(x)
    np.testing.assert_allclose(ours, jax.grad(lambda x: whole(draw, x).sum())(x), atol=1e-4)
