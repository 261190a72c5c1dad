"""The fast distribution function of Student's t, against SciPy."""

import jax
import numpy as np
import pytest
from scipy import stats

from fprior_jax.distributions import StudentT


@pytest.mark.parametrize(
    ("x64", "least", "tolerance"), [(False, 1e-30, 3e-5), (True, 1e-280, 1e-10)]
)
def test_it_is_precise_relative_to_the_probability_for_any_df(x64, least, tolerance):
    z = -np.r_[0, np.geomspace(1e-4, 1e12, 2000)][:, None]
    df = np.r_[2.001, 8, 999, np.exp(np.random.default_rng(0).uniform(0.7, 6.9, 20))]
    with jax.enable_x64(x64):
        below, above = jax.jit(lambda df: StudentT(0.0, 1.0, df=df).cdf(np.stack([z, -z])))(df)
    expected = stats.t.cdf(z, df)
    shown = expected > least
    np.testing.assert_allclose(np.asarray(below)[shown], expected[shown], rtol=tolerance)
    np.testing.assert_allclose(above, 1 - expected, atol=tolerance / 10)
    assert np.all((np.asarray(below)[~shown] >= 0) & (np.asarray(below)[~shown] < 2 * least))


def test_it_has_no_loop():
    """The continued fraction of the usual formula made intervals fifty times slower."""
    program = (
        jax.jit(lambda z, df: StudentT(0.0, 1.0, df=df).cdf(z)).lower(np.ones(3), 8.0).as_text()
    )
    assert "while" not in program
