"""Units that are a kernel centred on anchor points, and whitened.

With L L' = k(z, z), the units L^-1 k(z, x) have the kernel's covariance on the anchors z. The
residual is a prior draw less what the anchors explain of it (Wilson et al. 2020), and is scaled to
have exactly the variance that the units lack. So every point's variance is the kernel's.
"""

from typing import Any

import jax
import jax.numpy as jnp

from fprior_jax._core.numerics import cholesky, matmul, solve_lower
from fprior_jax._core.precision import precise_rows
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array
from fprior_jax.kernels import Kernel
from fprior_jax.networks._basis import Basis, Design
from fprior_jax.networks._fourier import fourier_features
from fprior_jax.networks._stage import Formula, Pins
from fprior_jax.targets._hierarchical import perturbed

NUM_RESIDUAL = 512
_NEGLIGIBLE = 1e-14  # a share of the prior's variance that float64 cannot tell from nothing
# Under a longer lengthscale than they were chosen for, anchors are redundant. Without this share of
# the variance, rounding would decide their units, and a saved draw would differ between machines.
_JITTER = 1e-11


@saved(kernel="part")
class KernelUnits(Basis):
    """It computes in float64, as the anchors' covariance is too ill-conditioned for float32.

    Attributes:
        kernel, trend, pins: The target.
        anchors: (units, inputs).
        reach: How far the kernel's correlation reaches along each input.
        spreads: The prior spread of the logarithm of each number in the kernel; None if all are
            known.
        typical: The most probable shocks, for which the anchors were chosen.
    """

    kernel: Kernel
    trend: Formula
    pins: Pins
    anchors: Array
    reach: Array
    spreads: Array | None
    typical: Array | None

    @property
    def sizes(self) -> tuple[int, int, int]:
        return len(self.anchors), NUM_RESIDUAL, 0 if self.spreads is None else len(self.spreads)

    def design(self, x: Array, shocks: Array | None = None) -> Design:
        return precise_rows(_design, (self, shocks), x.reshape(len(x), -1))

    def informed(self, x: Array, shocks: Array | None = None) -> tuple[Array, Array, Array]:
        return precise_rows(_informed, (self, shocks), x.reshape(len(x), -1))

    def kernel_at(self, shocks: Array | None) -> Kernel:
        if self.spreads is None or self.typical is None:
            return self.kernel
        return perturbed(self.kernel, self.spreads * (self.typical if shocks is None else shocks))

    def remaining(self, x: Array) -> tuple[Array, Array]:
        """The covariance over x that the pins and the anchors leave, and the prior's variances."""
        return _remaining(self, x)

    def _explained(self, kernel: Kernel, x: Array, beside: Array | None = None) -> list[Any]:
        """The mean given the pins, and `L^-1` times k(z, x) and `beside`. Pins lead the z."""
        x, z, count = self.origin + x, self._points(), len(self.pins.x)
        noise = jnp.pad(jnp.full(count, self.pins.noise_std**2), (0, len(self.anchors)))
        mean, beside = self.trend.raw(x), jnp.zeros((len(z), 0)) if beside is None else beside
        if not len(z):
            return [mean, jnp.zeros((0, len(x))), beside]
        if self.spreads is not None:
            noise += _JITTER * kernel.diagonal(z)
        known = jnp.zeros((len(z), mean.shape[1]))
        if count:
            known = known.at[:count].set(self.pins.y - self.trend.raw(z[:count]))
        solved = solve_lower(
            cholesky(kernel(z) + jnp.diag(noise)), jnp.hstack([known, kernel(z, x), beside])
        )
        known, cross, beside = jnp.split(solved, [mean.shape[1], mean.shape[1] + len(x)], axis=1)
        return [mean + matmul(cross[:count].T, known[:count]), cross, beside]

    def _points(self) -> Array:
        return self.origin + jnp.concatenate([self.pins.x, self.anchors])


def _informed(parts: tuple[KernelUnits, Array | None], x: Array) -> tuple[Array, Array, Array]:
    basis, kernel = parts[0], parts[0].kernel_at(parts[1])
    mean, cross, _ = basis._explained(kernel, x)
    lacking = kernel.diagonal(basis.origin + x) - jnp.sum(cross**2, axis=0)
    return mean, basis._rotated(cross[len(basis.pins.x) :].T), lacking


def _design(parts: tuple[KernelUnits, Array | None], x: Array) -> Design:
    basis, kernel = parts[0], parts[0].kernel_at(parts[1])
    points = jnp.concatenate([basis.origin + x, basis._points()])
    waves = fourier_features(kernel, points, NUM_RESIDUAL, basis.reach)
    mean, cross, at_anchors = basis._explained(kernel, x, waves[len(x) :])
    residual = waves[: len(x)] - matmul(cross.T, at_anchors)
    variance = kernel.diagonal(points[: len(x)])
    lacking = jnp.maximum(variance - jnp.sum(cross**2, axis=0), 0)
    floor = _NEGLIGIBLE * variance + 1e-300
    gain = jnp.sqrt((lacking + floor) / (jnp.sum(residual**2, axis=1) + floor))
    return Design(mean, basis._rotated(cross[len(basis.pins.x) :].T), gain[:, None] * residual)


@jax.jit
def _remaining(basis: KernelUnits, x: Array) -> tuple[Array, Array]:
    kernel = basis.kernel_at(None)
    cross = basis._explained(kernel, x)[1]
    return kernel(basis.origin + x) - matmul(cross.T, cross), kernel.diagonal(basis.origin + x)
