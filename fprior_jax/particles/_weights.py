"""What importance sampling and sequential Monte Carlo share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import scipy
from jax.flatten_util import ravel_pytree

from fprior_jax._core.numerics import noise_log_prob
from fprior_jax._core.types import Array, Params
from fprior_jax.sampling import Problem

_OWN_SPREAD = 3.0
_LOOP = 10  # a guess at the rounds of a loop that runs until it is done


def effective_size(log_weights: np.ndarray) -> float:
    """How many equally weighted draws they are worth."""
    return (
        float(1 / np.sum(scipy.special.softmax(log_weights) ** 2))
        if np.isfinite(log_weights).any()
        else 0.0
    )


def resampled(random: np.random.Generator, log_weights: np.ndarray, count: int) -> np.ndarray:
    """Places in a random order, each as often as its weight says, to within one."""
    ends = np.cumsum(scipy.special.softmax(log_weights))
    places = np.searchsorted(ends, (np.arange(count) + random.random()) / count * ends[-1])
    return random.permutation(places)


def num_own(problem: Problem) -> int:
    """How many parameters the likelihood has."""
    shapes = jax.eval_shape(lambda: problem.likelihood.init(problem.y.shape[1]))
    return sum(leaf.size for leaf in jax.tree.leaves(shapes))


def own_params(problem: Problem, shocks: Array) -> tuple[Params, Array]:
    """The likelihood's parameters from N(0, 1) shocks, and their log weight under its prior.

    They are spread widely around their start, since only the prior's density is known.
    """
    start, unravel = ravel_pytree(problem.likelihood.init(problem.y.shape[1]))
    own = unravel(start + _OWN_SPREAD * shocks)
    proposal = noise_log_prob(_OWN_SPREAD * shocks, np.log(_OWN_SPREAD)).sum()
    return own, problem.likelihood.log_prior(own) - proposal


def log_fit(problem: Problem, functions: Array, own: Params) -> Array:
    """The log likelihood of one function's values at the rows. One that blew up cannot be."""
    outputs = functions if problem.offset is None else functions + problem.offset
    total = problem._scored(outputs, own).sum()
    return jnp.where(jnp.isfinite(total), total, -jnp.inf)


def cost_of(method: Callable[..., Any], owner: Any, first: Array, x: Array) -> float:
    """About how many numbers one more `first` takes. Unlike a time, it is the same everywhere."""

    def cost(jaxpr: Any) -> float:
        total = 0.0
        for step in jaxpr.eqns:
            rounds = step.params.get("length", _LOOP if step.primitive.name == "while" else 1)
            inner = sum(map(cost, jax.extend.core.jaxprs_in_params(step.params)))
            total += rounds * inner + sum(getattr(out.aval, "size", 1) for out in step.outvars)
        return total

    traces = (_batched.trace(method, owner, np.stack([first] * count), x) for count in (2, 3))
    fewer, more = (cost(own.jaxpr.jaxpr) for own in traces)
    return max(more - fewer, 1)


@partial(jax.jit, static_argnums=0)  # which remembers its traces
def _batched(method: Callable[..., Any], owner: Any, first: Array, x: Array) -> Array:
    return jax.vmap(method, (None, 0, None))(owner, first, x)
