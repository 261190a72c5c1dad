"""Bases with the mean and the covariance of any target, whose weights are all standard normal."""

from typing import Any

import jax
import numpy as np

from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.precision import precise_at, rounded
from fprior_jax.networks.basis._base import Basis
from fprior_jax.networks.basis._curves import CurveBasis
from fprior_jax.networks.basis._inducing import with_inducing_points
from fprior_jax.networks.basis._shaping import (
    correlation_length,
    gains_for,
    kernel_basis,
    sample_basis,
)
from fprior_jax.networks.basis._sum import BasisSum
from fprior_jax.targets import Belief, Curves

_NOISE_SHARE = 1e-4  # the least noise that the basis serves, beside the target's spread
_MAX_ROWS, _MAX_GRID, _NUM_RUNS = 4096, 512, 8192


def bases_of(
    target: Any, x: np.ndarray, points: np.ndarray, num_outputs: int, max_size: int, y_shift: Any
) -> tuple[Basis, ...]:
    """One that serves each output, or else one for each output, with weights that they share.

    They hold best at the rows x, and then at the points.
    """
    sample = np.random.default_rng(0).permutation(x)[:_MAX_ROWS]
    basis: Basis | None
    if (belief := Belief.of(target)) is not None:
        empty = kernel_basis(belief.averaged(), x, num_outputs, num_outputs, y_shift)
        variance = np.mean(_informed(empty, _relative(empty, sample))[2])
        basis = with_inducing_points(empty, x, _NOISE_SHARE**2 * float(variance), max_size)
    elif (basis := sample_basis(target, x, num_outputs)) is None:
        return _from_draws(target, np.concatenate([sample[: _MAX_GRID // 2], points]), num_outputs)
    # Turned so that rows like these inform each weight by itself, which suits a sampler.
    values = np.asarray(_informed(basis, _relative(basis, sample))[1], float)
    return (basis.replace(rotation=rounded(np.linalg.eigh(values.T @ values)[1][:, ::-1])),)


def summed_basis(
    terms: list[Any], x: np.ndarray, num_targets: int, num_outputs: int, max_size: int
) -> Basis:
    """That of a sum of targets, each of which can be a basis."""
    terms = sorted(terms, key=lambda term: Belief.of(term) is not None)
    parts = tuple(bases_of(term, x, x[:0], num_targets, max_size, 0.0)[0] for term in terms)
    size = 1.0
    if num_outputs > num_targets:
        values = (_informed(part, _relative(part, x[:_MAX_ROWS]))[1] for part in parts)
        size = sum(np.square(own).sum(axis=1).mean() for own in values) ** 0.5
    gains = rounded(gains_for(size, num_targets, num_outputs))
    return BasisSum(parts[0].origin, gains, None, num_targets, parts)


def _relative(basis: Basis, x: np.ndarray) -> np.ndarray:
    return rounded(x.reshape(len(x), -1) - basis.origin)


_informed = jit_if_large(lambda basis, x: basis.informed(x))


def _from_draws(target: Any, x: np.ndarray, num_outputs: int) -> tuple[Basis, ...]:
    """Of a target that can only be drawn from: its principal patterns at x, interpolated."""
    apart = rounded((x - x.mean(axis=0)) / (np.ptp(x, axis=0) + 1e-300)).round(5)
    points = x[np.sort(np.unique(apart, axis=0, return_index=True)[1])[:_MAX_GRID]]
    if len(points) < 2:
        raise ValueError("points must hold at least two different points, for such a target.")
    with precise_at(x):
        runs = np.asarray(target.sample(jax.random.key(0), rounded(points), _NUM_RUNS, num_outputs))
    runs, grid = runs.astype(float), points.reshape(len(points), -1)
    mean, spread = runs.mean(axis=0), runs.std(axis=0).mean(axis=0)
    spread = np.where(spread > 0, spread, 1)  # so that a small output keeps its patterns
    standard = ((runs - mean) / spread).reshape(len(runs), -1)
    variances, patterns = np.linalg.eigh(np.cov(standard, rowvar=False))
    kept = variances > 1e-9 * variances[-1]
    patterns = (patterns[:, kept] * np.sqrt(variances[kept])).reshape(*mean.shape, -1)

    def basis(output: int) -> Basis:
        own = spread[output] * patterns[:, output]
        table = Curves.through(grid, np.hstack([mean[:, output, None], own]))
        parts = table, correlation_length(grid, own), np.array(spread[output])
        return rounded(CurveBasis(table.origin, np.ones(1), None, 1, *parts))

    return tuple(map(basis, range(num_outputs)))
