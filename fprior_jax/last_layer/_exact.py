"""Exact draws of the last layer, under Gaussian noise."""

from typing import Any, NamedTuple, cast

import numpy as np

from fprior_jax._gp.conjugate import Regression
from fprior_jax._gp.pilot import Rows
from fprior_jax.likelihoods import LogNormal
from fprior_jax.networks.basis import Basis

_NUM_LEVELS = 32  # of an inferred noise, over which the exact moments are mixed
_MAX_KERNELS = 25
_WORK = 1e11  # about how many multiplications the passes under all the kernels may take


class Drawn(NamedTuple):
    """Draws of a last layer. Their first axis runs over all the chains' draws."""

    rotation: np.ndarray | None
    weights: np.ndarray
    likelihood_params: dict[str, np.ndarray]
    precisions: np.ndarray  # of the weights, (functions, outputs)
    carried: np.ndarray  # the mean variance at the data of each unit, and then of the residual
    shocks: np.ndarray | None  # (kernels, size)
    law: Any = None
    sample_stats: Any = None
    log_evidence: float | None = None
    group_size: int | None = None  # of consecutive draws that come from one Gaussian of a mixture


def standard_draws(random: np.random.Generator, groups: int, shape: tuple[int, ...]) -> np.ndarray:
    """Standard normal draws that sum to zero in each group, so that a mean of them is exact."""
    draws = random.standard_normal((groups, shape[0] // groups, *shape[1:]))
    if (size := draws.shape[1]) > 2:
        draws = (draws - draws.mean(axis=1, keepdims=True)) * np.sqrt(size / (size - 1))
    return draws.reshape(shape)


def draw_exactly(
    random: np.random.Generator,
    basis: Basis,
    likelihood: Any,
    rows: Rows,
    noise_variance: float,
    shocks: np.ndarray | None,
    total: int,
) -> Drawn:
    """`shocks` are draws of the kernel's parameters, if it has unknown ones."""
    y, (count, outputs) = likelihood._linked(rows.y, None), (basis.sizes[0], rows.y.shape[1])
    kernels: Any = [None] if shocks is None else _affordable(shocks, basis, len(y), total)
    standard = standard_draws(random, len(kernels), (total, count, outputs))
    weights: list[np.ndarray] = []
    noises, carried = [], []
    for own, white in zip(kernels, np.split(standard, len(kernels)), strict=True):
        regression = Regression.of(basis, rows.x, y, rows.weights, noise_variance, own)
        if not weights:
            first = regression
        noises.append(_noise(regression, likelihood, random.random((len(white), outputs))))
        carried.append(regression.carried)
        means, variances = regression.moments(noises[-1])
        draws = means + np.sqrt(variances) * white
        weights.append(
            draws if regression is first else first.rotation.T @ regression.rotation @ draws
        )
    inferred = likelihood.noise_std is None
    levels = (np.arange(_NUM_LEVELS) + 0.5) / _NUM_LEVELS if inferred else np.array([0.5])
    noise = _noise(first, likelihood, np.repeat(levels[:, None], outputs, axis=1))
    means, variances = first.moments(noise)
    prior_mean = likelihood._log_noise_mean() + np.zeros(outputs)
    return Drawn(
        first.rotation,
        np.concatenate(weights),
        {"log_noise": np.log(np.concatenate(noises))} if inferred else {},
        1 / variances.mean(axis=0),
        np.median(carried, axis=0),
        None if shocks is None else kernels,
        (means, variances, noise) if shocks is None else None,
        log_evidence=first.log_evidence(None if inferred else noise[0], prior_mean),
    )


def log_slopes(likelihood: Any, rows: Rows) -> float:
    """What turns a log density of the linked y into one of y, under a conjugate likelihood."""
    return -float(np.sum(rows.weights @ np.log(rows.y))) if isinstance(likelihood, LogNormal) else 0


def _noise(regression: Regression, likelihood: Any, levels: np.ndarray) -> np.ndarray:
    if likelihood.noise_std is not None:
        return np.asarray(likelihood.noise_std, float) + np.zeros_like(levels)
    return regression.noise_quantiles(
        likelihood._log_noise_mean() + np.zeros(levels.shape[1]), levels
    )


def _affordable(shocks: np.ndarray, basis: Basis, num_rows: int, total: int) -> np.ndarray:
    """As many draws of the kernel as there is time for; or if that is one, the most probable."""
    size = basis.sizes[0]
    most = int(np.clip(_WORK / (size**2 * (num_rows + 4 * size)), 1, _MAX_KERNELS))
    count = max(divisor for divisor in range(1, most + 1) if total % divisor == 0)
    if count == 1:
        return cast(Any, basis).typical[None]
    return shocks[((np.arange(count) + 0.5) * len(shocks) / count).astype(int)]
