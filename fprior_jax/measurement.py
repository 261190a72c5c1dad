"""Measurement sets: the points at which a network's functions are compared with a target's."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data import tables

__all__ = ["Points", "around_data", "fixed", "uniform"]


class Points(Component):
    """A distribution over sets of points. Any object with this `sample` method can stand in."""

    def sample(self, key: Key) -> Array:
        """One set, of shape (size, inputs)."""
        raise NotImplementedError


class Shifted(Points):
    """`origin + points`, kept apart so that float32 need not hold their sum."""

    points: Points
    origin: Array

    def sample(self, key: Key) -> Array:
        return self.origin + self.points.sample(key)


class _Fixed(Points):
    x: Array

    def sample(self, key: Key) -> Array:
        return jnp.asarray(self.x, float)


class _Uniform(Points):
    low: Array
    high: Array
    size: int = static()

    def sample(self, key: Key) -> Array:
        return jax.random.uniform(key, (self.size, *self.low.shape), float, self.low, self.high)


class _AroundData(Points):
    x: Array
    noise: Array
    box: _Uniform
    num_rows: int = static()

    def sample(self, key: Key) -> Array:
        # One call to the generator, because each takes a while to compile.
        size, shape = self.num_rows + self.box.size, self.x.shape[1:]
        u = jax.random.uniform(key, (size + 1, 1 + self.x[0].size), minval=1e-7)
        shift, pick, u = u[0, 0], u[1 : self.num_rows + 1, 0], u[1:, 1:].reshape(size, *shape)
        # One row from each of equal runs of rows: no repeats, at a cost free of their number.
        edges = np.arange(self.num_rows + 1) * len(self.x) // max(self.num_rows, 1)
        index = edges[:-1] + (pick * np.diff(edges)).astype(int) + (shift * len(self.x)).astype(int)
        jitter = self.noise * jnp.sqrt(2.0) * jax.lax.erf_inv(2 * u[: self.num_rows] - 1)
        inside = self.box.low + (self.box.high - self.box.low) * u[self.num_rows :]
        return jnp.concatenate([jnp.asarray(self.x, float)[index % len(self.x)] + jitter, inside])


def around_data(
    x: ArrayLike, *, size: int = 100, noise: ArrayLike = 0.0, uniform_share: float = 0.3
) -> Points:
    """Training inputs mixed with points drawn uniformly over their range, as in the paper.

    Args:
        x: Training inputs, (rows, inputs). Never pass test inputs.
        size: Points in each set. If x has too few rows, uniform points make up the rest.
        noise: Standard deviation of Gaussian noise added to the training inputs.
        uniform_share: The share of each set that is uniform (static under `jit`).
    """
    x, size = tables.working("x", tables.rows("x", x)), checks.num_points("size", size)
    share = float(checks.real("uniform_share", uniform_share, 0, 1, closed=True))
    num_rows = min(len(x), round((1 - share) * size))
    box = _Uniform(x.min(axis=0), x.max(axis=0), size - num_rows)
    return _AroundData(x, checks.real("noise", noise, 0, closed=True), box, num_rows)


def uniform(low: ArrayLike, high: ArrayLike, *, size: int = 100) -> Points:
    """Points uniform in a box. A bound is a vector, or a number that holds for every input."""
    low, high = checks.real("low", low, max_ndim=1), checks.real("high", high, max_ndim=1)
    if low.ndim and high.ndim and low.shape != high.shape:
        raise ValueError(
            f"low has {len(low)} entries but high has {len(high)}; give one per input."
        )
    if not traced(low, high) and np.any(low > high):
        raise ValueError(f"low must not exceed high, but got {low} and {high}. Swap them.")
    size = checks.num_points("size", size)
    if low.ndim == high.ndim == 0:
        return Cube(low, high, size)
    return _Uniform(low + 0 * high, high + 0 * low, size)


class Cube(_Uniform):
    """Scalar bounds: one input, until a network says how many there are."""

    def sample(self, key: Key) -> Array:
        return super().sample(key)[:, None]

    def widened(self, shape: tuple[int, ...]) -> Points:
        return _Uniform(self.low + np.zeros(shape), self.high + np.zeros(shape), self.size)


def fixed(x: ArrayLike) -> Points:
    """The same points x (size, inputs) at every step, such as a grid in one dimension."""
    x = tables.working("x", tables.rows("x", x))
    checks.num_points("the number of points in x", len(x))
    return _Fixed(x)


def typical(points: Any) -> Array:
    """Points that show where `points` lie. The built-in kinds compile nothing for it."""
    if isinstance(points, _Fixed | _AroundData):
        return checks.numeric("points", points.x)
    if isinstance(points, _Uniform):
        shares = np.random.default_rng(0).random((200, *(np.shape(points.low) or (1,))))
        return checks.numeric("points", points.low + shares * (points.high - points.low))
    return checks.numeric("points", tables.rows("points", points.sample(jax.random.key(0))))


def spread(key: Key, points: Any, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that `points` was made from, or else a sample; and a sample of at least `size`."""
    if isinstance(points, Shifted):
        rows, sample = spread(key, points.points, size)
        return rows + np.asarray(points.origin), sample + np.asarray(points.origin)
    each = len(jax.eval_shape(lambda: tables.rows("points", points.sample(key))))
    sets = np.asarray(_sets(points, jax.random.split(key, -(-size // each))), float)
    sample = np.asarray(tables.rows("points", sets.reshape(-1, *sets.shape[2:])))
    has_rows = isinstance(points, _Fixed | _AroundData)
    return np.asarray(points.x, float) if has_rows else sample, sample


@jit_if_large
def _sets(points: Any, keys: Key) -> Array:
    return jax.lax.map(points.sample, keys)
