"""What a target fixes before any weight is drawn: its mean, and its known values."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from fprior_jax._core.component import Component, static
from fprior_jax._core.precision import precise_rows
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array
from fprior_jax.targets import mean_at

_NUM_DRAWS = 1024


class Trend(Component):
    """A target's mean."""

    def mean_at(self, x: Array, origin: Array) -> Array:
        """At the points `origin + x`: (points, 1) or (points, targets)."""
        raise NotImplementedError


@saved(target="part")
class DrawnMean(Trend):
    """The mean of the same draws of a target at every call."""

    target: Any
    num_targets: int = static()

    def mean_at(self, x: Array, origin: Array) -> Array:
        key = jax.random.key(0)
        return self.target.sample(key, origin + x, _NUM_DRAWS, self.num_targets).mean(axis=0)


@saved(mean="part")
class Formula(Trend):
    """`level + mean(x)`, where the user's function `mean` may be None. `level` is (targets,)."""

    level: Array
    mean: Callable[[Array], Array] | None = None

    def mean_at(self, x: Array, origin: Array) -> Array:
        if self.mean is None:
            return jnp.broadcast_to(self.level, (len(x), len(self.level)))
        return precise_rows(_formula, (self, origin), x)

    def raw(self, x: Array) -> Array:
        """At the user's own points, in their precision."""
        return self.level + mean_at(0.0 if self.mean is None else self.mean, x, len(self.level))


def _formula(parts: tuple[Formula, Array], x: Array) -> Array:
    return parts[0].raw(parts[1] + x)


@saved()
class KnownValues(Component):
    """Values y (count, targets) at points x (count, inputs), relative to a network's origin."""

    x: Array
    y: Array
    noise_std: Array
