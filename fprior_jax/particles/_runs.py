"""Importance sampling among a target's own functions: a simulator's runs, or many stored curves."""

import math
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.numerics import HALF_LOG_TWO_PI, in_pieces
from fprior_jax._core.precision import rounded
from fprior_jax._core.records import RECORDS
from fprior_jax._core.types import Array, Params
from fprior_jax._gp.conjugate import noise_grid
from fprior_jax.last_layer import log_slopes, rows_of
from fprior_jax.networks.basis import RESIDUAL, WEIGHTS, Runs
from fprior_jax.particles._weights import (
    cost_of,
    effective_size,
    log_fit,
    num_own,
    own_params,
    resampled,
)
from fprior_jax.posterior import Posterior
from fprior_jax.sampling import Problem

LEAST_EFFECTIVE, _ENOUGH_EFFECTIVE = 20, 300
_LEAST_RUNS, _BATCH = 1000, 8192
_WORK = 4e9  # numbers computed by all the runs


class Tried(NamedTuple):
    """Runs by their numbers, from 0."""

    log_weights: np.ndarray
    scorer: Any

    @property
    def suffices(self) -> bool:
        return effective_size(self.log_weights) >= LEAST_EFFECTIVE


def tried_runs(random: np.random.Generator, problem: Problem) -> Tried | None:
    """As many as are needed or can be afforded; or None if those would be few."""
    basis: Any = problem.network
    if getattr(basis, "num_curves", 0) < _LEAST_RUNS:
        return None
    rows = problem._padded() if type(problem.likelihood) in RECORDS else problem
    rows = rounded(rows.replace(_names=((), ()), prior=None))
    cost = (
        cost_of(type(basis).curve, basis, np.zeros((), np.int32), rows.x)
        if basis.runs_afresh
        else 1
    )
    limit = int(min(basis.num_curves, _WORK / cost))
    if limit < _LEAST_RUNS:
        return None
    size = min(_BATCH, 1 << (limit.bit_length() - 1)) if basis.runs_afresh else limit
    scorer = (_ByNoise if problem.likelihood._is_exact(problem.marks) else _ByDraw)(problem, rows)
    for start in range(0, limit - size + 1, size):
        logs = scorer.log_weights(random, np.arange(start, start + size, dtype=np.int32))
        if effective_size(logs) >= _ENOUGH_EFFECTIVE:
            break
    return Tried(logs, scorer)


def among_runs(
    random: np.random.Generator, problem: Problem, tried: Tried, shape: tuple[int, int]
) -> Posterior:
    """Draws that are real runs."""
    basis: Any = problem.network
    logs, scorer = tried
    numbers = resampled(random, logs, total := math.prod(shape))
    draws = {
        path: random.standard_normal((total, size, 1))
        for path, size in zip((WEIGHTS, RESIDUAL), basis.sizes, strict=False)
    }
    draws[WEIGHTS][:, 0, 0] = scipy.special.ndtri((numbers + 0.5) / basis.num_curves)
    position = {"network": draws, "likelihood": scorer.own(random, numbers)}
    position = jax.tree.map(lambda leaf: rounded(leaf).reshape(*shape, *leaf.shape[1:]), position)
    report = {"num_runs": len(logs), "effective_runs": effective_size(logs)}
    report["log_evidence"] = float(scipy.special.logsumexp(logs) - np.log(len(logs)))
    return problem.replace(network=Runs(basis)).posterior(position).replace(report=report)


class _ByDraw:
    """Each run comes with one draw of the likelihood's parameters."""

    def __init__(self, problem: Problem, rows: Problem) -> None:
        self.rows, self.size = rows, num_own(problem)
        self.found: list[Any] = []

    def log_weights(self, random: np.random.Generator, numbers: np.ndarray) -> np.ndarray:
        """Of all the runs so far, once these have been added."""
        shocks = rounded(random.standard_normal((len(numbers), self.size)))
        self.found.append(jax.device_get(_log_weights(self.rows, numbers, shocks)))
        return np.concatenate([logs for logs, _ in self.found]).astype(float)

    def own(self, random: np.random.Generator, numbers: np.ndarray) -> Params:
        """The likelihood's parameters that go with these runs."""
        each = (own for _, own in self.found)
        return jax.tree.map(lambda *parts: np.concatenate(parts)[numbers], *each)


class _ByNoise:
    """Under Gaussian noise a run's squared error says all, and the noise is integrated out."""

    def __init__(self, problem: Problem, rows: Problem) -> None:
        self.likelihood = cast(Any, problem.likelihood)
        self.rows, self.seen, self.squares = rows, rows_of(problem), np.zeros(0)
        self.linked = rounded(self.likelihood._linked(np.asarray(rows.y), None)[:, 0])

    def _log_fits(self, logs: np.ndarray, squares: np.ndarray) -> np.ndarray:
        volume = self.seen.weights.sum() * (logs[:, None] + HALF_LOG_TWO_PI)
        return -squares / 2 * np.exp(-2 * logs[:, None]) - volume

    def log_weights(self, random: np.random.Generator, numbers: np.ndarray) -> np.ndarray:
        new = np.nan_to_num(np.asarray(_squares(self.rows, self.linked, numbers), float), nan=1e300)
        self.squares = squares = np.r_[self.squares, np.minimum(new, 1e100)]
        slopes = log_slopes(self.likelihood, self.seen)
        if (noise := self.likelihood.noise_std) is not None:
            return self._log_fits(np.log(noise).reshape(1), squares)[0] + slopes
        best = np.argsort(squares)[: _BATCH // 2]  # the others are negligible, unless all are alike
        best = best if len(squares) > _BATCH else np.arange(len(squares))
        size = np.sqrt(np.median(squares[best]) / self.seen.weights.sum()) + 1e-30
        mean = float(np.squeeze(self.likelihood._log_noise_mean()))
        self.logs, self.mass, total = noise_grid(
            lambda logs: self._log_fits(logs, squares[best]), size, mean, 48
        )
        self.places = np.zeros(len(squares), int)
        self.places[best], found = np.arange(len(best)), np.full(len(squares), -np.inf)
        found[best] = np.log(self.mass.sum(axis=0) + 1e-300) + total + slopes
        return found

    def own(self, random: np.random.Generator, numbers: np.ndarray) -> Params:
        if self.likelihood.noise_std is not None:
            return {}
        ends = np.cumsum(self.mass[:, self.places[numbers]], axis=0)
        levels = np.sum(ends < random.random(len(numbers)) * ends[-1], axis=0)
        within = (self.logs[1] - self.logs[0]) * random.uniform(-0.5, 0.5, len(numbers))
        return {"log_noise": (self.logs[levels] + within)[:, None]}


@jit_if_large
def _squares(problem: Problem, linked: Array, numbers: Array) -> Array:
    basis: Any = problem.network
    counts = problem.mask if problem.weights is None else problem.weights

    def one(number: Array) -> Array:
        return jnp.sum(
            (basis.curve(number, problem.x) - linked) ** 2 * (1 if counts is None else counts)
        )

    return in_pieces(jax.vmap(one), numbers, 16 * len(linked))


@jit_if_large
def _log_weights(problem: Problem, numbers: Array, shocks: Array) -> tuple[Array, Params]:
    basis: Any = problem.network

    def one(run: tuple[Array, Array]) -> tuple[Array, Params]:
        own, log_ratio = own_params(problem, run[1])
        return log_ratio + log_fit(problem, basis.curve(run[0], problem.x)[:, None], own), own

    return in_pieces(jax.vmap(one), (numbers, shocks), 16 * len(problem.x))
