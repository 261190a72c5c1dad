"""Where the training inputs lie, and how far other points are from them."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.component import Component
from fprior_jax._core.numerics import in_pieces, matmul, safe_sqrt
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import float_type
from fprior_jax._core.types import Array

_MAX_LANDMARKS, _NUM_RANDOM, _MAX_SEARCHED = 2048, 1536, 20_000
_ORDINARY = 0.98  # the share of new rows that lie within the radius
_FARTHEST = 1e6  # lengthscales; beyond it nothing changes, and squares could overflow


@saved()
class Extent(Component):
    """A point's distance is that to the nearest landmark, plus that beyond the inputs' ranges.

    The first alone would hardly notice one odd input among hundreds.

    Attributes:
        landmarks: Training rows, (landmarks, inputs), over their lengthscales.
        weights: One over each input's lengthscale; 0 for an input that does not count.
        ranges, range_weights: The least and greatest values (2, inputs), and the same for them.
        radius: The distance within which 98% of the training rows lie from the others.
    """

    landmarks: Array
    weights: Array
    ranges: Array
    range_weights: Array
    radius: Array

    @classmethod
    def of(
        cls, x: np.ndarray, weights: np.ndarray, range_weights: np.ndarray, known: np.ndarray
    ) -> Self:
        """Of rows (rows, inputs). `known` are further points that must count as seen."""
        rows = x[np.random.default_rng(0).permutation(len(x))[:_MAX_SEARCHED]]
        rows = rows[np.sort(np.unique(rows * (weights > 0), axis=0, return_index=True)[1])]
        landmarks = rows * weights
        if len(rows) > _MAX_LANDMARKS:  # a random sample, and the rows that it leaves farthest off
            rows, (sample, others) = rows[:_NUM_RANDOM], np.split(landmarks, [_NUM_RANDOM])
            gaps = [_squares(part, sample).min(axis=1) for part in np.array_split(others, 10)]
            farthest = np.argsort(np.concatenate(gaps))[_NUM_RANDOM - _MAX_LANDMARKS :]
            landmarks = np.vstack([sample, others[farthest]])
        radius = 0.0
        if len(rows) > 1:
            squares = _squares(rows * weights, landmarks)
            np.fill_diagonal(squares, np.inf)
            inner = np.partition(x, [1, -2], axis=0)  # a row at an end is left out of its range
            beyond = np.maximum(inner[1] - rows, 0) + np.maximum(rows - inner[-2], 0)
            own = np.sqrt(squares.min(axis=1)) + np.linalg.norm(beyond * range_weights, axis=1)
            radius = np.quantile(own, _ORDINARY)
        # Repeats pad the landmarks to a few sizes, so that refits share their compiled predictions.
        landmarks = landmarks[np.arange(1 << (len(landmarks) - 1).bit_length()) % len(landmarks)]
        landmarks, every = np.vstack([landmarks, known * weights]), np.vstack([x, known])
        parts = landmarks, weights, [every.min(0), every.max(0)], range_weights, max(radius, 1e-3)
        return cls(*(np.asarray(part, float_type()) for part in parts))

    def scaled(self, x: Array) -> Array:
        return jnp.clip(x.reshape(len(x), -1) * self.weights, -_FARTHEST, _FARTHEST)

    def offsets(self, x: Array) -> Array:
        """(2, points, inputs): from the nearest landmark, and from the ranges."""
        landmarks, scaled, x = jnp.asarray(self.landmarks), self.scaled(x), x.reshape(len(x), -1)
        centre = landmarks.mean(axis=0)

        def nearest(points: Array) -> Array:
            own = jnp.sum((landmarks - centre) ** 2, axis=1)
            return jnp.argmin(own - 2 * matmul(points - centre, (landmarks - centre).T), axis=1)

        beyond = (x - jnp.clip(x, *self.ranges)) * self.range_weights
        places = in_pieces(nearest, jax.lax.stop_gradient(scaled), len(landmarks))
        return jnp.stack([scaled - landmarks[places], jnp.clip(beyond, -_FARTHEST, _FARTHEST)])

    def distances(self, x: Array) -> Array:
        return safe_sqrt(jnp.sum(self.offsets(x) ** 2, axis=2)).sum(axis=0)


def _squares(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    points, others = (np.asarray(own, float) - others[0] for own in (points, others))
    lengths = np.sum(points**2, axis=1)[:, None] + np.sum(others**2, axis=1)
    return np.maximum(lengths - 2 * points @ others.T, 0)
