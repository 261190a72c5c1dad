"""Probabilities on the host, in float64, with zero exactly zero.

NumPyro keeps its Bernoulli, Binomial and Categorical probabilities away from 0 and 1, under which
an impossible condition would get an answer. So those three are read here from their parameters.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax import _checks
from fprior_jax.programs._runtime import InferenceError, Table

_MAX_JOINT = 10**6


def _probability(p: Any) -> float:
    if not (isinstance(p, float) and 0 <= p <= 1):
        p = float(_checks.real("p", p, 0, 1, closed=True))
    return p


def _without_zeros(values: Iterable[Any], logs: Iterable[float]) -> Table:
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
    weights = _checks.real("probs", probs, 0, closed=True, max_ndim=1)
    if weights.shape != (len(values),) or not weights.any():
        raise ValueError(
            f"probs must hold a weight for each of the {len(values)} values, and not only zeros, "
            f"but got {probs}."
        )
    with np.errstate(divide="ignore"):
        return _without_zeros(values, np.log(weights / weights.sum()).tolist())


def _binomial_log_prob(k: float, n: int, log_p: float, log_q: float) -> float:
    if k % 1 or not 0 <= k <= n:
        return -math.inf
    ways = math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
    return ways + (k and k * log_p) + (n - k and (n - k) * log_q)


def _binomial(n: int, log_p: float, log_q: float) -> Table:
    counts = range(n + 1)
    return _without_zeros(counts, (_binomial_log_prob(k, n, log_p, log_q) for k in counts))


def binomial(n: int, p: Any) -> Table:
    p = _probability(p)
    logs = math.log(p) if p else -math.inf, math.log1p(-p) if p < 1 else -math.inf
    return _binomial(_checks.count("n", n, 0), *logs)


def _parameters(distribution: Any) -> tuple[Any, np.ndarray] | None:
    """For the three clamped families: a count, if any, and log probabilities on a last axis."""
    from numpyro.distributions import ExpandedDistribution, Independent

    base = distribution
    while isinstance(base, ExpandedDistribution | Independent):
        base = base.base_dist
    name = type(base).__name__
    family = name.removesuffix("Probs").removesuffix("Logits")
    if family not in ("Bernoulli", "Binomial", "Categorical"):
        return None
    if name.endswith("Probs"):
        p = np.asarray(base.probs, np.float64)
        p = p if family == "Categorical" else np.stack([1 - p, p], axis=-1)
        with np.errstate(divide="ignore"):
            logs = np.log(_checks.real("probs", p.ravel(), 0, 1, closed=True, max_ndim=1))
        logs = logs.reshape(p.shape)
    else:
        logs = np.asarray(base.logits, np.float64)
        if family != "Categorical":
            logs = -np.logaddexp(0, np.stack([logs, -logs], axis=-1))
    logs = logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True)
    count = np.asarray(base.total_count) if family == "Binomial" else None
    return count, np.broadcast_to(logs, (*distribution.shape(), logs.shape[-1]))


def of(distribution: Any) -> Table:
    """Every value of a finite NumPyro distribution. A batch gives arrays."""
    shape, parameters = distribution.shape(), _parameters(distribution)
    if parameters is None:
        tables = _enumerated(distribution)
    else:
        count, rows = parameters[0], parameters[1].reshape(math.prod(shape), -1).tolist()
        if count is None:
            tables = [_without_zeros(range(len(row)), row) for row in rows]
        else:
            counts = np.broadcast_to(count, shape).ravel().tolist()
            tables = [_binomial(int(n), p, q) for n, (q, p) in zip(counts, rows, strict=True)]
    if not shape:
        return tables[0]
    if math.prod(len(values) for values, _ in tables) > _MAX_JOINT:
        raise InferenceError(
            f"sample got a batch with over {_MAX_JOINT:,} joint values. Draw and condition on its "
            'parts one at a time, or use method="importance".'
        )
    values, logs = (itertools.product(*parts) for parts in zip(*tables, strict=True))
    return [np.reshape(value, shape) for value in values], [math.fsum(log) for log in logs]


def _enumerated(distribution: Any) -> list[Table]:
    if not distribution.has_enumerate_support:
        kind = "has no finite list of values" if distribution.is_discrete else "is continuous"
        raise InferenceError(
            f"sample got a {type(distribution).__name__}, which {kind}, and exact inference must "
            'list every value. Use infer(..., method="importance", key=key) or method="nuts"; '
            "or observe it, or replace it by a choice over a grid."
        )
    support = distribution.enumerate_support()
    columns = (
        np.asarray(a).reshape(len(a), -1).T for a in (support, distribution.log_prob(support))
    )
    return [_without_zeros(v.tolist(), logs.tolist()) for v, logs in zip(*columns, strict=True)]


def check_shapes(distribution: Any, value: Any) -> None:
    """That each observed value meets one distribution, and is not broadcast against many."""
    own, given = distribution.shape(), np.shape(value)
    fits = all(a in (1, b) for a, b in zip(own[::-1], given[::-1], strict=False))
    if not fits or math.prod(own[: max(0, len(own) - len(given))]) > 1:
        raise ValueError(
            f"observe got a value of shape {given} for a distribution of shape {own}. Give one "
            "value for each of its entries; a network's output has a last axis to drop."
        )


def log_prob(distribution: Any, value: Any) -> Any:
    """The log probability, or density, of all of `value` under a NumPyro distribution."""
    value = value if _checks.traced(value) else np.asarray(value)
    check_shapes(distribution, value)
    missing = not _checks.traced(value) and np.isnan(_checks.numeric("value", value)).any()
    if missing and not _is_masked(distribution):
        raise ValueError("observe got a NaN (missing) value. Leave it out, or mask it.")
    parameters = None if _checks.traced(distribution, value) else _parameters(distribution)
    if parameters is None:
        return _log_prob(*_checks.unseen((distribution, value)))
    count, logs = parameters
    value = value.reshape(np.broadcast_shapes(value.shape, distribution.shape())).astype(float)
    if count is None:
        found = value[..., None] == np.arange(logs.shape[-1])
        return np.where(found, logs, -np.inf).max(axis=-1).sum()
    entries = np.broadcast(value, count, logs[..., 1], logs[..., 0])
    return sum(_binomial_log_prob(*entry) for entry in entries)


def _is_masked(distribution: Any) -> bool:
    from numpyro.distributions import MaskedDistribution

    return isinstance(distribution, MaskedDistribution)


@jax.jit
def _log_prob(distribution: Any, value: Any) -> Any:
    support = distribution.support
    if getattr(support, "lower_bound", None) is not None and not support.is_discrete:
        # NumPyro leaves out a zero at which the density is finite, as the Exponential's is.
        tiny = jnp.finfo(jnp.result_type(float)).tiny
        value = jnp.where((value == 0) & (support.lower_bound == 0), tiny, value)
    terms = distribution.log_prob(value)
    left_out = _is_masked(distribution) & (terms == 0)
    return jnp.where(support(value) | left_out, terms, -jnp.inf).sum()
