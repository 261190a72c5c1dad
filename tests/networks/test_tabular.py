"""The network for tables keeps its perceptron's size, and walks on beyond the data."""

import jax
import numpy as np
import pytest
from helpers import KEY, assert_mean

import fprior_jax as fp
from fprior_jax.networks import Tabular, mlp

X = np.random.default_rng(0).normal(size=(200, 3))


def draws(network, x, scales=1.0):
    prior = fp.priors.gaussian(network, scales)
    return np.asarray(fp.sample_functions(KEY, network, prior, x, 4000))[..., 0]


def test_inferred_scales_share_the_variance_of_the_plain_network():
    linear = Tabular.of(mlp(3, ()), X, amplitude=0, output_spread=0, leanings=[0, 0, 1])
    assert_mean(draws(linear, [[1.0, -1.0, 1.0]]) ** 2, 2.0)  # the weights' 1, and the bias's
    scales = jax.vmap(linear.scales)(
        jax.vmap(fp.priors.gaussian(linear).sample)(jax.random.split(KEY, 200))
    )
    np.testing.assert_allclose(np.mean(scales**2, axis=1), 1, rtol=1e-5)
    assert np.median(scales[:, 2]) > 1.5 * np.median(scales[:, 0])


def test_beyond_the_data_a_curve_steps_on_as_it_did_within_and_then_as_a_random_walk():
    network = Tabular.of(mlp(1, ()), np.arange(129.0)[:, None] / 1e4, output_spread=0)
    held = {"Columns/log_scales": 1e-6}
    f = draws(network, np.array([60, 61, 128, 129, 0, -1, 528, 1728]) / 1e4, held)
    inside, after, before = (f[:, 1:6:2] - f[:, 0:6:2]).std(axis=0)
    assert inside < after < 1.5 * inside
    assert inside < before < 1.5 * inside
    near, far = (f[:, 6:] - f[:, 2:3]).std(axis=0)
    assert far / near == pytest.approx(2, rel=0.1)


def test_only_inputs_with_over_two_values_get_curves_and_a_direction_is_kept():
    x = np.c_[X[:, 0], X[:, 1] > 0, X[:, 2].round()]
    assert Tabular.of(mlp(3, (4,)), x).detailed.tolist() == [0, 2]
    rising = Tabular.of(fp.networks.monotone(mlp(3, (4,)), {0: 1}), x)
    line = np.c_[np.linspace(-9, 9, 30), np.ones((30, 2))]
    assert np.diff(draws(rising, line)).min() > -1e-5


def test_in_a_wide_table_the_favoured_numbers_get_the_curves_and_every_input_counts():
    x = np.random.default_rng(0).normal(size=(20, 100))
    x[:, 90:] = x[:, 90:] > 0
    wide = Tabular.of(mlp(100, ()), x, leanings=np.linspace(0, 1, 100))
    assert wide.detailed.tolist() == list(range(26, 90))
    f = draws(wide, np.r_[np.zeros((1, 100)), np.eye(100)])
    assert (f[:, 1:] - f[:, :1]).std(axis=0).min() > 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": mlp(3, (4,), activation="learned")}, "no learned activation"),
        ({"sources": [0, 1]}, "sources has shape"),
        ({"sources": [0, 1, 1], "leanings": [1, 2, 3]}, "there are 2 columns"),
        ({"amplitude": -1}, "amplitude must be"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Tabular.of(**{"network": mlp(3, (4,)), "x": X} | options)
