"""A first look at some of the rows, by the exact GP: the kernel's parameters, and the noise."""

from typing import Any, NamedTuple

import jax
import numpy as np

from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.padding import padded
from fprior_jax._core.precision import in_double, rounded
from fprior_jax._core.tracing import host_float64
from fprior_jax._core.types import Array
from fprior_jax._data.marks import Marks
from fprior_jax._gp.approximation import approximate
from fprior_jax._gp.blocks import MAX_WHOLE, blocks_of
from fprior_jax._gp.evidence import Evidence, most_probable, promising_starts
from fprior_jax.likelihoods import Likelihood
from fprior_jax.networks.basis import KernelBasis, reach_of
from fprior_jax.networks.trend import Formula, KnownValues

_NOISE_ROWS, _APPROXIMATE_ROWS, _NUM_ROUNDS = 300, 500, 3


class Rows(NamedTuple):
    """In float64. x is relative to the basis's origin, and y and the offset are tables."""

    x: np.ndarray
    y: np.ndarray
    offset: np.ndarray
    weights: np.ndarray  # how many times each row counts
    marks: Marks | None = None

    @classmethod
    def of(
        cls, x: Array, y: Array, offset: Any, weights: Any, marks: Any = None, mask: Any = None
    ) -> "Rows":
        """The last four may be None."""
        offset = np.zeros((len(x), 1)) if offset is None else offset
        weights = np.ones(len(x)) if weights is None else weights
        parts: Any = x.reshape(len(x), -1), y, offset, weights, marks
        kept = np.s_[:] if mask is None else mask
        rows = jax.tree.map(lambda part: np.asarray(part, float)[kept], cls(*parts))
        if np.isnan(rows.y).any():
            raise ValueError(
                f"y holds nan in row {np.isnan(rows.y).any(axis=1).argmax()}, but a network shaped "
                "by its target needs every target. Fit each target alone, or pass hidden= to match "
                "a network."
            )
        return rows


class Pilot(NamedTuple):
    noise_variance: float  # or, under another likelihood, that of an equally telling Gaussian
    evidence: Evidence | None = None
    mode: Any = None


def pilot(basis: KernelBasis, likelihood: Any, rows: Rows) -> Pilot:
    """It starts from the basis's `typical` parameters, if an earlier pilot has set them."""
    basis, known = in_double(basis), basis.spreads is None
    is_exact = likelihood._is_exact(rows.marks)
    given = getattr(likelihood, "noise_std", None) if is_exact else None
    if known and given is not None:
        return Pilot(float(np.min(given)) ** 2)
    if known or not is_exact:
        chosen = np.random.default_rng(0).permutation(len(rows.x))
        chosen = chosen[: _NOISE_ROWS if known else _APPROXIMATE_ROWS]
        rows = jax.tree.map(lambda part: part[chosen], rows)
    if not is_exact:
        return _approximate_pilot(basis, likelihood, rows)
    y, log_noise = likelihood._linked(rows.y, None), None
    if given is None:
        log_noise = likelihood._log_noise_mean() + np.zeros(basis.num_targets)
    variances = np.zeros_like(y) + (0 if given is None else np.square(given))
    mode: Any = None
    # Which rows are neighbours depends on the kernel, so the two are found in turn.
    for _ in range(1 if len(basis.inducing_points) or len(y) <= MAX_WHOLE else _NUM_ROUNDS):
        blocks = blocks_of(rows.x / basis.reach)
        size, blocks = blocks.shape[1], padded(blocks.T).T if len(blocks) == 1 else blocks
        present = np.broadcast_to(np.arange(blocks.shape[1]) < size, blocks.shape)
        evidence = evidence_of(basis, rows.x[blocks], y[blocks], variances[blocks], log_noise)
        present, weights = (
            np.hstack([np.ones((len(blocks), evidence.num_known)), by_row]).ravel()
            for by_row in (present, np.where(present, rows.weights[blocks], 1))
        )
        evidence = evidence.replace(
            residuals=present[:, None] * evidence.residuals,
            present=present,
            weights=weights if np.any(weights != 1) else None,
        )
        mode = most_probable(evidence, _starts(basis, evidence) if mode is None else [mode])
        basis = at_mode(basis, mode, rows.x)
    return Pilot(float(evidence.noise_at(mode)[-1].min()), evidence, mode)


def at_mode(basis: KernelBasis, mode: np.ndarray | None, x: np.ndarray) -> KernelBasis:
    """With those parameters as its typical ones, if it has unknown ones."""
    if basis.spreads is None or mode is None:
        return basis
    dtype = basis.spreads.dtype
    basis = basis.replace(typical=rounded(mode[: len(basis.spreads)]).astype(dtype))
    with host_float64():
        kernel = in_double(basis).kernel_at(None)
    return basis.replace(reach=reach_of(kernel, np.asarray(basis.origin) + x)[0].astype(dtype))


def evidence_of(
    basis: KernelBasis,
    x: np.ndarray,
    y: np.ndarray,
    variances: np.ndarray,
    log_noise: np.ndarray | None,
) -> Evidence:
    """x, y and variances are (blocks, rows, ...)."""
    spreads = np.zeros(0) if basis.spreads is None else basis.spreads
    blocks = [with_known(basis.known, *block) for block in zip(x, y, variances, strict=True)]
    x, y, variances = map(np.concatenate, zip(*blocks, strict=True))
    residuals = y - raw_mean(basis.trend, basis.origin + x)
    parts = basis.origin + x, residuals, variances, log_noise, np.ones(len(x))
    return Evidence(basis.kernel, spreads, *parts, len(basis.known.x), len(blocks))


def with_known(
    known: KnownValues, x: np.ndarray, y: np.ndarray, variances: np.ndarray
) -> list[np.ndarray]:
    own = known.x, known.y, np.full(known.y.shape, known.noise_std**2)
    return [np.concatenate(pair) for pair in zip(own, (x, y, variances), strict=True)]


def raw_mean(trend: Formula, x: Array, check: bool = True) -> np.ndarray:
    if trend.mean is None:
        return np.asarray(trend.level)
    with host_float64():
        mean = np.asarray(_raw_mean(in_double(trend), x))
    if check and not np.isfinite(mean).all():
        raise ValueError(
            "The target's mean is not finite at every row of x. Check where it is defined."
        )
    return mean


_raw_mean = jit_if_large(Formula.raw)


def _starts(basis: KernelBasis, evidence: Evidence) -> list[np.ndarray]:
    if basis.typical is None or not basis.typical.any():
        return promising_starts(evidence)
    return [np.pad(basis.typical, (0, evidence.size - len(basis.typical)))]


def _approximate_pilot(basis: KernelBasis, likelihood: Likelihood, rows: Rows) -> Pilot:
    """In turn, approximate the rows by Gaussian observations, and fit the kernel to those."""
    count, evidence = basis.num_targets, None
    for _ in range(1 if basis.spreads is None else _NUM_ROUNDS):
        bare = basis.replace(inducing_points=basis.inducing_points[:0], rotation=None)
        with host_float64():
            mean, covariance = np.asarray(bare.informed(rows.x)[0]), bare.remaining(rows.x)[0]
        variances, patterns = np.linalg.eigh(np.nan_to_num(np.asarray(covariance)))
        design = patterns * np.sqrt(np.maximum(variances, 0))
        offset = rows.offset + np.pad(mean, ((0, 0), (0, len(basis.gains) - count)))
        seen = rows.y, rows.weights, rows.marks
        near = approximate(likelihood, design, np.asarray(basis.gains), offset, *seen)
        curvatures = np.maximum(near.curvatures[:, :count], 1e-300)
        if basis.spreads is not None:
            observed = mean + near.outputs[:, :count] + near.slopes[:, :count] / curvatures
            evidence = evidence_of(basis, rows.x[None], observed[None], 1 / curvatures[None], None)
            basis = basis.replace(typical=most_probable(evidence, _starts(basis, evidence)))
    return Pilot(float(1 / curvatures.mean(axis=0).max()), evidence, basis.typical)
