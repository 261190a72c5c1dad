"""Minibatches: how many rows they have, how often they take each, and their noise's friction."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, PyTree
from fprior_jax.networks import Network

_CHEAP_STEP = 2**20  # multiplications in a forward pass, beside which a step's overhead counts
_MAX_CHEAP, _MAX_FOR_WEIGHTS = 1024, 2048
_MAX_GAIN = 2.0


def enough_rows(
    network: Network | None, num_rows: int, weights: Array | None, num_steps: int
) -> int:
    """A batch that makes a pass in so many steps, or a larger one if that is cheap.

    An independent draw takes about a pass. Weights count as rows, and unknown ones as heavy.
    """
    cheap = 0 if network is None else _CHEAP_STEP / (network.layout.size + 8 * network._width)
    total = 0 if weights is None else math.inf if traced(weights) else float(np.sum(weights))
    sizes = num_rows / num_steps, min(total / num_steps, _MAX_FOR_WEIGHTS), min(cheap, _MAX_CHEAP)
    return math.ceil(max(sizes))


class Slots(NamedTuple):
    """The rows, with the influential ones split into equal parts. Batches draw evenly from these.

    A row of a rare level, drawn whole once in a hundred steps, would give too large a kick.
    """

    rows: Array
    weights: Array  # 0 from `size` on
    size: Array


@jax.jit
def slots(x: Array, weights: Array, batch_size: Array) -> Slots:
    """A row's influence is its weight times its leverage. `weights` is 0 outside the mask."""
    shares, x = weights / weights.sum(), x.reshape(len(x), -1).astype(weights.dtype)
    squares = (x - shares @ x) ** 2
    leverages = jnp.nan_to_num(squares / (shares @ squares), nan=0, posinf=0).mean(axis=1)
    num_kept = jnp.sum(weights > 0)
    influences = num_kept * shares * (1 + leverages) / 2  # their sum is at most `num_kept`
    parts = jnp.where(num_kept > batch_size, jnp.maximum(jnp.round(influences), 1), 1)
    counts = jnp.where(weights > 0, parts, 0).astype(jnp.int32)
    places = jnp.arange(2 * len(x), dtype=jnp.int32)
    rows = jnp.repeat(places[: len(x)], counts, total_repeat_length=len(places))
    count = jnp.minimum(counts.sum(dtype=jnp.int32), len(places))
    return Slots(rows, jnp.where(places < count, (weights / parts)[rows], 0), count)


def damped_gradient(
    terms: Callable[[PyTree], Array],
    position: PyTree,
    velocity: PyTree,
    coldness: Array,
    centred: bool = False,
) -> PyTree:
    """The gradient of the sum of the rows' terms, less `coldness * C v / 2` for its covariance C.

    At a coldness of 1 / T, that friction takes out just the energy that the noise puts in, in every
    direction. With the terms' gradients g, `C v` is the sum of `g (g . v)`, and `g . v` is what a
    term gained in the last step. So it reweights the rows, for one more forward pass.
    If the mean of g is not negligible, `centred` takes it out of C.
    """
    now, pull_back = jax.vjp(terms, position)
    gains = coldness * (now - terms(jax.tree.map(jnp.subtract, position, velocity)))
    gains = jnp.where(jnp.isfinite(gains), gains, 0)
    if centred:
        gains = (gains - gains.mean()) * (len(gains) / (len(gains) - 1))
    # Gains are small in the posterior. Further off, these bounds keep a chain moving.
    gains /= jnp.maximum(jnp.abs(gains).mean() / _MAX_GAIN, 1)
    return pull_back((1 - jnp.tanh(gains / 2)).astype(now.dtype))[0]
