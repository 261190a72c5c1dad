"""How much each input of a table seems to matter, as a quick GP judges it."""

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.numerics import gaussian_log_prob
from fprior_jax._core.tracing import host_float64
from fprior_jax._core.types import Array

_MAX_ROWS, _NUM_STEPS = 300, 40
_IRRELEVANT = 4  # an input seems not to matter if its lengthscale is this many times the usual one


def input_factors(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """By how much to shrink the scale of each input's weights.

    All are 1 unless over a quarter of the inputs seem not to matter: a few such cost a network
    little, and a GP on few rows can miss a small effect.
    """
    rows = np.random.default_rng(0).permutation(len(x))[:_MAX_ROWS]
    x, y, found = x[rows], y[rows].reshape(len(rows), -1), np.ones(x.shape[1])
    varying = np.ptp(x, axis=0) > 0  # a constant's std can round to more than 0
    if varying.any() and (y := _standard(y)).size:
        ratios = lengthscales(_standard(x), y) / np.sqrt(2 * varying.sum())
        if np.mean(ratios > _IRRELEVANT) > 0.25:
            # Err low: sampling soon raises a scale that the data need, but lowers one slowly.
            found[varying] = 0.3 * np.maximum(ratios, 1) ** -1.5
    return found


def _standard(table: np.ndarray) -> np.ndarray:
    table = table[:, np.ptp(table, axis=0) > 0]
    return (table - table.mean(axis=0)) / table.std(axis=0)


def lengthscales(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The most probable ones of an RBF GP, under log-normal priors."""
    centre = np.r_[np.full(x.shape[1], np.log(2 * x.shape[1]) / 2), 0, -1]
    logs, steps, signs = centre.copy(), np.full_like(centre, 0.2), np.zeros_like(centre)
    for _ in range(_NUM_STEPS):  # Rprop: a step grows while its gradient keeps its sign
        with host_float64():
            gradient = np.asarray(_evidence_gradient(logs, x, y))
        previous, signs = signs, np.sign(gradient - (logs - centre) / 1.5**2)
        steps = np.minimum(steps * np.where(signs == previous, 1.2, 0.6), 0.5)
        logs = logs + signs * steps
    return np.exp(logs[:-2])


@jax.jit
@jax.grad
def _evidence_gradient(logs: Array, x: Array, y: Array) -> Array:
    """In the logarithms of the lengthscales, the variance and the noise."""
    # Not `kernels.RBF`, whose exact differences float64 does not need, and a wide table cannot pay.
    z = x * jnp.exp(-logs[:-2])
    squares = jnp.sum(z**2, axis=1)
    kernel = jnp.exp(logs[-2] + z @ z.T - squares / 2 - squares[:, None] / 2)
    noise = jnp.exp(2 * logs[-1]) + 1e-4
    return gaussian_log_prob(kernel + noise * jnp.eye(len(x)), y).sum()
