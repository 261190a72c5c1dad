"""Calibration on held-out rows. It changes intervals and sets of classes, and nothing else."""

from typing import Any

import numpy as np

from fprior_jax._core.types import Array, ArrayLike
from fprior_jax.classification import ClassPrediction
from fprior_jax.prediction import RegressionPrediction
from fprior_jax.prediction._conformal import Conformal

_LEVEL = 0.9


def held_out(num_rows: int, count: int) -> np.ndarray:
    """A mask of the rows to check on."""
    return np.random.default_rng(0).permutation(num_rows) < count


def check_can_calibrate(name: str, prediction: Any) -> None:
    if not isinstance(prediction, RegressionPrediction | ClassPrediction):
        raise ValueError(
            f"{name} needs a likelihood that predicts a RegressionPrediction or a ClassPrediction, "
            f"but this one gives a {type(prediction).__name__}. Leave it out."
        )


def calibration_of(prediction: Any, y: ArrayLike, training: Any) -> Conformal | Array:
    """From the predictions at held-out and at training rows. For classes, the sorted scores."""
    if isinstance(prediction, ClassPrediction):
        return np.sort(-np.asarray(prediction.log_prob(y), float))
    y = prediction._observed(y, gaps=True)
    if np.isnan(y).any(axis=1).all():
        raise ValueError(
            "y lacks a target in every row. Calibration needs rows that have them all."
        )
    return Conformal.of(prediction, y, training)


def clearly_misses(prediction: RegressionPrediction, y: ArrayLike) -> bool:
    """Whether 90% intervals miss 90% by three standard errors, for some target.

    Where y has few values, the ends of an interval hold more than their share, and rightly so.
    """
    table, y = prediction.replace(flat=False), prediction._observed(y)
    low, high = table.interval(_LEVEL)
    margin = 3 * np.sqrt(_LEVEL * (1 - _LEVEL) / len(y))
    closed, open_ = np.mean((low <= y) & (y <= high), 0), np.mean((low < y) & (y < high), 0)
    return bool(np.any((closed < _LEVEL - margin) | (open_ > _LEVEL + margin)))
