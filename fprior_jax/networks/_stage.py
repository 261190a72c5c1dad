"""The part of a network that has no weights, and so is computed once for each row."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from fprior_jax._core.component import Component
from fprior_jax._core.precision import precise_rows
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import float_type, traced
from fprior_jax._core.types import Array, PyTree
from fprior_jax.targets._gp import mean_at

Forward = Callable[[PyTree, Array], Array]


class Stage(Component):
    """Its points are relative to `origin`, which float32 holds exactly.

    So inputs such as 1e6 + 0.01 keep their detail, while the user's code sees them as they were.
    """

    origin: Array

    def relative(self, x: Array) -> Array:
        origin = self.origin.reshape(x.shape[1:])
        if not traced(x, origin):
            return (x - np.asarray(origin)).astype(float_type())
        return jnp.asarray(x - origin, float)

    def features(self, x: Array) -> PyTree:
        """Arrays with a row for each point."""
        raise NotImplementedError

    def encoded(self, features: PyTree, encode: Callable[[Array], PyTree]) -> PyTree:
        """The features, with `encode` applied to those that `forward` takes."""
        return encode(features)

    def outputs(self, forward: Forward, params: PyTree, features: PyTree) -> Array:
        """The network's outputs, (points, outputs)."""
        raise NotImplementedError


class Trend(Component):
    """A target's mean."""

    def mean_at(self, x: Array, origin: Array) -> Array:
        """At the points `origin + x`: (points, 1) or (points, targets)."""
        raise NotImplementedError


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
class Pins(Component):
    """Known values (pins, targets) at points (pins, inputs), relative to a stage's origin."""

    x: Array
    y: Array
    noise_std: Array


def widened(values: Array, num_outputs: int) -> Array:
    """(points, targets) as (points, outputs), with zeros for outputs such as the noise's."""
    return jnp.pad(values, ((0, 0), (0, num_outputs - values.shape[1])))
