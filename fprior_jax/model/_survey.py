"""A quick GP on the training rows, whose errors tell `fit` what shape the noise has."""

import dataclasses

import numpy as np
import scipy  # which imports its slow modules on first use

from fprior_jax._data.ranks import middle_ranks
from fprior_jax._data.ridge import Ridge

_NUM_LANDMARKS, _NUM_COSINES = 300, 200
_SHORTEST = 0.7  # the shortest lengthscale that the default network resolves by itself
_LEFT = 0.05  # with errors under this share of y's spread, cosines would only mend the GP's own
_AMPLITUDES = 0.03, 0.3
_NUM_KNEES = 12


@dataclasses.dataclass(frozen=True)
class Survey:
    """Of standardised inputs, by an RBF kernel's Nyström features."""

    x: np.ndarray
    features: np.ndarray
    ridge: Ridge

    @classmethod
    def of(cls, x: np.ndarray, lengthscales: np.ndarray) -> "Survey":
        z = x / np.maximum(lengthscales, _SHORTEST)
        halves, own = np.sum(z**2, axis=1) / 2, slice(_NUM_LANDMARKS)
        kernel = np.exp(z @ z[own].T - halves[own] - halves[:, None])
        sizes, axes = np.linalg.eigh(kernel[:_NUM_LANDMARKS])
        kept = sizes > 1e-10 * sizes[-1]
        features = kernel @ (axes[:, kept] / np.sqrt(sizes[kept]))
        return cls(x, features, Ridge(features))

    def knee(self, y: np.ndarray, least_gain: float) -> float:
        """The posterior mean, on a logarithmic scale, of the knee for a positive target.

        It is 0 if no warping gains so many nats.
        """

        def evidence(knee: float) -> float:
            log_shares = np.log(-np.expm1(-y / knee))
            return self.ridge.evidence((y + knee * log_shares)[:, None]) - log_shares.sum()

        knees = np.geomspace(max(y.min(), 1e-3 * np.median(y)) / 2, y.max(), _NUM_KNEES)
        gains = np.array(list(map(evidence, knees))) - self.ridge.evidence(y[:, None])
        if gains.max() < least_gain:
            return 0.0
        return float(np.exp(scipy.special.softmax(gains) @ np.log(knees)))

    def errors(self, z: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's when it is left out; and with cosines of these inputs' ranks, if they help."""
        plain = self.ridge.errors(z[:, None])[:, 0]
        if not len(inputs) or plain.std() < _LEFT * z.std():
            return plain, plain
        rounds, places = np.divmod(np.arange(min(_NUM_COSINES, len(z) // 2)), len(inputs))
        ranks = middle_ranks(self.x[:, inputs[places]]) / len(z)
        cosines = np.sqrt(2 / (rounds + 1)) * np.cos(np.pi * (rounds + 1) * ranks)
        cosines *= np.sqrt(self.features.var(axis=0).sum())
        ridges = [self.ridge, *(Ridge(np.c_[self.features, a * cosines]) for a in _AMPLITUDES)]
        best = max(ridges, key=lambda ridge: ridge.evidence(z[:, None]))
        return plain, best.errors(z[:, None])[:, 0]

    def has_modes(self, errors: np.ndarray) -> bool:
        """Or a skew: a shape that no Student's t has, once their size at each x is allowed for."""
        errors = errors / (errors.std() or 1)
        logs = np.log(np.abs(errors[:, None]) + 0.2)
        scaled = errors * np.exp((self.ridge.errors(logs) - logs)[:, 0])
        return _mixture(scaled) - _student(scaled) > 10 + 0.015 * len(errors)


def _student(errors: np.ndarray) -> float:
    """The log likelihood of the best Student's t, by expectation maximisation."""
    df = np.array([2.0, 3, 5, 8, 30, 1000])[:, None]
    centre, scale = np.zeros_like(df), np.ones_like(df)
    for _ in range(30):
        trust = (df + 1) / (df + ((errors - centre) / scale) ** 2)
        centre = np.sum(trust * errors, axis=1, keepdims=True) / trust.sum(axis=1, keepdims=True)
        scale = np.sqrt(np.mean(trust * (errors - centre) ** 2, axis=1, keepdims=True)) + 1e-3
    constant = -np.log(scale * np.sqrt(df)) - scipy.special.betaln(df / 2, 0.5)
    terms = constant - (df + 1) / 2 * np.log1p(((errors - centre) / scale) ** 2 / df)
    return float(terms.sum(axis=1).max())


def _mixture(errors: np.ndarray) -> float:
    """The same for a mixture of four Gaussians, which start at four quantiles."""
    means = np.quantile(errors, [0.05, 0.35, 0.65, 0.95])[:, None]
    scales, weights = np.full_like(means, errors.std() / 2 + 1e-3), np.full_like(means, 0.25)
    for _ in range(100):
        terms = np.log(weights / scales / np.sqrt(2 * np.pi)) - ((errors - means) / scales) ** 2 / 2
        total = scipy.special.logsumexp(terms, axis=0)
        shares = np.exp(terms - total) + 1e-12
        counts = shares.sum(axis=1, keepdims=True)
        weights, means = counts / len(errors), shares @ errors[:, None] / counts
        squares = np.sum(shares * (errors - means) ** 2, axis=1, keepdims=True)
        scales = np.sqrt((squares + 0.1 * errors.var() + 1e-6) / (counts + 1))
    return float(total.sum())


def are_correlated(errors: np.ndarray) -> bool:
    """Whether some two columns of errors are, by 3.3 standard errors. NaN marks a gap."""
    present = ~np.isnan(errors)
    ranks = middle_ranks(errors) / (present.sum(axis=0) + 1)
    scores = np.nan_to_num(scipy.special.ndtri(ranks))
    strengths = np.abs(scores.T @ scores) / np.sqrt(np.maximum(1.0 * present.T @ present, 1))
    return bool(np.triu(strengths, 1).max() > 3.3)
