"""Scores of a prediction against held-out targets. Each is `(prediction, y) -> scalar`.

Each also takes `sample_weight`, the number of times that each point counts. Those that have
a meaning for a y that is only a bound take `censored`, as `fit` does.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.numerics import noise_log_prob
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax._data import tables
from fprior_jax._data.marks import Marks
from fprior_jax.classification import ClassPrediction
from fprior_jax.prediction import Prediction, RegressionPrediction

__all__ = [
    "accuracy",
    "calibration_error",
    "concordance",
    "coverage",
    "crps",
    "gaussian_nll",
    "nll",
    "rmse",
]


def _errors(prediction: RegressionPrediction, y: ArrayLike) -> Array:
    y = _regression(prediction)._observed(y)
    return y - prediction.mean().reshape(y.shape)


def _mean(values: Array, sample_weight: ArrayLike | None) -> Array:
    """Over points, and over any outputs."""
    if (weights := tables.weights(sample_weight, len(values))) is None:
        return values.mean()
    values = values.reshape(len(values), -1).mean(axis=1)
    where: Any = jnp.where if traced(values, weights) else np.where
    return where(weights > 0, values, 0) @ weights / weights.sum()


def nll(
    prediction: Prediction,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    censored: ArrayLike | None = None,
) -> Array:
    """The mean negative log density, or log probability, of the mixture over draws."""
    checks.instance("prediction", prediction, Prediction, "model.predict(x)")
    if censored is None:
        return -_mean(prediction.log_prob(y), sample_weight)
    return -_mean(_regression(prediction).log_prob(y, censored=censored), sample_weight)


def concordance(
    prediction: RegressionPrediction,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    censored: ArrayLike | None = None,
) -> float:
    """Harrell's C: of the pairs whose order is known, the share that the medians put in that order.

    A tie in the medians counts half, so 0.5 is chance. This one is host code.
    """
    values = np.asarray(_regression(prediction)._observed(y))
    if values.shape[1] > 1:
        raise ValueError("y has several targets. Pick one, by prediction.target(name).")
    sides = _sides(values, censored)
    sides, values = np.zeros(len(values)) if sides is None else sides[:, 0], values[:, 0]
    medians, weights = (
        np.ravel(prediction.quantile(0.5)),
        tables.weights(sample_weight, len(values)),
    )
    weights, right, total = np.ones(len(values)) if weights is None else weights, 0.0, 0.0
    for row in np.flatnonzero(sides <= 0):
        is_later = (values > values[row]) | ((values == values[row]) & (sides != sides[row]))
        counts = weights[row] * weights * is_later * (sides >= 0)
        right, total = (
            right + counts @ (1 + np.sign(medians - medians[row])) / 2,
            total + counts.sum(),
        )
    if not total:
        raise ValueError(
            "y has no two points whose order is known. Pass some that are not censored."
        )
    return float(right / total)


def _sides(y: Array, censored: ArrayLike | None) -> Array | None:
    return getattr(Marks.of(censored, None, y), "sides", None)


def gaussian_nll(
    prediction: RegressionPrediction, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> Array:
    """The same for one Gaussian with the mixture's mean and variance, as some papers report."""
    errors = _errors(prediction, y)
    log_std = jnp.log(prediction.std().reshape(errors.shape))
    return -_mean(noise_log_prob(errors, log_std).sum(axis=1), sample_weight)


def rmse(
    prediction: RegressionPrediction, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> Array:
    """The root mean squared error of the predictive mean."""
    return _mean(_errors(prediction, y) ** 2, sample_weight) ** 0.5


def crps(
    prediction: RegressionPrediction, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> Array:
    """The mean continuous ranked probability score, in y's units."""
    return _mean(_regression(prediction).crps(y), sample_weight)


def coverage(
    prediction: RegressionPrediction | ClassPrediction,
    y: ArrayLike,
    level: ArrayLike = 0.9,
    *,
    sample_weight: ArrayLike | None = None,
    censored: ArrayLike | None = None,
) -> Array:
    """The share of targets inside the central interval, or set of classes, of that level.

    A censored one counts by the predicted probability that it is inside, given its bound.
    """
    level = checks.real("level", level, 0, 1)
    if isinstance(prediction, ClassPrediction):
        held = jnp.take_along_axis(prediction.sets(level), prediction._observed(y)[:, None], axis=1)
        return _mean(held, sample_weight)
    return _coverages(prediction, y, [level], sample_weight, censored)[0]


def _coverages(
    prediction: Prediction,
    y: ArrayLike,
    levels: Any,
    sample_weight: ArrayLike | None = None,
    censored: ArrayLike | None = None,
) -> list[Array]:
    table = _regression(prediction).replace(flat=False)
    if censored is not None and (sides := _sides(y := table._observed(y), censored)) is not None:
        return [_mean(_chance_inside(table, y, sides, level), sample_weight) for level in levels]
    if table._calibration is None:
        needed = table._narrowest_level(y)
        return [_mean(needed <= level, sample_weight) for level in levels]
    y, intervals = table._observed(y), map(table.interval, levels)
    return [_mean((low <= y) & (y <= high), sample_weight) for low, high in intervals]


def _chance_inside(table: RegressionPrediction, y: Array, sides: Array, level: Any) -> Array:
    (low, high), upper = table.interval(level), sides > 0
    near = jnp.where(upper, jnp.maximum(low, y), jnp.minimum(high, y))
    beyond = jnp.where(upper, 1 - table.cdf(high), 1 - jnp.exp(table._log_tail(low, ~upper)))
    inside = jnp.exp(table._log_tail(near, upper)) - beyond
    chance = jnp.clip(inside / jnp.maximum(jnp.exp(table._log_tail(y, upper)), 1e-30), 0, 1)
    return jnp.where(sides == 0, (low <= y) & (y <= high), chance)


def _correct(prediction: ClassPrediction, y: ArrayLike) -> Array:
    example = 'that of fp.fit(..., task="classification")'
    checks.instance("prediction", prediction, ClassPrediction, example)
    return prediction.probs().argmax(axis=1) == prediction._observed(y)


def accuracy(
    prediction: ClassPrediction,
    y: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """The share of labels predicted rightly; `mask=decision.answered` scores only the answers."""
    correct, mask = _correct(prediction, y), tables.mask(mask)
    if mask is not None:
        tables.same_length("y", correct, "mask", mask)
    weights = tables.weights(sample_weight, len(correct), mask)
    return jnp.mean(correct, where=mask) if weights is None else _mean(correct, weights)


def _bins(
    prediction: ClassPrediction, y: ArrayLike, num_bins: int, sample_weight: ArrayLike | None = None
) -> tuple[Array, Array, Array]:
    """In equal ranges of confidence: the points, their summed confidence, and those right."""
    correct, confidence = _correct(prediction, y), prediction.confidence()
    weights = tables.weights(sample_weight, len(correct))
    weights = jnp.ones(len(correct)) if weights is None else weights
    index = jnp.ceil(confidence * checks.count("num_bins", num_bins)).astype(int) - 1
    index = jnp.clip(index, 0, num_bins - 1)
    sums = (jnp.bincount(index, w * weights, length=num_bins) for w in (1, confidence, correct))
    return tuple(sums)  # type: ignore[return-value]


def calibration_error(
    prediction: Prediction,
    y: ArrayLike,
    *,
    num_bins: int = 15,
    sample_weight: ArrayLike | None = None,
    censored: ArrayLike | None = None,
) -> Array:
    """How far stated probabilities are from observed shares, on average; 0 is ideal.

    For a classifier this is the expected calibration error: the gap between confidence and
    accuracy in `num_bins` equal ranges of confidence, weighted by their points. For regression
    it is the gap between the level and the coverage of `num_bins` central intervals.
    """
    if isinstance(prediction, ClassPrediction):
        counts, confidence, correct = _bins(prediction, y, num_bins, sample_weight)
        return jnp.abs(confidence - correct).sum() / counts.sum()
    levels = (np.arange(checks.count("num_bins", num_bins)) + 0.5) / num_bins
    found = _coverages(prediction, y, levels, sample_weight, censored)
    return abs(jnp.stack(found) - levels).mean()


def _regression(prediction: Any) -> RegressionPrediction:
    checks.instance("prediction", prediction, RegressionPrediction, "that of a regression model")
    return prediction
