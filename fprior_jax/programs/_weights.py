"""Log weights that keep their digits, however large a term that every run shares.

A float cannot hold -1.4e18 + log(0.3). So a sum is kept as a Python integer, which is exact at any
size, plus a small float.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fprior_jax.programs._errors import Impossible, InferenceError

Weight = tuple[int, float]
_SMALL = 1024.0  # a term below this loses nothing of note in a float


def weight_of(terms: Any) -> Weight:
    """The sum of one log weight or of an array of them. A weight of zero ends the run here."""
    if type(terms) is float:  # as for every condition, on which NumPy would cost more than the path
        if abs(terms) < _SMALL:
            return 0, terms
        if terms == -math.inf:
            raise Impossible
    terms = np.asarray(terms, float)
    small = np.abs(terms) < _SMALL
    large = terms[~small]
    if not np.isfinite(large).all():
        if np.any(large == -math.inf) and not np.isnan(large).any():
            raise Impossible
        raise InferenceError(
            f"factor or observe gave a log weight of {large.max()}. Check for a missing value, "
            "that the distribution's parameters are valid, and that its density there is finite."
        )
    return sum(map(int, large.tolist())), float(terms[small].sum() + np.modf(large)[0].sum())


def total_weight(weights: Sequence[Weight]) -> Weight:
    top = max(whole for whole, _ in weights)
    return top, log_sum([whole - top + rest for whole, rest in weights])


def normalised_weights(weights: Sequence[Weight]) -> tuple[list[float], float]:
    """Each weight's log probability, and the logarithm of their total."""
    top, total = total_weight(weights)
    return [whole - top + (rest - total) for whole, rest in weights], top + total


def log_sum(logs: Sequence[float]) -> float:
    if len(logs) == 1:
        return logs[0]
    top = max(logs)
    return top + math.log(math.fsum(math.exp(log - top) for log in logs))
