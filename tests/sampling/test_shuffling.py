"""Minibatches that come from shuffled passes through the rows."""

import jax
import numpy as np
import pytest
from helpers import (
    KEY,
    LIKELIHOOD,
    LINEAR,
    LONG,
    PRIOR,
    SHORT,
    X,
    Y,
    assert_mean,
    assert_moments,
    assert_same,
    assert_trees_close,
    exact_posterior,
    sample,
)

import fprior_jax as fp
from fprior_jax import Problem
from fprior_jax._core.random import permuted

MASK = np.arange(24) % 6 > 0


@pytest.mark.parametrize("size", [1, 2, 7, 1000, 1024])
def test_every_place_is_taken_once(size):
    assert sorted(permuted(KEY, np.arange(size, dtype=np.int32), np.int32(size))) == list(
        range(size)
    )


def test_two_neighbours_land_on_every_pair_of_places_equally_often():
    keys = jax.random.split(KEY, 20_000)
    pairs = jax.vmap(permuted, (0, None, None))(keys, np.int32([0, 1]), np.int32(7))
    assert_mean(np.eye(49)[pairs @ np.array([7, 1])], (1 - np.eye(7)).ravel() / 42)


def test_each_pass_takes_every_kept_row_once_and_in_a_new_order():
    problem = Problem.of(LINEAR, PRIOR, LIKELIHOOD, X, Y, mask=MASK)._prepared(5)
    passes = np.reshape(problem._shuffled_batches(KEY, np.arange(12)), (3, 20))
    assert np.sort(passes).tolist() == [np.flatnonzero(MASK).tolist()] * 3
    assert len(np.unique(passes, axis=0)) == 3


def test_the_posterior_is_exact_under_a_mask_and_with_rows_left_over():
    posterior = sample(batch_size=8, shuffle=True, mask=MASK, **LONG)
    assert_moments(posterior, *exact_posterior(X[MASK], Y[MASK]))


@pytest.mark.slow
def test_it_cools_the_published_sampler_which_minibatch_noise_heats():
    sampler, noise = fp.samplers.SGHMC(0.02, 0.002, corrected=False), fp.likelihoods.Gaussian(0.1)
    options = LONG | {"sampler": sampler, "likelihood": noise, "batch_size": 8}
    exact = np.sqrt(exact_posterior(noise=0.1)[1][2, 2])
    drawn, shuffled = (
        sample(shuffle=on, **options).params["params"]["Dense_0"]["bias"].std() / exact
        for on in (False, True)
    )
    assert abs(shuffled - 1) < (drawn - 1) / 5


def test_a_run_that_is_cut_in_two_takes_the_same_batches():
    first = sample(shuffle=True, **SHORT)
    second = sample(shuffle=True, state=first.state, **SHORT | {"num_burnin": 0})
    whole = sample(shuffle=True, **SHORT | {"num_draws": 10})
    assert_trees_close(second.state, whole.state)


def test_weighted_rows_are_still_drawn_by_their_weights():
    options = SHORT | {"sample_weight": np.arange(24) % 3}
    assert_same(sample(shuffle=True, **options).params, sample(**options).params)
