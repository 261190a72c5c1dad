"""Activation functions by name, and a family of them that matching can tune."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.types import Array, Scalar

Activation = str | Callable[[Array], Array]
NAMED: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "elu": jax.nn.elu,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
    "softplus": jax.nn.softplus,
    "sigmoid": jax.nn.sigmoid,
    "sin": jnp.sin,
}
FREQUENCY = "Dense_0/frequency"  # the leaf on which the first layer's weights centre
FIRST_COEFFICIENTS = np.array([0.0, 0.0, 0.0, 1.0, 0.5, 0.3, 0.2])


def learned(z: Array, coefficients: Array) -> Array:
    """A weighted sum of z, tanh z, relu z and cas kz = cos kz + sin kz for k = 1 to 4.

    A wide layer of cas units is a stationary process whose spectrum is the law of its weights.
    Harmonics add the heavier tail of a rough kernel, or the overtones of a periodic one.
    """
    # The next layer's scale sets the size, which leaves only the shape to the coefficients.
    linear, saturating, kinked, *harmonics = coefficients / jnp.linalg.norm(coefficients)
    total = (linear * z + kinked * jax.nn.relu(z)) / 8 + saturating * jnp.tanh(z)
    sin, cos = _sin_and_cos(z)
    before: Scalar = 1.0
    cas = cos + sin  # and then cas (k + 1) z = 2 cos z cas kz - cas (k - 1) z
    for weight in harmonics:
        total, before, cas = total + weight * cas, cas, 2 * cos * cas - before
    return total


def _sin_and_cos(z: Array) -> tuple[Array, Array]:
    """To 1e-9, by series in half the angle: XLA does not vectorise its own on a CPU."""
    half = z / 2 - math.pi * jnp.round(z / (2 * math.pi))
    square = half * half
    sin: Any = 1.0
    cos: Any = 1.0
    for n in range(14, 0, -2):
        sin, cos = 1 - square * sin * (1 / (n * (n + 1))), 1 - square * cos * (1 / (n * (n - 1)))
    return 2 * half * sin * cos, 2 * cos * cos - 1
