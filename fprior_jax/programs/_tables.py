"""Probabilities on the host, in float64, with zero exactly zero."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fprior_jax._core import checks
from fprior_jax.programs._runtime import Table


def _probability(p: Any) -> float:
    if not (isinstance(p, float) and 0 <= p <= 1):
        p = float(checks.real("p", p, 0, 1, closed=True))
    return p


def without_zeros(values: Iterable[Any], logs: Iterable[float]) -> Table:
    kept = [pair for pair in zip(values, logs, strict=True) if pair[1] > -math.inf]
    return [value for value, _ in kept], [log for _, log in kept]


def flip(p: Any) -> Table:
    p = _probability(p)
    return ((False, True), (math.log1p(-p), math.log(p))) if 0 < p < 1 else ((p == 1,), (0.0,))


def choice(values: Sequence[Any], probs: Sequence[float] | None) -> Table:
    if not values:
        raise ValueError("values must hold at least one value to choose, such as range(1, 7).")
    if probs is None:
        return values, [-math.log(len(values))] * len(values)
    weights = checks.real("probs", probs, 0, closed=True, max_ndim=1)
    if weights.shape != (len(values),) or not weights.any():
        raise ValueError(
            f"probs must hold a weight for each of the {len(values)} values, and not only zeros, "
            f"but got {probs}."
        )
    with np.errstate(divide="ignore"):
        return without_zeros(values, np.log(weights / weights.sum()).tolist())


def binomial_log_prob(k: float, n: int, log_p: float, log_q: float) -> float:
    if k % 1 or not 0 <= k <= n:
        return -math.inf
    ways = math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
    return ways + (k and k * log_p) + (n - k and (n - k) * log_q)


def binomial_table(n: int, log_p: float, log_q: float) -> Table:
    counts = range(n + 1)
    return without_zeros(counts, (binomial_log_prob(k, n, log_p, log_q) for k in counts))


def binomial(n: int, p: Any) -> Table:
    p = _probability(p)
    logs = math.log(p) if p else -math.inf, math.log1p(-p) if p < 1 else -math.inf
    return binomial_table(checks.count("n", n, 0), *logs)
