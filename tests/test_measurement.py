import jax
import numpy as np
from helpers import KEY, assert_mean

from fprior_jax import measurement


def many(points):
    return np.asarray(jax.jit(jax.vmap(points.sample))(jax.random.split(KEY, 2000)))


def test_around_data_mixes_distinct_rows_evenly_with_uniform_points():
    x = np.column_stack([np.arange(17.0), -2 * np.arange(17.0)])
    sets = many(measurement.around_data(x, size=10))
    rows, uniform = sets[:, :7], sets[:, 7:]
    np.testing.assert_array_equal(rows, x[rows[..., 0].astype(int)])
    counts = (rows[..., :1] == np.arange(17)).sum(axis=1)
    assert counts.max() == 1
    assert_mean(counts, 7 / 17)
    assert ((x.min(axis=0) <= uniform) & (uniform <= x.max(axis=0))).all()
    assert_mean((uniform - x.mean(axis=0)) ** 2, np.ptp(x, axis=0) ** 2 / 12)


def test_around_data_adds_noise_and_fills_up_a_short_table():
    sets = many(measurement.around_data([5.0, 5.0], size=6, noise=0.5))
    assert sets.shape == (2000, 6, 1)
    assert_mean((sets[:, :2] - 5) ** 2, 0.25)
    np.testing.assert_array_equal(sets[:, 2:], 5)


def test_uniform_takes_scalar_and_per_input_bounds():
    assert measurement.uniform(-1, 1, size=5).sample(KEY).shape == (5, 1)
    sets = many(measurement.uniform(0, [1, 10], size=3))
    assert_mean(sets, [0.5, 5])
    assert sets.min() >= 0


def test_fixed_returns_its_points():
    np.testing.assert_array_equal(measurement.fixed([1, 2]).sample(KEY), [[1], [2]])
