"""How many rows a minibatch has, and how often it takes each."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array
from fprior_jax.networks import Network

_CHEAP_STEP = 2**20  # multiplications in a forward pass, beside which a step's overhead counts
_MAX_CHEAP, _MAX_FOR_WEIGHTS = 1024, 2048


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
