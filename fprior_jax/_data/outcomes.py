"""Where values lie among a target's few outcomes."""

from typing import Any

import numpy as np

from fprior_jax._core.types import Array

LOG_UNLISTED = float(np.log(1e-6))  # the score of a value that is none of them


def places_of(y: Array, outcomes: Array) -> tuple[Array, Array]:
    """The position of the outcome nearest to each y, and whether y is that one."""
    distances: Any = abs(y[..., None] - outcomes)
    return distances.argmin(axis=-1), distances.min(axis=-1) <= tolerance(outcomes)


def tolerance(outcomes: Array) -> Array:
    return 1e-3 * (outcomes[1:] - outcomes[:-1]).min()
