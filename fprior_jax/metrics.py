"""Scores of a prediction against held-out targets. Each is `(prediction, y) -> scalar`."""

import jax.numpy as jnp

from fprior_jax import _checks
from fprior_jax._component import Array, ArrayLike
from fprior_jax._numerics import normal_log_prob
from fprior_jax.prediction import RegressionPrediction

__all__ = ["coverage", "crps", "gaussian_nll", "nll", "rmse"]


def _errors(prediction: RegressionPrediction, y: ArrayLike) -> Array:
    y = prediction._observed(y)
    return y - prediction.mean().reshape(y.shape)


def nll(prediction: RegressionPrediction, y: ArrayLike) -> Array:
    """The mean negative log density of the mixture over draws."""
    return -prediction.log_prob(y).mean()


def gaussian_nll(prediction: RegressionPrediction, y: ArrayLike) -> Array:
    """The same for one Gaussian with the mixture's mean and variance, as some papers report."""
    errors = _errors(prediction, y)
    log_std = jnp.log(prediction.std().reshape(errors.shape))
    return -normal_log_prob(errors, log_std).sum(axis=1).mean()


def rmse(prediction: RegressionPrediction, y: ArrayLike) -> Array:
    """The root mean squared error of the predictive mean."""
    return (_errors(prediction, y) ** 2).mean() ** 0.5


def crps(prediction: RegressionPrediction, y: ArrayLike) -> Array:
    """The mean continuous ranked probability score, in y's units."""
    return prediction.crps(y).mean()


def coverage(prediction: RegressionPrediction, y: ArrayLike, level: ArrayLike = 0.9) -> Array:
    """The share of targets inside the central interval of probability `level`."""
    level = _checks.real("level", level, 0, 1)
    return (abs(prediction.cdf(prediction._observed(y)) - 0.5) <= level / 2).mean()
