"""Whether many of a table's inputs seem not to matter, and a prior that can switch them off."""

import numpy as np

from fprior_jax import priors
from fprior_jax.networks import Network

_MAX_ROWS, _NUM_STEPS = 300, 40
_FLAT = 30  # along a standardised input with a longer lengthscale, a function hardly changes


def many_idle_inputs(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether a GP finds no use for over a quarter of the inputs that vary."""
    rows = np.random.default_rng(0).permutation(len(x))[:_MAX_ROWS]
    x, y = (_standard(table[rows]) for table in (x, y.reshape(len(y), -1)))
    return bool(x.size and y.size and np.mean(lengthscales(x, y) > _FLAT) > 0.25)


def _standard(table: np.ndarray) -> np.ndarray:
    table = table[:, table.std(axis=0) > 0]
    return (table - table.mean(axis=0)) / table.std(axis=0)


def lengthscales(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The most probable ones of an RBF GP. In NumPy, as compiling would take ten times longer."""
    centre = np.r_[np.full(x.shape[1], np.log(2 * x.shape[1]) / 2), 0, -1]
    logs, steps, signs = centre.copy(), np.full_like(centre, 0.2), np.zeros_like(centre)
    for _ in range(_NUM_STEPS):  # Rprop: a step grows while its gradient keeps its sign
        z, variance, noise = x * np.exp(-logs[:-2]), np.exp(logs[-2]), np.exp(2 * logs[-1])
        squares = np.sum(z**2, axis=1)
        kernel = variance * np.exp(z @ z.T - squares / 2 - squares[:, None] / 2)
        inverse = np.linalg.inv(kernel + (noise + 1e-4) * np.eye(len(x)))
        solved = inverse @ y
        slope = (solved @ solved.T - y.shape[1] * inverse) / 2  # of the evidence, in the kernel
        weights = slope * kernel
        by_length = 2 * (weights.sum(axis=1) @ z**2 - np.sum(z * (weights @ z), axis=0))
        gradient = np.r_[by_length, weights.sum(), 2 * noise * np.trace(slope)]
        previous, signs = signs, np.sign(gradient - (logs - centre) / 1.5**2)
        steps = np.minimum(steps * np.where(signs == previous, 1.2, 0.6), 0.5)
        logs += signs * steps
    return np.exp(logs[:-2])


def loosened(network: Network, prior: priors.GaussianPrior) -> priors.HierarchicalPrior:
    """Unknown variances around the prior's. An input's scale can fall thirtyfold."""
    shapes = dict.fromkeys(prior.scales, 3.0) | {"Dense_0/kernel": 0.5}
    rates = {path: 3 * scale**2 for path, scale in prior.scales.items()}
    rates["Dense_0/kernel"] /= 1000
    return priors.hierarchical(network, shape=shapes, rate=rates, per_input=True, gibbs_every=50)
