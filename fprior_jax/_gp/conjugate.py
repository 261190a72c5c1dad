"""Bayesian linear regression in closed form, with the noise integrated over a grid."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.numerics import HALF_LOG_TWO_PI, LOG_NOISE_STD, PIECE
from fprior_jax._core.padding import padded_size
from fprior_jax._core.tracing import host_float64
from fprior_jax.networks.basis import Basis

_informed = jit_if_large(lambda basis, x, shocks: basis.informed(x, shocks))


def informed_pieces(basis: Basis, x: np.ndarray, shocks: Any = None) -> Iterator[tuple[Any, ...]]:
    """For runs of rows in turn: their slice, mean, basis and residual variance, in float64."""
    num_pieces = -(-len(x) * basis.sizes[0] // PIECE)
    size = padded_size(-(-len(x) // num_pieces))
    for start in range(0, len(x), size):
        rows = np.minimum(np.arange(start, start + size), len(x) - 1)  # one shape, one compilation
        with host_float64():
            parts = jax.device_get(_informed(basis, x[rows], shocks))
        if not all(np.isfinite(part).all() for part in parts):
            raise ValueError(
                "The target is not finite at every row of x. Check that its mean, kernel or "
                "simulator is defined there; with standardize=True it sees standardised inputs."
            )
        yield slice(start, start + size), *(part[: len(x) - start] for part in parts)


class Regression(NamedTuple):
    """The data's sums, along the axes in which the weights are independent."""

    rotation: np.ndarray  # (functions, functions)
    sizes: np.ndarray  # each rotated function's sum of squares
    products: np.ndarray  # of each with y, (functions, outputs)
    squares: np.ndarray  # of y, (outputs,)
    num_rows: float  # each counted by its weight
    carried: np.ndarray  # the mean variance of each before the rotation, then the residual's
    log_trust: float  # what counting the residual as noise adds to the log evidence

    @classmethod
    def of(
        cls,
        basis: Basis,
        x: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        noise_variance: float,
        shocks: Any = None,
    ) -> "Regression":
        """What the basis misses at a row counts as more noise (Snelson and Ghahramani 2006)."""
        count = basis.sizes[0]
        gram, products = np.zeros((count, count)), np.zeros((count, y.shape[1]))
        squares, carried, log_trust = np.zeros(y.shape[1]), np.zeros(count + 1), 0.0
        for rows, mean, design, lacking in informed_pieces(basis, x, shocks):
            lacking = np.maximum(lacking, 0)
            carried += np.append(np.einsum("ij,ij->j", design, design), lacking.sum()) / len(x)
            trust = (1 / weights[rows, None] + lacking[:, None] / noise_variance) ** -0.5
            log_trust += np.log(trust[:, 0] ** 2 / weights[rows]).sum() / 2
            design, residuals = trust * design, trust * (y[rows] - mean)
            gram += design.T @ design
            products += design.T @ residuals
            squares += np.sum(residuals**2, axis=0)
        sizes, rotation = np.linalg.eigh(gram)
        sums = rotation.T @ products, squares, weights.sum()
        return cls(rotation, np.maximum(sizes, 0), *sums, carried, log_trust)

    def moments(self, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the rotated weights, (..., functions, outputs), under noise (..., outputs)."""
        variance = noise[..., None, :] ** 2
        total = self.sizes[:, None] + variance
        return self.products / total, variance / total

    def noise_quantiles(self, log_noise_mean: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Of the noise's standard deviation, at `levels` (count, outputs)."""
        columns = zip(log_noise_mean, levels.T, strict=True)
        return np.transpose([self._quantiles(i, *column) for i, column in enumerate(columns)])

    def log_evidence(self, noise: np.ndarray | None, log_noise_mean: np.ndarray) -> float:
        """Under a known noise; or with None, under its prior. Both arrays are (outputs,)."""
        total = 0.0
        for output, mean in enumerate(log_noise_mean):
            if noise is None:
                total += noise_grid(partial(self._log_fits, output), self._size(output), mean)[2]
            else:
                total += self._log_fits(output, np.log(noise[output, None]))[0]
        return float(total + len(log_noise_mean) * self.log_trust)

    def _quantiles(self, output: int, prior_mean: float, levels: np.ndarray) -> np.ndarray:
        logs, mass, _ = noise_grid(partial(self._log_fits, output), self._size(output), prior_mean)
        return np.exp(np.interp(levels, np.cumsum(mass) - mass / 2, logs))

    def _size(self, output: int) -> float:
        return np.sqrt(max(self.squares[output], 1e-6 * self.sizes.sum(), 1e-60) / self.num_rows)

    def _log_fits(self, output: int, logs: np.ndarray) -> np.ndarray:
        """The log evidence under each of these logarithms of the noise."""
        variances = np.exp(2 * logs)
        totals = self.sizes + variances[:, None]
        explained = np.sum(self.products[:, output] ** 2 / totals, axis=1)
        misfit = np.maximum(self.squares[output] - explained, 0) / variances
        volume = np.log(totals).sum(axis=1) + 2 * (self.num_rows - len(self.sizes)) * logs
        return -(misfit + volume) / 2 - self.num_rows * HALF_LOG_TWO_PI


def noise_grid(
    log_fits: Callable[[np.ndarray], np.ndarray], size: float, prior_mean: float, count: int = 256
) -> tuple[np.ndarray, np.ndarray, float]:
    """Logarithms of the noise that span its posterior, their probabilities, and the log evidence.

    `log_fits` gives (levels, ...), and any further axes are for alternatives that add up. `size` is
    about that of y, a millionth of which is lost in rounding.
    """
    low, high = np.log(1e-6 * size), max(np.log(size), prior_mean) + 5 * LOG_NOISE_STD
    for _ in range(3):  # each grid closes in on where the last one found the mass
        logs = np.linspace(low, high, count)
        log_density = (log_fits(logs).T - ((logs - prior_mean) / LOG_NOISE_STD) ** 2 / 2).T
        peaks = log_density.reshape(count, -1).max(axis=1)
        held = np.flatnonzero(peaks > peaks.max() - 15)
        low, high = logs[max(held[0] - 1, 0)], logs[min(held[-1] + 1, count - 1)]
    mass = np.exp(log_density - peaks.max())
    width = (logs[1] - logs[0]) / LOG_NOISE_STD
    return logs, mass / mass.sum(), peaks.max() + np.log(mass.sum() * width) - HALF_LOG_TWO_PI
