"""The posterior of a basis's weights under the mixture around its curves."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy

from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.numerics import HALF_LOG_TWO_PI, in_pieces, matmul
from fprior_jax._core.precision import in_double, rounded
from fprior_jax._core.tracing import host_float64
from fprior_jax._core.types import Array, Params
from fprior_jax._gp.approximation import approximate
from fprior_jax._gp.conjugate import informed_pieces, noise_grid
from fprior_jax._gp.pilot import Rows
from fprior_jax.last_layer import (
    Drawn,
    posterior_of,
    rows_of,
    standard_draws,
)
from fprior_jax.particles._mixture import Mixture, Seen, chosen
from fprior_jax.particles._runs import LEAST_EFFECTIVE, Tried
from fprior_jax.particles._weights import effective_size, log_fit, num_own, own_params, resampled
from fprior_jax.posterior import Posterior
from fprior_jax.sampling import Problem

_GAUSSIAN_SHARE = 0.05  # of the prior, for a function that is like none of the curves
_GROUP, _NUM_LEVELS, _NUM_BEST = 16, 14, 400
_MOST_PROPOSED, _MOST_NUMBERS = 100_000, 20_000_000


class _Case(NamedTuple):
    """A basis at the rows."""

    problem: Any
    rows: Rows
    mean: np.ndarray
    design: np.ndarray  # (rows, weights)
    curves: np.ndarray  # the weights that give each
    probes: np.ndarray  # the design at points all over the curves
    best: tuple[np.ndarray, float] | None  # of any runs that were tried, and their share of those

    def mixture(self, design: np.ndarray, noise: float) -> Mixture | None:
        """Rows that few runs fit lie in the prior's tail, where only the best of many come near."""
        found = chosen(self.curves, design, self.probes, noise)
        if found is None or self.best is None:
            return found
        return found.around(self.best[0], self.probes, self.best[1])


class _Found(NamedTuple):
    mixture: Mixture
    weights: np.ndarray  # (draws, weights)
    likelihood_params: Any
    log_evidence: float
    group_size: int | None = None


class _Grid(NamedTuple):
    """The posterior of the noise and the component."""

    logs: np.ndarray  # of the noise, (levels,)
    mass: np.ndarray  # (levels, components)
    log_evidence: float

    def picks(self, random: np.random.Generator, count: int) -> list[tuple[float, int]]:
        cells = resampled(random, np.log(self.mass.ravel() + 1e-300), count)
        levels, places = np.unravel_index(cells, self.mass.shape)
        logs = self.logs[levels] + np.ptp(self.logs[:2]) * random.uniform(-0.5, 0.5, count)
        return list(zip(logs, places, strict=True))


def under_mixture(
    random: np.random.Generator, problem: Problem, tried: Tried | None, shape: tuple[int, int]
) -> Posterior | None:
    """None if one Gaussian is to serve."""
    basis: Any = in_double(problem.network).replace(rotation=None)
    rows = rows_of(problem)
    if (stored := basis.curves_and_probes(rows.x)) is None:
        return None
    (curves, points), best = stored, None
    if tried is not None:
        numbers = np.argsort(-tried.log_weights)[:_NUM_BEST].astype(np.int32)
        basis, curves, weights = basis.holding(numbers, curves)
        best = weights, len(numbers) / len(tried.log_weights)
    pieces = list(zip(*informed_pieces(basis, rows.x), strict=True))[1:]
    mean, design, lacking = map(np.concatenate, pieces)
    with host_float64():
        probes = np.asarray(_values(basis, points))
    is_defined = np.isfinite(probes).all(axis=1)  # a simulator need not be so everywhere
    if not (is_defined.any() and design.any()):
        return None
    case = _Case(problem, rows, mean, design, curves, probes[is_defined], best)
    solve = _exactly if problem.likelihood._is_exact(rows.marks) else _by_importance
    found = solve(random, case, math.prod(shape))
    if found is None:
        return None
    weights = found.weights[..., None]
    drawn = Drawn(
        rotation=None,
        weights=weights,
        likelihood_params=found.likelihood_params,
        precisions=1 / np.maximum(weights.var(axis=0), 1e-12),
        carried=np.append(np.mean(design**2, axis=0), np.maximum(lacking, 0).mean()),
        shocks=None,
        log_evidence=float(found.log_evidence),
        group_size=found.group_size,
    )
    posterior = posterior_of(jax.random.key(0), random, problem, basis, drawn, shape)
    neighbours, local, shared, trust = found.mixture[1:5]
    report = {"neighbours": neighbours.shape[1], "local": local, "shared": shared, "trust": trust}
    return posterior.replace(report=(posterior.report or {}) | report)


_values = jit_if_large(lambda basis, x: basis.design(x).values)


def _compressed(design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows that say as much, the most telling first; and the turn that gives them."""
    turn, sizes, axes = np.linalg.svd(design, full_matrices=False)
    kept = sizes >= 1e-8 * sizes[0]
    return sizes[kept, None] * axes[kept], turn[:, kept]


def _exactly(random: np.random.Generator, case: _Case, total: int) -> _Found | None:
    """Given its component and the noise, the posterior is Gaussian."""
    likelihood, rows = case.problem.likelihood, case.rows
    roots, count = np.sqrt(rows.weights), rows.weights.sum()
    errors = roots * (likelihood._linked(rows.y, None) - case.mean)[:, 0]
    design, turn = _compressed(roots[:, None] * case.design)
    y = turn.T @ errors
    left = np.sum((errors - turn @ y) ** 2)

    def grid(shares: dict[Seen, float]) -> _Grid:
        def log_fits(logs: np.ndarray) -> np.ndarray:
            each = [
                np.array([own.log_densities(y, np.exp(log)) for log in logs])
                + np.log(share / len(own.means))
                for own, share in shares.items()
            ]
            rest = left / 2 * np.exp(-2 * logs) + (count - len(y)) * (logs + HALF_LOG_TWO_PI)
            return np.hstack(each) - rest[:, None]

        if likelihood.noise_std is not None:
            fits = log_fits(logs := np.log(likelihood.noise_std).reshape(1))
            return _Grid(
                logs, np.exp(fits - scipy.special.logsumexp(fits)), scipy.special.logsumexp(fits)
            )
        size = np.sqrt((errors @ errors + 1e-6 * np.sum(design**2)) / count)
        prior_mean = float(np.squeeze(likelihood._log_noise_mean()))
        return _Grid(*noise_grid(log_fits, size, prior_mean, _NUM_LEVELS))

    plain = Seen(Mixture.gaussian(case.curves.shape[1]), design)
    alone = grid({plain: 1.0})
    noise = np.exp(alone.logs @ alone.mass[:, 0])
    if (mixture := case.mixture(design, noise)) is None:
        return None
    mixed = Seen(mixture, design)
    both = grid({mixed: mixture.mass * (1 - _GAUSSIAN_SHARE), plain: _GAUSSIAN_SHARE})
    size = max(own for own in range(1, _GROUP + 1) if total % own == 0)
    groups = both.picks(random, round(mixture.trust * total / size))
    last = len(mixed.means)  # the place of the one Gaussian
    groups += [(log, last) for log, _ in alone.picks(random, total // size - len(groups))]
    logs, weights = [], []
    for log, place in (groups[turn] for turn in random.permutation(len(groups))):
        own, place = (mixed, place) if place < last else (plain, 0)
        shocks = standard_draws(random, 1, (size, own.spans.shape[2] + sum(design.shape)))
        logs.append(log)
        weights.append(own.draws(place, y, np.exp(log), shocks))
    shares = [mixture.trust, 1 - mixture.trust]
    log_evidence = scipy.special.logsumexp([both.log_evidence, alone.log_evidence], b=shares)
    params = {"log_noise": np.repeat(logs, size)[:, None]} if likelihood.noise_std is None else {}
    return _Found(mixture, np.vstack(weights), params, log_evidence, size)


def _by_importance(random: np.random.Generator, case: _Case, total: int) -> _Found | None:
    """Among draws of the prior. Rows too telling for that are left to one Gaussian."""
    problem, rows, mean, design = case[:4]
    seen = rows.offset + mean, rows.y, rows.weights, rows.marks
    curvatures = approximate(problem.likelihood, design, np.ones(1), *seen).curvatures
    noise = float(curvatures.mean()) ** -0.5
    telling = _compressed(noise * np.sqrt(curvatures) * design)[0]
    if (mixture := case.mixture(telling, noise)) is None:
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
    logs = logs.astype(float)
    logs[: plain.start] += np.log(mixture.mass)
    if effective_size(logs) < LEAST_EFFECTIVE:
        return None
    picks = resampled(random, logs, total)
    own = jax.tree.map(lambda leaf: leaf[picks], own)
    return _Found(mixture, weights[picks], own, scipy.special.logsumexp(logs) - np.log(count))


@jit_if_large
def _log_weights(problem: Problem, design: Array, weights: Array, shocks: Array) -> Any:
    def one(draw: tuple[Array, Array]) -> tuple[Array, Params]:
        own, log_ratio = own_params(problem, draw[1])
        return log_ratio + log_fit(problem, matmul(design, draw[0])[:, None], own), own

    return in_pieces(jax.vmap(one), (weights, shocks), 16 * len(design))
