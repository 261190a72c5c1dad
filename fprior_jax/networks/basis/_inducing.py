"""A kernel's inducing points, chosen by pivoted Cholesky in float64 on the host.

Each new one is the point whose variance the earlier ones explain least.
"""

import jax
import numpy as np
import scipy

from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.padding import padded
from fprior_jax._core.precision import in_double, rounded
from fprior_jax._core.tracing import host_float64
from fprior_jax._core.types import Array
from fprior_jax.kernels import Kernel
from fprior_jax.networks.basis._kernel import KernelBasis
from fprior_jax.targets import are_lengthscales

_MAX_CANDIDATES, _NUM_ISOLATED = 4096, 1024
_NUM_AROUND, _MAX_OUTER = 512, 128
# What the basis misses, summed over the rows and over the noise's variance, is the information
# that it loses. Its square root bounds the shift of the posterior mean, in standard deviations.
_LOST_INFORMATION = 1e-3
_RESOLUTION = 1e-12  # of float64, as a share of the prior's variance


def with_inducing_points(
    basis: KernelBasis,
    x: np.ndarray,
    noise_variance: float,
    max_units: int,
    points: np.ndarray | None = None,
) -> KernelBasis:
    """Inducing points among the rows of x, and then a few among `points`, or around x.

    The data need only the first kind. The second gives draws the kernel's own correlations in gaps
    and in forecasts, which the residual would only approximate.
    """
    x = rounded(x.reshape(len(x), -1) - basis.origin)
    least = _LOST_INFORMATION * noise_variance / len(x)
    basis = _extended(basis, _candidates(x, np.asarray(basis.reach)), least, max_units)
    if points is None:
        low, high = x.min(axis=0), x.max(axis=0)
        margin = np.where(high > low, high - low, basis.reach)
        outer = np.random.default_rng(0).uniform(
            low - margin, high + margin, (_NUM_AROUND, len(low))
        )
        discrete = basis.kernel._discrete_inputs()
        outer[:, discrete] = np.random.default_rng(0).choice(x, _NUM_AROUND)[:, discrete]
    else:
        outer = points.reshape(len(points), -1)[:_MAX_CANDIDATES] - basis.origin
    typical = basis.typical
    if typical is not None:  # they serve the draws with shorter lengthscales too
        basis = basis.replace(typical=typical - are_lengthscales(basis.kernel))
    basis = _extended(basis, rounded(outer), noise_variance / 100, _MAX_OUTER, strict=False)
    return basis.replace(typical=typical)


def _extended(
    basis: KernelBasis, candidates: np.ndarray, least: float, limit: int, strict: bool = True
) -> KernelBasis:
    with host_float64():
        parts = jax.device_get(in_double(basis).remaining(padded(candidates.astype(float))))
    own = slice(len(candidates))
    covariance, variances = np.array(parts[0][own, own]), parts[1][own]
    # The user's kernel need not be defined beyond the data.
    usable = np.isfinite(variances) & (variances > 0)
    floor = _RESOLUTION * variances[usable].max(initial=0)
    if strict:
        _check_covariance(covariance, variances)
    else:
        candidates, covariance = candidates[usable], np.nan_to_num(covariance[usable][:, usable])
    if not len(candidates) or (
        len(basis.inducing_points) and np.diag(covariance).max() <= max(least, floor)
    ):
        return basis
    _, order, rank, _ = scipy.linalg.lapack.dpstrf(
        covariance.T, max(least, floor), lower=1, overwrite_a=1
    )
    chosen = candidates[order[: np.clip(rank, 1, limit)] - 1]
    return basis.replace(inducing_points=np.concatenate([basis.inducing_points, chosen]))


def _check_covariance(covariance: np.ndarray, variances: np.ndarray) -> None:
    corner = covariance[:: len(covariance) // 300 + 1, :: len(covariance) // 300 + 1]
    rounding = 1e-6 * np.abs(variances).max()
    if not np.isfinite(covariance).all():
        cause = "is not finite"
    elif np.abs(corner - corner.T).max() > rounding:
        cause = "is not symmetric"
    elif np.linalg.eigvalsh(corner)[0] < -len(corner) * rounding:
        cause = "is not positive semi-definite"
    else:
        return
    raise ValueError(
        f"The target's kernel {cause} at the rows of x, so it is no covariance. Check its "
        "`evaluate`; with standardize=True it sees standardised inputs, negative ones too."
    )


def _candidates(x: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """The distinct rows or, of too many, a random choice and those furthest from that choice."""
    x = np.random.default_rng(0).permutation(np.unique(x, axis=0))
    if len(x) <= _MAX_CANDIDATES:
        return x
    chosen, others = np.split(x, [_MAX_CANDIDATES - _NUM_ISOLATED])
    scaled = chosen / reach.astype(float)
    squares, gaps = np.sum(scaled**2, axis=1), []
    for piece in np.array_split(others / reach.astype(float), len(others) // 2048 + 1):
        gaps.append(np.min(squares - 2 * piece @ scaled.T, axis=1) + np.sum(piece**2, axis=1))
    # The furthest rows crowd into a few gaps, so choose among the further ones at random.
    furthest = np.argsort(-np.concatenate(gaps))
    first, rest = np.split(furthest[: len(furthest) // 20 + _NUM_ISOLATED], [_NUM_ISOLATED // 2])
    return np.concatenate([chosen, others[first], others[np.sort(rest)[: _NUM_ISOLATED // 2]]])


def reach_of(kernel: Kernel, x: np.ndarray) -> tuple[np.ndarray, float]:
    """How far along each input the correlation stays above 0.6; and the typical spread at x."""
    rows = x[np.linspace(0, len(x) - 1, 32).astype(int)]
    widths = np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1.0)
    steps = np.geomspace(1e-5, 10, 32)[:, None] * widths
    with host_float64():
        correlations, variances = map(np.asarray, _probe(in_double(kernel), rows, steps))
    fallen = np.vstack([correlations[:-1] < 0.6, np.ones(len(widths), bool)])
    return steps[fallen.argmax(axis=0), np.arange(len(widths))], float(
        np.abs(variances).mean() ** 0.5
    )


@jit_if_large
def _probe(kernel: Kernel, rows: Array, steps: Array) -> tuple[Array, Array]:
    start = rows[len(rows) // 2]

    def correlations(step: Array) -> Array:
        moved = start + jax.numpy.diag(step)
        sizes = kernel.diagonal(moved) * kernel.evaluate(start, start)
        return kernel(moved, start[None])[:, 0] * sizes**-0.5

    return jax.lax.map(correlations, steps), kernel.diagonal(rows)
