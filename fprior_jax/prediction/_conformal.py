"""Split conformal intervals, which change nothing else about a prediction.

A held-out row's score is how far y lies outside the model's own interval (Romano, Patterson and
Candès 2019), over that interval's width. A negative score is divided by no more than a usual width,
so that narrowing takes the same small amount off the wide intervals far from the data.
"""

import warnings
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from fprior_jax._core.component import Component, static
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array

# Scores are kept for these. Another level starts from the nearest, and keeps its guarantee.
_LEVELS = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99, 0.999])
_SLACK = 1e-6  # so that rounding cannot lose a y whose score ties with the threshold


def _own_intervals(prediction: Any) -> tuple[np.ndarray, np.ndarray]:
    """(levels, points, targets)"""
    table = prediction.replace(flat=False, _calibration=None)
    low, high = (np.asarray(table.quantile((1 + sign * _LEVELS) / 2), float) for sign in (-1, 1))
    return low, high


@saved()
class Conformal(Component):
    """The calibration of a model's intervals on held-out rows, by split conformal prediction.

    Attributes:
        scores: How far each y lay outside the model's interval, sorted, (levels, rows, targets).
        widths: The intervals' usual widths, (levels, targets).
        in_support: Whether the model thought every held-out y possible. Only then are intervals
            cut down to what it thinks possible.
    """

    scores: Array
    widths: Array
    in_support: bool = static()

    @classmethod
    def of(cls, held_out: Any, y: np.ndarray, training: Any) -> Self:
        """From predictions at held-out rows, with their y as a table, and at training rows."""
        low, high = _own_intervals(training)
        usual = np.quantile(high - low, 0.9, axis=1)
        spread = np.asarray(training.replace(flat=False).std(), float).mean(axis=0)
        usual = np.where(usual > 0, usual, np.maximum(spread, 1e-30))
        low, high = _own_intervals(held_out)
        beyond = np.maximum(low - y, y - high)
        scores = beyond / _unit(np, high - low, usual[:, None], beyond)
        is_whole, (least, most) = ~np.isnan(y).any(axis=1), held_out._possible(y, y)
        slack = 1e-6 * usual[-1]
        is_impossible = (np.asarray(least) > y + slack) | (np.asarray(most) < y - slack)
        return cls(np.sort(scores[:, is_whole], axis=1), usual, not is_impossible[is_whole].any())

    @staticmethod
    def threshold(scores: Array, level: Array) -> tuple[Array, Array]:
        """Which of the sorted scores a new one stays under, and whether there are enough."""
        xp: Any = jnp if traced(scores, level) else np
        rank = xp.ceil((len(scores) + 1) * level * (1 - 1e-7)).astype(np.int32)
        if xp is np and rank > len(scores):
            warnings.warn(
                f"level is {level:g}, but {len(scores)} held-out rows can guarantee only "
                f"{len(scores) / (len(scores) + 1):.3g}. Pass more rows to model.conformalize.",
                RuntimeWarning,
                stacklevel=4,
            )
        return xp.asarray(scores)[xp.minimum(rank, len(scores)) - 1], rank <= len(scores)

    def interval(self, prediction: Any, level: Array) -> tuple[Array, Array]:
        """The ends (points, targets) of a prediction's interval, moved to hold `level`."""
        xp: Any = jnp if traced(self, prediction, level) else np
        nearest = xp.abs(_LEVELS - level).argmin()
        base, scores, usual = (xp.asarray(a)[nearest] for a in (_LEVELS, self.scores, self.widths))
        low, high = (xp.asarray(prediction._quantile((1 + sign * base) / 2)) for sign in (-1, 1))
        score, enough = self.threshold(scores, level)
        move = (score + _SLACK) * _unit(xp, high - low, usual, score)
        middle, ends = (low + high) / 2, [low - move, high + move]
        if traced(enough) or not enough:  # then it is no narrower than the model's own
            own = (prediction._quantile((1 + sign * level) / 2) for sign in (-1, 1))
            wider = xp.minimum(ends[0], next(own)), xp.maximum(ends[1], next(own))
            ends = [xp.where(enough, *pair) for pair in zip(ends, wider, strict=True)]
        low, high = xp.minimum(ends[0], middle), xp.maximum(ends[1], middle)
        low, high = prediction._possible(low, high) if self.in_support else (low, high)
        return xp.minimum(low, high), high


def _unit(xp: Any, widths: Array, usual: Array, signs: Array) -> Array:
    return xp.clip(widths, 0.05 * usual, xp.where(signs < 0, usual, np.inf))
