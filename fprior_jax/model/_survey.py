"""A quick GP on the training rows, which tells `fit` what a table needs.

Each finding must beat the plain model by a margin, in marginal likelihood or on left-out rows.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy  # which imports its slow modules on first use
from scipy.special import logsumexp

from fprior_jax._data.ridge import Ridge
from fprior_jax.likelihoods import Bounded
from fprior_jax.networks import Cosines

MAX_ROWS, _NUM_LANDMARKS, _MAX_WAVES = 3000, 300, 200
_SHORTEST = 0.7  # the shortest lengthscale that the default network resolves by itself
_LEFT = 0.05  # with errors under this share of y's spread, cosines would only mend the GP's own
_MIN_DISTINCT = 13  # values of an input, for it to have any detail
_FREQUENCIES, _AMPLITUDES = (4, 16, 48), (0.02, 0.1, 0.5)
_LEAST_AMPLITUDE = 0.15  # in the network, whose sampler raises a scale only slowly


class Waves(NamedTuple):
    """How many cosines `Cosines` should have, and how large."""

    size: int = 0
    amplitude: float = _LEAST_AMPLITUDE


class Residuals(NamedTuple):
    has_modes: bool  # or a skew: a shape that no Student's t has
    is_plain: bool  # Gaussian, and of one size everywhere


class Pile(NamedTuple):
    """The rows at a lower limit, which are the lower tail of the same noise as the others.

    If they are many, that noise is far wider than the others show, and a knee that suits those
    alone would make its upper tail absurd.
    """

    above: np.ndarray  # left-out predictions of y's normal scores, for the rows above the limit
    at_limit: np.ndarray
    df: float  # of the noise

    def correction(self, z: np.ndarray, limit: float) -> float:
        """The log likelihood of a Tobit regression on all rows, less a plain one's on z alone."""

        def loss(own: np.ndarray) -> float:
            (level, slope), scale = own[:2], np.exp(own[2])
            above = scipy.stats.t.logpdf(z, self.df, level + slope * self.above, scale)
            under = scipy.stats.t.logcdf(limit, self.df, level + slope * self.at_limit, scale)
            return -above.sum() - under.sum()

        design = np.column_stack([np.ones(len(z)), self.above])
        line = np.linalg.lstsq(design, z)[0]
        errors = z - design @ line
        scale = errors.std() + 1e-6
        least = scipy.optimize.minimize(loss, np.r_[line, np.log(scale)], method="L-BFGS-B").fun
        return float(-least - scipy.stats.norm.logpdf(errors, 0, scale).sum())


def _beats(gain: float, num_rows: int, per_row: float) -> bool:
    return gain > 5 + per_row * num_rows


def detailed_inputs(x: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    return np.array([i for i in candidates if len(np.unique(x[:, i])) >= _MIN_DISTINCT], int)


@dataclasses.dataclass(frozen=True)
class Survey:
    """Of standardised inputs, by an RBF kernel's Nyström features."""

    x: np.ndarray
    features: np.ndarray
    ridge: Ridge

    @classmethod
    def of(cls, x: np.ndarray, lengthscales: np.ndarray) -> "Survey":
        z = x / np.maximum(lengthscales, _SHORTEST)
        kernel = np.exp(-scipy.spatial.distance.cdist(z, z[:_NUM_LANDMARKS], "sqeuclidean") / 2)
        sizes, axes = np.linalg.eigh(kernel[:_NUM_LANDMARKS])
        kept = sizes > 1e-10 * sizes[-1]
        features = kernel @ (axes[:, kept] / np.sqrt(sizes[kept]))
        return cls(x, features, Ridge(features))

    def knee(self, y: np.ndarray, low: float, pile: Pile | None) -> float:
        """The likeliest `Bounded.knee` for a target above `low`, or above 0; 0 if none helps."""
        excess = y - (low if np.isfinite(low) else 0)
        if excess.min() <= 0:
            return 0.0

        def evidence(knee: float) -> float:
            support = Bounded(low=low, knee=knee)._adapted(y[:, None], None).warping(1)
            z, log_slopes = support.to_latent(y[:, None])
            fit = self.ridge.evidence(np.asarray(z)) + float(np.sum(log_slopes))
            if pile is not None:
                fit += pile.correction(np.ravel(z), support.to_latent(np.array([[low]]))[0].item())
            return fit

        knees = np.quantile(excess, [0.05, 0.25, 0.5, 0.9, 1])
        gains = np.array(list(map(evidence, knees))) - evidence(0.0)
        # A skewed amount that comes close to zero must stay positive, whatever that costs.
        is_amount = not np.isfinite(low) and scipy.stats.skew(y) > 0.5 and knees[0] < y.std() / 2
        return float(knees[gains.argmax()]) * (is_amount or _beats(gains.max(), len(y), 0.02))

    def with_detail(self, y: np.ndarray, inputs: np.ndarray) -> tuple["Survey", Waves]:
        """The same with the cosines of these inputs that help most, if any clearly do."""
        best, waves, needed = self, Waves(), self.ridge.evidence(y)
        if np.all(self.ridge.errors(y).std(axis=0) < _LEFT * y.std(axis=0)):
            return best, waves
        size = np.sqrt(self.features.var(axis=0).sum())
        for count in np.array(_FREQUENCIES) * len(inputs):
            if not 0 < count <= min(_MAX_WAVES, len(y)):
                break
            cosines = size * Cosines.of(None, self.x, inputs, count, 1.0).waves(self.x)
            ridges = [Ridge(np.hstack([self.features, a * cosines])) for a in _AMPLITUDES]
            evidences = [ridge.evidence(y) for ridge in ridges]
            if _beats(max(evidences) - needed, len(y), 0.02):
                place, needed = int(np.argmax(evidences)), max(evidences)
                best = dataclasses.replace(self, ridge=ridges[place])
                waves = Waves(int(count), max(_AMPLITUDES[place], _LEAST_AMPLITUDE))
        return best, waves

    def residuals(self, errors: np.ndarray) -> Residuals:
        """What left-out errors (rows,) look like, once their size at each input is allowed for."""
        errors, count = errors / (errors.std() or 1), len(errors)
        logs = np.log(np.abs(errors[:, None]) + 0.2)
        log_sizes = (logs - self.ridge.errors(logs))[:, 0]
        scaled = errors * np.exp(-log_sizes)
        one_mode, modes = _student(scaled), _mixture(scaled)
        uneven = max(one_mode - log_sizes.sum(), modes - log_sizes.sum() - 8, _student(errors))
        is_plain = uneven - scipy.stats.norm.logpdf(errors).sum() < 3
        return Residuals(_beats(modes - 5 - one_mode, count, 0.015), bool(is_plain))


def _student(errors: np.ndarray) -> float:
    """The log likelihood of the best Student's t, by expectation maximisation."""
    df = np.array([2.0, 3, 5, 8, 30, 1000])[:, None]
    centre, scale = np.zeros_like(df), np.ones_like(df)
    for _ in range(30):
        trust = (df + 1) / (df + ((errors - centre) / scale) ** 2)
        centre = np.sum(trust * errors, axis=1, keepdims=True) / trust.sum(axis=1, keepdims=True)
        scale = np.sqrt(np.mean(trust * (errors - centre) ** 2, axis=1, keepdims=True)) + 1e-3
    return float(scipy.stats.t.logpdf(errors, df, centre, scale).sum(axis=1).max())


def _mixture(errors: np.ndarray) -> float:
    """The same for a mixture of four Gaussians, which start at four quantiles."""
    means = np.quantile(errors, [0.05, 0.35, 0.65, 0.95])[:, None]
    scales, weights = np.full_like(means, errors.std() / 2 + 1e-3), np.full_like(means, 0.25)
    for _ in range(100):
        terms = np.log(weights / scales / np.sqrt(2 * np.pi)) - ((errors - means) / scales) ** 2 / 2
        total = logsumexp(terms, axis=0)
        shares = np.exp(terms - total) + 1e-12
        counts = shares.sum(axis=1, keepdims=True)
        weights, means = counts / len(errors), shares @ errors[:, None] / counts
        squares = np.sum(shares * (errors - means) ** 2, axis=1, keepdims=True)
        scales = np.sqrt((squares + 0.1 * errors.var() + 1e-6) / (counts + 1))
    return float(total.sum())


def are_correlated(errors: np.ndarray) -> bool:
    """Whether some two columns of errors are, by 3.3 standard errors. NaN marks a gap."""
    present = ~np.isnan(errors)
    ranks = scipy.stats.rankdata(errors, axis=0, nan_policy="omit") / (present.sum(axis=0) + 1)
    scores = np.nan_to_num(scipy.stats.norm.ppf(ranks))
    strengths = np.abs(scores.T @ scores) / np.sqrt(np.maximum(1.0 * present.T @ present, 1))
    return bool(np.triu(strengths, 1).max() > 3.3)
