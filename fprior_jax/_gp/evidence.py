"""The posterior of a kernel's parameters and of the noise, with the function integrated out.

All of it runs in float64 on the host. The unknowns are a vector of N(0, 1) shocks.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from fprior_jax._core.component import Component, static
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.numerics import (
    HALF_LOG_TWO_PI,
    LOG_NOISE_STD,
    cholesky,
    gaussian_log_prob,
    matmul,
    solve_lower,
)
from fprior_jax._core.precision import in_double
from fprior_jax._core.tracing import host_float64
from fprior_jax._core.types import Array, Key
from fprior_jax.kernels import Kernel
from fprior_jax.targets import are_lengthscales, perturbed

_LIMIT = 8.0  # standard deviations of the prior, beyond which the search does not go
_NUM_TRIALS = 32
_WORK = 4e10  # in multiplications, roughly


class Evidence(Component):
    """Rows with Gaussian noise, in equal blocks that count as independent.

    Any known values come first in each block, and inform no parameter.

    Attributes:
        spreads: Of the logarithms of the kernel's numbers; empty if those are known.
        residuals: y less the mean, (rows, outputs).
        variances: The known part of each residual's noise.
        log_noise: The prior mean of the logarithm of any further noise, (outputs,); or None.
        present: 1 for a row of data, and 0 for one that only pads the shape.
        weights: How many times each row counts, or None for once.
    """

    kernel: Kernel
    spreads: Array
    x: Array
    residuals: Array
    variances: Array
    log_noise: Array | None
    present: Array
    num_known: int = static()
    num_blocks: int = static(default=1)
    weights: Array | None = None

    @property
    def size(self) -> int:
        return len(self.spreads) + (0 if self.log_noise is None else len(self.log_noise))

    def kernel_at(self, shocks: Array) -> Kernel:
        count = len(self.spreads)
        return perturbed(self.kernel, self.spreads * shocks[:count]) if count else self.kernel

    def noise_at(self, shocks: Array) -> Array:
        """The variance of each residual's noise."""
        if self.log_noise is None:
            return self.variances
        inferred = math.e ** (2 * (self.log_noise + LOG_NOISE_STD * shocks[len(self.spreads) :]))
        places = np.arange(len(self.x)) % (len(self.x) // self.num_blocks)
        return self.variances + (places >= self.num_known)[:, None] * inferred

    def covariance(self, shocks: Array) -> Array:
        return self.kernel_at(shocks)(self.x) * self.present * self.present[:, None]

    def log_posterior(self, shocks: Array) -> Array:
        def of_block(rows: dict[str, Array]) -> Array:
            return self.replace(**rows, num_blocks=1)._log_evidence(shocks)

        names = "x", "residuals", "variances", "present", "weights"
        rows = {name: getattr(self, name) for name in names}
        blocks = jax.tree.map(lambda a: a.reshape(self.num_blocks, -1, *a.shape[1:]), rows)
        return jax.lax.map(of_block, blocks).sum() - shocks @ shocks / 2

    def _log_evidence(self, shocks: Array) -> Array:
        covariance, known = self.covariance(shocks), slice(self.num_known)
        noise = jnp.where(self.present[:, None], self.noise_at(shocks), 1)
        repeats: Any = 0
        if self.weights is not None:  # the copies of a row also say that its noise is small
            repeats = -jnp.sum((self.weights[:, None] - 1) * jnp.log(noise + 1e-300)) / 2
            noise = noise / self.weights[:, None]

        def one_output(column: tuple[Array, Array]) -> Array:
            residuals, total = column[0], covariance + jnp.diag(column[1])
            of_known = _log_density(total[known, known], residuals[known]) if known.stop else 0
            return _log_density(total, residuals) - of_known

        return jax.lax.map(one_output, (self.residuals.T, noise.T)).sum() + repeats


@jax.custom_jvp
def _log_density(covariance: Array, residuals: Array) -> Array:
    return gaussian_log_prob(covariance, residuals[:, None])[0]


@_log_density.defjvp
def _log_density_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """One inverse, which costs far less than differentiating the factorisation."""
    factor, residuals = cholesky(primals[0]), primals[1]
    whitening = solve_lower(factor, jnp.eye(len(factor)))
    inverse = matmul(whitening.T, whitening)
    weights = inverse @ residuals
    normaliser = jnp.sum(jnp.log(jnp.diagonal(factor)) + HALF_LOG_TWO_PI)
    change = jnp.sum((jnp.outer(weights, weights) - inverse) * tangents[0]) / 2
    return -jnp.sum((whitening @ residuals) ** 2) / 2 - normaliser, change - weights @ tangents[1]


_value_and_gradient = jit_if_large(jax.value_and_grad(Evidence.log_posterior, argnums=1), calls=15)


def _loss(evidence: Evidence, shocks: np.ndarray) -> tuple[float, np.ndarray]:
    with host_float64():
        value, gradient = jax.device_get(_value_and_gradient(in_double(evidence), shocks))
    if not (np.isfinite(value) and np.isfinite(gradient).all()):
        return 1e30, np.zeros_like(shocks)
    return -float(value), -gradient


def most_probable(evidence: Evidence, starts: Sequence[np.ndarray]) -> np.ndarray:
    """The best of the modes that L-BFGS finds from each start."""
    options = {"maxiter": 100, "ftol": 1e-6}
    bounds = [(-_LIMIT, _LIMIT)] * evidence.size

    def descend(start: np.ndarray) -> tuple[float, np.ndarray]:
        # Within bounds, the first step is the whole gradient. This makes it about one shock long.
        scale = max(float(np.linalg.norm(_loss(evidence, start)[1])), 1.0) ** -0.5

        def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = _loss(evidence, scaled * scale)
            return value, gradient * scale

        box = np.array(bounds) / scale
        found = scipy.optimize.minimize(
            loss, start / scale, jac=True, bounds=box, options=options | {"gtol": 1e-3 * scale}
        )
        return found.fun, found.x * scale

    return min(map(descend, starts), key=lambda found: found[0])[1]


def promising_starts(evidence: Evidence) -> list[np.ndarray]:
    """The prior's median, its best draw and short lengthscales, as there can be several modes.

    From a lengthscale that is too long, the search tends to explain everything as noise.
    """
    if not len(evidence.spreads):
        return [np.zeros(evidence.size)]
    count = int(np.clip(_affordable(evidence) / 4, 8, _NUM_TRIALS))
    trials = np.random.default_rng(0).normal(size=(count, evidence.size))
    noises = evidence.size - len(evidence.spreads)
    short = np.pad(-2 * are_lengthscales(evidence.kernel), (0, noises))
    return [np.zeros(evidence.size), min(trials, key=lambda t: _loss(evidence, t)[0]), short]


def _affordable(evidence: Evidence) -> float:
    """How many steps of the chain there is time for. The kernel's entries cost much too."""
    rows, outputs = evidence.residuals.shape
    size = rows / evidence.num_blocks
    return _WORK / (rows * size * (size * outputs + 1500))


def draw_shocks(key: Key, evidence: Evidence, mode: np.ndarray) -> np.ndarray:
    """(draws, size), by elliptical slice sampling around the Laplace approximation."""
    base, steps = _loss(evidence, mode)[1], 1e-4 * np.eye(len(mode))
    hessian = np.array([_loss(evidence, mode + step)[1] - base for step in steps]) / 1e-4
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    # A little wider than the approximation, but in no direction much wider than the prior.
    root = 1.2 * axes / np.sqrt(np.maximum(curvatures, 1))
    with host_float64():
        keys = jax.random.split(key, int(np.clip(_affordable(evidence), 40, 800)))
        return np.asarray(_chain(keys, in_double(evidence), mode, root))


def log_marginal(evidence: Evidence, shocks: np.ndarray) -> float | None:
    """The log evidence with the shocks integrated out, if importance sampling can tell it.

    The proposal is a Student's t like these draws of them. Blocks would only approximate it.
    """
    if evidence.num_blocks > 1 or len(shocks) < 10 * evidence.size:
        return None
    count = int(np.clip(_affordable(evidence) / 3, 64, 400))
    covariance = np.atleast_2d(np.cov(shocks.T)) + 1e-8 * np.eye(evidence.size)
    proposal = scipy.stats.multivariate_t(shocks.mean(axis=0), covariance, df=7, seed=0)
    points = proposal.rvs(count).reshape(count, -1)
    logs = np.array([-_loss(evidence, point)[0] for point in points]) - proposal.logpdf(points)
    # A row that only pads the shape was scored as a standard normal at 0, and a copy as no row.
    weights = 1 if evidence.weights is None else evidence.weights
    copies = np.sum(evidence.present * weights) - len(evidence.present)
    volume = np.sum(np.log(weights * evidence.present + 1 - evidence.present)) / 2
    constant = evidence.residuals.shape[1] * (copies * HALF_LOG_TWO_PI + volume)
    return log_mean(logs - constant - evidence.size * HALF_LOG_TWO_PI)


def log_mean(log_weights: np.ndarray) -> float | None:
    """That of importance weights, unless its standard error is over a quarter."""
    weights = np.exp(np.nan_to_num(log_weights - np.nanmax(log_weights), nan=-np.inf))
    if weights.sum() ** 2 < 16 * np.sum(weights**2):
        return None
    return float(np.log(weights.mean()) + np.nanmax(log_weights))


@jit_if_large
def _chain(keys: Key, evidence: Evidence, mode: Array, root: Array) -> Array:
    import blackjax  # importing it starts a backend

    def log_ratio(z: Array) -> Array:
        return jnp.nan_to_num(evidence.log_posterior(mode + root @ z), nan=-jnp.inf) + z @ z / 2

    def sampler(function: Callable[[Array], Array]) -> Any:
        return blackjax.elliptical_slice(function, mean=0 * mode, cov=0 * mode + 1)

    def step(state: Any, key: Key) -> tuple[Any, Array]:
        # BlackJAX shrinks the slice towards the current point until it accepts one. Rounding can
        # hide even that point from it, and then the loop would never end.
        def ending(z: Array) -> Array:
            return jnp.where(jnp.abs(z - state.position).max() > 1e-9, log_ratio(z), jnp.inf)

        new = sampler(ending).step(key, state)[0]
        new = jax.tree.map(partial(jnp.where, new.logdensity < jnp.inf), new, state)
        return new, mode + root @ new.position

    return jax.lax.scan(step, sampler(log_ratio).init(0 * mode), keys)[1]
