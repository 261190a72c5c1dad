"""How much each input of a table seems to matter, as a quick GP judges it."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

_MAX_ROWS, _NUM_STEPS = 300, 40
_IRRELEVANT = 4  # an input seems not to matter if its lengthscale is this many times the usual one


def lengthscales(x: np.ndarray, y: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """The most probable ones of an RBF GP on the first rows, under log-normal priors.

    x is standardised, and inputs that come from one column share theirs. Those that never vary get
    an infinite one.
    """
    x, y = np.asarray(x[:_MAX_ROWS], float), _standard(np.asarray(y[:_MAX_ROWS], float))
    found = np.full(x.shape[1], np.inf)
    varying = np.ptp(x, axis=0) > 0  # a constant's std can round to more than 0
    if not varying.any():
        return found
    columns, groups = np.unique(sources[varying], return_inverse=True)
    centre = np.r_[np.full(len(columns), np.log(2 * len(columns)) / 2), 0, -1]
    logs, steps, signs = centre.copy(), np.full_like(centre, 0.2), np.zeros_like(centre)
    groups = np.r_[groups, len(columns), len(columns) + 1]
    for _ in range(_NUM_STEPS * bool(y.size)):  # Rprop: a step grows while its sign stays
        gradient = np.bincount(groups, _evidence_gradient(logs[groups], x[:, varying], y))
        previous, signs = signs, np.sign(gradient - (logs - centre) / 1.5**2)
        steps = np.minimum(steps * np.where(signs == previous, 1.2, 0.6), 0.5)
        logs = logs + signs * steps
    found[varying] = np.exp(logs[groups[:-2]])
    return found


def input_factors(lengthscales: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """By how much to shrink the scale of each input's weights.

    All are 1 unless over a quarter of the columns seem not to matter: a few such cost a network
    little, and a GP on few rows can miss a small effect.
    """
    known, found = np.isfinite(lengthscales), np.ones(len(lengthscales))
    first = np.unique(sources[known], return_index=True)[1]
    ratios = lengthscales[known] / np.sqrt(2 * max(len(first), 1))
    if np.sum(ratios[first] > _IRRELEVANT) > len(first) / 4:
        # Err low: sampling soon raises a scale that the data need, but lowers one slowly.
        found[known] = 0.3 * np.maximum(ratios, 1) ** -1.5
    return found


def _standard(table: np.ndarray) -> np.ndarray:
    table = table[:, np.ptp(table, axis=0) > 0]
    return (table - table.mean(axis=0)) / table.std(axis=0)


def _evidence_gradient(logs: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """In the logarithms of the lengthscales, the variance and the noise.

    It is equation 5.9 of Rasmussen and Williams (2006), in NumPy, which has nothing to compile.
    """
    z, identity = x * np.exp(-logs[:-2]), np.eye(len(x))
    squares, noise = np.sum(z**2, axis=1), np.exp(2 * logs[-1])
    kernel = np.exp(logs[-2] + z @ z.T - squares / 2 - squares[:, None] / 2)
    inverse = cho_solve(cho_factor(kernel + (noise + 1e-4) * identity), identity)
    weights = inverse @ y
    slopes = weights @ weights.T - y.shape[1] * inverse  # twice the gradient in the covariance
    pulls = slopes * kernel
    by_input = pulls.sum(axis=1) @ z**2 - np.sum(z * (pulls @ z), axis=0)
    return np.r_[by_input, pulls.sum() / 2, noise * np.trace(slopes)]
