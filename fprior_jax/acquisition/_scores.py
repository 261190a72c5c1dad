"""Scores of candidate inputs, and selections among them, from a prediction there."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, logsumexp, ndtr

from fprior_jax._core import checks
from fprior_jax._core.numerics import matmul, noise_log_prob, safe_sqrt
from fprior_jax._core.tracing import precise, traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data import tables
from fprior_jax.classification import ClassPrediction
from fprior_jax.prediction import (
    CountPrediction,
    LogNormalPrediction,
    Prediction,
    RegressionPrediction,
)

_BANDWIDTH = 0.05  # of the Gaussian around each draw, as a share of the draws' spread


def information_gain(prediction: Prediction) -> Array:
    """What observing y at each point is expected to tell about the function, in nats.

    For a classifier this is `mutual_information` (Houlsby et al. 2011). For regression it is
    `log(1 + epistemic variance / noise variance) / 2`, summed over outputs, which is exact when
    the posterior of the function is Gaussian (MacKay 1992).
    """
    checks.instance("prediction", prediction, Prediction, "model.predict(candidates)")
    if isinstance(prediction, ClassPrediction):
        return prediction.mutual_information()
    table = _regression(prediction).replace(flat=False)
    return jnp.log1p((table.epistemic_std() / table.noise_std()) ** 2).sum(axis=1) / 2


def select_batch(prediction: Prediction, size: int, *, mask: ArrayLike | None = None) -> Array:
    """Distinct points that together tell the most, (size,), best first.

    Each pick is the point with the most to tell once the earlier picks have been observed, so
    a near-duplicate of one scores low. The draws' covariance stands for the posterior's. For a
    classifier that is the covariance of the probabilities, with each label's variance as noise.

    Args:
        prediction: At the candidates, from many more draws than `size`.
        size: How many to pick.
        mask: Booleans (points,). Only those marked True may be picked. If that leaves too few
            under `jit`, where it cannot be an error, the first pick fills the rest.
    """
    _check_draws("select_batch", prediction)
    return _greedy(prediction, _available(prediction, size, mask), size)


@partial(jax.jit, static_argnums=2)
def _greedy(prediction: Any, available: jax.Array, size: int) -> Array:
    if isinstance(prediction, ClassPrediction):
        draws = jnp.exp(prediction._log_probs())
        noise = jnp.sqrt(jnp.mean(draws * (1 - draws), axis=0) + 1e-3)
    else:
        draws = prediction._expected().reshape(-1, *prediction.values.shape[2:])
        noise = prediction.replace(flat=False, units=None).noise_std()
    # Factors of the covariance in units of the noise: (outputs, draws, points).
    factors = ((draws - draws.mean(axis=0)) / noise / len(draws) ** 0.5).transpose(2, 0, 1)

    def pick(carry: tuple[Array, jax.Array], _: None) -> tuple[tuple[Array, jax.Array], Array]:
        factors, available = carry
        gains = jnp.log1p(jnp.sum(factors**2, axis=1)).sum(axis=0)
        best = jnp.argmax(jnp.where(available, gains, -jnp.inf))
        # The square-root form of Gaussian conditioning on one observation.
        chosen = factors[:, :, best, None]
        total = 1 + jnp.sum(chosen**2, axis=1, keepdims=True)
        factors -= chosen * matmul(chosen.swapaxes(1, 2), factors) / (total + jnp.sqrt(total))
        return (factors, available.at[best].set(False)), best

    return _within(jax.lax.scan(pick, (factors, available), length=size)[1], available)


def expected_improvement(
    prediction: RegressionPrediction, best: ArrayLike, *, minimize: bool = False
) -> Array:
    """By how much the function, without noise, is expected to beat `best` at each point.

    Args:
        prediction: At the candidates, with one output.
        best: The best value so far, in the prediction's units.
        minimize: Whether lower values are better; by default higher ones are.
    """
    excess, spreads = _excess(prediction, best, minimize)
    if spreads is None:
        return prediction._stretch(jnp.maximum(excess, 0).mean(axis=0))[:, 0]
    return prediction._stretch(jnp.exp(log_improvement(excess, spreads)).mean(axis=0))[:, 0]


def log_expected_improvement(
    prediction: RegressionPrediction, best: ArrayLike, *, minimize: bool = False
) -> Array:
    """The logarithm of `expected_improvement`, finite and with a gradient where that is zero.

    Where no draw beats `best`, the draws alone would give minus infinity, so each counts as a
    narrow Gaussian, with a twentieth of their spread.

    Args:
        prediction, best, minimize: As for `expected_improvement`.

    References:
        - Ament, Daulton, Eriksson, Balandat and Bakshy (2023), *Unexpected Improvements to Expected
          Improvement for Bayesian Optimization*.
    """
    excess, spreads = _excess(prediction, best, minimize)
    if spreads is None:
        spreads = _BANDWIDTH * safe_sqrt(excess.var(axis=0))
    logs = logsumexp(log_improvement(excess, spreads), axis=0)[:, 0] - np.log(len(excess))
    if prediction.units is None:
        return logs
    return precise(logs) + (jnp if traced(prediction.units) else np).log(prediction.units[1]).sum()


def _excess(prediction: Any, best: ArrayLike, minimize: bool) -> tuple[Array, Array | None]:
    """By how much each component beats `best`, and its spread, unless it is a single draw."""
    sign = _direction(prediction, minimize)
    best = prediction._to_standard(checks.real("best", best) + np.zeros(prediction._shape()[2]))
    gaussians = prediction._function_gaussians()
    if gaussians is None or isinstance(prediction, CountPrediction | LogNormalPrediction):
        draws = prediction._expected()
        return sign * (jnp.reshape(draws, (-1, *draws.shape[2:])) - best), None
    return sign * (jnp.asarray(gaussians.means) - best), gaussians.spreads


@jax.jit
def log_improvement(excess: Array, spread: Array) -> Array:
    """log E max(0, X), for a Gaussian X with this mean and standard deviation."""
    spread = jnp.maximum(spread, 1e-9 * jnp.abs(jax.lax.stop_gradient(excess)) + 1e-30)
    z = excess / spread
    # E max(0, z + N(0, 1)) = pdf(z) + z cdf(z), whose terms cancel ever more as z falls.
    high, middle, low = jnp.maximum(z, -1), jnp.clip(z, -8, -1), jnp.minimum(z, -8)
    direct = jnp.log(jnp.exp(noise_log_prob(high, 0.0)) + high * ndtr(high))
    share = jnp.log1p(middle * jnp.exp(log_ndtr(middle, 8) - noise_log_prob(middle, 0.0)))
    r = low**-2
    series = jnp.log(r) + jnp.log1p(r * (-3 + r * (15 + r * (-105 + 945 * r))))
    tail = noise_log_prob(z, 0.0) + jnp.where(z > -8, share, series)
    return jnp.log(spread) + jnp.where(z > -1, direct, tail)


def thompson(
    key: Key,
    prediction: RegressionPrediction,
    size: int | None = None,
    *,
    minimize: bool = False,
    mask: ArrayLike | None = None,
) -> Array:
    """The best point of one random posterior function; or `size` distinct points, one from each.

    Args:
        key: A random key.
        prediction: At the candidates, with one output.
        size: How many to pick. None picks one, and returns a single position.
        minimize: Whether lower values are better; by default higher ones are.
        mask: Booleans (points,). Only those marked True may be picked. If that leaves too few
            under `jit`, where it cannot be an error, the first pick fills the rest.
    """
    _check_draws("thompson", prediction)
    sign, count = _direction(prediction, minimize), 1 if size is None else size
    available = _available(prediction, count, mask)
    picks = _thompson(checks.key(key), sign * prediction._expected(), available, count)
    return picks[0] if size is None else picks


@partial(jax.jit, static_argnums=3)
def _thompson(key: Key, values: Array, available: jax.Array, size: int) -> Array:
    def pick(available: jax.Array, function: Array) -> tuple[jax.Array, Array]:
        best = jnp.argmax(jnp.where(available, function, -jnp.inf))
        return available.at[best].set(False), best

    functions = jax.random.choice(key, values.reshape(-1, values.shape[2]), (size,))
    return _within(jax.lax.scan(pick, available, functions)[1], available)


def _within(picks: Array, available: Array) -> Array:
    """A traced mask cannot be checked. If it leaves too few points, the first pick repeats."""
    return jnp.where(jnp.arange(len(picks)) < available.sum(), picks, picks[0])


def _check_draws(name: str, prediction: Any) -> None:
    checks.instance("prediction", prediction, Prediction, "model.predict(candidates)")
    chains, draws, _, _ = prediction._shape()
    if chains * draws < 2:
        raise ValueError(
            f"prediction holds one function, and {name} needs many. Sample a posterior; for an "
            "exact GP, pass fp.RegressionPrediction(gp.sample(key, x, 500)[None], gp.noise_std)."
        )


def _direction(prediction: RegressionPrediction, minimize: bool) -> int:
    if (outputs := _regression(prediction)._shape()[3]) != 1:
        raise ValueError(f"prediction has {outputs} outputs, but only one can be optimised.")
    return 1 - 2 * minimize


def _available(prediction: Prediction, size: int, mask: ArrayLike | None) -> Array:
    num_points, mask = prediction._shape()[2], tables.mask(mask)
    if mask is not None and len(mask) != num_points:
        raise ValueError(f"mask has {len(mask)} entries, but there are {num_points} candidates.")
    left = num_points if mask is None or traced(mask) else int(mask.sum())
    if checks.count("size", size) > left:
        raise ValueError(f"size is {size}, but only {left} candidates are available. Pick fewer.")
    return jnp.ones(num_points, bool) if mask is None else mask


def _regression(prediction: Any) -> RegressionPrediction:
    checks.instance("prediction", prediction, RegressionPrediction, "that of a regression model")
    return prediction
