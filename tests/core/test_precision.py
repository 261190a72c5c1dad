import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.precision import precise_rows

X = np.array([[0.25], [0.5], [2.0]], np.float32)


def cancelling(scale, x):
    """sin(scale x), by a way that float32 would lose."""
    return jnp.sin(scale * ((x + 1e9) - jax.lax.optimization_barrier(1e9 + 0 * x)))


def test_a_step_keeps_float64_under_every_transformation():
    def total(scale, x):
        return precise_rows(cancelling, scale, x).sum()

    values = precise_rows(cancelling, 3.0, X)
    assert values.dtype == np.float32
    np.testing.assert_allclose(values, np.sin(3 * X), rtol=1e-5)
    scales = np.array([1.0, 3.0], np.float32)
    by_scale, by_x = jax.jit(jax.vmap(jax.grad(total, (0, 1)), (0, None)))(scales, X)
    np.testing.assert_allclose(by_scale, np.sum(X * np.cos(scales * X), axis=0), rtol=1e-5)
    np.testing.assert_allclose(by_x[1], 3 * np.cos(3 * X), rtol=1e-5)
    second = jax.vmap(jax.hessian(lambda row: total(3.0, row[None])))(X)
    np.testing.assert_allclose(second[..., 0], -9 * np.sin(3 * X), rtol=1e-5)
    assert not jax.config.jax_enable_x64
