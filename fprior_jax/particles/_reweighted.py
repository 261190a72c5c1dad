"""The solver that keeps the whole law of a simulator or of stored curves."""

import dataclasses
import math
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh
from scipy.special import logsumexp

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.errors import warn_unused
from fprior_jax._core.numerics import HALF_LOG_TWO_PI, in_pieces, matmul
from fprior_jax._core.precision import in_double, rounded
from fprior_jax._core.random import host_generator
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import host_float64
from fprior_jax._core.types import Array, Key, Params, PathLike
from fprior_jax._gp.approximation import approximate
from fprior_jax._gp.conjugate import informed_pieces, noise_grid
from fprior_jax._gp.pilot import Rows
from fprior_jax.last_layer import (
    Drawn,
    Exact,
    checked_basis,
    posterior_of,
    rows_of,
    standard_draws,
)
from fprior_jax.networks.basis import Basis
from fprior_jax.particles._mixture import Mixture, Seen, chosen
from fprior_jax.particles._runs import LEAST_EFFECTIVE, among_runs
from fprior_jax.particles._weights import effective_size, log_fit, num_own, own_params, resampled
from fprior_jax.posterior import Posterior
from fprior_jax.sampling import Problem, Solver
from fprior_jax.storage.checkpoint import Checkpoint

_GAUSSIAN_SHARE = 0.05  # of the prior, for a function that is like none of the curves
_GROUP, _NUM_LEVELS = 16, 14
_MOST_PROPOSED, _MOST_NUMBERS = 100_000, 20_000_000


@saved(otherwise="part")
class Reweighted(Solver):
    """For a network shaped by a simulator or by stored curves: it keeps more than their covariance.

    If enough runs fit the rows, the draws are those runs, by importance sampling. Otherwise the
    prior is a mixture with a Gaussian around each curve, if that forecasts left-out curves better
    than one Gaussian does. `posterior.report` says which it was.

    Args:
        otherwise: The solver for one Gaussian, which also takes several targets or outputs.
        num_chains, num_draws: The shape of the other draws, which are independent.
    """

    otherwise: Any = dataclasses.field(default_factory=Exact)
    _: dataclasses.KW_ONLY
    num_chains: int = static(default=8)
    num_draws: int = static(default=200)

    def solve(
        self,
        key: Key,
        problem: Problem,
        *,
        checkpoint: PathLike | Checkpoint | None = None,
        mesh: Mesh | None = None,
        progress: bool = False,
    ) -> Posterior:
        """The options are for any chains that `otherwise` runs."""
        shape = (
            checks.count("num_chains", self.num_chains),
            checks.count("num_draws", self.num_draws),
        )
        options = {"checkpoint": checkpoint, "mesh": mesh, "progress": progress}
        options = {k: v for k, v in options.items() if checks.accepts(self.otherwise.solve, k)}
        unused = checkpoint is not None and "checkpoint" not in options
        warn_unused(["checkpoint"] * unused, "no chains are needed")
        if checked_basis(key, problem).num_outputs == 1:
            random = host_generator(key)
            for attempt in (among_runs, _under_mixture):
                if (found := attempt(random, problem, shape)) is not None:
                    return found
        return self.otherwise.solve(key, problem, **options)

    def continued(self, posterior: Posterior, effort: float) -> Self:
        return self.replace(otherwise=self.otherwise.continued(posterior, effort))


def _under_mixture(random: np.random.Generator, problem: Problem, shape: tuple[int, int]) -> Any:
    basis: Any = in_double(problem.network).replace(rotation=None)
    rows, likelihood = rows_of(problem), problem.likelihood
    if (found := basis.curves_and_probes(rows.x)) is None:
        return None
    pieces = list(zip(*informed_pieces(basis, rows.x), strict=True))[1:]
    (mean, design, lacking), curves = map(np.concatenate, pieces), found[0]
    with host_float64():
        probes = np.asarray(_values(basis, found[1]))
    probes = probes[np.isfinite(probes).all(axis=1)]  # a simulator need not be defined everywhere
    if not len(probes):
        return None
    solve = _exactly if likelihood._is_exact(rows.marks) else _by_importance
    if (
        result := solve(random, problem, rows, mean, design, curves, probes, math.prod(shape))
    ) is None:
        return None
    mixture, drawn = result
    carried = np.append(np.mean(design**2, axis=0), np.maximum(lacking, 0).mean())
    precisions = 1 / np.maximum(drawn.weights.var(axis=0), 1e-12)
    drawn = drawn._replace(carried=carried, precisions=precisions)
    posterior = posterior_of(jax.random.key(0), random, problem, basis, drawn, shape)
    settings = mixture.neighbours.shape[1], mixture.local, mixture.shared, mixture.trust
    report = dict(zip(("neighbours", "local", "shared", "trust"), settings, strict=True))
    return posterior.replace(report=(posterior.report or {}) | report)


_values = jax.jit(lambda basis, x: Basis.informed(basis, x)[1])


def _compressed(design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows that say as much, the most telling first; and the turn that gives them."""
    turn, sizes, axes = np.linalg.svd(design, full_matrices=False)
    kept = sizes >= 1e-8 * sizes[0]
    return sizes[kept, None] * axes[kept], turn[:, kept]


def _exactly(
    random: np.random.Generator,
    problem: Any,
    rows: Rows,
    mean: np.ndarray,
    design: np.ndarray,
    curves: np.ndarray,
    probes: np.ndarray,
    total: int,
) -> tuple[Mixture, Drawn] | None:
    """Given its component and the noise, the posterior is Gaussian."""
    likelihood, roots, count = problem.likelihood, np.sqrt(rows.weights), rows.weights.sum()
    errors = roots * (likelihood._linked(rows.y, None) - mean)[:, 0]
    design, turn = _compressed(roots[:, None] * design)
    y = turn.T @ errors
    left = np.sum((errors - turn @ y) ** 2)

    def posterior(
        families: list[Seen], shares: list[float]
    ) -> tuple[np.ndarray, np.ndarray, float]:
        def log_fits(logs: np.ndarray) -> np.ndarray:
            each = [
                np.array([own.log_densities(y, np.exp(log)) for log in logs])
                + np.log(share / len(own.means))
                for own, share in zip(families, shares, strict=True)
            ]
            rest = left / 2 * np.exp(-2 * logs) + (count - len(y)) * (logs + HALF_LOG_TWO_PI)
            return np.hstack(each) - rest[:, None]

        if likelihood.noise_std is not None:
            fits = log_fits(logs := np.log(likelihood.noise_std).reshape(1))
            return logs, np.exp(fits - logsumexp(fits)), logsumexp(fits)
        size = np.sqrt((errors @ errors + 1e-6 * np.sum(design**2)) / count) + 1e-30
        return noise_grid(
            log_fits, size, float(np.squeeze(likelihood._log_noise_mean())), _NUM_LEVELS
        )

    plain = Seen(Mixture.gaussian(curves.shape[1]), design)
    alone = posterior([plain], [1.0])
    if (mixture := chosen(curves, design, probes, np.exp(alone[0] @ alone[1][:, 0]))) is None:
        return None
    mixed = Seen(mixture, design)
    both = posterior([mixed, plain], [1 - _GAUSSIAN_SHARE, _GAUSSIAN_SHARE])
    size = max(own for own in range(1, _GROUP + 1) if total % own == 0)
    count_mixed = round(mixture.trust * total / size)
    groups = [
        (log, mixed, place) if place < len(mixed.means) else (log, plain, 0)
        for log, place in _picked(random, *both[:2], count_mixed)
    ]
    groups += [
        (log, plain, 0) for log, _ in _picked(random, *alone[:2], total // size - count_mixed)
    ]
    logs, weights = [], []
    for log, own, place in (groups[turn] for turn in random.permutation(len(groups))):
        shocks = standard_draws(random, 1, (size, own.spans.shape[2] + sum(design.shape)))
        logs.append(log)
        weights.append(own.draws(place, y, np.exp(log), shocks))
    log_evidence = logsumexp([both[2], alone[2]], b=[mixture.trust, 1 - mixture.trust])
    params = {"log_noise": np.repeat(logs, size)[:, None]} if likelihood.noise_std is None else {}
    return mixture, _drawn(np.vstack(weights), params, log_evidence, size)


def _picked(random: np.random.Generator, logs: np.ndarray, mass: np.ndarray, count: int) -> Any:
    """Pairs of the noise's logarithm and a component, from their probabilities on a grid."""
    levels, places = np.unravel_index(
        resampled(random, np.log(mass.ravel() + 1e-300), count), mass.shape
    )
    return zip(
        logs[levels] + np.ptp(logs[:2]) * random.uniform(-0.5, 0.5, count), places, strict=True
    )


def _by_importance(
    random: np.random.Generator,
    problem: Problem,
    rows: Rows,
    mean: np.ndarray,
    design: np.ndarray,
    curves: np.ndarray,
    probes: np.ndarray,
    total: int,
) -> tuple[Mixture, Drawn] | None:
    """Among draws of the prior. Rows too telling for that are left to one Gaussian."""
    seen = rows.offset + mean, rows.y, rows.weights, rows.marks
    curvatures = approximate(problem.likelihood, design, np.ones(1), *seen).curvatures
    noise = float(curvatures.mean()) ** -0.5
    telling = _compressed(noise * np.sqrt(curvatures) * design)[0]
    if (mixture := chosen(curves, telling, probes, noise)) is None:
        return None
    count, size = min(_MOST_PROPOSED, _MOST_NUMBERS // design.shape[1]), design.shape[1]
    places = random.integers(len(mixture.curves), size=count)
    shocks = (random.standard_normal((count, n)) for n in (mixture.neighbours.shape[1], size))
    weights, plain = mixture.weights(places, *shocks), slice(round(mixture.trust * count), None)
    weights[plain] = random.standard_normal(weights[plain].shape)
    kept = problem.replace(x=rows.x, y=rows.y, mask=None, offset=rows.offset + mean)
    kept = kept.replace(weights=rows.weights, marks=rows.marks, prior=None)
    parts = kept, design, weights, random.standard_normal((count, num_own(problem)))
    logs, own = jax.device_get(_log_weights(*rounded(parts)))
    if effective_size(logs := logs.astype(float)) < LEAST_EFFECTIVE:
        return None
    picks = resampled(random, logs, total)
    own = jax.tree.map(lambda leaf: leaf[picks], own)
    return mixture, _drawn(weights[picks], own, logsumexp(logs) - np.log(count), None)


@jax.jit
def _log_weights(problem: Problem, design: Array, weights: Array, shocks: Array) -> Any:
    def one(draw: tuple[Array, Array]) -> tuple[Array, Params]:
        own, log_ratio = own_params(problem, draw[1])
        return log_ratio + log_fit(problem, matmul(design, draw[0])[:, None], own), own

    return in_pieces(jax.vmap(one), (weights, shocks), 16 * len(design))


def _drawn(weights: np.ndarray, own: Any, log_evidence: float, size: int | None) -> Drawn:
    unset: Any = None
    parts = unset, weights[..., None], own, unset, unset, None
    return Drawn(*parts, log_evidence=float(log_evidence), group_size=size)
