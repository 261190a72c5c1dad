"""Distances that need no critic."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.numerics import matmul, safe_sqrt
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, ArrayLike, PyTree
from fprior_jax.distances._base import Distance, as_vectors


def energy(draws: ArrayLike, target_draws: ArrayLike) -> Array:
    """The energy distance `2 E|f - g| - E|f - f'| - E|g - g'|` (Székely and Rizzo 2013).

    `|.|` is the Euclidean norm over points and outputs. The estimate is unbiased, and so can
    fall just below zero.
    """
    return _energy(*as_vectors(draws, target_draws))


@jax.jit
def _energy(a: Array, b: Array) -> Array:
    # Centring keeps the expansion of the squared distance precise under a large common mean.
    both = jnp.concatenate([a, b]) - jax.lax.stop_gradient(b.mean(axis=0))
    squares = jnp.sum(both**2, axis=1)
    distances = squares[:, None] + squares - 2 * matmul(both, both.T)
    distances = safe_sqrt(jnp.where(jnp.eye(len(both), dtype=bool), 0, distances))
    n, m = len(a), len(b)
    within = distances[:n, :n].sum() / (n * (n - 1)) + distances[n:, n:].sum() / (m * (m - 1))
    return 2 * distances[:n, n:].mean() - within


def gaussian_wasserstein(draws: ArrayLike, target_draws: ArrayLike) -> Array:
    """The 2-Wasserstein distance between Gaussians with the draws' means and covariances.

    W^2 = |m - n|^2 + tr(A) + tr(B) - 2 tr((A^1/2 B A^1/2)^1/2)
    """
    return safe_sqrt(_square(*as_vectors(draws, target_draws)))


@jax.jit
def _square(a: Array, b: Array) -> Array:
    shift = a.mean(axis=0) - b.mean(axis=0)
    a, b = ((f - f.mean(axis=0)) / (len(f) - 1) ** 0.5 for f in (a, b))
    # The last trace is a sum of singular values, whose gradient survives repeated ones.
    overlap = jnp.linalg.svd(matmul(a, b.T), compute_uv=False).sum()
    return jnp.sum(shift**2) + jnp.sum(a**2) + jnp.sum(b**2) - 2 * overlap


@saved()
class Energy(Distance):
    """Match by `energy`: fast, and sensitive to the whole distribution."""

    def loss(
        self, state: PyTree, draws: Array, target_draws: Array, target: Any, x: Array
    ) -> tuple[Array, Array]:
        return (energy(draws, target_draws),) * 2


@saved()
class GaussianWasserstein(Distance):
    """Match by `gaussian_wasserstein`: precise for a plain GP, but blind to heavy tails.

    Two samples of one law lie some way apart, and shrinking one brings them closer, so the plain
    estimate would leave the variance about a tenth too small. The loss splits each sample in two
    and subtracts the distance between its own halves, which removes that pull.
    """

    def loss(
        self, state: PyTree, draws: Array, target_draws: Array, target: Any, x: Array
    ) -> tuple[Array, Array]:
        a, b = as_vectors(draws, target_draws)
        size = min(len(a), len(b)) // 2
        if size < 2:
            raise ValueError("GaussianWasserstein needs num_samples of at least 4.")
        halves = jnp.stack([a[:size], a[-size:], b[:size], b[-size:]])
        first, second = np.array([[0, 0, 1, 1, 0, 2], [2, 3, 2, 3, 1, 3]])
        squares = jax.lax.map(lambda pair: _square(*pair), (halves[first], halves[second]))
        excess = squares[:4].mean() - squares[4:].mean()
        return excess, safe_sqrt(excess)
