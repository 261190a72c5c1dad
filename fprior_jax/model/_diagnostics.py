"""Checks of a fit on its own training rows: do the chains agree, and did they learn?"""

from typing import Any

import numpy as np

from fprior_jax._core.component import Component
from fprior_jax._core.errors import DivergenceError
from fprior_jax._core.padding import padded
from fprior_jax._core.records import saved
from fprior_jax.classification import ClassPrediction
from fprior_jax.matching import Fidelity
from fprior_jax.posterior import Posterior, divergence_message
from fprior_jax.prediction import OrdinalPrediction, RegressionPrediction, ShapedPrediction
from fprior_jax.sampling.agreement import (
    MAX_DEVIATION,
    MAX_RHAT,
    agreement,
    loosened,
    prediction_at,
    subset,
)
from fprior_jax.tables import Rows

_MAX_MISSED = 0.005  # which can move the mean by 0.07 standard deviations


@saved()
class Diagnostics(Component):
    """Measured on up to 500 training rows.

    Attributes:
        rhat: The median over rows of the function's R-hat; None with under 4 draws a chain,
            and 1 for exact draws. Among labels it is that of each class's probability p, which
            counts by p (1 - p).
        residual_size: The root mean square of residuals over their predicted standard
            deviation. It is a little under 1 for a good fit.
        residual_pattern: The share of those residuals' variance that a plane or each row's
            nearest neighbour still explains. It is near 0 for a good fit. Both are None if the
            likelihood's prediction has no `mean` and `std`.
        chain_deviations: For each chain, how far its functions lie from the median of all draws,
            as a multiple of that distance for the better chains. Each is near 1, or less.
        num_divergent: The draws before which HMC or NUTS made a divergent transition.
        fidelity: How near matching came to a target that you stated, on fresh points.
        missed_variance: Under a shaped network, the variance at the data that its basis
            misses, over the noise's.
        max_rhat: The R-hat above which there is a warning. It is 1.1, or up to 1.5 for a refit's
            short chains or for under ten draws.
        log_evidence: What `Model.log_evidence` gives.
    """

    rhat: float | None
    residual_size: float | None
    residual_pattern: float | None
    chain_deviations: np.ndarray | None = None
    num_divergent: int = 0
    fidelity: Fidelity | None = None
    missed_variance: float | None = None
    max_rhat: float = MAX_RHAT
    log_evidence: float | None = None

    def problems(self) -> list[str]:
        """What is wrong, each with its remedy."""
        found = []
        if self.fidelity is not None and self.fidelity.misses:
            found.append(self.fidelity.complaint())
        if (self.missed_variance or 0) > _MAX_MISSED:
            found.append(
                "The inducing points ran out, so the prior misses the target's finest detail: "
                f"{self.missed_variance:.2g} times the noise's variance. It is counted as noise, "
                "so the intervals still cover, but they are wider than the exact GP's. Use a "
                "smoother kernel, or fit parts of the input's range separately."
            )
        if self.rhat is not None and self.rhat > self.max_rhat:
            found.append(
                f"The chains disagree (median R-hat of predictions {self.rhat:.2f}), so the "
                "uncertainty is partly that of an ensemble, and not the posterior's. Run longer, "
                "with a larger effort, or num_burnin and thinning."
            )
        if self.chain_deviations is not None and self.chain_deviations.max() > MAX_DEVIATION:
            stray = np.flatnonzero(self.chain_deviations > MAX_DEVIATION).tolist()
            found.append(
                f"Not every chain has settled: the functions of chain {', '.join(map(str, stray))} "
                f"stray up to {self.chain_deviations.max():.0f} times as far as the others', which "
                "spoils the mean and the intervals. Raise effort, or lower the sampler's "
                "step_size. If y is a number with hardly any noise, fix the noise or give it a "
                "floor, as the default likelihood does."
            )
        if (self.residual_size or 0) > 2 or (self.residual_pattern or 0) > 0.25:
            found.append(
                f"The model underfits: its training errors are {self.residual_size:.1f} times "
                f"the size it predicts, and {self.residual_pattern:.0%} of their variance is "
                "still predictable. Let the likelihood infer the noise, and check that the "
                "target's mean, variance and lengthscales suit the data. If a prior was matched, "
                "also run longer (effort) or widen the network."
            )
        if self.num_divergent:
            found.append(divergence_message(self.num_divergent))
        return found


def has_no_chains(posterior: Posterior) -> bool:
    """Whether its draws were resampled, so that their order means nothing."""
    return bool({"num_stages", "num_runs", "neighbours"} & {*(posterior.report or ())})


def checked_rows(held: np.ndarray) -> np.ndarray:
    """The rows that a model keeps, given a mask of those that it holds out."""
    return np.flatnonzero(~held)[subset(int(np.sum(~held)))]


def diagnose(posterior: Posterior, fitted: Rows, pads_rows: bool) -> Diagnostics:
    if (report := posterior.report or {}).get("ignores_y"):
        return Diagnostics(None, None, None)
    x, y, exposure, rows = fitted.x, fitted.y, fitted.exposure, subset(len(fitted))
    x, y = x[rows], y[rows].reshape(len(rows), -1)
    prediction = prediction_at(
        posterior, x, None if exposure is None else exposure[rows], pads_rows
    )
    size = pattern = None
    residuals = None
    if fitted._marks is None:  # a bound has no error, and the truth may lie far beyond it
        residuals = _residuals(prediction, padded(y) if pads_rows else y, has_no_chains(posterior))
    if residuals is not None:
        residuals = residuals[: len(x)]
        size = float(np.sqrt(np.mean(residuals**2, axis=0)).max())
        pattern = _pattern(x.reshape(len(x), -1), residuals)
    # Even independent draws have an R-hat of over 1.1, if they are few.
    max_rhat = loosened(MAX_RHAT, min(1, report.get("share", 1), posterior.shape[1] / 10))
    own: dict[str, Any] = {"missed_variance": report.get("missed_variance"), "max_rhat": max_rhat}
    if getattr(posterior, "exact", False) or has_no_chains(posterior):
        return Diagnostics(1.0, size, pattern, **own)
    rhat, deviations = agreement(prediction, len(x))
    return Diagnostics(rhat, size, pattern, deviations, posterior._num_divergent(), **own)


def _residuals(prediction: Any, y: np.ndarray, is_sure: bool) -> np.ndarray | None:
    """Errors over their predicted size, (rows, targets), if the prediction tells of both.

    `is_sure` says that no chain can have diverged.
    """
    if isinstance(prediction, ClassPrediction):
        probs = np.asarray(prediction.probs())
        errors = (y == np.arange(probs.shape[1])) - probs
        return errors / np.sqrt(np.mean(probs * (1 - probs)) + 0.01)
    if isinstance(prediction, RegressionPrediction) and prediction.units is None:
        # Units make the summaries NumPy arrays, so that nothing more has to compile.
        prediction = prediction.replace(units=(np.zeros(()), np.ones(())))
    if not (hasattr(prediction, "mean") and hasattr(prediction, "std")):
        return None
    mean, std = (
        np.asarray(part).reshape(len(y), -1) for part in (prediction.mean(), prediction.std())
    )
    if not is_sure and not np.all(
        np.median(std, axis=0) < 1e3 * (1 + np.abs(np.nan_to_num(y)).max(axis=0))
    ):
        raise DivergenceError(
            "The chains diverged: their predictions spread far beyond the range of y. "
            "Lower the sampler's step_size (try a tenth of it), or give it clip=10."
        )
    # Under heavy-tailed noise, outliers are no sign of a poor fit.
    is_shaped = isinstance(prediction, ShapedPrediction | OrdinalPrediction)
    limit = 3 if is_shaped or getattr(prediction, "df", None) is not None else np.inf
    return np.clip(np.nan_to_num((y - mean) / np.maximum(std, 1e-300)), -limit, limit)


def _pattern(x: np.ndarray, residuals: np.ndarray) -> float:
    by_offset = np.minimum(residuals.mean(axis=0) ** 2, 1) - 6 / len(x)
    # A repeated row would be its own neighbour.
    x, first = np.unique(x, axis=0, return_index=True)
    residuals, x = residuals[first] - residuals[first].mean(axis=0), x - x.mean(axis=0)
    total = np.mean(residuals**2, axis=0) + 1e-2  # patterns in negligible errors do not count
    squares = np.sum(x**2, axis=1)
    distances = squares - 2 * x @ x.T
    np.fill_diagonal(distances, np.inf)
    correlation = np.mean(residuals * residuals[distances.argmin(axis=1)], axis=0) / total
    plane = np.mean((x @ np.linalg.lstsq(x, residuals)[0]) ** 2, axis=0) / total
    # Subtract what chance alone would explain.
    by_neighbour = np.maximum(correlation - 2 / np.sqrt(len(x)), 0) ** 2
    by_plane = plane - (2 * x.shape[1] + 6) / len(x)
    return float(max(by_neighbour.max(), by_plane.max(), by_offset.max()))
