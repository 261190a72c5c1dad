"""Stored curves with their gaps filled in, from what the other curves do there."""

import numpy as np

from fprior_jax._core.tracing import host_float64
from fprior_jax.kernels import Matern32

_NUM_ROUNDS, _NUM_FOLDS = 4, 10
_SMOOTH_SHARE = 0.02  # of the covariance, so that a curve may differ from all the others


def completed(grid: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """Each gap gets its Gaussian mean given the rest of its curve, and the last round a draw.

    A curve's covariance comes from the others, or its filled values would confirm themselves.
    """
    gaps, random = np.isnan(curves), np.random.default_rng(0)
    widths = np.where(np.ptp(grid, axis=0) > 0, np.ptp(grid, axis=0), 1)
    with host_float64():
        smooth = np.asarray(Matern32(widths / 4)(grid - grid.mean(axis=0)))
    smooth = smooth + 1e-4 * np.eye(len(grid))
    mean, size = np.nanmean(curves, axis=0), np.nanstd(curves, axis=0)
    size = np.maximum(size, 0.1 * size.mean() + 1e-300)
    values = (curves - mean) / size
    values = _conditioned(np.nan_to_num(values), gaps, np.zeros(len(grid)), smooth, None)
    folds = np.arange(len(curves)) % min(_NUM_FOLDS, len(curves))
    for round_ in range(_NUM_ROUNDS):
        before, noise = values.copy(), random if round_ == _NUM_ROUNDS - 1 else None
        for own in (folds == fold for fold in range(folds.max() + 1)):
            centre = before[~own].mean(axis=0)
            covariance = (before[~own] - centre).T @ (before[~own] - centre) / np.sum(~own)
            covariance += max(_SMOOTH_SHARE, 1 / len(curves)) * smooth
            values[own] = _conditioned(before[own], gaps[own], centre, covariance, noise)
    return np.where(gaps, mean + size * values, curves)


def _conditioned(
    values: np.ndarray,
    gaps: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
    random: np.random.Generator | None,
) -> np.ndarray:
    precision, values = np.linalg.inv(covariance), values.copy()
    for curve, gap in zip(values, gaps, strict=True):
        own, pull = precision[np.ix_(gap, gap)], precision[gap] @ np.where(gap, 0, mean - curve)
        if random is not None:
            pull += np.linalg.cholesky(own) @ random.standard_normal(gap.sum())
        curve[gap] = mean[gap] + np.linalg.solve(own, pull)
    return values
