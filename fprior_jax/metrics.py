"""Scores of a prediction against held-out targets. Each is `(prediction, y) -> scalar`."""

import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.numerics import noise_log_prob
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax._data import tables
from fprior_jax.classification import ClassPrediction
from fprior_jax.prediction import Prediction, RegressionPrediction
from fprior_jax.prediction._regression import check_regression

__all__ = ["accuracy", "calibration_error", "coverage", "crps", "gaussian_nll", "nll", "rmse"]


def _errors(prediction: RegressionPrediction, y: ArrayLike) -> Array:
    y = check_regression(prediction)._observed(y)
    return y - prediction.mean().reshape(y.shape)


def nll(prediction: Prediction, y: ArrayLike) -> Array:
    """The mean negative log density, or log probability, of the mixture over draws."""
    checks.instance("prediction", prediction, Prediction, "model.predict(x)")
    return -prediction.log_prob(y).mean()


def gaussian_nll(prediction: RegressionPrediction, y: ArrayLike) -> Array:
    """The same for one Gaussian with the mixture's mean and variance, as some papers report."""
    errors = _errors(prediction, y)
    log_std = jnp.log(prediction.std().reshape(errors.shape))
    return -noise_log_prob(errors, log_std).sum(axis=1).mean()


def rmse(prediction: RegressionPrediction, y: ArrayLike) -> Array:
    """The root mean squared error of the predictive mean."""
    return (_errors(prediction, y) ** 2).mean() ** 0.5


def crps(prediction: RegressionPrediction, y: ArrayLike) -> Array:
    """The mean continuous ranked probability score, in y's units."""
    return check_regression(prediction).crps(y).mean()


def coverage(prediction: RegressionPrediction, y: ArrayLike, level: ArrayLike = 0.9) -> Array:
    """The share of targets inside the central interval of probability `level`."""
    level = checks.real("level", level, 0, 1)
    return (_narrowest_level(prediction, y) <= level).mean()


def _narrowest_level(prediction: Prediction, y: ArrayLike) -> Array:
    """For each target, the probability of the narrowest central interval that holds it."""
    return check_regression(prediction)._narrowest_level(y).ravel()


def _correct(prediction: ClassPrediction, y: ArrayLike) -> Array:
    example = 'that of fp.fit(..., task="classification")'
    checks.instance("prediction", prediction, ClassPrediction, example)
    return prediction.probs().argmax(axis=1) == prediction._observed(y)


def accuracy(prediction: ClassPrediction, y: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
    """The share of labels predicted rightly; `mask=decision.answered` scores only the answers."""
    correct, mask = _correct(prediction, y), tables.mask(mask)
    if mask is not None:
        tables.same_length("y", correct, "mask", mask)
    return jnp.mean(correct, where=mask)


def _bins(prediction: ClassPrediction, y: ArrayLike, num_bins: int) -> tuple[Array, Array, Array]:
    """In equal ranges of confidence: the points, their summed confidence, and those right."""
    correct, confidence = _correct(prediction, y), prediction.confidence()
    index = jnp.ceil(confidence * checks.count("num_bins", num_bins)).astype(int) - 1
    index = jnp.clip(index, 0, num_bins - 1)
    sums = (jnp.bincount(index, w, length=num_bins) for w in (None, confidence, 1.0 * correct))
    return tuple(sums)  # type: ignore[return-value]


def calibration_error(prediction: Prediction, y: ArrayLike, *, num_bins: int = 15) -> Array:
    """How far stated probabilities are from observed shares, on average; 0 is ideal.

    For a classifier this is the expected calibration error: the gap between confidence and
    accuracy in `num_bins` equal ranges of confidence, weighted by their points. For regression
    it is the gap between the level and the coverage of `num_bins` central intervals.
    """
    if isinstance(prediction, ClassPrediction):
        counts, confidence, correct = _bins(prediction, y, num_bins)
        return jnp.abs(confidence - correct).sum() / counts.sum()
    levels = (np.arange(checks.count("num_bins", num_bins)) + 0.5) / num_bins
    needed = _narrowest_level(prediction, y)
    return abs((needed <= levels[:, None]).mean(axis=1) - levels).mean()
