"""Quantiles of any distribution, found from its distribution function and its density."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from fprior_jax._core.types import Array, ArrayLike, PyTree

_WALK = 64  # below this, adding up probabilities is quicker than the distribution function


def continuous_quantile(distribution: Any, level: Array, upper: ArrayLike) -> Array:
    # Work in the nearer tail, where probabilities keep their precision.
    level, upper = jnp.minimum(level, 1 - level), upper ^ (level > 0.5)
    root, at_limit = _root(jax.tree.map(_constant, distribution), _constant(level), upper)
    # The root's derivative, by the implicit function theorem.
    density = jax.lax.stop_gradient(jnp.maximum(distribution.density(root), 1e-30))
    shortfall = jnp.where(upper, -1, 1) * (level - distribution.tail(root, upper))
    return _moving_with(root, jnp.where(at_limit, 0, shortfall / density))


def _constant(leaf: Any) -> Any:
    """Unlike `stop_gradient`, it leaves a concrete support concrete."""
    return jax.lax.stop_gradient(leaf) if isinstance(leaf, jax.core.Tracer) else leaf


@jax.custom_jvp
def _moving_with(value: Array, other: Array) -> Array:
    """`value`, with the derivative of `other`, which XLA computes only if that is wanted."""
    return value


_moving_with.defjvps(None, lambda tangent, *_: tangent)


class _Search(NamedTuple):
    point: Array
    low: Array
    high: Array
    moved: Array  # the size of the latest step
    is_near: Array
    done: Array
    steps: Any


def _root(distribution: Any, level: Array, upper: ArrayLike) -> tuple[Array, Array]:
    """Newton's method on the tail's logarithm, and whether it ended on a mass at a limit.

    Where a step leaves the bracket or fails to halve, it bisects, or else widens an open bracket.
    """
    support, (mean, std) = distribution.support, distribution.moments()
    mean, std = jnp.where(jnp.isfinite(mean), mean, 0), jnp.where(jnp.isfinite(std), std, 1)
    sign, precision = jnp.where(upper, -1, 1), jnp.finfo(level.dtype)
    eps = float(precision.eps)

    def improve(search: _Search) -> _Search:
        point, tail = search.point, distribution.tail(search.point, upper)
        error = sign * jnp.log(level / tail)
        step = error * tail / distribution.density(point)
        low = jnp.where(error > 0, point, search.low)
        high = jnp.where(error > 0, search.high, point)
        is_open = jnp.isinf(high - low)
        is_sound = (low <= point + step) & (point + step <= high)
        is_sound &= jnp.where(is_open, abs(step) / 4, 2 * abs(step)) <= search.moved
        is_near = abs(error) < eps**0.5 / 4  # one more step squares this error
        leap = jnp.where(error > 0, 4, -4) * jnp.maximum(search.moved, eps * jnp.abs(point))
        choices = [point, point + step, point, point + leap]
        new = jnp.select([search.done, is_sound, is_near, is_open], choices, (low + high) / 2)
        done = search.done | is_near | (new == point) | jnp.isnan(tail)
        return _Search(new, low, high, abs(new - point), is_near, done, search.steps + 1)

    def goes_on(search: _Search) -> Array:
        return ~search.done.all() & (search.steps < 6 * precision.nmant)

    guess = mean + sign * std * ndtri(level)
    guess = jnp.clip(guess, (support.low + mean) / 2, (support.high + mean) / 2)
    guess, low, high, std = (
        part.astype(guess.dtype)
        for part in jnp.broadcast_arrays(guess, support.low, support.high, std)
    )
    unknown = jnp.zeros(guess.shape, bool)
    first = _Search(guess, low, high, std, unknown, unknown, jnp.int32(0))
    if support.atoms is not None:
        first = _between_atoms(distribution, level, upper, first)
    last: Any = jax.lax.while_loop(goes_on, improve, first)
    if support.atoms is not None:
        return last.point, first.done
    # The distribution function jumps over the level at a limit, so the search only closes in on it.
    limit = jnp.where(last.point - low < high - last.point, low, high)
    at_limit = ~last.is_near & (abs(last.point - limit) < 1e-5 * (std + abs(last.point)))
    return jnp.where(at_limit, limit, last.point), at_limit


def _between_atoms(distribution: Any, level: Array, upper: ArrayLike, search: _Search) -> _Search:
    """The search, done if a point mass holds the level, and else confined between two of them."""
    values, tolerances = distribution.support.atoms
    # Each value comes after a point just below it. The search is for the first to reach the level.
    probes = jnp.stack([values - 2 * tolerances, values], axis=1).reshape(-1, values.shape[1])
    count, shape = len(probes), search.point.shape
    probes = probes.reshape(count, *[1] * (len(shape) - 1), -1).astype(search.point.dtype)
    numbers = np.arange(count).reshape(count, *[1] * len(shape))

    def at(places: Array) -> Array:
        return jnp.where(numbers == places, probes, 0).sum(axis=0)

    def halve(_: Array, bounds: PyTree) -> PyTree:
        middle = (bounds[0] + bounds[1]) >> 1
        tail = distribution.tail(at(middle), upper)
        reaches = jnp.where(upper, tail <= level, tail >= level) | (middle == count)
        return jnp.where(reaches, bounds[0], middle + 1), jnp.where(reaches, middle, bounds[1])

    start = jnp.zeros(shape, np.int32)
    place = jax.lax.fori_loop(0, count.bit_length(), halve, (start, start + count))[1]
    low = jnp.where(place > 0, at(place - 1), search.low)
    high = jnp.where(place < count, at(place), search.high)
    margin, is_atom = jnp.minimum(high - low, search.moved) / 4, place & 1 == 1
    point = jnp.where(is_atom, high, jnp.clip(search.point, low + margin, high - margin))
    return search._replace(point=point, low=low, high=high, done=is_atom)


def discrete_quantile(distribution: Any, level: Array, upper: ArrayLike) -> Array:
    """The least whole number whose distribution function reaches a level: bisect, and then walk."""
    distribution, level = jax.tree.map(
        _constant, (distribution, jnp.where(upper, 1 - level, level))
    )
    support = distribution.support
    if support.outcomes is not None:
        outcomes = jnp.asarray(support.outcomes)
        is_under = jax.lax.map(lambda y: distribution.cdf(y + 0 * level) < level, outcomes[:-1])
        return outcomes[is_under.sum(axis=0)]
    mean, std = distribution.moments()
    odds = jnp.sqrt(level / (1 - level))  # Cantelli's inequality brackets the answer
    low = jnp.fmax(jnp.floor(mean - std / odds) - 1, jnp.maximum(support.low - 1, -1e30))
    high = jnp.fmin(jnp.ceil(mean + std * odds), jnp.minimum(support.high, 1e30))
    low, high = jnp.broadcast_arrays(low, high)

    def cdf(y: Array) -> Array:
        return jnp.where(y < support.low, 0, distribution.cdf(y))

    def is_wide(bounds: PyTree) -> Array:
        resolution = 4 * jnp.finfo(low.dtype).eps * jnp.maximum(-bounds[0], bounds[1])
        return jnp.any(bounds[1] - bounds[0] > jnp.maximum(_WALK, resolution))

    def halve(bounds: PyTree) -> PyTree:
        middle = jnp.floor((bounds[0] + bounds[1]) / 2)
        below = cdf(middle) < level
        return jnp.where(below, middle, bounds[0]), jnp.where(below, bounds[1], middle)

    def is_short(carry: PyTree) -> Array:
        return jnp.any((carry[2] < level) & (carry[1] < high)) & (carry[0] < _WALK)

    def step(carry: PyTree) -> PyTree:
        steps, k, total = carry
        short = (total < level) & (k < high)
        return steps + 1, k + short, total + jnp.where(short, distribution.density(k + 1), 0)

    low, high = jax.lax.while_loop(is_wide, halve, (low, high))
    return jax.lax.while_loop(is_short, step, (jnp.int32(0), low, cdf(low)))[1]
