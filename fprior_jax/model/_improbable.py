"""The warnings that a stated belief and the data are in different units."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from fprior_jax._core.errors import warn
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.precision import in_double
from fprior_jax._core.tracing import float_type, host_float64
from fprior_jax._core.types import Array
from fprior_jax._gp.pilot import raw_mean
from fprior_jax.kernels import Kernel
from fprior_jax.likelihoods import Likelihood, LogNormal, NegativeBinomial, Poisson
from fprior_jax.matching.framing import kernel_variances
from fprior_jax.model._frames import linked, target_shift
from fprior_jax.networks import Corrected, Network
from fprior_jax.networks.basis import formula_and_known
from fprior_jax.priors import FlatPrior, sample_functions
from fprior_jax.tables import Rows
from fprior_jax.targets import Belief, Examples, Parametric, terms_of

_NUM_ROWS, _NUM_SIMULATED, _NUM_DRAWS = 200, 16, 64
_MAX_DEVIATIONS = 6.0  # of the median row
_ABSURD_LOG = 25.0  # above the greatest y, a factor of 7e10
_NUM_PROBES, _NUM_NEIGHBOURS, _LEAST_CORRELATION = 32, 8, 1e-4

_Moments = tuple[np.ndarray, np.ndarray]  # the mean at each row, and a generous standard deviation


def warn_if_improbable(target: Any, likelihood: Likelihood, rows: Rows) -> None:
    """It names the likely cause: the target's scale under a logarithmic link, or else its units."""
    if (belief := Belief.of(target)) is not None:
        _warn_if_unrelated(belief.process, rows)
        rows = rows[_spaced(len(rows), _NUM_ROWS)]  # a fixed number of rows shares one program
        return _compare("target", lambda count: _of_belief(belief, rows, count), likelihood, rows)

    if any(isinstance(term, Parametric) for term in terms_of(target)):
        return None  # its prior may be so wide that draws blow up, and then tell nothing

    def moments(count: int) -> _Moments:
        x = jax.device_put(rows.x.astype(float_type()))
        return _of_draws(target.sample(jax.random.key(0), x, _NUM_DRAWS, count))

    rows = _distinct(rows)
    peak = np.mean(target.curves.values, axis=1).max() if isinstance(target, Examples) else 0
    return _compare("target", moments, likelihood, rows, peak)


def warn_if_prior_improbable(
    network: Network, prior: Any, likelihood: Likelihood, rows: Rows
) -> None:
    """The same for a prior that is taken as it is, if it was made in some data's own units."""
    source = getattr(prior, "_source", None)
    has_units = getattr(prior, "_frame", None) is not None or network.find(Corrected) is not None
    is_raw = has_units if source is None else source.scaler.raw

    def moments(count: int) -> _Moments:
        draws = sample_functions(jax.random.key(0), network, prior, rows.x, _NUM_DRAWS)
        return _of_draws(draws[..., :count])

    if is_raw and not isinstance(prior, FlatPrior):
        rows = _distinct(rows)
        _compare("prior", moments, likelihood, rows)


def _compare(
    name: str,
    moments: Callable[[int], _Moments],
    likelihood: Likelihood,
    rows: Rows,
    peak: float = 0,
) -> None:
    if rows.scaler.classes is not None or (y := linked(likelihood, rows)) is None:
        return
    mean, std = moments(y.shape[1])
    noise = getattr(likelihood, "noise_std", None)
    std = np.hypot(std, (0 if likelihood.rescale_y else 1) if noise is None else noise)
    improbable, peak = f"The data are wildly improbable under the {name}", max(peak, np.max(mean))

    def deviations(values: np.ndarray) -> float:
        return float(np.median(np.abs(values - mean) / np.maximum(std, 1e-300), axis=0).max())

    if isinstance(likelihood, LogNormal | NegativeBinomial | Poisson):
        is_raw = np.median(mean) > max(y.max() + 2, 0) and deviations(y) > max(
            3, deviations(np.exp(y))
        )
        if is_raw or peak > max(y.max(), 0) + _ABSURD_LOG:
            return warn(
                f"{improbable}. Under {type(likelihood).__name__} it describes the logarithm of "
                f"y, about {np.median(y):.3g} here, but it expects up to {peak:.3g}. State it on "
                "the log scale."
            )
    if deviations(y) > _MAX_DEVIATIONS:
        remedy = (
            f"This {name} is in the data's own units: make it for y's mean and variance, or pass "
            "standardize=True if it is meant for standardised data."
            if rows.scaler.raw
            else "Here it describes standardised data. If it is in y's units, pass "
            "standardize=False."
        )
        warn(
            f"{improbable}: a typical y lies {deviations(y):.3g} standard deviations from the "
            f"{name}'s mean. Its units are the likely cause. {remedy}"
        )


def _warn_if_unrelated(process: Any, rows: Rows) -> None:
    """Under a lengthscale far below the rows' spacing, no row says anything about another."""
    x = rows.x.reshape(len(rows), -1)
    if len(x) <= _NUM_NEIGHBOURS + 1:
        return
    spread, probes = x.std(axis=0), _spaced(len(x), _NUM_PROBES)
    scaled = x / np.where(spread > 0, spread, 1)
    near = scipy.spatial.KDTree(scaled).query(scaled[probes], _NUM_NEIGHBOURS + 1)[1][:, 1:]
    # An inferred lengthscale may prove far longer than its centre.
    steps = (x[near] - x[probes, None]) * np.exp(-3 * _widest_spread(process))
    steps[..., process.kernel._discrete_inputs()] = 0
    with host_float64():
        found = np.asarray(_correlations(in_double(process.kernel), x[probes], steps))
    if np.median(found.max(axis=1)) < _LEAST_CORRELATION:
        units = "x's own units" if rows.scaler.raw else "standard deviations of x"
        warn(
            "Under the target, a typical row is unrelated even to its nearest neighbours, so "
            "predictions between the rows fall back to the prior. Its units are the likely cause: "
            f"lengthscales are in {units}. Lengthen them"
            + (", or pass standardize=True." if rows.scaler.raw else ".")
        )


@jit_if_large
def _correlations(kernel: Kernel, x: Array, steps: Array) -> Array:
    def around(point: Array, steps: Array) -> Array:
        matrix = kernel(jnp.vstack([point, point + steps]))
        return jnp.abs(matrix[0, 1:]) / jnp.sqrt(matrix[0, 0] * jnp.diag(matrix)[1:])

    return jax.vmap(around)(x, steps)


def _spaced(total: int, count: int) -> np.ndarray:
    return np.linspace(0, total - 1, count).astype(int)


def _distinct(rows: Rows) -> Rows:
    places = np.unique(rows.x, axis=0, return_index=True)[1]
    return rows[places[_spaced(len(places), _NUM_SIMULATED)]]


def _widest_spread(process: Any) -> float:
    return float(np.max(process._spreads(), initial=0)) if hasattr(process, "_spreads") else 0.0


def _of_draws(draws: Array) -> _Moments:
    values = np.asarray(draws, float)
    return values.mean(axis=0), np.sqrt(values.var(axis=0).mean(axis=0))


def _of_belief(belief: Belief, rows: Rows, count: int) -> _Moments:
    trend, known = formula_and_known(belief, np.zeros(rows.x[0].size), count, target_shift(rows))
    x = rows.x.reshape(len(rows), -1)
    std = np.sqrt(kernel_variances(belief.process.kernel, x))[:, None]
    std = std * np.exp(_widest_spread(belief.process))
    if len(known.x):  # they draw the function as far from its mean
        std = np.maximum(std, np.abs(known.y - raw_mean(trend, np.asarray(known.x))).max(axis=0))
    return raw_mean(trend, x), std
