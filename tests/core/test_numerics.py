import jax
import numpy as np
from scipy import special, stats

from fprior_jax._core.numerics import softplus
from fprior_jax._data.ranks import middle_ranks


def test_softplus_and_its_slope_are_precise_in_both_tails():
    t = np.r_[-np.geomspace(80, 1e-6, 200), 0, np.geomspace(1e-6, 1e6, 200)].astype(np.float32)
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(softplus)))(t)
    np.testing.assert_allclose(values, np.logaddexp(t.astype(float), 0), rtol=1e-6)
    np.testing.assert_allclose(slopes, special.expit(t.astype(float)), rtol=1e-6)


def test_ranks_are_scipys_with_ties_and_gaps():
    values = np.random.default_rng(0).integers(6, size=(30, 4, 2)).astype(float)
    values[values == 5] = np.nan
    expected = stats.rankdata(values, axis=0, nan_policy="omit")
    np.testing.assert_array_equal(middle_ranks(values), expected)
