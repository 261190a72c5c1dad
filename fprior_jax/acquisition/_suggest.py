"""One round of Bayesian optimisation, in float64 on the host.

An objective is evaluated few times, so the posterior is the exact GP's. The rows are padded to a
power of two, so that a loop compiles again only when they double.
"""

import math
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from fprior_jax._core import checks
from fprior_jax._core.precision import in_double
from fprior_jax._core.random import host_generator
from fprior_jax._core.tracing import host_float64, inside_transformation
from fprior_jax._core.types import ArrayLike, Key
from fprior_jax._data import tables
from fprior_jax._data.columns import column_names, plain
from fprior_jax._gp.evidence import Evidence, most_probable, promising_starts
from fprior_jax._gp.pilot import raw_mean, with_known
from fprior_jax._run.process import check_not_forked
from fprior_jax.acquisition._surrogate import MARGIN, Score, Surrogate, best_point, is_near
from fprior_jax.kernels import Matern52
from fprior_jax.networks.basis import formula_and_known
from fprior_jax.networks.trend import Formula
from fprior_jax.targets import Belief, HierarchicalGP, check_columns, for_columns

_MIN_PADDED, _MAX_ROWS = 64, 512
_LOG_NOISE = -5.0  # the prior mean, in units of y's spread: many objectives have no noise
_LEAST_NOISE = 1e-5
_PENALTY = 100  # a penalty is this many times as far from the best result as any real one


def suggest(
    key: Key,
    x: ArrayLike,
    y: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    *,
    size: int = 1,
    minimize: bool = False,
    target: Any = None,
) -> np.ndarray:
    """The inputs to try next: those with the greatest `log_expected_improvement`.

    It fits a GP's parameters and the noise to the observations, and climbs the score by gradient
    from the best of many candidates. Each further point of a batch assumes that the earlier ones
    came out exactly as predicted, must beat the best by 1% of y's spread, and keeps 1% of the
    box away from them. A point that would repeat a row must beat the best by as much. Of over 512
    observations it uses the best 256 and a random 256.

    Failed runs are left to a second GP, and the score counts by the chance of success under it.

    Args:
        key: A random key. Use a new one in each round.
        x: The inputs tried so far, (rows, inputs) or (rows,), in their own units. With no rows,
            the suggestions are random.
        y: Their results, (rows,). NaN marks a failed run. So does a penalty such as 1e6: a worst
            result that is 100 times as far from the best as any other, or 10,000 if it varies.
        low, high: The bounds: a vector each, a number that holds for every input, or if x is a
            DataFrame a dictionary or a Series by column.
        size: How many points to suggest.
        minimize: Whether lower results are better; by default higher ones are.
        target: A belief about the objective in those units: a `GP` or a `HierarchicalGP`,
            conditioned or not. By default it is a Matern 5/2 with unknown lengthscales.

    Returns:
        A float64 NumPy array (size, inputs), within the bounds.

    Example:
        ```python
        tried = np.array([[0.0], [1.0], [3.0]])
        for round_key in jax.random.split(key, 10):
            new = fp.acquisition.suggest(round_key, tried, np.sin(tried[:, 0]), 0, 3)
            tried = np.vstack([tried, new])
        ```
    """
    check_not_forked()
    if inside_transformation(checks.key(key), x, y, low, high):
        raise TypeError("suggest is host code. Under jit or vmap, use log_expected_improvement.")
    random, size = host_generator(key), checks.count("size", size)
    columns = column_names("x", x)
    low, high = _by_name("low", low, columns), _by_name("high", high, columns)
    if np.size(x) == np.size(y) == 0:
        low, high = _bounds(low, high, (np.shape(x)[1:] or (max(np.size(low), np.size(high)),))[0])
        return random.uniform(low, high, (size, len(low)))
    check_columns(target, columns)
    target, sign = for_columns(target, x), np.float64(1 - 2 * minimize)
    x, y = _observations(random, x, y, sign)
    box = _bounds(low, high, x.shape[1])
    if target is not None and Belief.of(target) is None:
        raise TypeError(
            f"target must be a GP or a HierarchicalGP, but got {type(target).__name__}."
        )
    with threadpool_limits(1, "blas"):  # on such small matrices, further threads only spin
        return _batch(random, x, y, box, size, sign, target)


def _batch(
    random: np.random.Generator,
    x: np.ndarray,
    y: np.ndarray,
    box: tuple[np.ndarray, np.ndarray],
    size: int,
    sign: Any,
    target: Any,
) -> np.ndarray:
    """The rows come best first, and y is NaN where a run failed."""
    succeeded, success = ~np.isnan(y[:, 0]), None
    if not succeeded.any():  # then only the places tell anything
        succeeded, y, target = ~succeeded, np.zeros_like(y), None
    if not succeeded.all():
        trend, evidence, shocks = _fitted(None, x, 2.0 * succeeded[:, None] - 1, box, 0)
        with host_float64():
            success = Surrogate.of(evidence, shocks, trend, len(x))

    y = y[succeeded]
    trend, evidence, shocks = _fitted(target, x[succeeded], y, box, size)
    first, margin = evidence.num_known + len(y), MARGIN * _spread(y)
    for row in range(first, first + size):
        with host_float64():
            score = Score.of(Surrogate.of(evidence, shocks, trend, first), success, sign, *box)
            bold, batch = score.replace(best=score.best + margin), np.asarray(evidence.x[first:row])
            point, residual = best_point(random, bold if len(batch) else score, x, batch)
            if is_near(point[None], x, *box).any():
                point, residual = best_point(random, bold, x, batch, repeats=False)
        evidence = _with_row(evidence, row, point, residual)
    return np.asarray(evidence.x[first : first + size])


def _observations(
    random: np.random.Generator, x: ArrayLike, y: ArrayLike, sign: Any
) -> tuple[np.ndarray, np.ndarray]:
    tables.same_index(x, y=y)
    x, y = np.asarray(tables.rows("x", x)), np.asarray(tables.numbers("y", y), float)
    failed = np.isnan(y) | (sign * y == -np.inf)
    y = np.asarray(tables.targets(np.where(failed, 0, y))[0])
    tables.same_length("x", x, "y", y)
    if x.ndim > 2 or y.shape[1] > 1:
        raise ValueError(
            f"x has shape {x.shape} and y {y.shape}, but one objective of a vector of inputs can "
            "be optimised. Pass (rows, inputs) and (rows,)."
        )
    losses = _without_penalties(x, np.where(failed.ravel(), np.nan, -sign * y[:, 0]))
    best, others = np.split(np.argsort(losses), [_MAX_ROWS // 2])
    kept = np.concatenate([best, random.permutation(others)[: _MAX_ROWS // 2]])
    return x[kept], -sign * losses[kept, None]


def _without_penalties(x: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """With NaN for those above the highest jump in their sizes, for as long as there is one."""
    gaps = losses - np.fmin.reduce(losses)
    sizes = np.unique(gaps[gaps > 0])
    for below, above in zip(sizes[-2::-1], sizes[:0:-1], strict=True):
        # A search that has closed in on a minimum leaves jumps too, but its best rows lie together.
        is_spread = np.mean(x[gaps <= below].std(axis=0) > x.std(axis=0) / 2) > 0.5
        is_constant = above > 0.99 * sizes[-1]
        if above > _PENALTY * below and (
            is_constant or (is_spread and above > _PENALTY**2 * below)
        ):
            return _without_penalties(x, np.where(gaps <= below, losses, np.nan))
    return losses


def _by_name(name: str, bound: Any, columns: tuple[Any, ...]) -> ArrayLike:
    """A dictionary or a Series, in the order of x's columns."""
    if not (columns and hasattr(bound, "keys")):
        return bound
    named = {plain(column): value for column, value in bound.items()}
    if named.keys() != set(columns):
        raise ValueError(
            f"{name} names {list(named)}, but x has the columns {list(columns)}. Name each of "
            "those, or pass a list in their order."
        )
    return [named[column] for column in columns]


def _bounds(low: ArrayLike, high: ArrayLike, count: int) -> tuple[np.ndarray, np.ndarray]:
    bounds = {"low": low, "high": high}
    for name, value in bounds.items():
        bounds[name] = value = checks.real(name, value, max_ndim=1)
        if value.shape not in ((), (count,)):
            raise ValueError(
                f"{name} has {len(value)} entries, but x has {count} inputs. Give one number, or "
                "one for each input."
            )
    low, high = (bound + np.zeros(count) for bound in bounds.values())
    if np.any(low > high) or np.all(low == high):
        raise ValueError(f"low must be below high, but got {low} and {high}. Swap or widen them.")
    return low, high


def _vague(x: np.ndarray, y: np.ndarray, low: np.ndarray, high: np.ndarray) -> HierarchicalGP:
    widths = np.where(high > low, high - low, np.ptp(np.vstack([x, low]), axis=0))
    kernel = Matern52(0.2 * math.sqrt(len(low)) * np.where(widths > 0, widths, 1), _spread(y) ** 2)
    return HierarchicalGP(kernel, y.mean(), spread={"lengthscale": 1.0, "variance": 2.0})


def _spread(y: np.ndarray) -> float:
    return float(y.std() if np.ptp(y) else np.abs(y).max() or 1)


def _fitted(
    target: Any, x: np.ndarray, y: np.ndarray, box: tuple[np.ndarray, np.ndarray], spare: int
) -> tuple[Formula, Evidence, np.ndarray]:
    """With the kernel's and the noise's most probable shocks, and room for `spare` more rows."""
    belief = Belief.of(_vague(x, y, *box) if target is None else target)
    trend, evidence = _evidence(in_double(belief), x, y, spare)
    return trend, evidence, most_probable(evidence, promising_starts(evidence))


def _evidence(belief: Belief, x: np.ndarray, y: np.ndarray, spare: int) -> tuple[Formula, Evidence]:
    trend, known = formula_and_known(belief, np.zeros(x.shape[1]), 1)
    process, spread = belief.process, _spread(y)
    x, y, variances = with_known(known, x, y, np.full_like(y, (_LEAST_NOISE * spread) ** 2))
    rows = np.arange(max(_MIN_PADDED, 2 ** math.ceil(math.log2(len(x) + spare))))
    present, rows = 1.0 * (rows < len(x)), np.minimum(rows, len(x) - 1)
    residuals = present[:, None] * (y[rows] - raw_mean(trend, x[rows]))
    spreads = process._spreads() if isinstance(process, HierarchicalGP) else np.zeros(0)
    parts = x[rows], residuals, variances[rows], np.log([spread]) + _LOG_NOISE, present
    return trend, in_double(Evidence(process.kernel, spreads, *parts, len(known.x)))


def _with_row(evidence: Evidence, row: int, point: np.ndarray, residual: float) -> Evidence:
    x, residuals, present = map(np.array, (evidence.x, evidence.residuals, evidence.present))
    x[row], residuals[row], present[row] = point, residual, 1
    return evidence.replace(x=x, residuals=residuals, present=present)
