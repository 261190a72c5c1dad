"""Build the network whose prior is a given target."""

from typing import Any

import jax
import numpy as np
import scipy

from fprior_jax._core import checks
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.precision import is_blurred, precise_at, rounded
from fprior_jax._core.tracing import float_type, host_float64, traced
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax._data import tables
from fprior_jax._data.columns import column_names
from fprior_jax.kernels import Matern52
from fprior_jax.networks._network import Network
from fprior_jax.networks.basis._curves import CurveBasis, SampleBasis, SimulatorBasis
from fprior_jax.networks.basis._fourier import fourier_features
from fprior_jax.networks.basis._inducing import reach_of, with_inducing_points
from fprior_jax.networks.basis._kernel import KernelBasis
from fprior_jax.networks.trend import Formula, KnownValues
from fprior_jax.targets import (
    Belief,
    Curves,
    Examples,
    HierarchicalGP,
    Parametric,
    Sampled,
    check_columns,
    for_columns,
    terms_of,
)

MAX_SIZE = 2048
_NUM_RUNS, _GRID_SIZE, _NUM_REMAINDER = 1024, 256, 1024
_CURVES_PER_PATTERN = 4


def from_target(
    target: Any,
    x: ArrayLike,
    *,
    noise_std: ArrayLike,
    num_outputs: int = 1,
    max_units: int = MAX_SIZE,
) -> Network:
    """A network whose functions, under `priors.gaussian(network)`, are the target's.

    It has one hidden layer, of basis functions shaped by a kernel, stored curves or a simulator's
    runs, and it works in the target's own units. `last_layer_posterior` fits it.

    Args:
        target: A `GP` or a `HierarchicalGP`, conditioned or not, or what `from_examples` or
            `from_sampler` returns. The network has the mean and the covariance of the last two.
        x: The training inputs.
        noise_std: About the least noise that y may have. Inducing points are added until what
            they miss of the kernel at x is negligible beside it.
        num_outputs: How many independent functions.
        max_units: The most inducing points to place among x.

    Returns:
        A `Network`.

    Example:
        ```python
        network = fp.networks.from_target(fp.targets.GP(fp.kernels.Matern32()), x, noise_std=0.1)
        draws = fp.sample_functions(key, network, fp.priors.gaussian(network), x, 10)
        posterior = fp.last_layer_posterior(key, network, fp.likelihoods.Gaussian(0.1), x, y)
        ```
    """
    check_columns(target, column_names("x", x))
    target = for_columns(target, x)
    x, count = np.asarray(tables.rows("x", x)), checks.count("num_outputs", num_outputs)
    variance = float(checks.positive("noise_std", noise_std)) ** 2
    if (belief := Belief.of(target)) is not None:
        basis = kernel_basis(belief, x, count, count)
        limit = checks.count("max_units", max_units)
        return with_inducing_points(basis, x, variance, limit)
    if (samples := sample_basis(target, x, count)) is None:
        raise TypeError(
            f"target is a {type(target).__name__.lstrip('_')} that no network can be built from. "
            "Pass a GP, stored curves, or a simulator of one function; or else use match_prior."
        )
    return samples


def formula_and_known(
    belief: Belief, origin: Array, num_targets: int, y_shift: Any = 0.0
) -> tuple[Formula, KnownValues]:
    """A target's mean and known values, for a y from which `y_shift` was taken."""
    mean, level = belief.process.mean, np.zeros(num_targets) - y_shift
    trend = Formula(level, mean) if callable(mean) else Formula(level + mean)
    if (known := belief.known) is None:
        return trend, KnownValues(
            np.zeros((0, len(origin))), np.zeros((0, num_targets)), np.zeros(())
        )
    if (known.x[0].size, known.y.shape[1]) != (len(origin), num_targets):
        raise ValueError(
            f"The target is conditioned on {known.x[0].size} inputs and {known.y.shape[1]} "
            f"outputs, but the data have {len(origin)} and {num_targets}. Give both the same shape."
        )
    x, y = known.x.reshape(len(known.x), -1) - origin, known.y - y_shift
    if traced(x, y, known.noise_std):
        return trend, KnownValues(x, y, known.noise_std)
    x, y = np.asarray(x), np.asarray(y)
    _, first, group = np.unique(x, axis=0, return_index=True, return_inverse=True)
    if np.any(np.abs(y - y[first][group]) > 10 * known.noise_std):
        raise ValueError(
            "The target is conditioned on different values at one point, further apart than its "
            "noise_std allows. Keep one of them, or raise noise_std."
        )
    return trend, KnownValues(x, y, known.noise_std)


def kernel_basis(
    belief: Belief, x: np.ndarray, num_targets: int, num_outputs: int, y_shift: Any = 0.0
) -> KernelBasis:
    """A GP's basis for the rows x, with no inducing points yet."""
    shape = x.shape[1:] if x.ndim > 2 else None
    x, process = x.reshape(len(x), -1), belief.process
    origin, spreads = rounded(x.mean(axis=0)), None
    if isinstance(process, HierarchicalGP) and jax.tree.leaves(process.kernel):
        spreads = np.asarray(process._spreads())
    trend, known = formula_and_known(belief, origin, num_targets, y_shift)
    reach, size = reach_of(process.kernel, x)
    typical = None if spreads is None else np.zeros_like(spreads)
    gains = gains_for(size, num_targets, num_outputs)
    parts = process.kernel, trend, known, np.zeros((0, len(origin))), reach, spreads, typical
    return rounded(KernelBasis(origin, gains, None, num_targets, *parts, _input_shape=shape))


def sample_basis(
    target: Any, x: np.ndarray, num_targets: int, num_outputs: int | None = None, points: Any = None
) -> SampleBasis | None:
    """None if the target is neither stored curves nor a simulator that can serve as a basis."""
    sizes = num_targets, num_outputs or num_targets
    if isinstance(target, Examples):
        target._check_inputs(x)
        _check_spans(target.curves, x)
        return _curve_basis(target.curves, *sizes)
    if (found := _runs_alike(target, x)) is None:
        return None
    if found[0]:
        _check_sharp(target, x, found[1])
        shared = np.zeros(x.shape[1], float_type()), gains_for(found[1], *sizes), None, num_targets
        return SimulatorBasis(*shared, target, _NUM_RUNS, float_type() == np.float64)
    grid = _grid(x, points)
    with precise_at(x):
        runs = np.asarray(target.sample(jax.random.key(0), grid, 4 * _NUM_RUNS), float)
    return _curve_basis(Curves.through(grid, runs[..., 0].T), *sizes)


def _check_sharp(simulator: Any, x: np.ndarray, size: float) -> None:
    """JAX cannot draw random numbers in float64 within a program that is in float32."""
    if not is_blurred(x):
        return
    rows = x[np.linspace(0, len(x) - 1, 128).astype(int)]
    both = rows, rounded(rows).astype(float)
    with host_float64():
        exact, blurred = (np.asarray(simulator.sample(jax.random.key(0), own, 16)) for own in both)
    if (error := np.sqrt(np.mean((exact - blurred) ** 2)) / size) > 0.01:
        raise ValueError(
            f"x lies so far from zero that float32 would move the simulator's runs by {error:.0%} "
            "of their spread. Count x from a start, or set jax_enable_x64."
        )


def can_shape(target: Any, x: np.ndarray) -> bool:
    """Whether a network can be built from this target."""
    return all(
        Belief.of(term) or isinstance(term, Examples | Parametric) or _runs_alike(term, x)
        for term in terms_of(target)
    )


def _runs_alike(target: Any, x: np.ndarray) -> tuple[bool, float] | None:
    """Whether a simulator's key means one function at any points, and its functions' size.

    None if it can be no basis, either as it is or on a grid.
    """
    if not isinstance(target, Sampled) or x.ndim > 2:
        return None
    key, rows = jax.random.key(0), np.unique(x, axis=0)
    is_single = len(rows) == 1
    rows = rows[np.linspace(0, len(rows) - 1, 16).astype(int)]  # one shape, so one compilation
    if jax.eval_shape(_two_runs, target, key, rows).shape[2:] not in ((), (1,)):
        return None  # its outputs depend on one another, and ours do not
    later = np.maximum(np.arange(16) | 1, np.argmax(np.any(rows != rows[0], axis=1)))
    with precise_at(x):
        runs = np.asarray(target.sample(key, rows.copy(), 64), float)
        again = np.inf if is_single else np.asarray(target.sample(key, rows[later], 64))
    size = float(np.sqrt(runs.var(axis=0).mean()))
    is_alike = bool(np.sqrt(np.mean((again - runs[:, later]) ** 2)) <= 0.01 * size)
    return (is_alike, size) if is_alike or x.shape[1] == 1 else None


_two_runs = jit_if_large(lambda target, key, x: target._call(key, x, 2))


def gains_for(size: float, num_targets: int, num_outputs: int) -> np.ndarray:
    return np.where(np.arange(num_outputs) < num_targets, 1, 1 / (size or 1))


def _grid(x: np.ndarray, points: np.ndarray | None) -> np.ndarray:
    """Over the data and `points`; or far enough for a forecast, without crossing zero."""
    low, high = x.min(), x.max()
    if points is not None:
        low, high = min(low, points.min()), max(high, points.max())
    else:
        width = (high - low) or abs(high) or 1.0
        low, high = max(low - width, 0 if low >= 0 else -np.inf), high + 3 * width
    return np.linspace(low, high, _GRID_SIZE)[:, None]


def _check_spans(curves: Curves, x: np.ndarray) -> None:
    low, high = (np.asarray(curves.origin + f(curves.grid, axis=0)) for f in (np.min, np.max))
    slack = (high - low) / len(curves.grid) ** (1 / len(low))
    if np.any((x < low - slack) | (x > high + slack)):
        raise ValueError(
            f"x runs from {x.min(axis=0)} to {x.max(axis=0)}, but the target's curves only from "
            f"{low} to {high}. Give curves that span the data, in x's own units unless "
            "standardize is True."
        )


def _curve_basis(curves: Curves, num_targets: int, num_outputs: int) -> CurveBasis:
    grid, values = np.asarray(curves.grid, float), np.asarray(curves.values, float)
    mean = values.mean(axis=1, keepdims=True)
    deviations = (values - mean) / np.sqrt(values.shape[1] - 1)
    size = float(np.sqrt(np.mean(np.sum(deviations**2, axis=1))))
    reach = correlation_length(grid, deviations)
    basis = np.hstack([deviations, _remainder(grid, deviations, reach)])
    patterns, sizes, shares = np.linalg.svd(basis, full_matrices=False)
    kept, count = sizes > 1e-7 * sizes[0], values.shape[1]
    basis, weights = (patterns * sizes)[:, kept], np.sqrt(count - 1) * shares[kept, :count].T
    weights = np.random.default_rng(0).permutation(weights)[: 4 * _NUM_RUNS]
    table = Curves.through(grid + curves.origin, np.hstack([mean, basis]))
    gains = gains_for(size, num_targets, num_outputs)
    parts = table, reach, np.array(size), weights
    return rounded(CurveBasis(table.origin, gains, None, num_targets, *parts))


def correlation_length(grid: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """That of an RBF kernel whose functions change as fast between neighbouring points."""
    widths = np.where(np.ptp(grid, axis=0) > 0, np.ptp(grid, axis=0), 1)
    distances, neighbours = scipy.spatial.KDTree(grid / widths).query(grid / widths, [2])
    changes = np.sum((deviations - deviations[neighbours[:, 0]]) ** 2, axis=1)
    slope = np.sum(changes / distances[:, 0] ** 2) / np.sum(deviations**2)
    return widths / np.sqrt(max(slope, 1))


def _remainder(grid: np.ndarray, deviations: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Smooth functions, at each point as large as the part of a curve that others cannot build.

    It is built from their leading patterns only, as a few curves fix the faint ones poorly.
    """
    count = deviations.shape[1]
    num_patterns = -(-count // _CURVES_PER_PATTERN)
    if num_patterns >= len(grid):  # so many can build anything
        return np.zeros((len(grid), 0))
    fold = np.arange(count) % min(count, 10)
    missed = np.zeros(len(grid))
    for held in (fold == index for index in range(fold.max() + 1)):
        centre = deviations[:, ~held].mean(axis=1, keepdims=True)
        others, own = deviations[:, ~held] - centre, deviations[:, held] - centre
        patterns = np.linalg.svd(others, full_matrices=False)[0][:, :num_patterns]
        missed += np.sum((own - patterns @ (patterns.T @ own)) ** 2, axis=1)
    # The misses are local, and a new curve may miss elsewhere, unless all curves agree there.
    # A few curves also fix both sizes poorly. The margins give simulated forecasts their coverage.
    most = np.sum(deviations**2, axis=1) * (1 + 20 / count)
    missed = np.minimum((missed + missed.mean()) / 2 * (1 + 4 / count), most)
    with host_float64():
        waves = _waves(Matern52(reach), grid, _NUM_REMAINDER, reach)
    return np.sqrt(missed)[:, None] * np.asarray(waves)


_waves = jit_if_large(fourier_features, static_argnums=2)
