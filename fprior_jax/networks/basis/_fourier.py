"""Random Fourier features of a kernel that is built from sums and products (Rahimi and Recht 2007).

A feature is an amplitude a(x) and a phase p(x), with E[a(x) a(z) cos(p(x) - p(z))] = k(x, z).
"""

import math

import jax.numpy as jnp
import numpy as np
import scipy

from fprior_jax import kernels
from fprior_jax._core.numerics import matmul, safe_sqrt
from fprior_jax._core.types import Array
from fprior_jax.kernels import Kernel

_MATERN_DEGREES: dict[type, int] = {kernels.Matern12: 1, kernels.Matern32: 3, kernels.Matern52: 5}


def fourier_features(kernel: Kernel, x: Array, size: int, reach: Array) -> Array:
    """(points, size) features whose products sum to about the kernel. They are always the same.

    The spectrum of a user's own kernel is unknown, so it gets a Matern's with lengthscale `reach`.
    """
    # NumPy promises that RandomState's stream never changes, which saved weights rely on.
    amplitude, phase = _waves(kernel, x, np.random.RandomState(0), size // 2, reach)
    amplitude = amplitude / math.sqrt(size // 2)
    return jnp.hstack([amplitude * jnp.cos(phase), amplitude * jnp.sin(phase)])


def _waves(
    kernel: Kernel, x: Array, random: np.random.RandomState, size: int, reach: Array
) -> tuple[Array, Array]:
    def normal(rows: int) -> np.ndarray:  # one draw from each of equally likely ranges
        ranks = random.random_sample((rows, size)).argsort(axis=1)
        return scipy.special.ndtri((ranks + random.random_sample((rows, size))) / size)

    def student(x: Array, degrees: int) -> Array:
        return matmul(x, normal(x.shape[1]) / np.sqrt(np.mean(normal(degrees) ** 2, axis=0)))

    if isinstance(kernel, kernels.Sum | kernels.Product):
        (a, p), (b, q) = (_waves(k, x, random, size, reach) for k in (kernel.left, kernel.right))
        if isinstance(kernel, kernels.Product):
            return a * b, p + q
        count = min(max(size * _num_terms(kernel.left) // _num_terms(kernel), 1), size - 1)
        left, share = random.permutation(size) < count, count / size
        return jnp.where(left, a / share**0.5, b / (1 - share) ** 0.5), jnp.where(left, p, q)

    if isinstance(kernel, kernels.On):
        reach = jnp.broadcast_to(reach, x.shape[1:])[kernel._places(x.shape[1])]
        return _waves(kernel._kernel, kernel._selected(x), random, size, reach)

    own, kind, amplitude = vars(kernel), type(kernel), safe_sqrt(kernel.diagonal(x))[:, None]
    if kind is kernels.Constant:
        return amplitude, jnp.zeros((len(x), size))
    if kind is kernels.Same:  # an RBF kernel far shorter than the way from one level to the next
        lengthscale = 3 * np.array(own["_tolerances"] or 1e-9)
        return amplitude, matmul(x / lengthscale, normal(x.shape[1]))
    if kind is kernels.Linear:
        slopes = np.sign(normal(x.shape[1]))
        amplitude = own["variance"] ** 0.5 * matmul(x / own["lengthscale"], slopes)
        return amplitude, jnp.zeros_like(amplitude)
    if kind is kernels.Periodic:  # an RBF kernel on a circle
        angle = 2 * math.pi * x / own["period"]
        circle = jnp.hstack([f(angle) / own["lengthscale"] for f in (jnp.cos, jnp.sin)])
        return amplitude, matmul(circle, normal(circle.shape[1]))
    if kind in _MATERN_DEGREES:
        return amplitude, student(x / own["lengthscale"], _MATERN_DEGREES[kind])
    if kind is kernels.RBF:
        return amplitude, matmul(x / own["lengthscale"], normal(x.shape[1]))
    if kind is kernels.RationalQuadratic:  # RBFs with gamma precisions, by Wilson and Hilferty
        root = 1 - 1 / (9 * own["alpha"]) + normal(1) / (3 * own["alpha"] ** 0.5)
        frequencies = normal(x.shape[1]) * jnp.maximum(root, 1e-3) ** 1.5
        return amplitude, matmul(x / own["lengthscale"], frequencies)
    return amplitude, student(x / reach, 3)


def _num_terms(kernel: Kernel) -> int:
    if isinstance(kernel, kernels.Sum | kernels.Product):
        left, right = _num_terms(kernel.left), _num_terms(kernel.right)
        return left + right if isinstance(kernel, kernels.Sum) else left * right
    return 1
