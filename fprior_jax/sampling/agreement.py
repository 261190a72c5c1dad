"""Whether chains agree, judged by the functions that they draw at some training rows."""

from typing import Any

import jax
import numpy as np
import scipy

from fprior_jax._core.padding import padded
from fprior_jax.classification import ClassPrediction
from fprior_jax.posterior import Posterior
from fprior_jax.prediction import diagnose

_MAX_ROWS = 500
MAX_RHAT, _LOOSEST_RHAT = 1.1, 1.5
MAX_DEVIATION = 3.0
_NEGLIGIBLE = 0.005  # a deviation of this share of the function's variation over the rows


def loosened(rhat: float, share: float) -> float:
    """What to ask of chains that are so much shorter: R-hat's excess falls as one over that."""
    return min(1 + (rhat - 1) / float(share), _LOOSEST_RHAT)


def subset(num_rows: int) -> np.ndarray:
    """The rows to check on."""
    return np.linspace(0, num_rows - 1, min(num_rows, _MAX_ROWS)).astype(int)


def prediction_at(
    posterior: Posterior, x: np.ndarray, exposure: np.ndarray | None, pads_rows: bool
) -> Any:
    """That of the chains alone, at these rows and then at any padding."""
    x, exposure = jax.tree.map(padded, (x, exposure)) if pads_rows else (x, exposure)
    return posterior.replace(_residual=None).predict(x, exposure=exposure)


def has_converged(
    posterior: Posterior, x: np.ndarray, exposure: np.ndarray | None, pads_rows: bool, goal: float
) -> bool:
    """Whether R-hat is within the goal and no chain strays, at up to 500 of these rows."""
    x, exposure = jax.tree.map(lambda part: part[subset(len(part))], (x, exposure))
    rhat, deviations = agreement(prediction_at(posterior, x, exposure, pads_rows), len(x))
    return rhat is not None and rhat <= goal and bool(deviations.max() <= MAX_DEVIATION)


def agreement(prediction: Any, num_rows: int) -> tuple[float | None, np.ndarray]:
    """The median R-hat over the first rows, and the chains' deviations there."""
    functions = np.asarray(prediction._identified(), float)[:, :, :num_rows]
    # Where a class is certain, its log odds can wander far without changing any prediction.
    has_labels = isinstance(prediction, ClassPrediction)
    functions = scipy.special.expit(functions) if has_labels else functions
    deviations = _chain_deviations(functions)
    if functions.shape[1] < 4:
        return None, deviations
    rhat = diagnose("rhat", functions)
    known = ~np.isnan(rhat)  # undefined where every draw is the same
    if not known.any():
        return None, deviations
    if not has_labels:
        return float(np.median(rhat[known])), deviations
    probs = functions.mean(axis=(0, 1))
    weights = (probs * (1 - probs) + 1e-9)[known]
    return float(np.quantile(rhat[known], 0.5, weights=weights, method="inverted_cdf")), deviations


def _chain_deviations(functions: np.ndarray) -> np.ndarray:
    """R-hat works on ranks, and so hardly notices one chain in eight, however far off it is."""
    centre = np.median(functions, axis=(0, 1))
    distances = np.sqrt(np.mean((functions - centre) ** 2, axis=(1, 2, 3)))
    negligible = _NEGLIGIBLE * centre.std(axis=0).mean() + 1e-12
    return distances / max(np.quantile(distances, 0.25), negligible)
