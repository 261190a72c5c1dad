"""`correct_prior`: give a network's functions the target's mean and covariance, in closed form."""

from typing import Any, cast

import jax
import numpy as np

from fprior_jax import measurement
from fprior_jax._core import checks
from fprior_jax._core.component import Component
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.precision import rounded
from fprior_jax._core.random import host_generator
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import inside_transformation
from fprior_jax._core.types import Array, Key
from fprior_jax._run.process import check_not_forked
from fprior_jax.matching._fidelity import affordable_draws
from fprior_jax.matching._matcher import checked_parts
from fprior_jax.networks import Corrected, MonotoneMLP, Network, design
from fprior_jax.networks.basis import Basis, bases_of
from fprior_jax.priors import CorrectedPrior, Prior, prior_for, uncorrected

_NUM_POINTS = 32  # at which each step of a sampler reads the network
_MAX_SIZE = 512
_POOL_SIZE, _NUM_CHECKED, _NUM_CHECK_DRAWS = 1024, 128, 256
_FAINTEST = 1e-4  # the least variance of a pattern, beside the largest
_MAX_SHARE = 0.9  # of one pattern; a tighter tie would slow the chains


@saved(network="part", prior="part")
class Correction(Component):
    """What `correct_prior` returns.

    Attributes:
        network, prior: The pair to sample with.
    """

    network: Corrected
    prior: CorrectedPrior

    @property
    def share(self) -> Array:
        """How much of the target's variance at the points the network's own weights carry.

        The rest comes from added weights, as in a network that is shaped by the target.
        """
        return self.prior.share


def correct_prior(
    key: Key,
    network: Network,
    prior: Prior,
    target: Any,
    points: measurement.Points,
    *,
    num_outputs: int | None = None,
    num_samples: int | None = None,
    max_size: int = _MAX_SIZE,
) -> Correction:
    """Give any network, under any prior, the mean and the covariance of `target`.

    Where the network has too much variance in one of the target's patterns, that is shrunk. Where
    it has too little, added weights on the target's basis supply the rest. Match the prior first,
    and the network carries more. Away from the points, draws are the target's.

    Args:
        key: A random key.
        network, prior: The network, and a prior over its weights, such as `match_prior`'s.
        target: Any target with a finite variance. A `HierarchicalGP` counts as the GP of its mean
            covariance.
        points: Where the correction must hold. Chains mix best with `measurement.around_data(x)`.
        num_outputs: Correct only this many leading outputs, which leaves noise outputs out.
        num_samples: Draws that estimate the network's covariance. By default 16,384, or as few as
            1,024 of a large network.
        max_size: The most inducing points of a kernel's basis, among the points.

    Returns:
        A `Correction`, with the `network` and the `prior` to use, and the network's `share`.

    Example:
        ```python
        target, points = fp.targets.GP(fp.kernels.Matern32()), fp.measurement.around_data(x)
        corrected = fp.correct_prior(key, network, prior, target, points)
        parts = corrected.network, corrected.prior, fp.likelihoods.Gaussian(0.1)
        posterior = fp.sample_posterior(key, *parts, x, y)
        print(corrected.share, corrected.network.own(posterior.draw()))
        ```
    """
    check_not_forked()
    if inside_transformation(checks.key(key), network, prior):
        raise TypeError(
            "correct_prior is host code. Call it outside jit, vmap and grad, and pass its network "
            "and prior in."
        )
    return correction(key, network, prior, target, points, num_outputs, num_samples, max_size)


def can_correct(network: Network) -> bool:
    """A correction would break a direction, and a target's own basis needs none."""
    return not (isinstance(network.module, MonotoneMLP) or network.find(Basis))


def correction(
    key: Key,
    network: Network,
    prior: Any,
    target: Any,
    points: Any,
    num_outputs: int | None,
    num_samples: int | None = None,
    max_size: int = _MAX_SIZE,
    x: np.ndarray | None = None,
    y_shift: Any = 0.0,
) -> Correction:
    """The same, for the rows x if they are known, and a y from which `y_shift` was taken."""
    network, prior = uncorrected(network, prior)
    network, target, points, count = checked_parts(network, target, points, num_outputs)
    prior = prior_for(network, prior)
    network = prior.framed(network).with_fixed(prior._fixed)
    if not can_correct(network):
        raise ValueError(
            "network is monotone, which a correction would undo, or is shaped by a target and "
            "needs none. Use it as it is, with its matched prior."
        )
    if num_samples is None:
        num_samples = affordable_draws(network, _NUM_POINTS)
    num_samples = checks.count("num_samples", num_samples, 100)

    random = host_generator(key)
    rows, pool = measurement.spread(key, points, _POOL_SIZE)
    rows = rows if x is None else x
    rows, pool = (part.reshape(-1, *network.input_shape) for part in (rows, pool))
    rows, pool = (rows.round(), pool.round()) if network._tokens else (rows, pool)
    pool = random.permutation(np.unique(pool, axis=0))
    inputs = network._inputs(pool, name="points")
    bases = bases_of(target, rows, pool, count, checks.count("max_size", max_size), y_shift)
    corrected = _read_at_patterns(random, network, bases, inputs)
    return _tied(jax.random.fold_in(key, 1), corrected, prior, inputs, num_samples)


def _read_at_patterns(
    random: np.random.Generator, network: Network, bases: tuple[Basis, ...], pool: Array
) -> Corrected:
    """With points from the pool at which to read the network, and the patterns that they decide."""
    mean, values = (np.asarray(part, float) for part in _design(bases, pool, network._origin))
    if not (np.isfinite(mean).all() and np.isfinite(values).all() and values.any()):
        raise ValueError(
            "The target's mean and variance must be finite at the points, and the variance above 0."
            " Check where it is defined, and that the points are in its units."
        )
    chosen = _pivots(random, values.reshape(len(pool), -1), _NUM_POINTS)
    at_points = values[chosen].reshape(-1, values.shape[2])
    left, sizes, right = np.linalg.svd(at_points, full_matrices=False)
    kept = sizes**2 > _FAINTEST * sizes[0] ** 2
    directions, whitener = right[kept], (left[:, kept] / sizes[kept]).T
    inside = np.sum((values @ directions.T) ** 2, axis=(1, 2))
    odds = (np.sum(values**2, axis=(1, 2)) - inside) / np.maximum(inside, 1e-300)
    odds = np.clip(3 * np.quantile(odds, 0.95), _FAINTEST, 1 / _FAINTEST)
    parts = pool[chosen], mean[chosen], directions, whitener, 1.0, odds
    encoded = tuple(jax.tree.leaves(_features(network, pool[chosen])))
    return Corrected(network, bases, encoded, *rounded(parts))


def _pivots(random: np.random.Generator, values: np.ndarray, count: int) -> list[int]:
    """Rows drawn in turn by the variance that is left to them (randomly pivoted Cholesky)."""
    chosen: list[int] = []
    least = 1e-10 * np.sum(values**2)
    while len(chosen) < count and (left := np.sum(values**2, axis=1)).sum() > least:
        chosen.append(index := int(random.choice(len(values), p=left / left.sum())))
        values = values - np.outer(values @ values[index], values[index] / left[index])
    return chosen


def _tied(key: Key, network: Corrected, prior: Prior, pool: Array, num_samples: int) -> Correction:
    """From draws of the network: how much of each pattern it carries, and its remainder's size."""
    inner, count = network.network, network.mean.shape[1]
    keys = jax.random.split(key, num_samples)
    draws = np.asarray(_draws(keys, inner, prior, network.points), float)[..., :count]
    if not np.isfinite(draws).all():
        raise ValueError(
            f"The network's functions are not finite under prior.{inner._also_check()} Lower its "
            "scales, or match it first."
        )
    coordinates = network.whitener @ (draws - network.mean).reshape(
        num_samples, network.whitener.shape[1], -1
    )
    flat = coordinates.reshape(num_samples, -1)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(flat, rowvar=False)))
    carried = np.clip(variances, 0, _MAX_SHARE)
    shrink = np.sqrt(_MAX_SHARE / np.maximum(variances, _MAX_SHARE))

    x, few = pool[:_NUM_CHECKED], slice(_NUM_CHECK_DRAWS)
    _, mean, values, patterns, _ = jax.device_get(_features(network, x))
    patterns = patterns.reshape(-1, patterns.shape[2]).astype(float)
    seen = (patterns @ coordinates[few]).reshape(-1, *mean.shape)
    remainder = np.asarray(_draws(keys[few], inner, prior, x))[..., :count] - mean - seen
    total = np.sum(values.astype(float) ** 2) * coordinates.shape[2]
    beyond = max(total - np.sum(patterns**2) * coordinates.shape[2], 0)
    gain = np.sqrt(np.clip(beyond / max(np.sum(remainder**2) / len(remainder), 1e-300), 1e-12, 1))
    along = patterns @ (axes * np.sqrt(carried)).reshape(patterns.shape[1], -1)

    network = network.replace(gain=rounded(gain))
    parts = rounded(
        (flat.mean(axis=0), axes, shrink, np.sqrt(1 - carried), np.sum(along**2) / total)
    )
    tied = CorrectedPrior(network.layout, prior._fixed, network, prior, *parts)
    return Correction(network, tied)


_design = jit_if_large(design)
_features = jit_if_large(lambda network, x: cast(Network, network)._features(x))


@jit_if_large
def _draws(keys: Key, network: Network, prior: Prior, x: Array) -> Array:
    return network._outputs_of_each(prior.sample, keys, x)
