"""Matching a perceptron to a vague target in closed form, with nothing to compile.

A wide perceptron's prior is a GP, whose covariance follows layer by layer from the scales (Neal
1996; Lee et al. 2018). For two Gaussians of one mean, `|A^1/2 - B^1/2|` bounds the 2-Wasserstein
distance, and equals it if A and B commute. So matching is a small problem of least squares.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.tracing import float_type
from fprior_jax._core.types import Array, Key
from fprior_jax._run.process import one_blas_thread
from fprior_jax.networks import MLP, Network
from fprior_jax.priors import GaussianPrior
from fprior_jax.targets import Belief, is_vague

_MOST_POINTS = 64
# Many sets of scales give nearly one covariance, as a layer can undo the gain of the one before.
# This pull of their logarithms to the start keeps tanh units from becoming steps, which mix slowly.
_PULL, _FIRST_PULL = 0.15, 0.11  # the second is for the weights that set the lengthscale
_NUDGE, _SETTLED = 1e-4, 1e-3


def _after_tanh(covariance: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """That of erf with the same slope at 0 (Williams 1997)."""
    sizes = np.sqrt(2 / np.pi + variances)
    return 2 / np.pi * np.arcsin(np.clip(covariance / sizes / sizes.mT, -1, 1))


def _after_relu(covariance: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Cho and Saul 2009."""
    sizes = np.sqrt(variances * variances.mT)
    cosines = np.clip(covariance / sizes, -1, 1)
    return sizes * (np.sqrt(1 - cosines**2) + np.arccos(-cosines) * cosines) / (2 * np.pi)


_ACTIVATED = {"tanh": _after_tanh, "relu": _after_relu}


def has_wide_limit(network: Network, prior: Any, target: Any) -> bool:
    """Whether `match_in_wide_limit` serves these parts. None stands for the standard prior."""
    module = network.module
    is_known = network._is_bare and type(module) is MLP and module.activation in [*_ACTIVATED]
    is_plain = type(prior) is GaussianPrior and not any(map(np.ndim, prior.scales.values()))
    return is_known and (is_plain or prior is None) and is_vague(target)


def match_in_wide_limit(
    key: Key, network: Network, prior: GaussianPrior, target: Any, points: Any, num_steps: int
) -> tuple[GaussianPrior, np.ndarray]:
    """The tuned prior, and the distance at each of at most so many steps."""
    x, wanted = map(np.asarray, _wanted(key, cast(Belief, Belief.of(target)).averaged(), points))
    # The Gaussian nearest to a mixture of sizes has their mean, and not their root mean square.
    wanted = _root(wanted.astype(float)) * np.exp(-(float(target._spread("variance")) ** 2) / 8)
    depths = range(len(network.module.hidden) + 1)
    paths = [f"Dense_{depth}/{name}" for depth in depths for name in ("kernel", "bias")]
    start, size = np.log([float(prior.scales[path]) for path in paths]), np.linalg.norm(wanted)
    pulls = np.r_[_FIRST_PULL, np.full(len(paths) - 1, _PULL)]
    products = x.astype(float) @ x.T / x.shape[1]

    def errors(logs: np.ndarray) -> np.ndarray:
        """(trials, errors), of logs (trials, scales)."""
        covariances = _covariances(products, np.exp(logs), network.module.activation)
        roots = _root(covariances).reshape(len(logs), -1) / size
        # Where the shapes differ, the distance alone would leave the functions too small.
        growth = np.log(np.linalg.norm(roots, axis=1, keepdims=True))
        return np.hstack([roots - wanted.ravel() / size, growth, pulls * (logs - start)])

    with one_blas_thread():
        path = _least_squares(errors, start, num_steps)
        history = size * np.linalg.norm(errors(path)[:, : wanted.size], axis=1)
    scales = {
        name: np.array(np.exp(log), float_type()) for name, log in zip(paths, path[-1], strict=True)
    }
    return prior.replace(scales=prior.scales | scales), history[:-1].astype(float_type())


@jit_if_large
def _wanted(key: Key, belief: Belief, points: Any) -> tuple[Array, Array]:
    x = points.sample(key)
    x = x.reshape(len(x), -1)[np.linspace(0, len(x) - 1, min(len(x), _MOST_POINTS)).astype(int)]
    return x, belief.process.kernel(x)


def _covariances(products: np.ndarray, scales: np.ndarray, activation: str) -> np.ndarray:
    """For each row of `scales`: each layer's for its weights, and then for its biases."""
    covariances = products
    for depth, (weights, biases) in enumerate(scales.T.reshape(-1, 2, len(scales), 1, 1)):
        if depth:
            variances = np.diagonal(covariances, axis1=1, axis2=2)[..., None]
            covariances = _ACTIVATED[activation](covariances, variances)
        covariances = weights**2 * covariances + biases**2
    return covariances


def _root(covariances: np.ndarray) -> np.ndarray:
    sizes, axes = np.linalg.eigh(covariances)
    # The floor keeps the rounding of the least sizes out of the derivatives.
    return axes * np.sqrt(np.maximum(sizes, 0) + 1e-7 * sizes[..., -1:])[..., None, :] @ axes.mT


def _least_squares(
    errors: Callable[[np.ndarray], np.ndarray], start: np.ndarray, num_steps: int
) -> np.ndarray:
    """The points that Gauss-Newton steps pass. `scipy.optimize` takes longer to import."""
    path, nudges = [start], _NUDGE * np.eye(len(start) + 1, len(start), -1)
    for _ in range(num_steps):
        found = errors(path[-1] + nudges)
        slopes = (found[1:] - found[0]) / _NUDGE
        step = np.linalg.solve(slopes @ slopes.T, -slopes @ found[0])
        trials = path[-1] + step / max(1, np.abs(step).max()) * np.array([[1], [0.4], [0.1], [0]])
        losses = np.sum(errors(trials) ** 2, axis=1)
        path.append(trials[losses.argmin()])
        if losses.min() > (1 - _SETTLED) * losses[-1]:
            break
    return np.array(path)
