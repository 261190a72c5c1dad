"""An exact GP posterior in float64, the score that `suggest` makes of it, and the score's peak."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.scipy.special import log_ndtr

from fprior_jax._core.component import Component
from fprior_jax._core.numerics import cholesky, safe_sqrt, solve_lower
from fprior_jax._core.types import Array
from fprior_jax._gp.evidence import Evidence
from fprior_jax.acquisition._scores import log_improvement
from fprior_jax.kernels import Kernel
from fprior_jax.networks.trend import Formula

MARGIN, _REPEAT = 0.01, 1e-4
_NUM_CANDIDATES, _NUM_STARTS = 2048, 8


class Surrogate(Component):
    kernel: Kernel
    trend: Formula
    x: Array
    present: Array
    whitening: Array  # the inverse of the covariance's factor, with no column for padding
    whitened: Array  # the residuals

    @staticmethod
    @jax.jit
    def of(evidence: Evidence, shocks: Array, trend: Formula, num_seen: int) -> "Surrogate":
        """The rows after the first `num_seen` are assumed, and have no noise."""
        present, seen = evidence.present, jnp.arange(len(evidence.x)) < num_seen
        noise = jnp.where(seen, evidence.noise_at(shocks)[:, 0], evidence.variances[:, 0])
        factor = cholesky(evidence.covariance(shocks) + jnp.diag(jnp.where(present, noise, 1)))
        whitening = solve_lower(factor, jnp.diag(present))
        parts = evidence.x, present, whitening, whitening @ evidence.residuals[:, 0]
        return Surrogate(evidence.kernel_at(shocks), trend, *parts)

    def moments(self, x: Array) -> tuple[Array, Array, Array]:
        """The posterior's mean and standard deviation, and that mean less the prior's."""
        cross = self.whitening @ self.kernel(self.x, x)
        residuals, variances = self.whitened @ cross, self.kernel.diagonal(x) - (cross**2).sum(0)
        return self.trend.raw(x)[:, 0] + residuals, safe_sqrt(variances), residuals


class Score(Component):
    """The log expected improvement over `best`, on the box scaled to the unit cube."""

    objective: Surrogate
    success: Surrogate | None  # of 1 where a run succeeded, and -1 where it failed
    sign: Array
    low: Array
    high: Array
    best: Array

    @classmethod
    def of(
        cls, objective: Surrogate, success: Surrogate | None, sign: Array, low: Array, high: Array
    ) -> Self:
        return cls(objective, success, sign, low, high, _mark(objective, sign, low, high))

    def at(self, shares: Array) -> tuple[Array, Array]:
        """It, and the objective's residuals."""
        x = self.low + shares * (self.high - self.low)
        means, spreads, residuals = self.objective.moments(x)
        scores = log_improvement(self.sign * means - self.best, spreads)
        if self.success is not None:
            means, spreads, _ = self.success.moments(x)
            scores += log_ndtr(means / (spreads + 1e-3))
        return scores, residuals


@jax.jit
def _mark(objective: Surrogate, sign: Array, low: Array, high: Array) -> Array:
    """The best fitted value, as the best result is partly luck. Rows outside the box count at
    its edge, since nothing within may be able to beat them."""
    fitted = sign * objective.moments(jnp.clip(objective.x, low, high))[0]
    return jnp.max(jnp.where(objective.present, fitted, -jnp.inf))


@jax.jit
def _scores_and_slopes(score: Score, shares: Array) -> tuple[Array, Array, Array]:
    scores, pull_back, residuals = jax.vjp(score.at, shares, has_aux=True)
    return scores, pull_back(jnp.ones_like(scores))[0], residuals


def is_near(
    points: np.ndarray,
    others: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    share: float = _REPEAT,
) -> np.ndarray:
    """Whether each point lies within this share of the box of any of the others."""
    return np.all(np.abs(points[:, None] - others) <= share * (high - low), axis=2).any(axis=1)


def best_point(
    random: np.random.Generator,
    score: Score,
    tried: np.ndarray,
    batch: np.ndarray,
    *,
    repeats: bool = True,
) -> tuple[np.ndarray, float]:
    """It, and the posterior's residual there. `tried` begins with the best observations."""
    low, high = np.asarray(score.low), np.asarray(score.high)
    # Late in a search, the score's peaks lie close to the best points, and are narrow.
    half, leaders = _NUM_CANDIDATES // 2, (tried[:5] - low) / np.where(high > low, high - low, 1)
    steps = 10 ** random.uniform(-3, -0.5, (half, 1)) * random.normal(size=(half, len(low)))
    near = leaders.clip(0, 1)[random.integers(len(leaders), size=half)] + steps
    candidates = np.clip([random.random((half, len(low))), near], 0, 1)

    def evaluate(shares: np.ndarray) -> list[np.ndarray]:
        parts = jax.device_get(_scores_and_slopes(score, shares.reshape(-1, len(low))))
        return [np.nan_to_num(parts[0], nan=-1e30, neginf=-1e30), np.nan_to_num(parts[1]), parts[2]]

    def loss(shares: np.ndarray) -> tuple[float, np.ndarray]:
        scores, slopes, _ = evaluate(shares)
        return -scores.sum(), -slopes.ravel()

    def merits(shares: np.ndarray) -> np.ndarray:
        points = low + shares.reshape(-1, len(low)) * (high - low)
        is_taken = is_near(points, batch, low, high, MARGIN)
        is_taken |= False if repeats else is_near(points, tried, low, high)
        return np.where(is_taken, -np.inf, evaluate(shares)[0])

    ranks = np.argsort(-merits(candidates).reshape(2, half))[:, : _NUM_STARTS // 2, None]
    starts = np.take_along_axis(candidates, ranks, axis=1).ravel()
    box, options = [(0, 1)] * len(starts), {"maxiter": 200}
    ends = scipy.optimize.minimize(loss, starts, jac=True, bounds=box, options=options).x
    # The starts climb together, so one may have fallen while their sum rose.
    shares = max((ends, starts), key=lambda shares: merits(shares).max()).reshape(_NUM_STARTS, -1)
    best = merits(shares).argmax()
    return np.clip(low + shares[best] * (high - low), low, high), evaluate(shares)[2][best]
