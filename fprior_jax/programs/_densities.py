"""NumPyro's distributions, scored and listed with zero exactly zero.

NumPyro keeps its Bernoulli, Binomial and Categorical probabilities away from 0 and 1, under which
an impossible condition would get an answer. So those three are read here from their parameters.
It also leaves the ends out of many supports, where a density such as the exponential is positive.
"""

import itertools
import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, xlog1py, xlogy

from fprior_jax._core import checks
from fprior_jax._core.precision import precise_rows
from fprior_jax._core.tracing import float_type, fresh_views, traced
from fprior_jax.programs._errors import InferenceError
from fprior_jax.programs._handlers import scaled
from fprior_jax.programs._runtime import Table
from fprior_jax.programs._tables import binomial_log_prob, binomial_table, without_zeros

_MAX_JOINT = 10**6
_LARGE_COUNT = 1e4  # beyond it, float32 cannot take the difference of two log factorials


def unwrapped(distribution: Any) -> tuple[Any, Any]:
    """The distribution inside any expand, to_event and mask, and which of its entries count."""
    from numpyro.distributions import ExpandedDistribution, Independent, MaskedDistribution

    wrappers = ExpandedDistribution, Independent, MaskedDistribution
    if not isinstance(distribution, wrappers):
        return distribution, True
    base, counted = unwrapped(distribution.base_dist)
    if isinstance(distribution, MaskedDistribution):
        mask = distribution._mask if traced(distribution._mask) else np.asarray(distribution._mask)
        counted = counted & mask.reshape(
            mask.shape + (1,) * (distribution.event_dim - base.event_dim)
        )
    return base, counted


def is_lossy(distribution: Any) -> bool:
    """Whether it may lose attributes as a pytree, as a user's class does, and NumPyro's Levy."""
    from numpyro.distributions import Distribution, constraints, transforms

    def is_own(node: Any) -> bool:
        is_part = isinstance(node, Distribution | constraints.Constraint | transforms.Transform)
        is_known = type(node).__module__.startswith(("numpyro.", "fprior_jax."))
        return is_part and (not is_known or type(node).__name__ == "Levy")

    return any(map(is_own, jax.tree.leaves(distribution, is_own)))


def check_proper(distribution: Any) -> None:
    """That draws from the distribution have the density that it states."""
    base, counted = unwrapped(distribution)
    if is_improper(base) or not np.all(counted):
        raise InferenceError(
            "sample got an improper or masked distribution, which has no draws of its own. "
            'Use a wide proper one, or method="nuts".'
        )


def is_improper(distribution: Any) -> bool:
    from numpyro.distributions import ImproperUniform

    return isinstance(unwrapped(distribution)[0], ImproperUniform)


def _parameters(base: Any) -> tuple[Any, np.ndarray] | None:
    """For the three clamped families: a count, if any, and log probabilities on a last axis."""
    name = type(base).__name__
    family = name.removesuffix("Probs").removesuffix("Logits")
    if family not in ("Bernoulli", "Binomial", "Categorical"):
        return None
    if name.endswith("Probs"):
        p = np.asarray(base.probs, np.float64)
        p = p if family == "Categorical" else np.stack([1 - p, p], axis=-1)
        with np.errstate(divide="ignore"):
            logs = np.log(checks.real("probs", p.ravel(), 0, 1, closed=True, max_ndim=1))
        logs = logs.reshape(p.shape)
    else:
        logs = np.asarray(base.logits, np.float64)
        if family != "Categorical":
            logs = -np.logaddexp(0, np.stack([logs, -logs], axis=-1))
    count = np.asarray(base.total_count) if family == "Binomial" else None
    return count, logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True)


def table_of(distribution: Any) -> Table:
    """Every value of a finite NumPyro distribution. A batch gives arrays."""
    shape, (base, counted) = distribution.shape(), unwrapped(distribution)
    if not np.all(counted) or (parameters := _parameters(base)) is None:
        lists = _enumerated(base, counted, shape)
    else:
        count, logs = parameters
        rows = (
            np.broadcast_to(logs, (*shape, logs.shape[-1])).reshape(math.prod(shape), -1).tolist()
        )
        if count is None:
            lists = [without_zeros(range(len(row)), row) for row in rows]
        else:
            counts = np.broadcast_to(count, shape).ravel().tolist()
            lists = [binomial_table(int(n), p, q) for n, (q, p) in zip(counts, rows, strict=True)]
    if not shape:
        return lists[0]
    if math.prod(len(values) for values, _ in lists) > _MAX_JOINT:
        raise InferenceError(
            f"sample got a batch with over {_MAX_JOINT:,} joint values. Draw and condition on its "
            'parts one at a time, or use method="importance".'
        )
    values, joint = (itertools.product(*parts) for parts in zip(*lists, strict=True))
    return [np.reshape(value, shape) for value in values], [math.fsum(log) for log in joint]


def _enumerated(base: Any, counted: Any, shape: tuple[int, ...]) -> list[Table]:
    if not base.has_enumerate_support:
        kind = "has no finite list of values" if base.is_discrete else "is continuous"
        raise InferenceError(
            f"sample got a {type(base).__name__}, which {kind}, and exact inference must "
            'list every value. Use infer(..., method="importance", key=key) or method="nuts"; '
            "or observe it, or replace it by a choice over a grid."
        )
    support = np.asarray(base.expand(shape).enumerate_support())
    logs = np.where(counted, _entry_log_probs(base, support), 0)
    columns = (array.reshape(len(support), -1).T for array in (support, logs))
    return [without_zeros(v.tolist(), row.tolist()) for v, row in zip(*columns, strict=True)]


def check_shapes(name: str, own: tuple[int, ...], given: tuple[int, ...]) -> None:
    """That each observed value meets one distribution, and is not broadcast against many."""
    fits = all(a in (1, b) for a, b in zip(own[::-1], given[::-1], strict=False))
    if not fits or math.prod(own[: max(0, len(own) - len(given))]) > 1:
        raise ValueError(
            f"{name} got a value of shape {given} for a distribution, or a plate, of shape {own}. "
            "Give one value for each of its entries; a network's output has a last axis to drop."
        )


def log_probs(distribution: Any, value: Any, scale: Any = None) -> Any:
    """The log probability, or density, of each independent part of `value`, times `scale`."""
    value = value if traced(value) else np.asarray(value)
    value = jnp.asarray(value) if isinstance(value, list | tuple) else value
    check_shapes("observe", distribution.shape(), value.shape)
    value = value.reshape(np.broadcast_shapes(value.shape, distribution.shape()))
    base, counted = unwrapped(distribution)
    if scale is not None:
        inner = (1,) * (distribution.event_dim - base.event_dim)
        counted = counted * (scale if np.ndim(scale) == 0 else scale.reshape(scale.shape + inner))
    if counted is True:
        counted, masked = None, value
    else:  # what is left out may be anything, and must not spoil a gradient
        where: Any = jnp.where if traced(base, value, counted) else np.where
        used = (
            counted != 0 if np.ndim(counted) == 0 else (counted != 0)[..., *[None] * base.event_dim]
        )
        masked = where(used, value, base.support.feasible_like(np.zeros(value.shape)))
    if not traced(masked) and np.isnan(checks.numeric("value", masked)).any():
        raise ValueError("observe got a NaN (missing) value. Leave it out, or mask it.")
    return scaled(_entry_log_probs(base, masked), counted)


def _entry_log_probs(base: Any, value: Any) -> Any:
    parameters = None if traced(base, value) else _parameters(base)
    if parameters is None:
        at_an_end = _may_be_at_an_end(base, value)
        if is_lossy(base):
            return _density(base, value, at_an_end)
        density = _precise_density if _has_large_counts(base, value) else _jitted_density
        return density(*fresh_views((base, value)), at_an_end)
    (count, logs), value = parameters, value.astype(float)
    if count is None:
        found = value[..., None] == np.arange(logs.shape[-1])
        return np.where(found, logs, -np.inf).max(axis=-1)
    return np.vectorize(binomial_log_prob, [float])(value, count, logs[..., 1], logs[..., 0])


def _ends(base: Any) -> list[tuple[Any, int]]:
    """The ends of a density's interval, each with the direction that leads inside."""
    if base.support.is_discrete or base.event_dim:
        return []
    sides = (getattr(base.support, name, None) for name in ("lower_bound", "upper_bound"))
    return [(end, inward) for end, inward in zip(sides, (1, -1), strict=True) if end is not None]


def _may_be_at_an_end(base: Any, value: Any) -> bool:
    return any(traced(end, value) or bool(np.any(value == end)) for end, _ in _ends(base))


def _has_large_counts(base: Any, value: Any) -> bool:
    has_factorials = base.is_discrete or any("concentration" in n for n in base.arg_constraints)
    known = (leaf for leaf in jax.tree.leaves((base, value)) if not traced(leaf))
    return has_factorials and any(np.max(leaf, initial=0) > _LARGE_COUNT for leaf in known)


@partial(jax.jit, static_argnums=2)
def _precise_density(base: Any, value: Any, at_an_end: bool) -> Any:
    """The value is computed in float64. The gradient has no such cancellation."""
    rough = _density(base, value, at_an_end)
    parts = jax.lax.stop_gradient((base, value))
    precise = precise_rows(_one_row, parts, jnp.zeros((1, 1)))[0]
    return _with_slope_of(rough, precise)


@jax.custom_jvp
def _with_slope_of(rough: Any, value: Any) -> Any:
    return value


_with_slope_of.defjvps(lambda tangent, *_: tangent, None)


def _one_row(parts: Any, x: Any) -> Any:
    def widened(leaf: Any) -> Any:  # or JAX would take the logarithm of an int32 in float32
        return leaf.astype(np.int64) if jnp.issubdtype(leaf.dtype, np.integer) else leaf

    base, value = jax.tree.map(widened, parts)
    return _density(base, value, True)[None]


def _density(base: Any, value: Any, at_an_end: bool) -> Any:
    """At an end of the support it is the limit from inside, as in SciPy."""
    inside, limit, info = base.support(value), jnp.zeros(()), jnp.finfo(float_type())

    def fixed(point: Any) -> Any:
        return jax.lax.stop_gradient(base.log_prob(point))

    for end, inward in jax.lax.stop_gradient(_ends(base)) if at_an_end else ():
        step = inward * jnp.maximum(info.eps * jnp.abs(end), info.tiny**0.5)
        # Where the formula gives 0 * inf, the density is near some power of the distance.
        undefined = (value == end) & jnp.isnan(fixed(value))
        rise = fixed(end + 2 * step) - fixed(end + step)
        extreme = jnp.where(rise < 0, jnp.inf, -jnp.inf)
        limit = jnp.where(undefined & ~(jnp.abs(rise) < 1e-4), extreme, limit)
        inside, value = inside | (value == end), jnp.where(undefined, end + step, value)
    logs = _formula(base, value)
    if jnp.ndim(inside) > jnp.ndim(logs):  # it judged an interval's ends, which may lie outside
        inside = ~jnp.isnan(logs)
    return jnp.where(inside, logs + limit, -jnp.inf)


_jitted_density = jax.jit(_density, static_argnums=2)


def _formula(base: Any, value: Any) -> Any:
    """NumPyro's `log_prob`, but for two that go wrong where they meet 0 * log(0)."""
    match type(base).__name__:
        case "GeometricProbs":
            return xlog1py(1.0 * value, -base.probs) + jnp.log(base.probs)
        case "Dirichlet":
            powers = base.concentration
            terms = xlogy(powers - 1, 1.0 * value) - gammaln(powers)
            return terms.sum(axis=-1) + gammaln(powers.sum(axis=-1))
    return base.log_prob(value)
