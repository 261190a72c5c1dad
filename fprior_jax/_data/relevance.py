"""How much each input of a table seems to matter, as a quick GP judges it."""

import numpy as np
import scipy

from fprior_jax._data.ridge import Ridge

_MAX_ROWS, _NUM_STEPS = 300, 40
_SIZES = 1, 2, 3, 4, 5, 6, 8, 10, 13, 17, 22, 30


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


def inclusion(x: np.ndarray, y: np.ndarray, sources: np.ndarray, found: np.ndarray) -> np.ndarray:
    """For each column, the probability that it matters, given the lengthscales that were found.

    Those only put the columns in order, as among many columns some always seem to matter. Each
    leading set is weighed by its evidence, and by one over the number of sets of its size.
    """
    _, first, columns = np.unique(sources, return_index=True, return_inverse=True)
    x, y, count = np.asarray(x[:_MAX_ROWS], float), _standard(y[:_MAX_ROWS]), len(first)
    if len(x) < 3 or not y.size:
        return np.ones(count)
    places = np.argsort(np.argsort(found[first], kind="stable"))
    sizes = np.array([*(size for size in _SIZES if size < count), count])
    evidences = [_evidence(x[:, places[columns] < size] / np.sqrt(2 * size), y) for size in sizes]
    log_numbers = -scipy.special.gammaln(sizes + 1) - scipy.special.gammaln(count - sizes + 1)
    return scipy.special.softmax(evidences - log_numbers) @ (places < sizes[:, None])


def _evidence(z: np.ndarray, y: np.ndarray) -> float:
    """Under an RBF kernel plus a linear one, with the likeliest noise."""
    products = z @ z.T
    squares = np.diag(products)
    sizes, axes = np.linalg.eigh(
        np.exp(products - squares / 2 - squares[:, None] / 2) + products / 2
    )
    return Ridge(axes * np.sqrt(np.maximum(sizes, 0))).evidence(y)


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
    inverse = scipy.linalg.cho_solve(
        scipy.linalg.cho_factor(kernel + (noise + 1e-4) * identity), identity
    )
    weights = inverse @ y
    slopes = weights @ weights.T - y.shape[1] * inverse  # twice the gradient in the covariance
    pulls = slopes * kernel
    by_input = pulls.sum(axis=1) @ z**2 - np.sum(z * (pulls @ z), axis=0)
    return np.r_[by_input, pulls.sum() / 2, noise * np.trace(slopes)]
