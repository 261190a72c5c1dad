"""The solver of a law with parameters, and of any discrepancy beside it."""

import dataclasses
import math
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.errors import warn
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.numerics import in_pieces, matmul
from fprior_jax._core.precision import rounded
from fprior_jax._core.random import host_generator
from fprior_jax._core.records import RECORDS, saved
from fprior_jax._core.tracing import inside_transformation
from fprior_jax._core.types import Array, Key, Params
from fprior_jax._run.process import check_not_forked
from fprior_jax.networks import SHOCKS, Law
from fprior_jax.networks.basis import RESIDUAL, WEIGHTS
from fprior_jax.particles._smc import Population, tempered
from fprior_jax.particles._weights import cost_of, log_fit, num_own, own_params, resampled
from fprior_jax.posterior import Posterior
from fprior_jax.priors import is_standard
from fprior_jax.sampling import Problem, Solver

_PARTICLES, _WORK = 4000, 2e7
_NUM_STARTS = 64
_TAIL = 50  # the cost of a censored row
_FAINT = 1e-10, 1e-7  # shares of a discrepancy's variance: if it is integrated out, and if not


class _Discrepancy(NamedTuple):
    """At the rows, along the directions of its weights that those can inform."""

    mean: Array
    design: Array  # (rows, directions)
    projector: Array | None  # the same times each row's count, if it is integrated out
    linked: Array | None  # y, on the function's scale


@saved()
class SMC(Solver):
    """Tempered sequential Monte Carlo, for the network of a law from `targets.from_parameters`.

    Particles start from the prior, and meet the likelihood a little at a time, so each mode gets
    its due weight. Under Gaussian or log-normal noise, a discrepancy is integrated out exactly. It
    is host code, and `posterior.report` has the "log_evidence".

    Args:
        num_particles: More find narrower modes, and weigh rare ones better. By default 4,000, or up
            to 24,000 for a law that is quick to compute.
        num_chains, num_draws: The shape of the draws, which are particles in a random order.

    References:
        - Del Moral, Doucet and Jasra (2006), *Sequential Monte Carlo Samplers*.
    """

    _: dataclasses.KW_ONLY
    num_particles: int | None = static(default=None)
    num_chains: int = static(default=4)
    num_draws: int = static(default=500)

    def solve(self, key: Key, problem: Problem) -> Posterior:
        check_not_forked()
        if inside_transformation(checks.key(key), problem):
            raise TypeError("SMC is host code. Under jit or vmap, use sample_posterior.")
        if not (isinstance(problem.network, Law) and is_standard(problem.prior)):
            raise TypeError(
                "SMC needs the network that fit makes of a law, under its prior of N(0, 1). "
                "For any other, use fp.solvers.Chains."
            )
        shape = (
            checks.count("num_chains", self.num_chains),
            checks.count("num_draws", self.num_draws),
        )
        total, law, random = math.prod(shape), problem.network, host_generator(key)
        rows = problem._padded() if type(problem.likelihood) in RECORDS else problem
        discrepancy, directions = _discrepancy(rows)
        rows = rounded(rows.replace(_names=((), ()), prior=None))
        found = self._particles(random, rows, discrepancy, total)
        if not found.has_mixed:
            warn(
                "The particles hardly moved at the end, so the posterior may be too narrow or miss "
                "a mode. Give the law fewer parameters or narrower priors, or raise effort."
            )
        shocks = rounded(found.shocks)
        kept = _thinned(random, law.law.parameters(found.shocks[:, : law.law.size]), total)
        own, means, spreads = jax.tree.map(
            lambda leaf: np.asarray(leaf)[kept], _scored(rows, discrepancy, shocks)[1]
        )
        draws = {SHOCKS: shocks[kept, : law.law.size]}
        if law.discrepancy is not None:  # along the other directions, its weights keep their prior
            weights = random.standard_normal((total, directions.shape[1], law.num_outputs))
            seen = directions @ weights
            weights += directions.T @ (means + (spreads - 1) * seen)
            draws[WEIGHTS], draws[RESIDUAL] = np.split(weights, law.discrepancy.sizes[:1], axis=1)
        draws, own = jax.tree.map(lambda a: rounded(a).reshape(*shape, *a.shape[1:]), (draws, own))
        posterior = problem.posterior({"network": draws, "likelihood": own})
        report = {"log_evidence": float(found.log_evidence), "num_stages": found.num_stages}
        return posterior.replace(report=report)

    def _particles(
        self, random: np.random.Generator, rows: Any, discrepancy: _Discrepancy | None, least: int
    ) -> Population:
        law, rank = rows.network, 0 if discrepancy is None else discrepancy.design.shape[1]
        is_sampled = discrepancy is not None and discrepancy.projector is None
        size = law.law.size + num_own(rows) + is_sampled * rank * law.num_outputs

        def log_ratio(shocks: np.ndarray) -> np.ndarray:
            return np.asarray(_scored(rows, discrepancy, rounded(shocks))[0], float)

        return tempered(random, log_ratio, max(self._count(rows, size + rank), least), size)

    def _count(self, rows: Problem, size: int) -> int:
        if self.num_particles is not None:
            return checks.count("num_particles", self.num_particles, 100)
        law: Any = rows.network
        cost = cost_of(type(law.law).values, law.law, np.zeros(law.law.size), rows.x) + size * (
            len(rows.x) + 50
        )
        cost += _TAIL * len(rows.x) * (rows.marks is not None)
        return _PARTICLES * int(np.clip(_WORK / cost / _PARTICLES, 1, 6))


def likely_shocks(key: Key, problem: Problem, rest: np.ndarray) -> np.ndarray:
    """Some draws of a law's shocks, if the function also has the basis `rest`, (rows, patterns)."""
    random, law = host_generator(key), cast(Law, problem.network).law
    discrepancy = _discrepancy(problem, rest)[0]
    rows = rounded(problem.replace(_names=((), ()), prior=None))
    shocks = SMC(num_particles=_PARTICLES)._particles(random, rows, discrepancy, 0).shocks
    return rounded(random.permutation(shocks)[:_NUM_STARTS, : law.size])


def _thinned(random: np.random.Generator, parameters: dict[str, Any], count: int) -> np.ndarray:
    """Evenly from the centre outwards, so that a long tail gets just its share of the draws."""
    values = np.hstack([own.reshape(len(own), -1) for own in parameters.values()])
    order = np.argsort(np.square((values - values.mean(0)) / (values.std(0) + 1e-300)).sum(axis=1))
    return order[resampled(random, np.zeros(len(order)), count)]


_features = jit_if_large(lambda network, x: network._features(x)[1])


def _discrepancy(problem: Problem, *others: np.ndarray) -> tuple[_Discrepancy | None, Any]:
    """With its directions among the weights and the residual's, (directions, weights)."""
    network: Any = problem.network
    likelihood = problem.likelihood
    mean, parts = np.zeros(()), []
    if network.discrepancy is not None:
        mean, *parts = jax.device_get(_features(network, problem.x)[:3])
    elif not others:
        return None, ()
    design, is_exact = (
        np.hstack([*parts, *others]).astype(float),
        likelihood._is_exact(problem.marks),
    )
    counts = problem.mask if problem.weights is None else problem.weights
    counts = np.ones((len(design), 1)) if counts is None else np.asarray(counts, float)[:, None]
    _, sizes, directions = np.linalg.svd(np.sqrt(counts) * design, full_matrices=False)
    directions = directions[sizes**2 >= _FAINT[not is_exact] * np.sum(sizes**2)]
    design = design @ directions.T
    if not is_exact:
        return rounded(_Discrepancy(mean, design, None, None)), directions
    if np.isnan(problem.y).any():
        raise ValueError("y has gaps, but a law with a discrepancy needs every target in each row.")
    linked = likelihood._linked(np.asarray(problem.y), None)
    return rounded(_Discrepancy(mean, design, counts * design, linked)), directions


@jit_if_large
def _scored(problem: Problem, discrepancy: _Discrepancy | None, shocks: Array) -> Any:
    """Each particle's log ratio; and its likelihood's parameters, and the law of its weights."""
    law: Any = problem.network
    ends = np.cumsum([law.law.size, num_own(problem)])

    def one(shocks: Array) -> Any:
        weights: Array
        spreads: Array
        first, second, weights = jnp.split(shocks, ends)
        (own, log_ratio), values = own_params(problem, second), law.values(first, problem.x)
        if discrepancy is None:
            return log_ratio + log_fit(problem, values, own), (own, None, None)
        values += discrepancy.mean
        weights, spreads = weights.reshape(-1, law.num_outputs), jnp.zeros((1, 1))
        if discrepancy.projector is not None:
            weights, spreads = _given(problem.likelihood, own, discrepancy, values)
            log_ratio += jnp.sum(jnp.log(spreads) - weights**2 / 2)
        log_ratio += log_fit(problem, values + matmul(discrepancy.design, weights), own)
        return jnp.nan_to_num(log_ratio, nan=-jnp.inf, neginf=-jnp.inf), (own, weights, spreads)

    return in_pieces(jax.vmap(one), shocks, 16 * problem.y.size)


def _given(likelihood: Any, own: Params, at: Any, values: Array) -> tuple[Array, Array]:
    """The mean and the spread of the discrepancy's weights, given the rest of the function."""
    variance = jnp.exp(2 * likelihood._split(own, values)[1]) * jnp.ones((1, values.shape[1]))
    totals = jnp.sum(at.projector * at.design, axis=0)[:, None] + variance
    return matmul(at.projector.T, at.linked - values) / totals, jnp.sqrt(variance / totals)
