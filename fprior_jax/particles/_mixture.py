"""A prior over a basis's weights with one Gaussian around each stored curve, in float64.

A component's covariance is `local^2` times that of the curve's nearest neighbours, plus `shared^2`
times that of all the curves. Its mean is drawn towards the neighbours', to spread as they do.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import scipy

from fprior_jax._core.numerics import HALF_LOG_TWO_PI

_CANDIDATES = list(itertools.product((6, 14, 30), (0.6, 1.0), (0.03, 0.1, 0.4)))
_LEAST_CURVES, _MOST_CURVES, _MOST_COMPARED = 20, 1024, 300
_NUM_FOLDS, _NUM_TESTED, _NUM_FORECAST, _MOST_SEEN = 5, 100, 16, 24
_TRUSTS = np.array([0.25, 0.5, 0.75, 0.9, 0.99])


class Mixture(NamedTuple):
    """Its curves take the leading weights. Any others are standard normal."""

    curves: np.ndarray  # (curves, weights)
    neighbours: np.ndarray  # (curves, count), each curve's own place first
    local: float
    shared: float
    trust: float = 1.0  # its share of a forecast; one Gaussian has the rest
    mass: float = 1.0  # of the prior, if it holds only the curves that are near the data

    @classmethod
    def gaussian(cls, size: int) -> "Mixture":
        """The one with the curves' mean and covariance."""
        return cls(np.zeros((1, size)), np.zeros((1, 1), int), 0.0, 1.0)

    def around(self, curves: np.ndarray, probes: np.ndarray, mass: float) -> "Mixture":
        """The same for other curves."""
        nearest = _nearest(curves @ probes[:, : curves.shape[1]].T, self.neighbours.shape[1])
        return self._replace(curves=curves, neighbours=nearest, mass=mass)

    def scales(self, size: int) -> np.ndarray:
        """Of the part that all components share, for each of so many weights."""
        return np.where(np.arange(size) < self.curves.shape[1], self.shared, 1)

    def through(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each component's mean (curves, rows) and own spread (curves, rows, neighbours)."""
        values = self.curves @ design[:, : self.curves.shape[1]].T
        around = values[self.neighbours]
        centres = around.mean(axis=1)
        spans = self._span * (around - centres[:, None]).mT
        return centres + np.sqrt(1 - self.local**2) * (values - centres), spans

    def weights(self, places: np.ndarray, own: np.ndarray, shared: np.ndarray) -> np.ndarray:
        """From a component for each draw, and shocks (draws, neighbours) and (draws, weights)."""
        count, kept = own.shape[1], np.sqrt(1 - self.local**2)
        shares = (1 - kept) / count + self._span * (own - own.mean(axis=1, keepdims=True))
        shares[:, 0] += kept
        parts = shares.ravel(), self.neighbours[places].ravel(), count * np.arange(len(own) + 1)
        mixing = scipy.sparse.csr_array(parts, (len(own), len(self.curves)))
        weights = self.scales(shared.shape[1]) * shared
        weights[:, : self.curves.shape[1]] += mixing @ self.curves
        return weights

    @property
    def _span(self) -> float:
        return self.local / np.sqrt(max(self.neighbours.shape[1] - 1, 1))


class Seen:
    """A mixture that is seen through a design (rows, weights), with no more rows than weights.

    The rows are turned so that the shared part is independent from one to the next.
    """

    def __init__(self, mixture: Mixture, design: np.ndarray) -> None:
        self.mixture, self.scales = mixture, mixture.scales(design.shape[1])
        self.turn, self.sizes, self.axes = np.linalg.svd(design * self.scales, full_matrices=False)
        self.means, self.spans = mixture.through(self.turn.T @ design)

    @functools.cached_property
    def _narrow_spans(self) -> np.ndarray:
        """With the same covariance, and no more columns than rows."""
        is_wide = self.spans.shape[2] > self.spans.shape[1]
        return np.linalg.qr(self.spans.mT).R.mT if is_wide else self.spans

    def _conditioned(
        self, spans: np.ndarray, y: np.ndarray, noise: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Log densities (curves, cases), errors, and the own shocks' means and precisions."""
        variances = (self.sizes**2 + noise**2)[:, None]
        errors = self.turn.T @ y - self.means[..., None]
        precisions = np.eye(spans.shape[2]) + spans.mT @ (spans / variances)
        shocks = np.linalg.solve(precisions, spans.mT @ (errors / variances))
        misfit = np.sum((errors - spans @ shocks) ** 2 / variances, 1) + np.sum(shocks**2, axis=1)
        volume = np.linalg.slogdet(precisions)[1][:, None] + np.log(variances).sum()
        return -(misfit + volume) / 2 - len(y) * HALF_LOG_TWO_PI, errors, shocks, precisions

    def log_densities(self, y: np.ndarray, noise: float) -> np.ndarray:
        """Of y (rows,), under each component."""
        return self._conditioned(self._narrow_spans, y[:, None], noise)[0][:, 0]

    def forecast(
        self, y: np.ndarray, noise: float, ahead: np.ndarray, later: np.ndarray
    ) -> np.ndarray:
        """The log densities of `later` (points, cases), at a design `ahead`, given y."""
        logs, errors, shocks, precisions = self._conditioned(self.spans, y, noise)
        means, spans = self.mixture.through(ahead)
        shared = ahead * self.scales
        gains = shared @ self.axes.T * self.sizes / (self.sizes**2 + noise**2)
        spans = spans - gains @ self.spans
        variances = np.sum(shared**2, axis=1) - gains**2 @ (self.sizes**2 + noise**2)
        variances = np.maximum(variances, 0) + noise**2
        variances = variances + np.sum(spans * np.linalg.solve(precisions, spans.mT).mT, axis=2)
        misses = later - means[..., None] - gains @ errors - spans @ shocks
        each = -(misses**2 / variances[..., None] + np.log(variances)[..., None]) / 2
        mixed = np.einsum("cn,cpn->pn", scipy.special.softmax(logs, axis=0), np.exp(each))
        return np.log(mixed + 1e-300) - HALF_LOG_TWO_PI

    def draws(self, place: int, y: np.ndarray, noise: float, shocks: np.ndarray) -> np.ndarray:
        """Weights of one component given y: draws of its prior, moved by Matheron's rule."""
        spans, shared = self.spans[place], self.sizes[:, None] * self.axes
        own, common, errors = np.split(shocks, np.cumsum([spans.shape[1], shared.shape[1]]), axis=1)
        gaps = self.turn.T @ y - self.means[place] - own @ spans.T - common @ shared.T
        covariance = spans @ spans.T + np.diag(self.sizes**2 + noise**2)
        pulls = np.linalg.solve(covariance, (gaps - noise * errors).T).T
        places = np.full(len(shocks), place)
        return self.mixture.weights(places, own + pulls @ spans, common + pulls @ shared)


def _nearest(values: np.ndarray, count: int) -> np.ndarray:
    distances = scipy.spatial.distance.cdist(values, values, "sqeuclidean")
    return np.argsort(distances - np.eye(len(values)), axis=1, kind="stable")[:, :count]


def chosen(
    curves: np.ndarray, design: np.ndarray, probes: np.ndarray, noise: float
) -> Mixture | None:
    """The mixture that best forecasts left-out curves from rows like these, if it beats a Gaussian.

    `design` is (rows, weights), with the most telling rows first, and `probes` the same at points
    all over the curves. Its trust is chosen in the same way, by stacking (Yao et al. 2018).
    """
    if len(curves) < _LEAST_CURVES:
        return None
    curves, design, size = curves[:_MOST_CURVES], design[:_MOST_SEEN], curves.shape[1]
    values, random = curves @ probes[:, :size].T, np.random.default_rng(0)
    ahead = probes[np.linspace(0, len(probes) - 1, _NUM_FORECAST).astype(int)]
    compared, scores = np.arange(min(len(curves), _MOST_COMPARED)), list[np.ndarray]()
    for fold in range(min(_NUM_FOLDS, -(-_NUM_FOLDS * _NUM_TESTED // len(compared)))):
        held, kept = compared[fold::_NUM_FOLDS], np.delete(compared, np.s_[fold::_NUM_FOLDS])
        tested = np.c_[curves[held], random.standard_normal((len(held), design.shape[1] - size))]
        y, later = (
            own @ tested.T + noise * random.standard_normal((len(own), len(held)))
            for own in (design, ahead)
        )
        nearest = _nearest(values[kept], _CANDIDATES[-1][0])
        mixtures = [Mixture(curves[kept], nearest[:, :k], *rest) for k, *rest in _CANDIDATES]
        plain, *others = (
            Seen(own, design).forecast(y, noise, ahead, later)
            for own in (Mixture.gaussian(size), *mixtures)
        )
        scores.append(np.array(others) - plain)
    ratios, trusts = np.concatenate(scores, axis=2)[:, None], _TRUSTS[:, None, None]
    gains = np.logaddexp(np.log(trusts) + ratios, np.log1p(-trusts)).mean(axis=2)
    # Two standard errors off each, since the best of so many is partly the luckiest.
    sure = gains.mean(axis=2) - 2 * gains.std(axis=2) / np.sqrt(gains.shape[2])
    if sure.max() <= 0:
        return None
    best, trust = np.unravel_index(sure.argmax(), sure.shape)
    count, local, shared = _CANDIDATES[best]
    return Mixture(curves, _nearest(values, count), local, shared, float(_TRUSTS[trust]))
