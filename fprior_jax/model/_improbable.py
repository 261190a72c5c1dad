"""The warning that the data are wildly improbable under a stated target."""

from typing import Any

import jax
import numpy as np

from fprior_jax._core.errors import warn
from fprior_jax._core.tracing import float_type
from fprior_jax._gp.pilot import raw_mean
from fprior_jax.likelihoods import Likelihood, LogNormal, NegativeBinomial, Poisson
from fprior_jax.matching.framing import kernel_variances
from fprior_jax.model._frames import linked, target_shift
from fprior_jax.networks.basis import formula_and_known
from fprior_jax.tables import Rows
from fprior_jax.targets import Belief, Examples

_NUM_ROWS, _NUM_SIMULATED, _NUM_DRAWS = 200, 16, 64
_MAX_DEVIATIONS = 10.0  # of the median row
_IMPROBABLE = "The data are wildly improbable under the target"
_ABSURD_LOG = 25.0  # above the greatest y, a factor of 7e10


def warn_if_improbable(target: Any, likelihood: Likelihood, rows: Rows) -> None:
    """It names the likely cause: the target's scale under a logarithmic link, or else its units."""
    is_kernel = Belief.of(target) is not None  # a fixed number of rows shares one program
    places = np.arange(len(rows)) if is_kernel else np.unique(rows.x, axis=0, return_index=True)[1]
    count = _NUM_ROWS if is_kernel else min(len(places), _NUM_SIMULATED)
    rows = rows[places[np.linspace(0, len(places) - 1, count).astype(int)]]
    if rows.scaler.classes is not None or (y := linked(likelihood, rows)) is None:
        return
    mean, std = _moments(target, rows, y.shape[1])
    noise = getattr(likelihood, "noise_std", None)
    std = np.hypot(std, (0 if likelihood.rescale_y else 1) if noise is None else noise)

    def deviations(values: np.ndarray) -> float:
        return float(np.median(np.abs(values - mean) / np.maximum(std, 1e-300), axis=0).max())

    if isinstance(likelihood, LogNormal | NegativeBinomial | Poisson):
        is_raw = np.median(mean) > y.max() + 2 and deviations(np.exp(y)) < deviations(y)
        peak = np.mean(target.curves.values, axis=1).max() if isinstance(target, Examples) else 0
        if is_raw or peak > max(y.max(), 0) + _ABSURD_LOG:
            return warn(
                f"{_IMPROBABLE}. Under {type(likelihood).__name__} it describes the logarithm of "
                f"y, about {np.median(y):.3g} here, but it expects up to "
                f"{max(peak, np.max(mean)):.3g}. State it on the log scale."
            )
    if deviations(y) > _MAX_DEVIATIONS:
        remedy = (
            "A target is in the data's own units: give it y's mean and variance, or pass "
            "standardize=True if it is meant for standardised data."
            if rows.scaler.raw
            else "Here it describes standardised data. If it is in y's units, pass "
            "standardize=False."
        )
        warn(
            f"{_IMPROBABLE}: a typical y lies {deviations(y):.3g} standard deviations from the "
            f"target's mean. Its units are the likely cause. {remedy}"
        )


def _moments(target: Any, rows: Rows, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean at each row, and a generous standard deviation."""
    if (belief := Belief.of(target)) is None:
        x = jax.device_put(rows.x.astype(float_type()))
        draws = np.asarray(target.sample(jax.random.key(0), x, _NUM_DRAWS, count), float)
        return draws.mean(axis=0), np.sqrt(draws.var(axis=0).mean(axis=0))
    process: Any = belief.process
    trend, known = formula_and_known(belief, np.zeros(rows.x[0].size), count, target_shift(rows))
    x = rows.x.reshape(len(rows), -1)
    std = np.sqrt(kernel_variances(process.kernel, x))[:, None]
    if hasattr(process, "_spreads"):
        std = std * np.exp(np.max(process._spreads(), initial=0))
    if len(known.x):  # they draw the function as far from its mean
        std = np.maximum(std, np.abs(known.y - raw_mean(trend, np.asarray(known.x))).max(axis=0))
    return raw_mean(trend, x), std
