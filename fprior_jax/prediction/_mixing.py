"""R-hat and effective sample sizes of draws (chains, draws, ...), after Vehtari et al. (2021).

BlackJAX's take seconds to compile for each shape, so they serve only under a transformation.
"""

from functools import partial

import jax.numpy as jnp
import numpy as np
import scipy

from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.numerics import PIECE, in_pieces
from fprior_jax._core.tracing import float_type, traced
from fprior_jax._core.types import Array
from fprior_jax._data.ranks import middle_ranks


def diagnose(name: str, values: Array) -> Array:
    """`name` is "rhat", "ess_bulk" or "ess_tail". Values are (chains, draws, points, outputs)."""
    if traced(values):
        return _by_blackjax(name, values)
    measure = {"rhat": _rhat, "ess_bulk": _ess_bulk, "ess_tail": _ess_tail}[name]
    count = min(values.shape[2], 1 + 16 * values.size // PIECE)
    with np.errstate(divide="ignore", invalid="ignore"):  # where every draw is the same
        found = [measure(part) for part in np.array_split(np.asarray(values), count, axis=2)]
    return np.concatenate(found).astype(float_type())


@partial(jit_if_large, static_argnums=0)
def _by_blackjax(name: str, values: Array) -> Array:
    from blackjax import diagnostics  # importing BlackJAX starts a backend

    def piece(values: Array) -> Array:
        result = getattr(diagnostics, name)(values, chain_axis=1, sample_axis=2)
        return result.reshape(len(values), -1)

    return in_pieces(piece, jnp.moveaxis(values, 2, 0), 16 * values[:, :, 0].size)


def _halves(values: np.ndarray) -> np.ndarray:
    """Each chain as two, so that a drift within it shows as a difference between them."""
    half = values.shape[1] // 2
    return np.concatenate([values[:, :half], values[:, half : 2 * half]])


def _normal_scores(values: np.ndarray) -> np.ndarray:
    ranks = middle_ranks(values.reshape(-1, *values.shape[2:]))
    return scipy.special.ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(values.shape)


def _variances(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Within a chain, and over all of them."""
    between = values.mean(axis=1).var(axis=0, ddof=1)
    return values.var(axis=1, ddof=1).mean(axis=0), values.var(axis=1).mean(axis=0) + between


def _rhat(values: np.ndarray) -> np.ndarray:
    """The greater of that of the draws and that of their distances from the median."""
    values = _halves(values)
    both = values, np.abs(values - np.median(values, axis=(0, 1)))
    pairs = (_variances(_normal_scores(own)) for own in both)
    return np.sqrt(np.max([total / within for within, total in pairs], axis=0))


def _ess(values: np.ndarray) -> np.ndarray:
    """Autocorrelations are summed in pairs, as far as those stay positive and falling (Geyer)."""
    (chains, draws), (within, total) = values.shape[:2], _variances(values)
    spectrum = np.fft.rfft(values - values.mean(axis=1, keepdims=True), 2 * draws, axis=1)
    covariances = np.fft.irfft(np.mean(np.abs(spectrum) ** 2, axis=0), axis=0)[:draws] / draws
    correlations = 1 - (within - covariances) / total
    correlations[0], least = 1, 1 / np.log10(chains * draws)
    even, odd = correlations[: draws - 1 : 2], correlations[1::2]
    is_kept = np.logical_and.accumulate(even + odd > 0)
    # Of the first pair that fails, a positive even lag still counts, by half.
    last = np.minimum(np.maximum(is_kept.sum(axis=0), 1), len(even) - 1)
    is_last = np.arange(len(even))[:, None, None] == last
    even = even * (is_kept | (is_last & (even > 0)))
    pairs = even + odd * is_kept
    falling = np.minimum.accumulate(pairs)
    time = np.sum(2 * falling - is_last * np.where(falling < pairs, falling / 2, even), axis=0) - 1
    return np.where(within == 0, 0, chains * draws / np.maximum(time, least))


def _ess_bulk(values: np.ndarray) -> np.ndarray:
    return _ess(_normal_scores(_halves(values)))


def _ess_tail(values: np.ndarray) -> np.ndarray:
    values = _halves(values)
    low, high = np.quantile(values, [0.05, 0.95], axis=(0, 1))
    return np.minimum(_ess(1.0 * (values <= low)), _ess(1.0 * (values >= high)))
