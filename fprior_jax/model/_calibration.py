"""Calibration on held-out rows. It changes intervals and sets of classes, and nothing else."""

from typing import Any

import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax.classification import ClassPrediction
from fprior_jax.prediction import Conformal, RegressionPrediction

_LEVEL = 0.9


@saved()
class Calibration(Component):
    """Keep some rows from the solver, and conformalize the model on them.

    Args:
        num_held_out: How many.
        among: They are drawn at random from so many leading rows, so that a refit to more rows
            holds out the same. By default, from all.
        always: False leaves the model as it is unless its 90% intervals clearly miss 90% there.
    """

    num_held_out: int
    among: int | None = None
    always: bool = static(default=True)

    def held_out(self, num_rows: int) -> np.ndarray:
        """Their mask. If there are fewer rows than `among`, it holds the same share."""
        among, count = (
            int(self.among or num_rows),
            checks.count("num_held_out", int(self.num_held_out)),
        )
        if count >= among:
            raise ValueError(
                f"num_held_out is {count}, which leaves none of {among} rows. Lower it."
            )
        among, count = min(among, num_rows), count * min(among, num_rows) // among
        return np.pad(np.random.default_rng(0).permutation(among) < count, (0, num_rows - among))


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
