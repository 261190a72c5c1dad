import numpy as np
import pytest
from helpers import assert_mean

from fprior_jax import kernels as k
from fprior_jax.networks.basis import fourier_features


@pytest.mark.parametrize(
    "kernel",
    [
        k.RBF([0.5, 2.0], 3.0) + k.Matern12(0.7) + k.Constant(0.5),
        k.Matern32(1.5) * k.Periodic(1.3, 2.0) + k.Matern52(0.8) * k.Linear(),
        k.RationalQuadratic(0.6, alpha=2.0),
    ],
)
def test_the_residuals_features_have_the_kernels_covariance(kernel):
    x, count = np.random.default_rng(0).normal(size=(5, 2)), 4096
    waves = np.asarray(fourier_features(kernel, x, 2 * count, np.ones(2))).reshape(5, 2, count)
    products, (rows, columns) = (
        count * np.einsum("isn,jsn->nij", waves, waves),
        np.triu_indices(5, 1),
    )
    assert_mean(products[:, rows, columns], np.asarray(kernel(x))[rows, columns])
