"""A law's network, checked against the rows, and where its chains start beside an unknown part."""

from typing import Any

import numpy as np
import scipy

from fprior_jax._core.errors import warn
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.precision import far_origin, is_blurred, rounded
from fprior_jax._core.tracing import float_type
from fprior_jax._core.types import Key
from fprior_jax.likelihoods import Gaussian, Likelihood
from fprior_jax.model._frames import linked
from fprior_jax.model._matching import needed_outputs
from fprior_jax.networks import Law
from fprior_jax.particles import likely_shocks
from fprior_jax.priors import gaussian
from fprior_jax.sampling import Problem
from fprior_jax.tables import Rows
from fprior_jax.targets import Parametric

_NUM_PROBED = 128
_SEARCHED_ROWS, _NUM_PATTERNS = 1000, 32
_BLURRED = 1e-4  # of the law's range
_law_values = jit_if_large(Law.values)


def law_network(law: Parametric, sizes: tuple[int, int], rows: Rows) -> Law:
    """With no discrepancy yet."""
    x = rows._stated_x
    if (count := law.checked_outputs(x)) != sizes[0] or sizes[1] != sizes[0]:
        raise ValueError(
            f"law has {count} output{'s' * (count > 1)}, but y and the likelihood need {sizes[1]}. "
            "Return a column for each target; and for noise that depends on x, add unknown()."
        )
    origin = far_origin(x)
    network = Law(rounded(law), None, x.shape[1], sizes[0], (), origin if origin.any() else None)
    points = np.unique(x, axis=0)
    points = points[np.linspace(0, len(points) - 1, _NUM_PROBED).astype(int)]
    shocks = rounded(np.linspace(0.3, 0.9, law.size))  # the prior's median may switch a term off

    def values(network: Law, points: np.ndarray) -> np.ndarray:
        return np.asarray(_law_values(network, shocks, rounded(points - origin)))

    usual = values(network, points)
    if origin.any() and float_type() == np.float32:
        exact = values(precise := network.replace(is_precise=True), points)
        least = _BLURRED * np.ptp(exact, axis=0) + 1e-6 * abs(exact)
        if is_blurred(x) or np.any(abs(exact - usual) > least):
            network, usual = precise, exact

    def differs(other: np.ndarray, expected: np.ndarray) -> bool:
        found, size = values(network, other), np.ptp(usual, axis=0)
        return bool(np.any(abs(found - expected) > 0.01 * size + 1e-4 * abs(expected)))

    later = np.maximum(np.arange(_NUM_PROBED), _NUM_PROBED // 2)
    if differs(points[later], usual[later]):
        raise ValueError(
            "law's value at a point depends on the other points, so its forecasts would be wrong. "
            "If it solves an ODE, start that at a fixed time, as by jnp.append(-1e-6, x[:, 0])."
        )
    encoder: Any = rows.scaler.encoder
    encoder = encoder.stated or encoder
    categories = []
    for place, column in enumerate(encoder.quantities.tolist()):
        name = repr(rows.scaler.columns[column] if rows.scaler.columns else column)
        kind, is_own = encoder.kinds[column], np.arange(x.shape[1]) == place
        ends = (np.where(is_own, end(x, axis=0), points) for end in (np.min, np.max))
        is_read = any(differs(own, usual) for own in ends)
        if is_read and (
            column in encoder.flagged or (kind == "category" and x[:, place].min() < 0)
        ):
            raise ValueError(f"law reads the column {name}, which has gaps. Fill those in.")
        categories += [(place, name)] * (is_read and kind == "category")
        if kind == "date" and not np.any(np.ptp(usual, axis=0) > 0.05 * abs(usual).max(axis=0)):
            warn(
                f"law hardly changes over the rows. It gets {name} as days since 1970, about "
                f"{x[0, place]:,.0f}. If it counts from a start, subtract that from the dates."
            )
    return network.replace(categories=tuple(categories))


def law_starts(
    key: Key, law: Law, likelihood: Likelihood, rows: Rows, level: np.ndarray | None
) -> np.ndarray | None:
    """Draws of its shocks, with a smooth GP in the unknown part's place, which find its modes.

    `level` is the law's own, if the sum has y's instead.
    """
    rows = rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:_SEARCHED_ROWS])]
    y, size, by_row = linked(likelihood, rows), 1.0, rows.by_row
    if y is not None:
        spread, by_row = np.where(y.std(axis=0) > 0, y.std(axis=0), 1), {}
        y = y if level is None else y - y.mean(axis=0) + level
        likelihood, size = Gaussian()._sized(spread), spread.mean()
    elif needed_outputs(likelihood, rows) != law.num_outputs:
        return None
    seen = rows._without_stated().x
    squares = scipy.spatial.distance.cdist(seen, seen, "sqeuclidean")
    variances, patterns = np.linalg.eigh(np.exp(-squares / (2 * seen.shape[1])))
    rest = (size * patterns * np.sqrt(variances.clip(0)))[:, -_NUM_PATTERNS:]
    x, y = rows._stated_x, rows.y if y is None else y
    return likely_shocks(key, Problem.of(law, gaussian(law), likelihood, x, y, **by_row), rest)
