"""Basis functions that are a kernel centred on inducing points z, and whitened.

With L L' = k(z, z), the functions L^-1 k(z, x) have the kernel's covariance on z. The residual is
a prior draw less what z explains of it (Wilson et al. 2020), and is scaled to have exactly the
variance that the basis lacks. So every point's variance is the kernel's.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp

from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.numerics import cholesky, matmul, solve_lower
from fprior_jax._core.precision import precise_rows
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array
from fprior_jax.kernels import Kernel
from fprior_jax.networks.basis._base import Basis, Design
from fprior_jax.networks.basis._fourier import fourier_features
from fprior_jax.networks.trend import Formula, KnownValues
from fprior_jax.targets import perturbed

NUM_RESIDUAL = 512
_NEGLIGIBLE = 1e-14  # a share of the prior's variance that float64 cannot tell from nothing
# Under a longer lengthscale than they were chosen for, inducing points are redundant. Without this
# share of the variance, rounding would decide the basis, and a saved draw differ between machines.
_JITTER = 1e-11


@saved(kernel="part")
class KernelBasis(Basis):
    """A kernel's basis, in float64: the inducing points' covariance is ill-conditioned.

    Attributes:
        kernel, trend, known: The target.
        inducing_points: (points, inputs).
        reach: How far the kernel's correlation reaches along each input.
        spreads: The prior spread of the logarithm of each number in the kernel; None if all are
            known.
        typical: The most probable shocks, for which the inducing points were chosen.
    """

    kernel: Kernel
    trend: Formula
    known: KnownValues
    inducing_points: Array
    reach: Array
    spreads: Array | None
    typical: Array | None

    @property
    def sizes(self) -> tuple[int, int, int]:
        return (
            self.inducing_points.shape[-2],
            NUM_RESIDUAL,
            0 if self.spreads is None else self.spreads.shape[-1],
        )

    def design(self, x: Array, shocks: Array | None = None) -> Design:
        return precise_rows(_design, (self, shocks), x.reshape(len(x), -1))

    def informed(self, x: Array, shocks: Array | None = None) -> tuple[Array, Array, Array]:
        return precise_rows(_informed, (self, shocks), x.reshape(len(x), -1))

    @property
    def term_names(self) -> list[str]:
        return [name for name, _ in self.kernel._terms()]

    def term(self, index: int, x: Array, shocks: Array | None = None) -> Design:
        return precise_rows(_TermDesign(index), (self, shocks), x.reshape(len(x), -1))

    def kernel_at(self, shocks: Array | None) -> Kernel:
        if self.spreads is None or self.typical is None:
            return self.kernel
        return perturbed(self.kernel, self.spreads * (self.typical if shocks is None else shocks))

    def remaining(self, x: Array) -> tuple[Array, Array]:
        """The covariance over x that known and inducing points leave, and the variances."""
        return _remaining(self, x)

    def _explained(self, kernel: Kernel, x: Array, beside: Array | None = None) -> list[Any]:
        """The mean given the known values, which lead z; and `L^-1` times k(z, x) and `beside`."""
        x, z, count = self.origin + x, self._points(), len(self.known.x)
        noise = jnp.pad(jnp.full(count, self.known.noise_std**2), (0, len(self.inducing_points)))
        mean, beside = self.trend.raw(x), jnp.zeros((len(z), 0)) if beside is None else beside
        if not len(z):
            return [mean, jnp.zeros((0, len(x))), beside]
        if self.spreads is not None:
            noise += _JITTER * kernel.diagonal(z)
        known = jnp.zeros((len(z), mean.shape[1]))
        if count:
            known = known.at[:count].set(self.known.y - self.trend.raw(z[:count]))
        solved = solve_lower(
            cholesky(kernel(z) + jnp.diag(noise)), jnp.hstack([known, kernel(z, x), beside])
        )
        known, cross, beside = jnp.split(solved, [mean.shape[1], mean.shape[1] + len(x)], axis=1)
        return [mean + matmul(cross[:count].T, known[:count]), cross, beside]

    def _points(self) -> Array:
        return self.origin + jnp.concatenate([self.known.x, self.inducing_points])


def _informed(parts: tuple[KernelBasis, Array | None], x: Array) -> tuple[Array, Array, Array]:
    basis, kernel = parts[0], parts[0].kernel_at(parts[1])
    mean, cross, _ = basis._explained(kernel, x)
    lacking = kernel.diagonal(basis.origin + x) - jnp.sum(cross**2, axis=0)
    return mean, basis._rotated(cross[len(basis.known.x) :].T), lacking


def _design(parts: tuple[KernelBasis, Array | None], x: Array) -> Design:
    basis, kernel = parts[0], parts[0].kernel_at(parts[1])
    points = jnp.concatenate([basis.origin + x, basis._points()])
    waves = fourier_features(kernel, points, NUM_RESIDUAL, basis.reach)
    mean, cross, at_points = basis._explained(kernel, x, waves[len(x) :])
    residual = waves[: len(x)] - matmul(cross.T, at_points)
    variance = kernel.diagonal(points[: len(x)])
    lacking = jnp.maximum(variance - jnp.sum(cross**2, axis=0), 0)
    floor = _NEGLIGIBLE * variance + 1e-300
    gain = jnp.sqrt((lacking + floor) / (jnp.sum(residual**2, axis=1) + floor))
    return Design(mean, basis._rotated(cross[len(basis.known.x) :].T), gain[:, None] * residual)


@dataclasses.dataclass(frozen=True)
class _TermDesign:
    """The same update as the whole's, of that term's part of the same prior draw."""

    index: int

    def __call__(self, parts: tuple[KernelBasis, Array | None], x: Array) -> Design:
        basis, kernel = parts[0], parts[0].kernel_at(parts[1])
        term, z, at = kernel._terms()[self.index][1], basis._points(), basis.origin + x
        whole, waves = _design(parts, x), fourier_features(kernel, z, NUM_RESIDUAL, basis.reach)
        _, cross, solved = basis._explained(kernel, x, jnp.hstack([waves, term(z, at)]))
        at_points, own = jnp.split(solved, [NUM_RESIDUAL], axis=1)

        def residual(kernel: Kernel, cross: Array) -> Array:
            waves = fourier_features(kernel, at, NUM_RESIDUAL, basis.reach)
            return waves - matmul(cross.T, at_points)

        # The whole's residual was scaled to its exact variance, and the terms share that change.
        share = term.diagonal(at) / (kernel.diagonal(at) + 1e-300)
        change = share[:, None] * (whole.residual - residual(kernel, cross))
        lacking = jnp.maximum(term.diagonal(at) - jnp.sum(own**2, axis=0), 0)
        values = basis._rotated(own[len(basis.known.x) :].T)
        return Design(0 * whole.mean, values, residual(term, own) + change, lacking)


@jit_if_large
def _remaining(basis: KernelBasis, x: Array) -> tuple[Array, Array]:
    kernel = basis.kernel_at(None)
    cross = basis._explained(kernel, x)[1]
    return kernel(basis.origin + x) - matmul(cross.T, cross), kernel.diagonal(basis.origin + x)
