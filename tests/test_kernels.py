import itertools

import jax
import numpy as np
import pytest
from sklearn.gaussian_process import kernels as reference

from fprior_jax import kernels

STATIONARY = [
    kernels.RBF,
    kernels.Matern12,
    kernels.Matern32,
    kernels.Matern52,
    kernels.RationalQuadratic,
    kernels.Periodic,
]
ALL = [*STATIONARY, kernels.Linear]
SCALES = [0.5, 1.0, 2.5]
PAIRS = {
    "rbf": (kernels.RBF(0.7, 2.0), 2.0 * reference.RBF(0.7)),
    "rbf per input": (kernels.RBF(SCALES), reference.RBF(SCALES)),
    "matern 1/2": (kernels.Matern12(SCALES, 0.3), 0.3 * reference.Matern(SCALES, nu=0.5)),
    "matern 3/2": (kernels.Matern32(SCALES, 0.3), 0.3 * reference.Matern(SCALES, nu=1.5)),
    "matern 5/2": (kernels.Matern52(SCALES, 0.3), 0.3 * reference.Matern(SCALES, nu=2.5)),
    "rational": (kernels.RationalQuadratic(0.8, alpha=1.7), reference.RationalQuadratic(0.8, 1.7)),
    "linear": (kernels.Linear(variance=0.5) + 2.0, 0.5 * reference.DotProduct(2.0)),
    "sum and product": (
        sum([3 * kernels.RBF(2.0) * kernels.Matern32(), kernels.Linear()]),
        3 * reference.RBF(2.0) * reference.Matern(nu=1.5) + reference.DotProduct(0),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_agrees_with_scikit_learn(name):
    ours, theirs = PAIRS[name]
    x, z = np.split(np.random.default_rng(0).normal(size=(12, 3)), [7])
    np.testing.assert_allclose(ours(x, z), theirs(x, z), atol=1e-5)
    np.testing.assert_allclose(ours.diagonal(x), theirs.diag(x), rtol=1e-5)


def test_periodic_agrees_with_scikit_learn_on_one_input():
    x = np.linspace(-3, 3, 11)
    ours = kernels.Periodic(1.7, 0.6, 2.0)
    np.testing.assert_allclose(
        ours(x), 2 * reference.ExpSineSquared(0.6, 1.7)(x[:, None]), atol=2e-5
    )


@pytest.mark.parametrize("num_inputs", [1, 2, 5])
def test_positive_definite_for_random_settings(num_inputs):
    random = np.random.default_rng(num_inputs)
    with jax.enable_x64():
        for kind, _ in itertools.product(ALL, range(3)):
            kernel = kind(
                lengthscale=random.lognormal(size=num_inputs), variance=random.lognormal()
            )
            matrix = np.asarray(kernel(random.normal(size=(60, num_inputs))))
            np.testing.assert_allclose(matrix, matrix.T, atol=1e-12)
            assert np.linalg.eigvalsh(matrix).min() > -1e-12 * np.trace(matrix)


@pytest.mark.parametrize("kind", STATIONARY)
def test_gradients_are_finite_where_points_coincide(kind):
    gradients = jax.jit(jax.grad(lambda k, x: k(x).sum(), (0, 1)))(kind(), np.ones((3, 2)))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


def test_jit_never_runs_one_kernel_for_another():
    assert len({jax.tree.structure(kind()) for kind in ALL}) == len(ALL)
    apply, x = jax.jit(lambda kernel, x: kernel(x)), np.array([0.3, 1.0])
    for kind in ALL:
        np.testing.assert_allclose(apply(kind(), x), kind()(x), rtol=1e-5)


def test_kernels_are_immutable_and_readable():
    kernel = kernels.RBF(0.5)
    with pytest.raises(AttributeError):
        kernel.lengthscale = 2.0
    assert repr(kernel.replace(variance=2)) == "RBF(lengthscale=0.5, variance=2)"


def test_wrong_sizes_never_broadcast():
    with pytest.raises(ValueError, match="lengthscale has 3 entries but the points have 1 inputs"):
        kernels.RBF(SCALES)(np.zeros(4))
    with pytest.raises(ValueError, match="x has 2 inputs but z has 1"):
        kernels.RBF()(np.zeros((4, 2)), np.zeros(4))


@pytest.mark.parametrize(
    ("kernel", "curvature"),
    [
        (kernels.RBF(0.5, 2.0), 1),
        (kernels.Matern32(0.5, 2.0), 3),
        (kernels.Matern52(0.5, 2.0), 5 / 3),
        (kernels.RationalQuadratic(0.5, 2.0, alpha=0.7), 1),
        (kernels.Periodic(3.0, 0.5, 2.0), (2 * np.pi / 3) ** 2),
        (kernels.Linear(0.5, 2.0), 1),
        (kernels.Matern32(0.5, 2.0) * kernels.Matern52(0.5) + 1.0, 3 + 5 / 3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_slopes_covariance_is_right_at_and_near_zero_distance(kernel, curvature):
    mixed = jax.jit(jax.vmap(jax.jacfwd(jax.grad(kernel.evaluate), 1), (0, None)))
    found = mixed(np.array([[0.0, 0.0], [1e-7, 0.0]]), np.zeros(2))
    np.testing.assert_allclose(found, [8 * curvature * np.eye(2)] * 2, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("kind", "nu"), [(kernels.Matern32, 1.5), (kernels.Matern52, 2.5)])
def test_a_materns_gradient_agrees_with_scikit_learn(kind, nu):
    x = np.random.default_rng(0).normal(size=(5, 2))
    found = jax.jit(jax.jacfwd(lambda log: kind(jax.numpy.exp(log))(x)))(0.3)
    expected = reference.Matern(np.exp(0.3), nu=nu)(x, eval_gradient=True)[1][..., 0]
    np.testing.assert_allclose(found, expected, atol=1e-5)
