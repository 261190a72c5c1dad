"""A check of intervals on held-out rows, and the one factor that mends them.

On a large table with hardly any noise, every draw keeps an error of its own, which it takes for
noise. The mean over draws cancels much of that error, and so the mixture is too wide.
"""

import numpy as np

from fprior_jax.prediction import CountPrediction, LogNormalPrediction, RegressionPrediction
from fprior_jax.prediction._regression import Moments

_LEVEL = 0.9


def held_out(num_rows: int, count: int) -> np.ndarray:
    """A mask of the rows to check on."""
    return np.random.default_rng(0).permutation(num_rows) < count


def stretch(prediction: RegressionPrediction, y: np.ndarray) -> float:
    """The factor that makes the intervals cover, or 1 if they do within three standard errors."""
    mean, (low, high) = np.asarray(prediction.mean()), np.asarray(prediction.interval(_LEVEL))
    needed = np.abs(y - mean) / np.abs(np.where(y > mean, high, low) - mean)
    if abs(np.mean(needed <= 1) - _LEVEL) < 3 * np.sqrt(_LEVEL * (1 - _LEVEL) / len(y)):
        return 1.0
    return float(np.clip(np.quantile(needed, _LEVEL), 0.1, 10))


def stretched(prediction: RegressionPrediction, factor: float) -> RegressionPrediction:
    mean = prediction.values.mean(axis=(0, 1))
    values = mean + factor * (prediction.values - mean)
    moments = prediction.moments
    if moments is not None:
        means = mean + factor * (moments.means - mean)
        moments = Moments(means, factor * moments.spreads, factor * moments.noise)
    return prediction.replace(values=values, noise=factor * prediction.noise, moments=moments)


def can_stretch(prediction: object) -> bool:
    """Counts and positive amounts would leave their support."""
    bounded = isinstance(prediction, CountPrediction | LogNormalPrediction)
    return isinstance(prediction, RegressionPrediction) and not bounded
