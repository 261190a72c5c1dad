"""A Gaussian near the last layer's posterior, under any likelihood.

It is the Laplace approximation, but with the log likelihood averaged over the Gaussian's own spread
(Opper and Archambeau 2009). At the bare mode, the function would fit the noise, and an inferred
noise or dispersion would collapse.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.flatten_util import ravel_pytree

from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.precision import in_double
from fprior_jax._core.tracing import host_float64
from fprior_jax._core.types import Array
from fprior_jax._data.marks import Marks
from fprior_jax.likelihoods import Likelihood

_NUM_ROUNDS, _NUM_NODES = 5, 8


class Approximation(NamedTuple):
    """Each row acts as a Gaussian observation of each output. The arrays are (..., outputs)."""

    weights: np.ndarray
    outputs: np.ndarray  # at those weights, less the offset
    slopes: np.ndarray  # of each row's log likelihood
    curvatures: np.ndarray


def approximate(
    likelihood: Likelihood,
    design: np.ndarray,
    gains: np.ndarray,
    offset: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    marks: Marks | None,
) -> Approximation:
    """For the outputs `offset + gains * (design @ weights)`, with N(0, 1) on the weights.

    `counts` says how many times each row counts.
    """
    with host_float64():
        likelihood = in_double(likelihood)
        own = np.asarray(ravel_pytree(likelihood.init(y.shape[1]))[0], float)
        weights, spread = np.zeros((design.shape[1], len(gains))), np.zeros_like(offset)

        def terms(weights: np.ndarray, own: np.ndarray) -> Any:
            outputs = offset + gains * (design @ weights)
            rows = y, counts, marks
            return jax.device_get(_expected_terms(likelihood, own, outputs, spread, *rows))

        curvatures = terms(weights, own)[3]
        for round_ in range(_NUM_ROUNDS):
            factors = [_factor(design, column) for column in (gains**2 * curvatures).T]
            if round_:
                squares = [
                    np.sum(scipy.linalg.solve_triangular(f, design.T, lower=True) ** 2, 0)
                    for f in factors
                ]
                spread = gains * np.sqrt(np.transpose(squares))
            weights, own = _climbed(terms, design, gains, factors, weights, own, free=round_ > 0)
            _, slopes, _, curvatures = terms(weights, own)
    return Approximation(weights, gains * (design @ weights), slopes, curvatures)


def _factor(design: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    weighted = design * np.sqrt(curvatures)[:, None]
    precision = weighted.T @ weighted
    return scipy.linalg.cholesky(
        precision + (1 + 1e-12 * np.trace(precision)) * np.eye(len(precision)), True
    )


def _climbed(
    terms: Any,
    design: np.ndarray,
    gains: np.ndarray,
    factors: list[np.ndarray],
    weights: np.ndarray,
    own: np.ndarray,
    free: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """L-BFGS, whitened by the precision's factors. Unless `free`, `own` is held."""
    own_step = free / np.sqrt(len(design))

    def solved(columns: np.ndarray, trans: str) -> np.ndarray:
        pairs = zip(factors, columns.T, strict=True)
        return np.transpose(
            [scipy.linalg.solve_triangular(f, c, trans, True, check_finite=False) for f, c in pairs]
        )

    def moved(step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, second = np.split(step, [weights.size])
        return weights + solved(first.reshape(weights.shape), "T"), own + own_step * second

    def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
        weights, own = moved(step)
        value, slopes, own_slopes, _ = terms(weights, own)
        gradient = solved(weights - gains * (design.T @ slopes), "N").ravel()
        gradient = np.concatenate([gradient, -own_step * own_slopes])
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return 1e100, np.zeros_like(step)
        return np.sum(weights**2) / 2 - value, gradient

    start = np.zeros(weights.size + own.size)
    return moved(
        scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 50}).x
    )


@partial(jit_if_large, calls=50)
def _expected_terms(
    likelihood: Likelihood,
    own: Array,
    outputs: Array,
    spread: Array,
    y: Array,
    counts: Array,
    marks: Marks | None,
) -> tuple[Array, Array, Array, Array]:
    """The log likelihood, its slopes in the outputs and in `own`, and each output's curvature."""
    unravel, count = ravel_pytree(likelihood.init(y.shape[1]))[1], outputs.shape[1]
    nodes = scipy.special.ndtri((np.arange(_NUM_NODES) + 0.5) / _NUM_NODES)
    random = np.random.default_rng(0)
    nodes = np.transpose([random.permutation(nodes / nodes.std()) for _ in range(count)])

    def total(outputs: Array, own: Any) -> Array:
        def at(node: Any) -> Array:
            moved = outputs + node * spread
            return likelihood._row_log_probs(unravel(own), moved, y, marks) @ counts

        return jax.vmap(at)(nodes).mean() + likelihood.log_prior(unravel(own))

    def curvature(axis: Array) -> Array:
        direction = jnp.broadcast_to(axis, outputs.shape)
        return -jax.jvp(lambda f: jax.grad(total)(f, own), (outputs,), (direction,))[1] @ axis

    value, (slopes, own_slopes) = jax.value_and_grad(total, (0, 1))(outputs, own)
    curvatures = jnp.nan_to_num(jax.lax.map(curvature, jnp.eye(count)).T, posinf=0)
    # An outlier under heavy tails curves the wrong way.
    return (
        value,
        slopes,
        own_slopes,
        jnp.maximum(curvatures, 1e-3 * jnp.abs(curvatures).mean(axis=0)),
    )
