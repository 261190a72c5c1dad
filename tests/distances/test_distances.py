import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY
from scipy import linalg, stats
from scipy.spatial.distance import cdist, pdist

import fprior_jax as fp
from fprior_jax import distances

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(40, 3, 2)), 0.5 + 2 * RANDOM.normal(size=(40, 3, 2))
FLAT_A, FLAT_B = A.reshape(40, 6), B.reshape(40, 6)


@pytest.mark.optimised
@pytest.mark.parametrize("shift", [0.0, 2.0, -5.0])
def test_the_critic_recovers_the_distance_between_shifted_gaussians(shift):
    a, b = np.random.default_rng(1).normal(size=(2, 2000, 4, 1))
    estimate = distances.wasserstein(KEY, a, b + shift / 2, num_steps=100)  # 4 points: norm `shift`
    standard_error = np.sqrt(2 / 1000)  # of a 1-Lipschitz score's gap, on the held-out halves
    assert abs(estimate - abs(shift)) < 4 * standard_error


def test_critic_loss_of_a_linear_critic_is_the_closed_form():
    weights = np.arange(6) / 4
    loss = distances.critic_loss(KEY, lambda f: f @ weights, A, B, penalty=3.0)
    expected = 3 * (np.linalg.norm(weights) - 1) ** 2 - (FLAT_B - FLAT_A).mean(axis=0) @ weights
    np.testing.assert_allclose(loss, expected, rtol=1e-5)


def test_critic_loss_has_a_finite_gradient_where_the_critic_is_flat():
    gradient = jax.grad(lambda w: distances.critic_loss(KEY, lambda f: f @ w, A, B))(jnp.zeros(6))
    np.testing.assert_allclose(gradient, (FLAT_A - FLAT_B).mean(axis=0), rtol=1e-4)


@pytest.mark.parametrize("offset", [0, 1000])
def test_energy_agrees_with_scipy(offset):
    expected = (
        2 * cdist(FLAT_A, FLAT_B[:30]).mean() - pdist(FLAT_A).mean() - pdist(FLAT_B[:30]).mean()
    )
    np.testing.assert_allclose(distances.energy(A + offset, B[:30] + offset), expected, rtol=1e-4)


def test_gaussian_wasserstein_agrees_with_the_matrix_square_root_formula():
    first, second = np.cov(FLAT_A.T), np.cov(FLAT_B.T)
    square = np.trace(first + second - 2 * linalg.sqrtm(first @ second)).real
    square += np.sum((FLAT_A - FLAT_B).mean(axis=0) ** 2)
    np.testing.assert_allclose(distances.gaussian_wasserstein(A, B), np.sqrt(square), rtol=1e-4)


@pytest.mark.parametrize("distance", [distances.energy, distances.gaussian_wasserstein])
def test_gradients_are_finite_where_draws_coincide(distance):
    assert np.isfinite(jax.grad(distance)(np.ones((5, 3, 1)), np.ones((5, 3, 1)))).all()


def test_cross_entropy_agrees_with_scipy():
    x, target = np.arange(3.0), fp.targets.GP(fp.kernels.RBF())
    covariance = np.exp(-0.5 * (x - x[:, None]) ** 2) + 0.04 * np.eye(3)
    expected = -stats.multivariate_normal(cov=covariance).logpdf(A.swapaxes(1, 2)).sum(1).mean()
    np.testing.assert_allclose(
        distances.cross_entropy(A, target, x, noise_std=0.2), expected, rtol=1e-4
    )


def test_draws_at_different_points_are_refused():
    with pytest.raises(ValueError, match="same points"):
        distances.energy(A, B[:, :2])


def test_the_critic_multiplies_at_full_precision():
    network, target = fp.networks.mlp(1, (3,)), fp.targets.GP(fp.kernels.RBF())
    critic = fp.distances.Wasserstein(num_critic_steps=1, hidden=(4, 4))

    def matched(key):
        parts = network, fp.priors.gaussian(network), target, np.linspace(0, 1, 5)
        return fp.match_prior(key, *parts, distance=critic, num_steps=1, frame=False).prior

    with jax.default_matmul_precision(None):
        lines = jax.jit(matched).lower(KEY).as_text().splitlines()
    products = [line for line in lines if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
