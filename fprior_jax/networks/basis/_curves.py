"""Basis functions that are a target's own, less their mean: stored curves, or a simulator's runs.

S of them, each over sqrt(S - 1), have exactly the functions' sample covariance.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.component import static
from fprior_jax._core.numerics import safe_sqrt
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import float_type
from fprior_jax._core.types import Array
from fprior_jax.kernels import Matern52
from fprior_jax.networks.basis._base import Basis, Design
from fprior_jax.networks.basis._fourier import fourier_features
from fprior_jax.networks.trend import Trend
from fprior_jax.targets import Curves

_NUM_RESIDUAL = 64


class SampleBasis(Basis, Trend):
    """A basis of functions that were drawn from the target."""

    def _mean_and_basis(self, x: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def _residual(self, x: Array) -> Array:
        return jnp.zeros((len(x), self.sizes[1]))

    def design(self, x: Array, shocks: Array | None = None) -> Design:
        mean, values = self._mean_and_basis(x)
        mean = jnp.broadcast_to(mean, (len(x), self.num_targets))
        return Design(mean, self._rotated(values), self._residual(x))

    def mean_at(self, x: Array, origin: Array) -> Array:
        return self._mean_and_basis(x + (origin - self.origin))[0]


@saved()
class CurveBasis(SampleBasis):
    """The first of `curves` is the mean, and the others are the basis.

    Attributes:
        reach, spread: Beyond the grid, a residual grows to `spread` over this distance.
    """

    curves: Curves
    reach: Array
    spread: Array

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.curves.values.shape[-1] - 1, _NUM_RESIDUAL, 0

    def _mean_and_basis(self, x: Array) -> tuple[Array, Array]:
        values = self.curves(x)
        return values[:, :1], values[:, 1:]

    def _residual(self, x: Array) -> Array:
        beyond = jnp.sum(((x - self.curves.nearest(x)) / self.reach) ** 2, axis=1, keepdims=True)
        waves = fourier_features(Matern52(self.reach), x, _NUM_RESIDUAL, self.reach)
        return self.spread * safe_sqrt(-jnp.expm1(-beyond)) * waves


@saved(simulator="part")
class SimulatorBasis(SampleBasis):
    """The same runs at every call, so they reach wherever a prediction is asked for.

    Attributes:
        x64: Whether JAX was in float64 at the fit. A key gives other numbers otherwise.
    """

    simulator: Any
    num_runs: int = static()
    x64: bool = static()

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.num_runs, 1, 0

    def _mean_and_basis(self, x: Array) -> tuple[Array, Array]:
        if self.x64 and float_type() != np.float64:
            raise ValueError(
                "This model's simulator ran in float64, and its keys would give other runs in "
                "float32. Set jax_enable_x64, or predict inside `with jax.enable_x64():`."
            )
        points = (self.origin + x).astype(np.float64 if self.x64 else np.float32)
        with jax.enable_x64(self.x64):
            key = jax.random.key(0, impl="threefry2x32")
            runs = self.simulator._draw(key, points, self.num_runs, 1)[..., 0].T
        runs = runs.astype(x.dtype)
        mean = runs.mean(axis=1, keepdims=True)
        return mean, (runs - mean) / math.sqrt(self.num_runs - 1)
