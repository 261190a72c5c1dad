"""One round of Bayesian optimisation, in float64 on the host.

An objective is evaluated few times, so the posterior is the exact GP's. The rows are padded to a
power of two, so that a loop compiles again only when they double.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize as descend

from fprior_jax._core import checks
from fprior_jax._core.component import Component
from fprior_jax._core.numerics import cholesky, safe_sqrt, solve_lower
from fprior_jax._core.precision import in_double
from fprior_jax._core.random import host_generator
from fprior_jax._core.tracing import host_float64, inside_transformation
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data import tables
from fprior_jax._data.columns import column_names, plain
from fprior_jax._gp.evidence import Evidence, most_probable, promising_starts
from fprior_jax._gp.pilot import raw_mean, with_known
from fprior_jax._run.process import check_not_forked
from fprior_jax.acquisition._scores import log_improvement
from fprior_jax.kernels import Kernel, Matern52
from fprior_jax.networks.basis import formula_and_known
from fprior_jax.networks.trend import Formula
from fprior_jax.targets import Belief, HierarchicalGP, check_columns

_MIN_PADDED, _MAX_ROWS = 64, 512
_NUM_CANDIDATES, _NUM_STARTS = 2048, 8
_LOG_NOISE = -5.0  # the prior mean, in units of y's spread: many objectives have no noise
_LEAST_NOISE, _MARGIN = 1e-5, 0.01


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
    box away from them. Of over 512 observations it uses the best 256 and a random 256.

    Args:
        key: A random key. Use a new one in each round.
        x: The inputs tried so far, (rows, inputs) or (rows,), in their own units. With no rows,
            the suggestions are random.
        y: Their results, (rows,).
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
    x, y = _observations(random, x, y, minimize)
    low, high = _bounds(low, high, x.shape[1])
    belief = Belief.of(_vague(x, y, low, high) if target is None else target)
    if belief is None:
        raise TypeError(
            f"target must be a GP or a HierarchicalGP, but got {type(target).__name__}."
        )

    trend, evidence = _evidence(in_double(belief), x, y, size)
    shocks = most_probable(evidence, promising_starts(evidence))
    first, sign = evidence.num_known + len(x), np.float64(1 - 2 * minimize)
    for row in range(first, first + size):
        with host_float64():
            surrogate = _surrogate(evidence, shocks, trend, sign, low, high, first)
            surrogate = surrogate.replace(
                best=surrogate.best + (row > first) * _MARGIN * _spread(y)
            )
            point, residual = _best_point(random, surrogate, *np.split(evidence.x[:row], [first]))
        evidence = _with_row(evidence, row, point, residual)
    return np.asarray(evidence.x[first : first + size])


def _observations(
    random: np.random.Generator, x: ArrayLike, y: ArrayLike, minimize: bool
) -> tuple[np.ndarray, np.ndarray]:
    tables.same_index(x, y=y)
    x, y = np.asarray(tables.rows("x", x)), np.asarray(tables.targets(y)[0])
    tables.same_length("x", x, "y", y)
    if x.ndim > 2 or y.shape[1] > 1:
        raise ValueError(
            f"x has shape {x.shape} and y {y.shape}, but one objective of a vector of inputs can "
            "be optimised. Pass (rows, inputs) and (rows,)."
        )
    best, others = np.split(np.argsort(y[:, 0] if minimize else -y[:, 0]), [_MAX_ROWS // 2])
    kept = np.concatenate([best, random.permutation(others)[: _MAX_ROWS // 2]])
    return x[kept], y[kept]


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


class _Surrogate(Component):
    """The exact posterior, over the box scaled to the unit cube."""

    kernel: Kernel
    trend: Formula
    x: Array
    whitening: Array  # the inverse of the covariance's factor, with no column for padding
    whitened: Array  # the residuals
    sign: Array
    best: Array
    low: Array
    high: Array

    def moments(self, x: Array) -> tuple[Array, Array]:
        """The posterior's mean less the prior's, and its standard deviation."""
        cross = self.whitening @ self.kernel(self.x, x)
        return self.whitened @ cross, safe_sqrt(self.kernel.diagonal(x) - jnp.sum(cross**2, axis=0))

    def scores(self, shares: Array) -> tuple[Array, Array]:
        x = self.low + shares * (self.high - self.low)
        residuals, spreads = self.moments(x)
        excess = self.sign * (self.trend.raw(x)[:, 0] + residuals) - self.best
        return log_improvement(excess, spreads), residuals


@jax.jit
def _surrogate(
    evidence: Evidence,
    shocks: Array,
    trend: Formula,
    sign: Array,
    low: Array,
    high: Array,
    num_seen: int,
) -> _Surrogate:
    present, seen = evidence.present, jnp.arange(len(evidence.x)) < num_seen
    noise = jnp.where(seen, evidence.noise_at(shocks)[:, 0], evidence.variances[:, 0])
    noise = jnp.where(present, noise, 1)
    whitening = solve_lower(
        cholesky(evidence.covariance(shocks) + jnp.diag(noise)), jnp.diag(present)
    )
    parts = evidence.x, whitening, whitening @ evidence.residuals[:, 0], sign, sign, low, high
    surrogate = _Surrogate(evidence.kernel_at(shocks), trend, *parts)
    # Under noise, the best result is partly luck. So the mark to beat is the best fitted value.
    fitted = sign * (trend.raw(evidence.x)[:, 0] + surrogate.moments(evidence.x)[0])
    return surrogate.replace(best=jnp.max(jnp.where(present, fitted, -jnp.inf)))


@jax.jit
def _scores_and_slopes(surrogate: _Surrogate, shares: Array) -> tuple[Array, Array, Array]:
    scores, pull_back, residuals = jax.vjp(surrogate.scores, shares, has_aux=True)
    return scores, pull_back(jnp.ones_like(scores))[0], residuals


def _best_point(
    random: np.random.Generator, surrogate: _Surrogate, tried: np.ndarray, batch: np.ndarray
) -> tuple[np.ndarray, float]:
    """It, and the posterior's residual there. `tried` begins with the best observations."""
    low, high = np.asarray(surrogate.low), np.asarray(surrogate.high)
    # Late in a search, the score's peaks lie close to the best points, and are narrow.
    half, widths = _NUM_CANDIDATES // 2, np.where(high > low, high - low, 1)
    leaders, taken = (tried[:5] - low) / widths, (batch - low) / widths
    steps = 10 ** random.uniform(-3, -0.5, (half, 1)) * random.normal(size=(half, len(low)))
    near = leaders[random.integers(len(leaders), size=half)] + steps
    candidates = np.clip([random.random((half, len(low))), near], 0, 1)

    def evaluate(shares: np.ndarray) -> list[np.ndarray]:
        parts = jax.device_get(_scores_and_slopes(surrogate, shares.reshape(-1, len(low))))
        return [np.nan_to_num(parts[0], nan=-1e30, neginf=-1e30), np.nan_to_num(parts[1]), parts[2]]

    def loss(shares: np.ndarray) -> tuple[float, np.ndarray]:
        scores, slopes, _ = evaluate(shares)
        return -scores.sum(), -slopes.ravel()

    def merits(shares: np.ndarray) -> np.ndarray:
        gaps = np.abs(shares.reshape(-1, 1, len(low)) - taken) * (high > low)
        return np.where(np.any(gaps.max(axis=2) < _MARGIN, axis=1), -np.inf, evaluate(shares)[0])

    ranks = np.argsort(-merits(candidates).reshape(2, half))[:, : _NUM_STARTS // 2, None]
    starts = np.take_along_axis(candidates, ranks, axis=1).ravel()
    box, options = [(0, 1)] * len(starts), {"maxiter": 200}
    ends = descend(loss, starts, jac=True, bounds=box, options=options).x
    # The starts climb together, so one may have fallen while their sum rose.
    shares = max((ends, starts), key=lambda shares: merits(shares).max()).reshape(_NUM_STARTS, -1)
    best = merits(shares).argmax()
    return np.clip(low + shares[best] * (high - low), low, high), evaluate(shares)[2][best]
