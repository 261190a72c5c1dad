"""From the curvature to the prior's scale, and to draws."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.linalg import cho_solve, solve_triangular

from fprior_jax._core.numerics import cholesky, matmul
from fprior_jax._core.types import Array, Flat, Key, Params, PyTree
from fprior_jax.laplace._curvature import Curvature, curvature
from fprior_jax.laplace._linear import Linear, scales_of
from fprior_jax.laplace._values_prior import ValuesPrior
from fprior_jax.priors import GaussianPrior
from fprior_jax.sampling import Problem

_SCALES = np.geomspace(1e-4, 1e6, 461)
_REDUCTIONS, _NUM_PROBES = 1.4 ** -np.arange(12.0), 4
_NUM_AVERAGED, _MAX_UPDATES, _TOLERANCE = 16, 30, 0.01  # of the search for the noise


class Plan(NamedTuple):
    rank: int
    is_whole: bool  # whether that rank holds all that the data say
    num_draws: int
    chooses_scale: bool
    is_trained: bool  # if not, a Newton step finishes the search for the mode


class Drawn(NamedTuple):
    centre: Flat
    draws: Flat
    own: Params
    scale: Array  # a factor for the prior's scales
    least_ratio: Array  # of the data's precision to the prior's, among the directions that are held


@partial(jax.jit, static_argnums=3)
def drawn(key: Key, problem: Problem, position: PyTree, plan: Plan) -> Drawn:
    if plan.is_trained or not position["likelihood"]:
        return _drawn(key, problem, position, plan)[0]

    # At the joint mode the weights have fitted some of the noise, which is then too small.
    # Expectation maximisation takes it to its mode with the weights integrated out.
    def update(carry: PyTree) -> PyTree:
        count, _, own = carry
        return count + 1, *_drawn(key, problem, position | {"likelihood": own}, plan)

    def is_moving(carry: PyTree) -> Array:
        count, found, own = carry
        change = optax.tree.norm(optax.tree.sub(own, found.own), ord="inf")
        return (count == 0) | ((count < _MAX_UPDATES) & (change > _TOLERANCE))

    blank = optax.tree.zeros_like(jax.eval_shape(update, (0, None, position["likelihood"]))[1])
    return jax.lax.while_loop(is_moving, update, (0, blank, position["likelihood"]))[1]


def _drawn(key: Key, problem: Problem, position: PyTree, plan: Plan) -> tuple[Drawn, Params]:
    """The draws, and the likelihood's own parameters that best suit them."""
    keys, prior = jax.random.split(key, 5), problem.prior
    linear = Linear(problem, scales_of(keys[0], prior))
    centre = linear.vector(position["network"])
    outputs = linear.all_outputs(centre)
    own = linear.best_own(outputs[None]) if plan.is_trained else position["likelihood"]
    roots, count = linear.roots(keys[1], own, outputs), max(plan.num_draws, _NUM_AVERAGED)
    terms = linear.terms(roots, plan.rank)
    found = curvature(keys[2], terms, centre, plan.rank, count, plan.is_whole)
    shocks, spectrum = jax.random.normal(keys[3], (plan.rank, count)), _spectrum(found)

    scale: Array = jnp.ones(())
    if isinstance(prior, ValuesPrior):
        scale = prior.wide_scale(keys[4], position["network"])
    elif plan.chooses_scale:
        evidence = partial(_evidence, spectrum, jnp.sum(matmul(found.basis, centre) ** 2))
        tried = jnp.asarray(_SCALES)[jax.vmap(evidence)(_SCALES).argmax()] * _REDUCTIONS

        def lower_bound(scale: Array) -> Array:
            steps = _steps(found, scale, shocks[:, :_NUM_PROBES])
            overshoot = linear.overshoot(centre, own, outputs, roots, steps)
            return evidence(scale) - jnp.maximum(jnp.nan_to_num(overshoot, nan=jnp.inf), 0)

        scale = tried[jax.lax.map(lower_bound, tried).argmax()]

    steps = _steps(found, scale, shocks[:, : plan.num_draws])
    if (count := plan.num_draws) > 1:  # centred, and widened so that each draw keeps its law
        steps = (steps - steps.mean(axis=0)) * (count / (count - 1)) ** 0.5
    mean = centre
    if not plan.is_trained:
        mean = centre + _newton_step(linear, found, centre, own, scale, plan.is_whole)
    rescaled = problem.network.layout.rescaled
    draws = jax.vmap(lambda step: rescaled(linear.units(mean + step)))(steps)
    result = Drawn(rescaled(position["network"]), draws, own, scale, scale**2 * spectrum[0])
    if plan.is_trained or not own:
        return result, own
    steps = mean - centre + _steps(found, scale, shocks[:, :_NUM_AVERAGED])
    changes = jax.lax.map(lambda step: jax.jvp(linear.all_outputs, (centre,), (step,))[1], steps)
    return result, linear.best_own(outputs + changes)


def _spectrum(found: Curvature) -> Array:
    return jnp.maximum(jnp.linalg.eigvalsh(found.gram), 0)


def _evidence(spectrum: Array, square: Array, scale: Array) -> Array:
    """The part of the log marginal likelihood that depends on the scale.

    `square` leaves out the weights' parts that no data inform, which training never moved.
    """
    return -(square / scale**2 + jnp.sum(jnp.log1p(scale**2 * spectrum))) / 2


def _factor(found: Curvature, scale: Array) -> Array:
    return cholesky(found.gram + jnp.eye(len(found.gram)) / scale**2)


def _steps(found: Curvature, scale: Array, shocks: Array) -> Array:
    """The rest from its prior, and given that, the basis's part from its posterior."""
    factor, count = _factor(found, scale), shocks.shape[1]
    pull = solve_triangular(factor, scale * found.coupling[:, :count], lower=True)
    inside = solve_triangular(factor.T, shocks - pull)
    return matmul(inside.T, found.basis) + scale * found.rest[:count]


def _newton_step(
    linear: Linear, found: Curvature, centre: Array, own: Params, scale: Array, is_whole: bool
) -> Array:
    prior = linear.problem.prior
    if isinstance(prior, GaussianPrior):
        prior = prior.replace(scales=jax.tree.map(lambda own: scale * own, prior.scales))

    def log_density(at: Array) -> Array:
        return linear.fit(own, linear.all_outputs(at)) + prior._log_density(linear.units(at))

    inside = matmul(found.basis, jax.grad(log_density)(centre))
    step = matmul(cho_solve((_factor(found, scale), True), inside), found.basis)
    if is_whole and isinstance(prior, GaussianPrior):  # the rest goes back to the prior's mean
        step -= centre - matmul(matmul(found.basis, centre), found.basis)
    return step
